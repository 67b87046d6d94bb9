"""Forms of ops that the node tests leave out: old opsets, dynamic sizes and empty tensors."""

import numpy as np
import pytest

from tests.compiler.harness import check
from tests.support import onnx_model

CONSTANTS = {
    "scales": np.array([1, 1, 2, 1.5], "f"), "shrink": np.array([1, 1, 0.5, 0.7], "f"),
    "volume": np.array([1, 1, 2, 1.5, 2], "f"), "c": (4,), "w1": (4, 2, 4), "w3": (4, 3, 2, 3, 2),
    "positive": np.array([1, 2, 3, 4], "f"), "zero": np.array([0]), "one": np.array([1]),
    "two": np.array([2]), "last": np.array([-1]), "far": np.array([-99]), "sixteen": np.array(16),
    "four": np.array(4), "window": (16,), "tiles": np.array([1, 2, 1, 3]), "go": np.array(True),
    "pads": np.array([0, 0, 2, -1, 0, 0, 1, 2]),
}  # fmt: skip


def model_of(shape, body, opset=20, more=""):
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    return onnx_model(f"g (float[{shape}] x {more}) => (float[] y) {{ {body} }}", opset, **used)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales=[1.0,1.0,2.0,3.0], mode="linear">(x)'),
        (9, "y = Upsample(x, scales)"),
        (10, "y = Resize(x, shrink)"),
        (10, 'y = Resize<mode="linear">(x, scales)'),
        (7, "y = Clip<min=-0.5, max=2.0>(x)"),
        (7, "y = Pad<pads=[0,0,1,2,0,1,0,1], value=1.5>(x)"),
        (7, "y = Slice<starts=[1,-3], ends=[1000,-1], axes=[1,3]>(x)"),
        (7, "y, i = TopK<k=2, axis=1>(x)"),
        (7, "a, y = Split<split=[1,3], axis=1>(x)"),
        (7, "u = Unsqueeze<axes=[0,5]>(x) s = Squeeze<axes=[0]>(u) y = ReduceSum<axes=[1]>(s)"),
        (7, "y = BatchNormalization<spatial=1>(x, c, c, c, positive)"),
        (7, "y = Dropout<ratio=0.3>(x)"),
    ],
)
def test_old_opsets(tmp_path, opset, body):
    check(tmp_path, model_of("2,4,5,6", body, opset))


@pytest.mark.parametrize(
    "body",
    [
        "y = InstanceNormalization(x, c, c)",
        "y = LRN<size=3>(x)",
        "y = Tile(x, tiles)",
        "y = Trilu<upper=0>(x)",
        "y = CumSum<reverse=1>(x, last)",
        "y, i = TopK<axis=2, largest=0>(x, two)",
        "y = Slice(x, last, far, two, last)",
        "a, y = Split<axis=3, num_outputs=2>(x)",
        'y = Pad<mode="edge">(x, pads)',
        'y = Pad<mode="reflect">(x, pads)',
        'y = DepthToSpace<blocksize=2, mode="CRD">(x)',
        'y = Einsum<equation="bchw,bdhw->bcd">(x, x)',
        'y = Einsum<equation="...hw,...kw">(x, x)',
        "i = ArgMax<axis=2>(x) y = GatherElements<axis=2>(x, i)",
        "i = ArgMin<axis=3>(x) v = ReduceMax(x, last) y = ScatterElements<axis=3>(x, i, v)",
        "p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) "
        "s = Shape(x) y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i, s)",
        "s = Slice(x, zero, two, one) g = Transpose<perm=[0,2,3,1]>(s) "
        'y = GridSample<padding_mode="reflection">(x, g)',
        "m = ReduceMean<keepdims=0>(x, two) y = ConvTranspose<strides=[2], pads=[1,1]>(m, w1)",
        "u = Unsqueeze(x, two) y = ConvTranspose<strides=[2,2,1], pads=[0,1,0,0,1,1]>(u, w3)",
        'u = Unsqueeze(x, two) y = Resize<mode="linear">(u, , volume)',
        "k = Slice(x, zero, one, zero) f = Flatten(k) u = Unsqueeze(f, two) "
        "y = STFT(u, four, window, sixteen)",
        """y = Loop(four, go, x) <body = b (int64 i, bool on, float[] h) => (bool d, float[] k) {
            d = Identity(on) m = ReduceMean(h, two) k = Concat<axis=2>(h, m) }>""",
    ],
)
def test_dynamic_sizes(tmp_path, body):
    check(
        tmp_path,
        model_of("N,4,H,W", body),
        {"x": (1, 4, 5, 6)},
        {"x": (2, 4, 8, 4)},
        tolerance=1e-4,
    )


@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_of_any_number_of_boxes(tmp_path, ratio):
    body = f"y = RoiAlign<output_height=2, output_width=3, sampling_ratio={ratio}>(x, rois, at)"
    boxes = np.array([[0.5, 1, 7, 6.5], [-2, -2, 3, 12], [4, 4, 4, 4]])
    feeds = ({"rois": boxes[:n], "at": [1, 0, 1][:n]} for n in (3, 1, 0))
    check(tmp_path, model_of("2,4,8,9", body, more=", float[R,4] rois, int64[R] at"), *feeds)


def test_a_loop_until_a_condition_with_a_branch_inside(tmp_path):
    body = """y = Loop("", go, x) <body = b (int64 i, bool on, float[] h) => (bool d, float[] k) {
        odd = Mod(i, two) flag = Cast<to=9>(odd)
        k = If(flag) <then_branch = t () => (float[] p) { p = Concat<axis=0>(h, x) },
                   else_branch = e () => (float[] q) { q = Tanh(h) }>
        n = Size(k) d = Less(n, sixteen) }>"""
    check(tmp_path, model_of("N", body), {"x": (3,)}, {"x": (20,)})


def test_a_float16_model_keeps_its_types_at_the_ends(tmp_path):
    text = "g (float16[1,2,4,5] x) => (float16[] y) { c = Conv(x, w) y = Sigmoid(c) }"
    weights = np.random.default_rng(0).normal(size=(3, 2, 3, 3)).astype("f2")
    check(tmp_path, onnx_model(text, w=weights), tolerance=2e-3)
