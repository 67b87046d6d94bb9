"""Helpers for axes and indices that arrive as tensors, at run time."""

from __future__ import annotations

from typing import Any

import numpy as np

from converters.core.builder import Builder
from converters.core.dims import Dim, product
from converters.core.evaluate import is_natural
from converters.core.graph import Value
from converters.core.ops import INT32, INT64, elements, with_size


def from_start(b: Builder, index: Value, size: Dim | Value) -> Value:
    """Indices as int64 or int32, with negative ones counted from the end."""
    if index.dtype not in (INT32, INT64):
        index = b.Cast(index, to=INT64)
    if _never_negative(index):
        return index
    if isinstance(size, Value):
        size = b.Cast(size, to=index.dtype)
    return b.Where(b.Less(index, 0), b.Add(index, size), index)


def _never_negative(x: Value) -> bool:
    while moved := x.made_by("Reshape", "Transpose", "Slice", "Gather", "Split", "Expand"):
        x = moved.inputs[0]
    if x.const is not None:
        return bool((x.const >= 0).all())
    if x.dims is not None:
        return all(map(is_natural, elements(x)))
    return bool(
        x.made_by("ArgMax", "ArgMin", "NonZero", "NMS")
        or (x.made_by("TopK") and x.node and x is x.node.outputs[1])
    )


def item(b: Builder, vector: Value, index: int) -> Value:
    return b.Reshape(b.slice(b.Reshape(vector, [-1]), 0, index, index + 1), [])


def spread(b: Builder, values: Value | int, axes: Value, default: Any, rank: int) -> Value:
    """One entry per axis: `values` at `axes`, and `default` elsewhere."""
    axes = from_start(b, b.Cast(b.Reshape(axes, [-1]), to=INT64), rank)
    result = default if isinstance(default, Value) else b.const([default] * rank)
    for index in range(int(axes.shape[0])):
        value = item(b, values, index) if isinstance(values, Value) else values
        result = b.Where(b.Equal(np.arange(rank), item(b, axes, index)), value, result)
    return result


def without(b: Builder, sizes: Value, marked: Value, count: int) -> Value:
    """`sizes` without the `count` entries that `marked` holds 1 for."""
    rank = int(sizes.shape[0])
    kept = b.Sub(1, marked)
    place = b.Mul(b.CumSum(kept, axis=0, exclusive=False, reverse=False), kept)
    chosen = b.Cast(b.Equal(place, np.arange(1, rank - count + 1)[:, None]), to=INT64)
    return b.Reshape(b.ReduceSum(b.Mul(chosen, sizes), axes=[1]), [rank - count])


def fold_around(b: Builder, x: Value, axis: Value) -> Value:
    """`x` as [before, the axis, after]."""
    shape, places = b.Shape(x), np.arange(x.rank)
    axis = from_start(b, b.Cast(b.Reshape(axis, []), to=INT64), x.rank)
    parts = b.Less(places, axis), b.Equal(places, axis), b.Less(axis, places)
    return b.Reshape(x, [b.ReduceProd(b.Where(part, shape, 1), axes=[0]) for part in parts])


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis."""
    return b.Reshape(vector, with_size((1,) * rank, axis, product(vector.shape)))
