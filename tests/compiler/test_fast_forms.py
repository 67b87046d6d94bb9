"""The forms chosen for speed compute the same, and keep the graph in XNNPACK."""

import numpy as np
import pytest

from tests.compiler.harness import check, operators
from tests.support import onnx_model


def converted(folder, shape, body, sizes=(), **weights):
    model = onnx_model(f"g (float[{shape}] x) => (float[] y) {{ {body} }}", **weights)
    return operators(check(folder, model, *({"x": size} for size in sizes)).model)


@pytest.mark.parametrize("shape", ["1,4,3,9", "1,4,12,9", "N,4,H,W"])
@pytest.mark.parametrize(
    ("kernel", "attrs"),
    [
        ((7, 7), "pads=[3,3,3,3]"),
        ((7, 7), "pads=[3,3,3,3], strides=[2,2]"),
        ((6, 5), "pads=[9,1,2,4], dilations=[2,1]"),
        ((1, 31), "pads=[0,30,0,0]"),
    ],
)
def test_large_depthwise_kernels_are_split(tmp_path, shape, kernel, attrs):
    sizes = [(2, 4, 3, 9), (1, 4, 11, 8)] * ("N" in shape)
    body = f"y = Conv<group=4, {attrs}>(x, w, b)"
    assert (
        converted(tmp_path, shape, body, sizes, w=(4, 1, *kernel), b=(4,))["DEPTHWISE_CONV_2D"] > 1
    )


SHUFFLES = {
    "halves": "r{0} = Reshape(j{0}, groups) t{0} = Transpose<perm=[0,2,1,3,4]>(r{0}) "
    "s{0} = Reshape(t{0}, image) keep{0}, use{0} = Split<axis=1, num_outputs=2>(s{0})",
    "alternate": "keep{0} = Slice(j{0}, zero, end, one, two) "
    "use{0} = Slice(j{0}, one, end, one, two)",
}


@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
def test_channel_shuffles_are_folded_into_weights(tmp_path, shuffle):
    block = (
        shuffle
        + " c{0} = Conv(use{0}, w{0}, b) a{0} = Relu(c{0}) j{1} = Concat<axis=1>(keep{0}, a{0})"
    )
    body = "j0 = Conv(x, first) " + " ".join(block.format(index, index + 1) for index in range(3))
    body += (
        " d = Conv<group=64>(j3, each, wide) p = MaxPool<kernel_shape=[2,2]>(d) y = Conv(p, last)"
    )
    numbers = {
        "groups": [1, 2, 32, 5, 6],
        "image": [1, 64, 5, 6],
        "zero": [0],
        "one": [1],
        "two": [2],
        "end": [64],
    }
    weights = {f"w{index}": (32, 32, 1, 1) for index in range(3)}
    weights |= {
        "first": (64, 3, 1, 1),
        "each": (64, 1, 3, 3),
        "last": (5, 64, 1, 1),
        "b": (32,),
        "wide": (64,),
    }
    counts = converted(
        tmp_path, "1,3,5,6", body, **weights, **{k: np.array(v) for k, v in numbers.items()}
    )
    assert not counts.keys() & {"TRANSPOSE", "GATHER", "STRIDED_SLICE", "RESHAPE"}


@pytest.mark.parametrize(
    ("node", "slow"),
    [
        ('Pad<mode="reflect">(c, pads)', "MIRROR_PAD"),
        ("Pad(c, pads, filling)", "PADV2"),
        ("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(c)", "PADV2"),
        ("Resize(c, , scales)", "RESIZE_NEAREST_NEIGHBOR"),
        ("LogSoftmax<axis=1>(c)", "LOG_SOFTMAX"),
    ],
)
def test_operators_that_xnnpack_lacks_are_avoided(tmp_path, node, slow):
    constants = {"pads": np.array([0, 0, 2, 1, 0, 0, 0, 3]), "scales": np.array([1, 1, 2, 4], "f")}
    body = f"n = Sub(x, mean) c = Conv(n, w) y = {node}"
    counts = converted(
        tmp_path, "1,3,6,40", body, w=(4, 3, 1, 1), mean=(3, 1, 1), filling=(), **constants
    )
    assert slow not in counts


@pytest.mark.parametrize(("mask", "guarded"), [(0.5, False), (-np.inf, True)])
def test_a_guard_against_nan_stays_only_behind_a_mask(tmp_path, mask, guarded):
    body = "p = MatMul(x, x) m = Add(p, mask) s = Softmax(m) bad = IsNaN(s) y = Where(bad, zero, s)"
    counts = converted(
        tmp_path, "2,4,4", body, mask=np.array([0, mask, 0, 0], "f"), zero=np.float32(0)
    )
    assert ("SELECT_V2" in counts) == guarded
