"""Branches, loops, sequences, functions and recurrent state."""

import numpy as np
import onnx
import pytest

import converters
from benchmarks.litert_files import run_our_file
from tests.compiler.harness import assert_same, check, operators, seeded
from tests.support import onnx_model


def test_if_reads_outer_values_in_both_branches(tmp_path):
    text = """g (bool c, float[1,2,4,5] x) => (float[1,2,4,5] y) {
        r = Relu(x)
        y = If(c) <then_branch = t () => (float[] a) { a = Conv(r, w) },
                   else_branch = e () => (float[] b) { b = Identity(x) }> }"""
    result = check(tmp_path, onnx_model(text, w=(2, 2, 1, 1)), {"c": True}, {"c": False})
    assert operators(result.model)["IF"] == 1


SQUEEZE_IF_ONE = """g (float[2,3,T] x) => (float[] y) {{
    size = Shape<start=2>(x) c = Equal(size, one)
    s = If(c) <then_branch = t () => (float[] a) {{ a = Squeeze(x, two) }},
               else_branch = e () => (float[] b) {{ b = Identity(x) }}>
    y = {0} }}"""


def test_if_with_two_ranks_takes_the_only_branch_that_can_work(tmp_path):
    text = SQUEEZE_IF_ONE.format("Transpose<perm=[1,0]>(s)")
    check(tmp_path, onnx_model(text, one=np.array([1]), two=np.array([2])), {"x": (2, 3, 1)})


def test_if_with_two_ranks_that_both_work_asks_for_a_size(tmp_path):
    model = onnx_model(SQUEEZE_IF_ONE.format("Relu(s)"), one=np.array([1]), two=np.array([2]))
    with pytest.raises(converters.Refusal, match="--shape"):
        check(tmp_path, model)
    check(tmp_path, model, {"x": (2, 3, 4)}, shape={"x": [2, 3, 4]})


LOOP = """g ({0} float[2,3] x) => (float[2,3] y, float[N,3] rows) {{
    y, rows = Loop(n, go, x) <body = b (int64 i, bool c, float[2,3] h)
        => (bool d, float[2,3] k, float[3] row) {{
        {1} m = MatMul(h, w) k = Add(m, x) row = ReduceSum<keepdims=0>(k, zero) }}> }}"""
KEEP_GOING, STOP_AT_3 = "d = Identity(c)", "d = Less(i, two)"


@pytest.mark.parametrize("condition", [KEEP_GOING, STOP_AT_3])
def test_loop(tmp_path, condition):
    weights = {"w": (3, 3), "zero": np.array([0]), "two": np.array(2), "go": np.array(True)}
    model = onnx_model(LOOP.format("int64 n,", condition), **weights)
    assert operators(check(tmp_path, model, {"n": 0}, {"n": 1}, {"n": 5}).model)["WHILE"] == 1
    for trips in (0, 1, 5):
        result = check(
            tmp_path, onnx_model(LOOP.format("", condition), n=np.array(trips), **weights)
        )
        assert operators(result.model)["WHILE"] <= (trips == 0)


@pytest.mark.parametrize("length", ["4", "T"])
def test_a_loop_over_a_sequence(tmp_path, length):
    text = f"""g (float[{length},3] x) => (float[] y) {{
        items = SplitToSequence<keepdims=1>(x) n = SequenceLength(items) none = SequenceEmpty()
        all = Loop(n, go, none) <body = b (int64 i, bool c, seq(float) s)
            => (bool d, seq(float) t) {{
            d = Identity(c) item = SequenceAt(items, i) e = Exp(item) t = SequenceInsert(s, e) }}>
        y = ConcatFromSequence<axis=1>(all) }}"""
    check(tmp_path, onnx_model(text, go=np.array(True)), {"x": (4, 3)})


@pytest.mark.parametrize("length", ["5", "T"])
def test_scan(tmp_path, length):
    text = f"""g (float[3] h, float[3,{length}] x) => (float[3] last, float[] y) {{
        last, y = Scan(h, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[1], body = b (float[3] a, float[3] v) => (float[3] s, float[3] o) {{
                s = Add(a, v) o = Tanh(s) }}> }}"""
    check(tmp_path, onnx_model(text), {"x": (3, 5)})


def test_local_functions_take_attributes_and_defaults(tmp_path):
    model = onnx_model(
        "g (float[2,3] x) => (float[2,3] y) { a = acme.Leak(x) y = acme.Leak<slope=0.5>(a) }"
    )
    header = '<domain: "acme", opset_import: ["" : 18]>'
    body = "Leak <slope: float = 0.1> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }"
    model.functions.append(onnx.parser.parse_function(header + body))
    check(tmp_path, model)


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.mark.parametrize("shape", ["5,2,3", "T,N,3"])
@pytest.mark.parametrize(
    "node", ["RNN<", "GRU<", "GRU<linear_before_reset=1,", "LSTM<", "LSTM<clip=0.5,"]
)
def test_bidirectional_layers_with_lengths(tmp_path, node, shape):
    rows = 4 * GATES[node.partition("<")[0]]
    text = f"""g (float[{shape}] x, int32[N] lengths) => (float[] y, float[] h) {{
        y, h = {node} hidden_size=4, direction="bidirectional">(x, w, r, b, lengths) }}"""
    model = onnx_model(text, w=(2, rows, 3), r=(2, rows, 4), b=(2, 2 * rows))
    longer = [{"x": (steps, 3, 3), "lengths": [steps, 31, 1]} for steps in (32, 70) if "T" in shape]
    check(tmp_path, model, {"x": (5, 2, 3), "lengths": [5, 3]}, *longer)


@pytest.mark.parametrize("scales", [(2,), (2, 16)])
def test_a_dynamically_quantized_lstm_computes_in_float(tmp_path, scales):
    rng = np.random.default_rng(0)
    weights = {
        "w": rng.integers(-60, 60, (2, 3, 16), np.int8),
        "r": rng.integers(-60, 60, (2, 4, 16), np.int8),
        "step": rng.uniform(0.002, 0.01, scales).astype("f"),
        "zero": np.zeros(scales, np.int8),
    }
    text = """g (float[5,2,3] x) => (float[] y) { y = com.microsoft.DynamicQuantizeLSTM
        <hidden_size=4, direction="bidirectional">(x, w, r, b, , , , , step, zero, step, zero) }"""
    check(tmp_path, onnx_model(text, b=(2, 32), **weights), tolerance=0.02)  # the source's rounding


def test_two_streamed_chunks_equal_one_long_run(tmp_path):
    text = """g (float[T,1,3] x, float[1,1,4] h, float[1,1,4] c)
        => (float[] y, float[] h1, float[] c1) {
        y, h1, c1 = LSTM<hidden_size=4>(x, w, r, , , h, c) }"""
    model = onnx_model(text, w=(1, 16, 3), r=(1, 16, 4))
    folder, feed = check(tmp_path, model, {"x": (6, 1, 3)}).folder, seeded(model, x=(6, 1, 3))
    y, h, c = run_our_file(folder, {**feed, "x": feed["x"][:2]})
    rest, *state = run_our_file(folder, {"x": feed["x"][2:], "h": h, "c": c})
    assert_same([np.concatenate([y, rest]), *state], run_our_file(folder, feed))


def test_a_long_recurrence_is_a_loop(tmp_path):
    text = "g (float[300,1,3] x) => (float[] y) { y = GRU<hidden_size=4>(x, w, r) }"
    counts = operators(check(tmp_path, onnx_model(text, w=(1, 12, 3), r=(1, 12, 4))).model)
    assert counts["WHILE"] == 2  # over chunks, and over a chunk's steps
    assert counts.total() < 90
