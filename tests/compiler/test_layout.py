"""Layout is right by construction, and leaves no transpose that it could have removed."""

import numpy as np
import pytest

from tests.compiler.harness import check, operators
from tests.support import onnx_model

LAST = [0, 2, 3, 1]


def test_softmax_between_transposes_on_equal_sizes(tmp_path):
    model = onnx_model(
        """g (float[1,8,8,8] x) => (float[1,16,8,8] y) {
            c = Conv<pads=[1,1,1,1]>(x, w)
            t = Transpose<perm=[0,2,3,1]>(c)
            s = Softmax<axis=3>(t)
            u = Transpose<perm=[0,3,1,2]>(s)
            y = Concat<axis=1>(u, c) }""",
        w=(8, 8, 3, 3),
    )
    result = check(tmp_path, model)
    assert operators(result.model) == {"CONV_2D": 1, "SOFTMAX": 1, "CONCATENATION": 1}
    assert [spec.perm for spec in result.report.inputs + result.report.outputs] == [LAST, LAST]


@pytest.mark.parametrize("batch", ["1", "N"])
def test_flatten_is_folded_into_the_dense_weights(tmp_path, batch):
    model = onnx_model(
        f"""g (float[{batch},3,5,6] x) => (float[{batch},7] y) {{
            c = Conv(x, w)
            p = PRelu(c, slope)
            f = Flatten(p)
            d = Gemm<transB=1>(f, v, bias)
            y = PRelu(d, last) }}""",
        w=(4, 3, 3, 3), slope=(4, 1, 1), v=(7, 48), bias=(7,), last=(7,),
    )  # fmt: skip
    result = check(tmp_path, model, {"x": (1 if batch == "1" else 3, 3, 5, 6)})
    assert "TRANSPOSE" not in operators(result.model)


@pytest.mark.parametrize("shape", [(8, 1, 1), (8,), (8, 1), (1, 8, 8, 8)])
def test_a_constant_broadcasts_along_the_source_axis(tmp_path, shape):
    text = "g (float[1,8,8,8] x) => (float[1,8,8,8] y) { c = Conv(x, w) r = Tanh(c) y = Mul(r, k) }"
    assert "TRANSPOSE" not in operators(
        check(tmp_path, onnx_model(text, w=(8, 8, 1, 1), k=shape)).model
    )


def test_rank_says_nothing_of_layout(tmp_path):
    audio = "g (float[1,40,40] x) => (float[1,40,38] y) { y = Conv(x, w) }"
    assert check(tmp_path, onnx_model(audio, w=(40, 40, 3))).report.inputs[0].perm is None
    scores = "g (float[1,4,6,6] x) => (float[1,4,6,6] y) { s = Softmax(x) y = MatMul(s, x) }"
    assert check(tmp_path, onnx_model(scores)).report.inputs[0].perm is None


def test_an_input_that_is_already_channels_last_stays(tmp_path):
    text = """g (float[1,6,6,6] x) => (float[1,4,4,5] y) {
        t = Transpose<perm=[0,3,1,2]>(x) c = Conv(t, w) y = Transpose<perm=[0,2,3,1]>(c) }"""
    result = check(tmp_path, onnx_model(text, w=(5, 6, 3, 3)))
    assert operators(result.model) == {"CONV_2D": 1}
    assert result.report.inputs[0].perm is result.report.outputs[0].perm is None


def test_keep_changes_no_port(tmp_path):
    text = "g (float[1,3,5,6] x) => (float[1,4,3,4] y) { y = Conv(x, w) }"
    result = check(tmp_path, onnx_model(text, w=(4, 3, 3, 3)), layout="keep")
    assert (result.report.inputs[0].shape, result.report.outputs[0].perm) == ([1, 3, 5, 6], None)


def test_the_transpose_goes_where_the_tensor_is_smallest(tmp_path):
    text = """g (float[1,3,9,8] x) => (float[1,4,2,3] y) {
        c = Conv(x, w) s = Slice(c, starts, ends, axes) y = Sigmoid(s) }"""
    bounds = {"starts": np.array([0, 0]), "ends": np.array([2, 3]), "axes": np.array([2, 3])}
    result = check(tmp_path, onnx_model(text, w=(4, 3, 1, 1), **bounds), layout="keep")
    assert list(operators(result.model)) == ["TRANSPOSE", "CONV_2D", "SLICE", "LOGISTIC"]
    assert operators(result.model)["TRANSPOSE"] == 2


def test_residual_convolutions_are_fused_and_have_no_transpose(tmp_path):
    groups = [1, 1, 2, 1, 8, 1, 1, 1, 1, 1]
    body = " ".join(
        f"c{i} = Conv<pads=[1,1,1,1], group={group}>(x{i}, w{i}) "
        f"n{i} = BatchNormalization(c{i}, gain, shift, mean, variance) "
        f"a{i} = Add(n{i}, x{i}) x{i + 1} = Relu(a{i})"
        for i, group in enumerate(groups)
    )
    weights = {f"w{i}": (8, 8 // group, 3, 3) for i, group in enumerate(groups)}
    norm = {"gain": (8,), "shift": (8,), "mean": (8,), "variance": np.linspace(2, 9, 8, dtype="f")}
    model = onnx_model(
        f"g (float[1,8,6,7] x0) => (float[1,8,6,7] x10) {{ {body} }}", **weights, **norm
    )
    assert operators(check(tmp_path, model).model) == {
        "CONV_2D": 9,
        "DEPTHWISE_CONV_2D": 1,
        "ADD": 10,
    }


def test_folding_leaves_shared_weights_alone(tmp_path):
    text = """g (float[1,2,4,5] x, float[1,2,4,5] z) => (float[1,3,4,5] a, float[1,3,4,5] b) {
        c = Conv(x, w) a = Mul(c, k) b = Conv(z, w) }"""
    assert operators(check(tmp_path, onnx_model(text, w=(3, 2, 1, 1), k=(3, 1, 1))).model) == {
        "CONV_2D": 2
    }


HIGH_RANK = {
    "windows": "r = Reshape(c, six) t = Transpose<perm=[0,2,4,3,5,1]>(r) "
    "m = Mul(t, k) y = Softmax(m)",
    "depth_to_space": 'y = DepthToSpace<blocksize=2, mode="CRD">(c)',
    "shuffle": "r = Reshape(c, five) t = Transpose<perm=[0,2,1,3,4]>(r) "
    "s = Reshape(t, four) y = Conv(s, w)",
    "rank_8": "r = Reshape(c, eight) t = Transpose<perm=[7,2,0,5,1,4,6,3]>(r) "
    "y = ReduceMax(t, some)",
}


@pytest.mark.parametrize("body", HIGH_RANK.values(), ids=HIGH_RANK)
def test_high_ranks(tmp_path, body):
    shapes = {
        "six": [1, 8, 2, 3, 2, 2],
        "five": [1, 2, 4, 6, 4],
        "four": [1, 8, 6, 4],
        "some": [1, 5],
    }
    arrays = {
        name: np.array(sizes)
        for name, sizes in {**shapes, "eight": [2, 2, 2, 3, 2, 1, 2, 2]}.items()
    }
    text = f"g (float[1,8,6,4] x) => (float[] y) {{ c = Conv(x, w) {body} }}"
    result = check(tmp_path, onnx_model(text, w=(8, 8, 1, 1), k=(2, 1, 3, 1, 8), **arrays))
    assert operators(result.model)["TRANSPOSE"] <= (0 if "Conv" in body else 4)


SPELT_OUT = {
    "GELU": "a = Div(x, root2) e = Erf(a) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)",
    "GELU ": "h = Mul(half, x) c = Pow(x, three) k = Mul(c, small) s = Add(x, k) u = Mul(s, gain) "
    "t = Tanh(u) p = Add(one, t) y = Mul(h, p)",
    "HARD_SWISH": "a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)",
    "HARD_SWISH ": "g = HardSigmoid<alpha=0.16666667>(x) y = Mul(g, x)",
}


@pytest.mark.parametrize("name", SPELT_OUT)
def test_spelt_out_activations_become_one_operator(tmp_path, name):
    numbers = {"root2": 2**0.5, "one": 1, "half": 0.5, "three": 3, "zero": 0, "six": 6}
    numbers |= {"small": 0.044715, "gain": (2 / np.pi) ** 0.5}
    text = f"g (float[3,7] x) => (float[3,7] y) {{ {SPELT_OUT[name]} }}"
    model = onnx_model(text, **{key: np.float32(value) for key, value in numbers.items()})
    assert operators(check(tmp_path, model).model) == {name.strip(): 1}


def test_a_lookalike_is_not_taken_for_hard_swish(tmp_path):
    text = "g (float[3,7] x) => (float[3,7] y) { g = HardSigmoid<alpha=0.2>(x) y = Mul(g, x) }"
    assert "HARD_SWISH" not in operators(check(tmp_path, onnx_model(text)).model)
