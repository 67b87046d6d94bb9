"""Equivalent forms that XNNPACK, LiteRT's default on CPUs, runs several times faster.

Each was chosen by timing both forms on one thread. `_guard` covers the operands that it fails on.
"""

from __future__ import annotations

import functools

import numpy as np

from converters.core.builder import Builder
from converters.core.dims import Sym
from converters.core.graph import Graph, Node, Value
from converters.core.ops import END, FLOAT, with_size
from converters.core.rewrite import Rewriter, Rule, rewrite
from converters.formats.litert.emit import FUSED, FUSING
from converters.passes.activations import fuse_activations
from converters.passes.attention import attend_head_by_head
from converters.passes.channel_routes import fold_channel_routes
from converters.passes.expand import expand_ops
from converters.passes.padding import like, needs_explicit_padding
from converters.passes.upsampling import convolve_before_enlarging
from converters.passes.winograd import filter_minimally

_DEPTHWISE_TAPS = 25  # larger kernels fall back to a general routine that is ten times slower
_THIN = 32  # channels; from here on, the builtin nearest resize copies runs that are long enough
_MAX_PIECES = 8
_MAX_FILLING = 1 << 14  # elements of padding that are worth storing in the file
_HUGE = 1e6
_TAMING = frozenset(
    {"Conv", "ConvTranspose", "Linear", "MatMul", "Sigmoid", "Tanh", "Softmax", "Sin", "Cos"}
    | {"DequantizeLinear"}
)


def before_layout(graph: Graph) -> None:
    """For float activations, as is `after_layout`."""
    rewrite(graph, {"Conv": _split_depthwise})


def after_layout(graph: Graph) -> None:
    expand_ops(graph, ["LogSoftmax"])
    convolve_before_enlarging(graph)
    attend_head_by_head(graph)
    widened: dict[str, Rule] = dict.fromkeys(("Add", "Sub", "Mul", "Div"), _widen_rows)
    rewrite(graph, {"Pad": _pad_by_joining, "Resize": _repeat_by_joining, **widened})
    fold_shuffles(graph)
    filter_minimally(graph)  # last, since it hides convolutions from the steps above


def fold_shuffles(graph: Graph) -> None:
    """For float activations, or once the ops that compute in integers are known."""
    fuse_activations(graph, FUSED, FUSING)
    fold_channel_routes(graph)


def finish(graph: Graph) -> None:
    """For every precision, once the ops that compute in integers are known."""
    _guard(graph)
    rewrite(graph, {"MaxPool": _repeat_edges})


def _guard(graph: Graph) -> None:
    """Changes only the ops that an empty or a huge operand can reach, so the rest stay fast."""
    rules: dict[Node, Rule] = {}
    selected = _after_selection(graph)
    huge = _maybe_huge(graph) if any(node.op == "Sigmoid" for node in graph.walk()) else set()
    inputs = Builder(port.value for port in graph.inputs)
    for node in (node for node in graph.walk() if not node.output.quant):
        if node.op == "Sigmoid" and node.inputs[0] in huge:
            rules[node] = _clamped_sigmoid
        elif node.op in ("MatMul", "Softmax") and node.output in selected:
            sizes = [x.shape[-2 if node.op == "MatMul" else -1 :] for x in node.inputs]
            if not all(map(inputs.knows, sizes)):
                rules[node] = _never_empty
    guarded = {node.op for node in rules}
    rewrite(graph, dict.fromkeys(guarded, lambda b, n: rules[n](b, n) if n in rules else None))


def _after_selection(graph: Graph) -> set[Value]:
    """The values that follow a choice of boxes or elements, which may choose none."""
    found: set[Value] = set()
    for node in graph.walk():
        inside = [inner for subgraph in node.subgraphs for inner in subgraph.walk()]
        selects = any(inner.op in ("NonZero", "NMS") for inner in (node, *inside))
        if selects or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _maybe_huge(graph: Graph) -> set[Value]:
    """The values that a mask's filling or an infinity can reach with no layer in between."""
    graphs = [graph, *(subgraph for node in graph.walk() for subgraph in node.subgraphs)]
    found = {port.value for each in graphs for port in each.inputs}

    def is_huge(x: Value) -> bool:
        if x.const is None or x.dtype != FLOAT:
            return x in found
        return max(x.const.max(initial=0), -x.const.min(initial=0)) > _HUGE

    for node in graph.walk():
        if node.op in ("Log", "Exp") or (node.op not in _TAMING and any(map(is_huge, node.inputs))):
            found.update(value for value in node.outputs if value.dtype == FLOAT)
    return found


def _clamped_sigmoid(b: Rewriter, node: Node) -> Value:
    """On some processors the sigmoid of a huge number is NaN."""
    return b.Sigmoid(b.Clip(node.inputs[0], min=-110.0, max=110.0))


def _never_empty(b: Rewriter, node: Node) -> Value:
    """XNNPACK fails on an empty matrix or row, so each dynamic side gets a spare entry."""

    def padded(x: Value, value: float, *wanted: bool) -> Value:
        pads = [(0, 0)] * (x.rank - len(wanted)) + [(0, int(flag)) for flag in wanted]
        return b.Pad(x, pads=pads, mode="constant", value=value)

    last = node.output.rank - 1
    if node.op == "Softmax":
        y = b.Softmax(padded(node.inputs[0], -np.inf, True), axis=last)
        return b.slice(y, last, 0, -1)
    x, y = node.inputs
    rows, inner, columns = (isinstance(size, Sym) for size in (*x.shape[-2:], y.shape[-1]))
    y = b.MatMul(padded(x, 0, rows, inner), padded(y, 0, inner, columns))
    ends = [-1 if spare else END for spare in (rows, columns)]
    return b.Slice(y, [0, 0], ends, axes=[last - 1, last], steps=[1, 1])


def _repeat_edges(b: Rewriter, node: Node) -> Value | None:
    """Repeated edges change no maximum, and joining them is far quicker than padding."""
    x, pads = node.inputs[0], node.attrs["pads"]
    if not needs_explicit_padding(node) or max(map(sum, pads)) > _MAX_PIECES:
        return None
    for axis, (before, after) in enumerate(pads, 1):
        first, last = (like(x, b.slice(x, axis, *bounds)) for bounds in ((0, 1), (-1, END)))
        size, stride = x.shape[axis], node.attrs["strides"][axis - 1]
        if isinstance(size, int):  # no window reaches the rest
            after = max(
                after - (size + before + after - node.attrs["kernel"][axis - 1]) % stride, 0
            )
        x = like(x, b.Concat(*[first] * before, x, *[last] * after, axis=axis))
    return like(node.output, b.MaxPool(x, **{**node.attrs, "pads": ((0, 0), (0, 0))}))


def _widen_rows(b: Rewriter, node: Node) -> Value | None:
    """A constant for each of a few channels is applied a pixel at a time. Tiled, it is by rows."""
    x, other = node.inputs
    if other.const is None or x.dtype != FLOAT or x.rank < 3 or not x.is_static:
        return None
    *rows, width, channels = x.static_shape
    if not 1 < other.size == other.shape[-1] == channels <= _MAX_PIECES or width < _THIN:
        return None
    wide = b.emit(
        node.op, b.Reshape(x, [*rows, -1]), np.tile(other.const.ravel(), width), **node.attrs
    )
    return b.Reshape(wide, x.shape)


def _split_depthwise(b: Rewriter, node: Node) -> Value | None:
    """A large depthwise kernel as the sum of bands of its rows or columns."""
    (x, weights, *bias), attrs = node.inputs, node.attrs
    if x.rank != 4 or weights.const is None or attrs["pads"] == "same":
        return None
    if (
        not attrs["group"] == weights.shape[0] == x.shape[1]
        or weights.size <= _DEPTHWISE_TAPS * attrs["group"]
    ):
        return None
    axis = 2 if weights.shape[2] != 1 else 3
    length = int(weights.shape[axis])
    band = _DEPTHWISE_TAPS // int(weights.shape[5 - axis])
    if not band or length > band * _MAX_PIECES:
        return None
    before, after = attrs["pads"][axis - 2]
    dilation, size = attrs["dilations"][axis - 2], x.shape[axis]
    if not isinstance(size, int) or size <= (length - 1) * dilation - min(before, after):
        pads = [(before, after) if other == axis else (0, 0) for other in range(4)]
        x, before, after = b.Pad(x, pads=pads, mode="constant", value=0), 0, 0
    terms = []
    for first in range(0, length, band):
        lead, trail = before - first * dilation, after - max(length - first - band, 0) * dilation
        seen = b.slice(x, axis, max(-lead, 0), min(trail, 0) or END)
        own = [(max(lead, 0), max(trail, 0)) if a == axis else attrs["pads"][a - 2] for a in (2, 3)]
        kernel = b.slice(weights, axis, first, first + band)
        terms.append(b.Conv(seen, kernel, *bias[: first == 0], **{**attrs, "pads": own}))
    return functools.reduce(b.Add, terms)


def _pad_by_joining(b: Rewriter, node: Node) -> Value | None:
    """XNNPACK pads only with zeros, and the builtin mirror works one element at a time."""
    x, pads, value = node.inputs[0], node.attrs["pads"], node.attrs["value"]
    mirrors = node.attrs["mode"] == "reflect"
    if x.dtype != FLOAT or (mirrors and max(map(max, pads)) > _MAX_PIECES):
        return None
    if not mirrors and (not value or not x.is_static or node.output.size - x.size > _MAX_FILLING):
        return None
    for axis, (before, after) in enumerate(pads):
        if mirrors:
            head = [b.slice(x, axis, index, index + 1) for index in range(before, 0, -1)]
            tail = [b.slice(x, axis, -index - 2, -index - 1) for index in range(after)]
        else:
            head, tail = (
                [b.full(with_size(x.shape, axis, n), value, FLOAT)] for n in (before, after)
            )
        x = b.Concat(*head, x, *tail, axis=axis)
    return x


def _repeat_by_joining(b: Rewriter, node: Node) -> Value | None:
    """Nearest upsampling of few channels by a whole factor."""
    x, y = node.inputs[0], node.output
    if node.attrs["mode"] != "nearest" or node.attrs["coordinates"] == "align_corners":
        return None
    if not (x.is_static and y.is_static):
        return None
    (batch, height, width, channels), (_, rows, columns, _) = x.static_shape, y.static_shape
    if (
        channels >= _THIN
        or rows % height
        or columns % width
        or rows * columns > 16 * height * width
    ):
        return None
    wide = b.Reshape(b.Concat(*[x] * (columns // width), axis=3), [batch, height, -1])
    return b.Reshape(b.Concat(*[wide] * (rows // height), axis=2), y.shape)
