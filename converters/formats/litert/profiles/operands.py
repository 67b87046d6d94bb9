"""Rewrites on LiteRT's own operators, for the ranks and types of operand that a device takes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from converters.core.builder import Builder
from converters.core.dims import Dim
from converters.core.graph import Graph, Node, Value
from converters.core.ops import END, INT32, INT64
from converters.core.rewrite import Rewriter, Rule, rewrite
from converters.formats.litert.operators import operator

# What each operand of a slice or pad holds for an added leading axis.
_LEADING = {
    "SLICE": (0, 1),
    "STRIDED_SLICE": (0, 1, 1),
    "PAD": (0,),
    "PADV2": (0,),
    "MIRROR_PAD": (0,),
}


def fit_operands(graph: Graph, operators: Collection[str]) -> None:
    rewrite(graph, {name: _RULES[name] for name in operators if name in _RULES})


def narrow_integers(graph: Graph) -> bool:
    """Make every int64 an int32, unless a constant or a product may need the width."""
    nodes = list(graph.walk())
    values = {x for node in nodes for x in (*node.inputs, *node.outputs)}
    wide = [x for x in values if x.dtype == INT64 and not x.quant]
    if not wide or any(map(_may_overflow, nodes)):
        return False
    if any(np.abs(x.const.astype(float)).max(initial=0) > END for x in wide if x.const is not None):
        return False
    for x in wide:
        x.dtype, x.const = INT32, None if x.const is None else x.const.astype(INT32)
    results = {port.value for port in graph.outputs}

    def drop_cast(b: Rewriter, node: Node) -> Value | None:
        (x,) = node.inputs
        if x.dtype != node.output.dtype:
            return None
        return _reshape(b, x, x.shape) if node.output in results else x

    rewrite(graph, {"CAST": drop_cast})
    return True


def _may_overflow(node: Node) -> bool:
    if node.output.dtype != INT64:
        return False
    from_float = node.op == "CAST" and node.inputs[0].dtype.kind == "f"
    return from_float or node.op in ("MUL", "POW", "REDUCE_PROD", "WHERE", "SHAPE")


def _reshape(b: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    if x.const is not None:
        return Value(x.dtype, tuple(shape), x.const.reshape([*map(int, shape)]), quant=x.quant)
    result = Value(x.dtype, tuple(shape), quant=x.quant)
    return operator(b, "RESHAPE", [x, b.const(shape, INT32)], result)


def _at_rank_3(b: Rewriter, node: Node) -> Value | None:
    """The GPU slices and pads tensors of rank 3 and 4 only."""
    x, *operands = node.inputs
    added, fills = 3 - x.rank, _LEADING[node.op]
    bounds = [operand.const for operand in operands[: len(fills)] if operand.const is not None]
    if added <= 0 or len(bounds) < len(fills) or not node.output.is_static:
        return None
    longer = [
        b.const(np.concatenate([np.full((added, *bound.shape[1:]), fill), bound]), INT32)
        for bound, fill in zip(bounds, fills, strict=True)
    ]
    attrs = {k: v << added if k.endswith("Mask") else v for k, v in node.attrs.items()}
    y = node.output
    inputs = [_reshape(b, x, (1,) * added + x.shape), *longer, *operands[len(fills) :]]
    result = Value(y.dtype, (1,) * added + y.shape, quant=y.quant)
    return _reshape(b, operator(b, node.op, inputs, result, **attrs), y.shape)


def _gather_by_vector(b: Rewriter, node: Node) -> Value | None:
    (x, indices), y, axis = node.inputs, node.output, node.attrs["axis"]
    if indices.rank == 1 or not y.is_static:
        return None
    flat = Value(y.dtype, (*x.shape[:axis], indices.size, *x.shape[axis + 1 :]), quant=y.quant)
    inputs = [x, _reshape(b, indices, [indices.size])]
    return _reshape(b, operator(b, "GATHER", inputs, flat, axis=axis), y.shape)


def _broadcast_as_tile(b: Rewriter, node: Node) -> Value | None:
    x, y = node.inputs[0], node.output
    if not y.is_static or x.rank != y.rank:
        return None
    repeats = [big // small for big, small in zip(y.static_shape, x.static_shape, strict=True)]
    return operator(b, "TILE", [x, b.const(repeats, INT32)], y)


def _unit_clip(b: Rewriter, node: Node) -> Value | None:
    """TFLite Micro has RELU_N1_TO_1 as a fused activation only."""
    (x,), y = node.inputs, node.output
    zero = np.zeros((), x.dtype) if not x.quant else x.quant.zero_point.reshape(()).astype(x.dtype)
    inputs = [x, Value(x.dtype, (), zero, quant=x.quant)]
    return operator(b, "ADD", inputs, y, fusedActivationFunction=2, potScaleInt16=False)


_RULES: dict[str, Rule] = {
    **dict.fromkeys(_LEADING, _at_rank_3),
    "GATHER": _gather_by_vector,
    "BROADCAST_TO": _broadcast_as_tile,
    "RELU_N1_TO_1": _unit_clip,
}
