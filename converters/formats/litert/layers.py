"""LiteRT's operators for matrix products and spatial ops, with weights in its order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from converters.core.builder import Builder
from converters.core.dims import Dim
from converters.core.graph import Node, Perm, Quant, Value
from converters.core.ops import FLOAT, INT32, INT64, elements
from converters.core.rewrite import Rewriter
from converters.formats.litert.emit import become, fused, int32, operator

_SAME, _VALID = 0, 1


def _weights(b: Builder, x: Value, perm: Perm) -> Value:
    """In LiteRT's order. Weights that are stored narrower are reordered before they widen."""
    if (widen := x.made_by("DEQUANTIZE")) and widen.inputs[0].const is not None:
        stored = _weights(b, widen.inputs[0], perm)
        return operator(b, "DEQUANTIZE", [stored], Value(x.dtype, stored.shape))
    if x.const is None or not x.quant:
        return b.Transpose(x, perm=perm)
    moved = x.const.transpose(perm)
    return Value(x.dtype, moved.shape, moved, quant=x.quant.transposed(perm))


def _bias(b: Builder, node: Node, count: Dim) -> Value:
    """Convolutions need one, in the type of their sums."""
    x, weights, *given = node.inputs
    if given or not (x.quant and weights.quant):
        return given[0] if given else b.full([count], 0, FLOAT)
    dtype, scale = INT64 if x.dtype.itemsize == 2 else INT32, x.quant.scale * weights.quant.scale
    quant = Quant(scale, np.zeros(len(scale), dtype), 0 if len(scale) > 1 else None)
    return Value(dtype, (count,), np.zeros(int(count), dtype), quant=quant)


def _window(node: Node) -> dict[str, int]:
    strides = zip(("strideW", "strideH", "strideD"), node.attrs["strides"][::-1], strict=False)
    return {
        "padding": _SAME if node.attrs["pads"] == "same" else _VALID,
        **fused(node),
        **dict(strides),
    }


def _matmul(b: Rewriter, node: Node) -> None:
    x, y = node.inputs
    turned = y.made_by("TRANSPOSE")
    swap = (*range(y.rank - 2), y.rank - 1, y.rank - 2)
    if turned and tuple(elements(turned.inputs[1])) == swap:
        return become(node, "BATCH_MATMUL", [x, turned.inputs[0]], adjY=True)
    return become(node, "BATCH_MATMUL")


def _linear(b: Builder, node: Node) -> None:
    x, weights, *bias = node.inputs
    hybrid = bool(weights.quant) and not x.quant
    inputs = [x, _weights(b, weights, (1, 0)), *bias]
    options = {"keepNumDims": x.rank != 2, "asymmetricQuantizeInputs": hybrid, **fused(node)}
    become(node, "FULLY_CONNECTED", inputs, **options)


def _conv(b: Builder, node: Node) -> None:
    x, weights = node.inputs[:2]
    outputs, group = weights.shape[0], node.attrs["group"]
    name, perm, options = "CONV_2D", (0, 2, 3, 1), _window(node)
    options["dilationHFactor"], options["dilationWFactor"] = node.attrs["dilations"]
    if group > 1 and weights.shape[1] == 1:
        name, perm = "DEPTHWISE_CONV_2D", (1, 2, 3, 0)
        options["depthMultiplier"] = int(outputs) // group
    become(node, name, [x, _weights(b, weights, perm), _bias(b, node, outputs)], **options)


def _conv_transpose(b: Builder, node: Node) -> None:
    x, weights, *bias = node.inputs
    name, perm = (
        ("TRANSPOSE_CONV", (1, 2, 3, 0)) if x.rank == 4 else ("CONV_3D_TRANSPOSE", (2, 3, 4, 1, 0))
    )
    shape = int32(b, node.output.shape)
    become(node, name, [shape, _weights(b, weights, perm), x, *bias], **_window(node))


def _pool(b: Builder, node: Node) -> None:
    height, width = node.attrs["kernel"]
    name = "MAX_POOL_2D" if node.op == "MaxPool" else "AVERAGE_POOL_2D"
    become(node, name, filterHeight=height, filterWidth=width, **_window(node))


def _resize(b: Builder, node: Node) -> None:
    x, sizes = node.inputs
    name = "RESIZE_BILINEAR" if node.attrs["mode"] == "linear" else "RESIZE_NEAREST_NEIGHBOR"
    corners, centres = (
        node.attrs["coordinates"] == kind for kind in ("align_corners", "half_pixel")
    )
    become(node, name, [x, int32(b, sizes)], alignCorners=corners, halfPixelCenters=centres)


LAYERS: dict[str, Callable[[Any, Node], Any]] = {
    "MatMul": _matmul,
    "Linear": _linear,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _pool,
    "AveragePool": _pool,
    "Resize": _resize,
}
