"""Camera formats, which OpenVINO's preprocessing builds into a model. Images are channels-last."""

from functools import partial

import numpy as np

from converters.formats.openvino.draft import INT64_MAX, Draft, Tensor
from converters.formats.openvino.translate import Handler

# BT.601 in its limited range: what y - 16, u - 128 and v - 128 each add to red, green and blue.
_TO_RGB = np.array([[1.164, 1.164, 1.164], [0, -0.391, 2.018], [1.596, -0.813, 0]], "f")
_OFFSETS = np.array([16, 128, 128], "f")


def _from_yuv(interleaved: bool, order: int, g: Draft, *planes: Tensor) -> Tensor:
    luma, *chroma = (g.cast(plane, np.float32) for plane in planes)
    if not chroma:  # one plane, whose last third holds the colours
        half = g.Div(g.size(luma, 1), 3), g.Div(g.size(luma, 2), 2)
        height = g.Mul(half[0], 2)
        luma, rest = g.Slice(luma, [0], height, [1]), g.Slice(luma, height, [INT64_MAX], [1])
        if interleaved:
            chroma = [g.reshape(rest, 0, *half, 2)]
        else:
            chroma = [g.transpose(g.reshape(rest, 0, 2, *half), [0, 2, 3, 1])]
    coarse = g.transpose(g.Concat(*chroma, axis=3), [0, 3, 1, 2])
    rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    fine = g.Resize(coarse, None, np.array([1, 1, 2, 2], "f"), **rule)
    yuv = g.Concat(luma, g.transpose(fine, [0, 2, 3, 1]), axis=3)
    pixels = g.Clip(g.MatMul(g.Sub(yuv, _OFFSETS), _TO_RGB[:, ::order]), 0, 255)
    return pixels if planes[0].dtype.kind == "f" else g.Round(pixels)


LAYERS: dict[str, Handler] = {
    f"{planes}to{colours}": partial(_from_yuv, planes == "NV12", order)
    for planes in ("NV12", "I420")
    for colours, order in (("RGB", 1), ("BGR", -1))
}
