"""ONNX Runtime's own ops, which the standard's node tests do not cover."""

import numpy as np
import pytest

from converters.formats.litert.profiles.operators import read_operators
from tests.compiler.harness import check, operators
from tests.support import onnx_model

RNG = np.random.default_rng(1)
WEIGHTS = {
    "gamma": (8,), "beta": (8,), "bias": (8,), "square": (8, 8), "qkv": (8, 24), "qkv_bias": (24,),
    "words": (12, 8), "places": (9, 8), "kernel": (5, 5, 3), "extra": (1, 2, 5, 5),
    "ids": RNG.integers(0, 12, (2, 5), np.int32),
    "mask": np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32),
    "lengths": np.array([5, 3], np.int32),
    "packed": RNG.integers(0, 256, (4, 1, 8), np.uint8), "scales": (4,),
    "bytes": RNG.integers(-60, 60, (8, 3), np.int8), "step": np.float32(0.01),
}  # fmt: skip
NODES = [
    "y = com.microsoft.Gelu(x)",
    "y = com.microsoft.BiasGelu(x, bias)",
    "y = com.microsoft.FastGelu(x, bias)",
    "y = com.microsoft.QuickGelu<alpha=1.2>(x)",
    "y = SimplifiedLayerNormalization(x, gamma)",
    "y = com.microsoft.SkipLayerNormalization(x, z, gamma, beta, bias)",
    "y = com.microsoft.SkipSimplifiedLayerNormalization(x, z, gamma)",
    "e, n = com.microsoft.EmbedLayerNormalization(ids, , words, places, , gamma, beta, mask) "
    "y = Add(e, x)",
    "y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, z)",
    "f = Flatten<axis=2>(x) "
    'y = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(f, square)',
    'y = com.microsoft.FusedConv<activation="Relu">(x, kernel)',
    "y = com.microsoft.Attention<num_heads=2>(x, qkv, qkv_bias, mask)",
    "y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, qkv, qkv_bias, lengths)",
    "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, z, z, qkv_bias, mask, extra)",
    "j = Concat<axis=2>(x, z) "
    "y = com.microsoft.MatMulNBits<K=16, N=4, bits=4, block_size=16>(j, packed, scales)",
    "y = com.microsoft.DynamicQuantizeMatMul(x, bytes, step)",
]


@pytest.mark.parametrize("node", NODES)
def test_contrib_op(tmp_path, node):
    text = f"g (float[2,5,8] x, float[2,5,8] z) => (float[] y) {{ {node} }}"
    check(tmp_path, onnx_model(text, **WEIGHTS), tolerance=1e-2 if "Quantize" in node else 1e-4)


def test_dynamic_quantization_becomes_one_operator(tmp_path):
    text = """g (float[2,5,8] x) => (float[] y) {
        q, scale, zero = DynamicQuantizeLinear(x) sums = MatMulInteger(q, bytes, zero)
        real = Cast<to=1>(sums) both = Mul(scale, step) y = Mul(real, both) }"""
    result = check(tmp_path, onnx_model(text, **WEIGHTS), tolerance=1e-2)
    assert operators(result.model) == {"FULLY_CONNECTED": 1}


def test_a_dynamically_quantized_convolution_stays_in_xnnpack(tmp_path):
    text = """g (float[1,3,5,6] x) => (float[] y) {
        q, scale, zero = DynamicQuantizeLinear(x) sums = ConvInteger(q, w, zero, middle)
        real = Cast<to=1>(sums) y = Mul(real, scale) }"""
    model = onnx_model(text, w=RNG.integers(0, 256, (4, 3, 2, 2), np.uint8), middle=np.uint8(120))
    found = read_operators(check(tmp_path, model).model)
    assert {tensor.dtype for op in found for tensor in op.inputs} <= {
        "float32",
        "int8",
        "int32",
        "bool",
    }
    assert "CAST" not in {op.name for op in found}


@pytest.mark.parametrize("attrs", ["interleaved=1", "rotary_embedding_dim=4, num_heads=1"])
def test_rotary_embedding(tmp_path, attrs):
    text = f"""g (float[2,5,8] x, int64[2,5] at) => (float[] y) {{
        y = com.microsoft.RotaryEmbedding<{attrs}>(x, at, cos, sin) }}"""
    check(tmp_path, onnx_model(text, cos=(12, 2), sin=(12, 2)), {"at": WEIGHTS["ids"]})


@pytest.mark.parametrize("rotary", [0, 1])
def test_group_query_attention_reads_a_prompt_and_then_a_token(tmp_path, rotary):
    text = f"""g (float[1,T,64] q, float[1,T,32] k, float[1,T,32] v, float[1,2,P,16] keys,
        float[1,2,P,16] values, int32[1] last, int32 total) => (float[] y, float[] a, float[] b) {{
        y, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2,
            do_rotary={rotary}>(q, k, v, keys, values, last, total, cos, sin) }}"""

    def feed(new, past):
        cache = dict.fromkeys(("keys", "values"), (1, 2, past, 16))
        tokens = {"q": (1, new, 64), "k": (1, new, 32), "v": (1, new, 32)}
        return {**cache, **tokens, "last": [new + past - 1], "total": new + past}

    check(tmp_path, onnx_model(text, cos=(12, 8), sin=(12, 8)), feed(5, 0), feed(1, 5))
