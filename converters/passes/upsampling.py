"""Layers that enlarge an image, as convolutions of the small one.

For channels-last graphs whose activations are not fused yet.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from converters.core.dims import product
from converters.core.graph import Graph, Node, Value
from converters.core.ops import END
from converters.core.rewrite import Rewriter, rewrite

_MAX_PHASES = 16


def convolve_before_enlarging(graph: Graph) -> bool:
    return rewrite(graph, {"Conv": _before_resize, "ConvTranspose": _by_phases})


def _before_resize(b: Rewriter, node: Node) -> Value | None:
    """A 1x1 convolution mixes channels and a resize mixes pixels, so they go in either order."""
    (x, weights, *bias), attrs = node.inputs, node.attrs
    if weights.const is None or weights.shape[2:] != (1, 1) or attrs["group"] != 1:
        return None
    if attrs["strides"] != (1, 1) or x.shape[:3] != node.output.shape[:3]:
        return None
    join = b.sole(x, "Concat")
    parts = join.inputs if join and join.attrs["axis"] == 3 else [x]
    if not all(isinstance(part.shape[3], int) for part in parts):
        return None
    terms, rest, end = [], [], 0
    for part in parts:
        start, end = end, end + int(part.shape[3])
        resize = b.sole(part, "Resize")
        if resize and _enlarges(resize) and 2 * (end - start) >= int(weights.shape[0]):
            small = b.Conv(resize.inputs[0], b.slice(weights, 1, start, end), *bias, **attrs)
            terms.append(b.Resize(small, resize.inputs[1], **resize.attrs))
            bias = []
        else:
            rest.append((part, start, end))
    if not terms:
        return None
    if rest:
        kernel = b.Concat(*(b.slice(weights, 1, *span) for _, *span in rest), axis=1)
        terms.append(b.Conv(b.Concat(*(part for part, *_ in rest), axis=3), kernel, **attrs))
    return functools.reduce(b.Add, terms)


def _enlarges(resize: Node) -> bool:
    factor = product(resize.output.shape[1:3]) // product(resize.inputs[0].shape[1:3])
    return isinstance(factor, int) and factor > 1


class _Phase(NamedTuple):
    """How one in every `stride` output rows follows from the input's rows."""

    taps: list[int]  # of the kernel, in the order of the rows that they read
    before: int  # rows of padding
    after: int


def _by_phases(b: Rewriter, node: Node) -> Value | None:
    """A transposed convolution as plain ones whose results are interleaved."""
    (x, weights, *bias), attrs = node.inputs, node.attrs
    if x.rank != 4 or weights.const is None or math.prod(attrs["strides"]) > _MAX_PHASES:
        return None
    axes, spare = [], []
    for axis, stride in enumerate(attrs["strides"]):
        size = int(weights.shape[2 + axis])
        if size < stride:
            return None
        if attrs["pads"] == "same":
            first, excess = (size - stride) // 2, 0
        else:
            first = attrs["pads"][axis][0]
            excess = size - stride + attrs["output_padding"][axis] - sum(attrs["pads"][axis])
        more = -(-excess // stride)  # each phase has this many more rows than the input
        axes.append([_phase(index + first, size, stride, more) for index in range(stride)])
        spare.append(more * stride - excess)
    if any(min(phase.before, phase.after) < 0 for phases in axes for phase in phases):
        return None
    kernels = b.Transpose(weights, perm=[1, 0, 2, 3])
    plain = {"strides": (1, 1), "dilations": (1, 1), "group": 1, "channels_last": True}
    lines = []
    for row in axes[0]:
        pixels = [
            b.Conv(
                x,
                b.Gather(b.Gather(kernels, row.taps, axis=2), column.taps, axis=3),
                *bias,
                pads=[row[1:], column[1:]],
                **plain,
            )
            for column in axes[1]
        ]
        lines.append(b.Concat(*pixels, axis=3))
    batch, height, width, _ = lines[0].shape
    shape = [batch, height * len(axes[0]), width * len(axes[1]), weights.shape[1]]
    y = b.Reshape(b.Concat(*lines, axis=2), shape)
    return b.Slice(y, [0, 0], [-count or END for count in spare], axes=[1, 2], steps=[1, 1])


def _phase(place: int, size: int, stride: int, more: int) -> _Phase:
    """For the output rows that are `place`, `place + stride`... before any are cropped."""
    taps = list(range(place % stride, size, stride))[::-1]
    return _Phase(taps, len(taps) - 1 - place // stride, place // stride + more)
