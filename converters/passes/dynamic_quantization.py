"""Recognises ONNX Runtime's dynamic quantization as a product with quantized weights.

The source rounds each input to 8 bits with a scale that it computes as it runs. Targets that have
such kernels do that themselves, so only the weights' quantization is part of the model.
"""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from converters.core.graph import Graph, Node, Value
from converters.core.ops import INT32
from converters.core.rewrite import Rewriter, rewrite


def recognise_dynamic_quantization(graph: Graph) -> bool:
    changed = rewrite(graph, {"Mul": _rescaled_product})
    return rewrite(graph, {"Cast": _stay_float}) or changed


def _stay_float(b: Rewriter, node: Node) -> Value | None:
    """Around a convolution the rounding stays, but its whole numbers need no integer type."""
    narrow = node.inputs[0].made_by("Cast")
    if not narrow or narrow.output.dtype.kind not in "iu":
        return None
    x, limits = narrow.inputs[0], np.iinfo(narrow.output.dtype)
    clip = x.made_by("Clip")
    fits = clip and limits.min <= clip.attrs["min"] and clip.attrs["max"] <= limits.max
    is_sum = limits.dtype == INT32 and _behind(x, "Round", "Conv")
    return x if x.dtype == node.output.dtype and (fits or is_sum) and _is_whole(x) else None


def _is_whole(x: Value, depth: int = 6) -> bool:
    if not depth or not (node := x.made_by("Round", "Reshape", "Add", "Clip")):
        return False
    if node.op == "Clip" and (node.attrs["min"] % 1 or node.attrs["max"] % 1):
        return False
    operands = node.inputs[: {"Round": 0, "Add": 2}.get(node.op, 1)]
    return all(_is_whole(operand, depth - 1) for operand in operands)


def _behind(x: Value, *path: str) -> Node | None:
    """The last of these ops, if each makes the first operand of the one before."""
    node = None
    for op in path:
        if not (node := x.made_by(op)):
            return None
        x = node.inputs[0]
    return node


def _unshaped(x: Value) -> Value:
    return reshape.inputs[0] if (reshape := x.made_by("Reshape")) else x


def _rescaled_product(b: Rewriter, node: Node) -> Value | None:
    for sums, factor in itertools.permutations(node.inputs):
        linear, scales = _behind(sums, "Cast", "Cast", "Linear"), _behind(_unshaped(factor), "Mul")
        if not linear or not scales or len(linear.inputs) > 2:
            continue
        rounding = _behind(linear.inputs[0], "Sub", "Cast", "Cast", "Clip", "Add", "Round", "Div")
        weights = linear.inputs[1].made_by("DequantizeLinear")
        if not rounding or not weights or not _unshaped(rounding.inputs[1]).made_by("Where"):
            continue
        for step, other in itertools.permutations(scales.inputs):
            if other.const is None or other.size not in (1, *factor.shape[-1:]):
                continue
            if _unshaped(step) is _unshaped(rounding.inputs[1]):
                quant = weights.attrs["quant"]
                scale, zero = np.broadcast_arrays(
                    quant.scale * np.ravel(other.const), quant.zero_point
                )
                axis = 1 if scale.size > 1 else None
                quant = dataclasses.replace(
                    quant, scale=scale.copy(), zero_point=zero.copy(), axis=axis
                )
                return b.Linear(
                    rounding.inputs[0], b.DequantizeLinear(weights.inputs[0], quant=quant)
                )
    return None
