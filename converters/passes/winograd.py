"""Convolutions with fewer multiplications: Winograd's minimal filtering, down an image's rows.

A band of `n` output rows takes `n + 2` products with one kernel row each, where the plain form
takes `3 n`. The sums of rows before and after them are depthwise convolutions. Filtering along both
axes would save more products, but lose about as much in those sums, and store far more weights.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from converters.core import ops
from converters.core.builder import Builder
from converters.core.graph import Array, Graph, Node, Value
from converters.core.rewrite import rewrite

MAX_GROWTH = 1 / 8  # of a model's weights: a band of `n` rows stores `n + 2` kernel rows, not 3
_POINTS = (0, 1, -1, 2, -0.5)  # and infinity. With these, the rounding is about 1e-6
# The rows in a band; the fewest pixels that repay its weights; and the fewest multiplications, for
# each element read or written, that repay its sums.
_BANDS = ((4, 400, 190), (2, 100, 280))
_LOWEST = 8  # rows; in a lower image, too many of a band's are spare


def filter_minimally(graph: Graph) -> bool:
    """For a channels-last float graph. The largest images go first: they gain most per weight."""
    suitable = sorted(filter(_suits, graph.nodes), key=_pixels, reverse=True)
    if not suitable:
        return False
    uses, bands = graph.uses(), {}
    room = MAX_GROWTH * sum(x.const.nbytes for x in uses if x.const is not None)
    kernels: dict[tuple[Value, int], list[Value]] = {}  # layers that share weights share these
    for node in suitable:
        weights = node.inputs[1]
        work = weights.size / sum(weights.static_shape[:2])
        for rows, fewest_pixels, least_work in _BANDS:
            added = 0 if (weights, rows) in kernels else rows + 2 - 3 * (uses[weights] == 1)
            growth = added / 3 * weights.size * weights.dtype.itemsize
            if _pixels(node) >= fewest_pixels and work >= least_work and growth <= room:
                if added:
                    kernels[weights, rows] = _kernel_rows(weights, rows)
                room, bands[node] = room - growth, kernels[weights, rows]
                break
    return rewrite(graph, {"Conv": lambda b, n: _in_bands(b, n, bands[n]) if n in bands else None})


def _pixels(node: Node) -> int:
    return math.prod(size for size in node.output.shape[:3] if isinstance(size, int))


def _suits(node: Node) -> bool:
    if node.op != "Conv" or node.output.rank != 4 or node.inputs[1].const is None:
        return False
    weights, attrs = node.inputs[1], node.attrs
    sizes = (*node.inputs[0].shape[1:], *node.output.shape[1:])
    if not all(isinstance(size, int) for size in sizes) or int(node.output.shape[1]) < _LOWEST:
        return False
    plain = attrs["group"] == attrs["strides"][0] == attrs["dilations"][0] == 1
    return plain and weights.shape[2] == 3


@functools.cache
def _transforms(rows: int) -> tuple[Array, ...]:
    """What mixes the input's rows, the kernel's rows, and the products (Toom and Cook's)."""

    def evaluation(terms: int) -> Array:
        powers = np.vander(_POINTS[: rows + 1], terms, increasing=True)
        return np.vstack([powers, np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(rows + 2)).T, evaluation(3), evaluation(rows).T
    return tuple(matrix.round(12).astype(ops.FLOAT) for matrix in matrices)


def _kernel_rows(weights: Value, rows: int) -> list[Value]:
    assert weights.const is not None
    mixed = np.tensordot(_transforms(rows)[1], weights.const, (1, 2))[:, :, :, None]
    return [Value(kernel.dtype, kernel.shape, kernel) for kernel in mixed]


def _in_bands(b: Builder, node: Node, kernels: list[Value]) -> Value:
    rows = len(kernels) - 2
    (x, weights, *bias), attrs = node.inputs, dict(node.attrs)
    batch, (height, width, channels) = x.shape[0], map(int, node.output.shape[1:])
    bands, clip = -(-height // rows), {"clip": attrs.pop("clip")} if "clip" in attrs else {}
    if attrs["pads"] == "same":
        spans = ops.kernel_spans(weights.shape[2:], attrs["dilations"])
        attrs["pads"] = ops.same_pads(x.shape[1:3], spans, attrs["strides"])
    (top, bottom), sides = attrs["pads"]
    # The spare rows are split as SAME padding would, so the readers of `x` need no padded copy.
    spare = bands * rows - height
    pads = (top + spare // 2, bottom + spare - spare // 2), (0, 0)
    for_input, _, for_products = _transforms(rows)
    products = [
        b.Conv(
            _mix_rows(b, x, shares, strides=(rows, 1), pads=pads),
            kernel,
            **attrs | {"pads": ((0, 0), sides)},
        )
        for shares, kernel in zip(for_input, kernels, strict=True)
    ]
    stacked = b.Concat(*products, axis=1)
    lines = [_mix_rows(b, stacked, s, *bias, dilations=(bands, 1), **clip) for s in for_products]
    y = b.Reshape(b.Concat(*lines, axis=2), [batch, bands * rows, width, channels])
    return b.slice(y, 1, spare // 2, spare // 2 + height)


def _mix_rows(b: Builder, x: Value, shares: Array, *bias: Value, **attrs: Any) -> Value:
    channels = int(x.shape[3])
    kernel = np.tile(shares.reshape(-1, 1), (channels, 1, 1, 1))
    plain = {"strides": (1, 1), "dilations": (1, 1), "pads": ((0, 0), (0, 0))}
    return b.Conv(x, kernel, *bias, group=channels, channels_last=True, **plain | attrs)
