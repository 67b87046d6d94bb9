"""Resizes, pools and convolutions are exact at their borders, at fixed and at dynamic sizes."""

import itertools

import numpy as np
import pytest

from tests.compiler.harness import check
from tests.support import onnx_model

COORDINATES = [
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "half_pixel_symmetric",
]
ROUNDING = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
MODES = [f'mode="nearest", nearest_mode="{way}"' for way in ROUNDING] + [
    'mode="linear"', 'mode="cubic"', 'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1',
]  # fmt: skip


def outputs(count):
    return ", ".join(f"float[] y{index}" for index in range(count))


@pytest.mark.parametrize("shape", ["1,2,5,7", "N,2,H,W"])
@pytest.mark.parametrize(("mode", "coordinates"), list(itertools.product(MODES, COORDINATES)))
def test_resize(tmp_path, shape, mode, coordinates):
    if '"floor"' in mode and coordinates == "half_pixel_symmetric":
        pytest.skip("ONNX Runtime puts the middle cell at 1.9999999 and floors it; ONNX says 2")
    sizes = {f"s{i}": np.array(size) for i, size in enumerate([(8, 11), (3, 4), (1, 1), (10, 14)])}
    scales = {
        f"s{i}": np.array(scale, "f") for i, scale in enumerate([(2, 4), (1.5, 0.6), (3, 1)], 4)
    }
    node = f'Resize<{mode}, axes=[2,3], coordinate_transformation_mode="{coordinates}">'
    body = " ".join(
        f"y{name[1]} = {node}(x, , {', ' * (name in sizes)}{name})" for name in sizes | scales
    )
    model = onnx_model(
        f"g (float[{shape}] x) => ({outputs(7)}) {{ {body} }}", 19, **sizes, **scales
    )
    check(tmp_path, model, {"x": (1, 2, 5, 7)})


WINDOWS = [
    "MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)",
    "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    "MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
    "MaxPool<kernel_shape=[2,3], dilations=[2,2], pads=[1,0,0,1]>(x)",
    'MaxPool<kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_UPPER">(x)',
    "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=0>(x)",
    "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1>(x)",
    "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], "
    "count_include_pad=1, ceil_mode=1>(x)",
    "LpPool<kernel_shape=[2,3], strides=[2,1], p=3>(x)",
    "Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)",
    "Conv<dilations=[2,3], pads=[2,0,1,3]>(x, w)",
    'Conv<strides=[2,3], auto_pad="SAME_UPPER">(x, w)',
    'Conv<auto_pad="SAME_LOWER">(x, even)',
    "ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, w)",
    "ConvTranspose<strides=[2,2], pads=[0,0,1,1]>(x, w)",
    "ConvTranspose<strides=[3,2], output_padding=[2,1]>(x, even)",
    "ConvTranspose<strides=[2,1], dilations=[2,2], group=2>(x, w)",
    'ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)',
]


@pytest.mark.parametrize("node", WINDOWS)
def test_windows(tmp_path, node):
    def model(shape):
        return onnx_model(
            f"g (float[{shape}] x) => (float[] y) {{ y = {node} }}",
            22,
            w=(2, 2, 3, 3),
            even=(2, 2, 2, 2),
        )

    negative = -1 - np.random.default_rng(0).random((1, 2, 15, 20))  # padding with 0 would win
    check(tmp_path, model("1,2,15,20"), {}, {"x": negative})
    check(tmp_path, model("N,2,H,W"), {"x": negative}, {"x": (2, 2, 8, 9)})


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize(
    "node", ["Softmax<axis=1>", "LogSoftmax<axis=1>", "Softmax", "Elu<alpha=0.3>"]
)
def test_meaning_follows_the_opset(tmp_path, node, opset):
    check(tmp_path, onnx_model(f"g (float[2,3,4,5] x) => (float[] y) {{ y = {node}(x) }}", opset))
