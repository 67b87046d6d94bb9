"""Dynamic sizes, sizes that depend on data, and 64-bit integers."""

import numpy as np
import pytest

from tests.compiler.harness import check, operators
from tests.support import onnx_model

INT64_MAX = 2**63 - 1


def test_sizes_computed_from_shape(tmp_path):
    model = onnx_model(
        """g (float[N,3,H,W] x) => (float[N,K] y) {
            c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)
            sizes = Shape<start=2>(x)
            r = Resize<mode="linear", axes=[2,3]>(c, , , sizes)
            j = Concat<axis=1>(r, x)
            y = Reshape(j, flat) }""",
        w=(4, 3, 3, 3), flat=np.array([0, -1]),
    )  # fmt: skip
    result = check(tmp_path, model, {"x": (1, 3, 8, 10)}, {"x": (2, 3, 13, 7)})
    assert result.report.inputs[0].shape == ["N", "H", "W", 3]


def test_equal_labels_do_not_make_sizes_equal(tmp_path):
    text = """g (float[N,3] a, float[N,3] b) => (float[] y) {
        s = Shape(b) k = ConstantOfShape(s) y = Concat<axis=0>(a, k) }"""
    check(tmp_path, onnx_model(text), {"a": (2, 3), "b": (5, 3)})


@pytest.mark.parametrize("center", [0, 1])
@pytest.mark.parametrize("limit", [0, 2, INT64_MAX])
def test_non_max_suppression(tmp_path, center, limit):
    model = onnx_model(
        f"""g (float[2,6,4] boxes, float[2,3,6] scores) => (int64[K,3] kept) {{
            kept = NonMaxSuppression<center_point_box={center}>(
                boxes, scores, limit, iou, least) }}""",
        limit=np.array([limit]), iou=np.array([0.25], "f"), least=np.array([0.1], "f"),
    )  # fmt: skip
    rng = np.random.default_rng(0)
    boxes = rng.random((2, 6, 4)) + np.array([0, 0, 1, 1])
    boxes[0, 1:4] = [2, 2, 2, 3]  # of no area
    at_the_threshold = np.tile([[0, 0, 2, 2], [0, 0, 1, 1]], (2, 3, 1))
    scores = [
        rng.random((2, 3, 6)),
        np.zeros((2, 3, 6)),
        np.full((2, 3, 6), 0.5),
    ]  # none kept; ties
    check(
        tmp_path,
        model,
        *({"boxes": b, "scores": s} for b in (boxes, at_the_threshold) for s in scores),
    )


def test_a_selection_may_be_empty(tmp_path):
    text = """g (float[6,4] x) => (float[K,4] y, float[K] top) {
        best = ReduceMax<keepdims=0>(x, last) keep = Greater(best, level) at = NonZero(keep)
        rows = Squeeze(at, first) picked = Gather(x, rows) y = Exp(picked)
        top = ReduceMax<keepdims=0>(y, last) }"""
    model = onnx_model(text, last=np.array([1]), first=np.array([0]), level=np.float32(1))
    check(tmp_path, model, {}, {"x": np.zeros((6, 4))})


def test_token_ids_may_be_negative(tmp_path):
    text = """g (int64[1,T] ids) => (float[1,T,4] y) {
        e = Gather(table, ids) y = Slice(e, zero, end, one) }"""
    bounds = {"zero": np.array([0]), "end": np.array([INT64_MAX]), "one": np.array([1])}
    check(tmp_path, onnx_model(text, table=(10, 4), **bounds), {"ids": [[3, -1, 9, 0, -10]]})


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Mod<fmod=1>"])
def test_large_integers_keep_every_bit(tmp_path, op):
    text = f"g (int64[6] x, int64[6] z) => (int64[6] y) {{ big = Add(x, huge) y = {op}(big, z) }}"
    feed = {"x": [1, -(2**41) - 5, 2**45 + 3, -(2**40), 7, 12345], "z": [3, 7, -1001, 5, -1, 65537]}
    check(tmp_path, onnx_model(text, huge=np.array(2**40)), feed)


def test_division_is_exact_up_to_the_largest_int64(tmp_path):
    rng = np.random.default_rng(0)
    x, z = (rng.integers(-INT64_MAX, INT64_MAX, 400) >> rng.integers(0, 62, 400) for _ in range(2))
    model = onnx_model("g (int64[400] x, int64[400] z) => (int64[400] y) { y = Div(x, z) }")
    check(tmp_path, model, {"x": np.append(x[1:], INT64_MAX), "z": np.append(z[1:] | 1, 1)})


def test_a_division_of_sizes_is_one_operator(tmp_path):
    text = "g (float[N,M] x) => (int64[2] y) { s = Shape(x) y = Div(s, three) }"
    result = check(tmp_path, onnx_model(text, three=np.array(3)), {"x": (7, 11)})
    assert operators(result.model)["DIV"] == 1


def test_the_last_of_equal_indices_wins_a_scatter(tmp_path):
    text = """g (float[5,2] x, int64[3,1] at, float[3,2] new) => (float[5,2] y) {
        y = ScatterND(x, at, new) }"""
    check(tmp_path, onnx_model(text), {"at": [[1], [-1], [1]], "new": [[1, 2], [3, 4], [1, 2]]})
