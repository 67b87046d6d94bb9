"""Sizes and values that a verification on ordinary samples would not meet."""

import itertools

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from converters import Refusal
from tests.compiler.harness import assert_same, check, operators, run_onnx, seeded
from tests.support import onnx_model

CONSTANTS = {
    "zero": np.array([0]), "one": np.array([1]), "back": np.array([-1]),
    "lowest": np.array([1 - 2**63]), "naught": np.float32(0), "w": (4, 4),
}  # fmt: skip


@pytest.mark.parametrize(
    "body",
    [
        "y = Slice(k, back, lowest, zero, back)",
        "y = MatMul(k, w)",
        "t = Transpose(x) y = MatMul(k, t)",
        "t = Transpose(k) y = MatMul(t, k)",
        "t = Transpose(k) y = MatMul(k, t)",
        "y = Softmax<axis=0>(k)",
        "y = ReduceMax(k, zero)",
        "s = Shape(k) p = Concat<axis=0>(s, one, one) y = Pad(k, p)",
        "s = Shape<end=1>(k) y, i = TopK<axis=0>(k, s)",
        "c = Less(k, naught) n = NonZero(c) i = Transpose(n) v = GatherND(k, i) u = Neg(v)"
        " y = ScatterND(k, i, u)",
    ],
)
def test_nothing_is_selected(tmp_path, body):
    text = (
        f"g (float[3,4] x, bool[3] keep) => (float[A,B] y) {{k = Compress<axis=0>(x, keep) {body}}}"
    )
    check(tmp_path, onnx_model(text, **CONSTANTS), {"keep": [1, 0, 1]}, {"keep": [0, 0, 0]})


def test_nothing_is_selected_in_the_float_part_of_a_quantized_model(tmp_path):
    text = """g (float[3,4] x, bool[3] keep) => (float[A,B] y) {
        q = QuantizeLinear(x, step) d = DequantizeLinear(q, step)
        k = Compress<axis=0>(d, keep) y = Softmax<axis=0>(k) }"""
    model = onnx_model(text, step=np.float32(0.125))
    check(tmp_path, model, {"keep": [1, 0, 1]}, {"keep": [0, 0, 0]})


def test_scalings_before_a_step_keep_their_rounding(tmp_path):
    model = onnx_model(
        """g (float[N] i) => (float[N] low, float[N] high) {
            a = Mul(i, before) at = Div(a, after) low = Floor(at) high = Ceil(at) }""",
        before=np.float32(7), after=np.float32(41),
    )  # fmt: skip
    check(tmp_path, model, {"i": np.arange(2000)})


@pytest.mark.parametrize(
    "op", ["Sigmoid", "Tanh", "Erf", "Atan", "Asinh", "Softplus", "Mish", "Elu", "HardSigmoid"]
)
def test_huge_arguments(tmp_path, op):
    model = onnx_model(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}")
    check(tmp_path, model, *({"x": [size, -size]} for size in (1e-30, 100, 1e9, 1e30)))


def test_only_a_sigmoid_after_a_mask_is_clamped(tmp_path):
    model = onnx_model(
        """g (float[2,4] x, bool[2,4] valid) => (float[2,4] plain, float[2,4] masked) {
            h = MatMul(x, w) plain = Sigmoid(h) m = Where(valid, h, far) masked = Sigmoid(m) }""",
        w=(4, 4), far=np.finfo("f").max,
    )  # fmt: skip
    result = check(tmp_path, model, {"valid": np.eye(2, 4)})
    assert operators(result.folder / "model.tflite")["MINIMUM"] == 1


def test_a_branch_works_out_sizes_from_a_multiple_of_them(tmp_path):
    model = onnx_model(
        """g (float[1,2,H,W] x, bool c) => (float[1,2,A,B] y) {
            u = ConvTranspose<strides=[2,2]>(x, w)
            y = If(c) <
                then_branch = yes () => (float[1,2,A,B] p) {
                    p = ConvTranspose<strides=[2,2]>(u, w) },
                else_branch = no () => (float[1,2,A,B] q) {
                    q = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(u) } > }""",
        w=(2, 2, 2, 2),
    )
    check(tmp_path, model, {"x": (1, 2, 3, 4), "c": True}, {"x": (1, 2, 2, 5), "c": False})


def test_a_dynamic_number_of_filters(tmp_path):
    text = """g (float[1,2,5,5] x, float[N,2,3,3] k) => (float[1,N,3,3] y) {
        c = Conv(x, k) y = Add(c, offset) }"""
    model = onnx_model(text, offset=np.float32(3))
    check(tmp_path, model, {"k": (3, 2, 3, 3)}, {"k": (1, 2, 3, 3)}, layout="keep")


@pytest.mark.parametrize("again", ["Less(i, two)", "Constant<value = bool {1}>()"])
@pytest.mark.parametrize("trips", [5, 200])
def test_a_loop_with_no_condition_obeys_its_body(tmp_path, again, trips):
    model = onnx_model(
        f"""g (float[3] x) => (float[3] y, float[K,3] rows) {{
            y, rows = Loop(trips, , x) <
                body = step (int64 i, bool c, float[3] s) => (bool go, float[3] t, float[3] row) {{
                    t = Add(s, x) go = {again} row = Identity(s) }} > }}""",
        trips=np.int64(trips), two=np.int64(2),
    )  # fmt: skip
    check(tmp_path, model)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        *(
            ("uint64", f"y = {op}(a, b)")
            for op in ("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min")
        ),
        *(("bool", f"y = {op}(a, b)") for op in ("Less", "GreaterOrEqual", "Equal")),
        ("uint64", "y = BitwiseXor(a, b)"),
        ("uint64", 'n = Mod(b, bits) y = BitShift<direction="RIGHT">(a, n)'),
        ("uint64", 'n = Mod(b, bits) y = BitShift<direction="LEFT">(a, n)'),
        ("float", "y = Cast<to=1>(a)"),
        ("int32", "y = Cast<to=6>(a)"),
        ("uint64", "n = Cast<to=6>(a) y = Cast<to=13>(n)"),
    ],
)
def test_uint64_keeps_all_of_its_bits(tmp_path, kind, body):
    numbers = [1, 2, 3, 63, 2**31 + 5, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 9, 2**64 - 1]
    a, b = np.array(list(itertools.product([0, *numbers], numbers)), np.uint64).T
    text = f"g (uint64[N] a, uint64[N] b) => ({kind}[N] y) {{ {body} }}"
    check(tmp_path, onnx_model(text, bits=np.uint64(64)), {"a": a, "b": b})


def test_a_narrow_looking_dividend_that_is_wide(tmp_path):
    text = """g (int32[2] x) => (int64[2] y) {
        unsigned = Cast<to=12>(x) wide = Cast<to=7>(unsigned) y = Div(wide, three) }"""
    check(tmp_path, onnx_model(text, three=np.int64(3)), {"x": [-1, 7]})


def test_bit_casts_are_for_integers(tmp_path):
    text = "g ({}[2] x) => (uint32[2] y) {{ y = BitCast<to=12>(x) }}"
    check(tmp_path, onnx_model(text.format("int32"), 26), {"x": [-1, 7]})
    with pytest.raises(Refusal, match="only integers"):
        check(tmp_path, onnx_model(text.format("float"), 26))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s = SequenceConstruct(x, x) y = Relu(s)", "must be a tensor"),
        ("y = Where(, x, x)", "must be a tensor"),
        ("y = Resize(x)", "neither scales nor sizes"),
        ("y = ScatterND(x, far, x)", "outside an axis"),
        ("y = com.microsoft.MultiHeadAttention<num_heads=1>(x, , , x)", "packed"),
    ],
)
def test_inputs_that_an_op_cannot_take_are_refused(tmp_path, body, reason):
    model = onnx_model(f"g (float[2] x) => (float[2] y) {{ {body} }}", far=np.array([[0], [5]]))
    with pytest.raises(Refusal, match=reason):
        check(tmp_path, model)


@pytest.mark.parametrize("kind", ["int64", "float"])
def test_a_tensor_is_not_overwritten_through_a_view_of_it(tmp_path, kind):
    text = f"""g ({kind}[2,3] x) => ({kind}[6] y, {kind}[2,3] z) {{
        a = Neg(x) t = Add(a, x2) r = Reshape(t, flat) s = Sub(r, x6) y = Neg(s) z = Max(t, x) }}"""
    dtype = "f" if kind == "float" else kind
    constants = {"x2": np.full((2, 3), 5, dtype), "x6": np.arange(1, 7, dtype=dtype)}
    model = onnx_model(text, flat=np.array([6]), **constants)
    result = check(tmp_path, model)
    feed = seeded(model)
    builtin = Interpreter(
        str(result.folder / "model.tflite"),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    found = builtin.get_signature_runner()(**feed)
    assert_same([found["y"], found["z"]], run_onnx(model, feed))
