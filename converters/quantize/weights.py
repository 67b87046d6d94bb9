"""Rounds a layer's weights so that its output, more than its weights, stays the same."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from converters.core import evaluate
from converters.core.graph import Array, Node, Quant, Value
from converters.core.ops import FLOAT, kernel_spans
from converters.quantize import layers
from converters.quantize.scales import add_node, constant

_BLOCK = 600  # the most inputs whose errors are traded against each other
_GROUP = 32  # the 4-bit weights that share a scale
_BATCH = 32  # the inputs rounded between two matrix products
_ROWS = 128  # positions taken from each sample
_SMALLEST_SCALE = 1e-12


class Moments:
    """The mean and covariance of the input patches that a layer multiplies its weights by."""

    def __init__(self, node: Node) -> None:
        self.node = node
        groups, _, inputs, taps = layers.weight_matrix(node).shape
        parts = next(
            (n for n in range(1, inputs) if not inputs % n and inputs // n * taps <= _BLOCK), inputs
        )
        self.shape = (groups * parts, inputs // parts * taps)
        self.count = 0
        self.sum = np.zeros(self.shape)
        self.outer = np.zeros((*self.shape, self.shape[1]), np.float32)
        self._centre: Array | None = None
        self._rng = np.random.default_rng(0)

    def add(self, x: Array) -> None:
        rows = self._patches(x).reshape(-1, *self.shape).swapaxes(0, 1)
        if not rows.size or not np.isfinite(rows).all():
            return
        if self._centre is None:  # summing around it keeps float32 from cancelling
            self._centre = rows.mean(1, keepdims=True)
        rows = rows - self._centre
        self.count += rows.shape[1]
        self.sum += rows.sum(1)
        self.outer += rows.swapaxes(1, 2) @ rows

    def mean(self) -> Array:
        assert self._centre is not None
        return (self.sum / self.count + self._centre[:, 0]).ravel()

    def feedback(self) -> Array:
        """[blocks, n, n]: how much of each input's rounding error each earlier one takes up."""
        shift = self.sum / self.count
        covariance = self.outer / self.count - shift[:, :, None] * shift[:, None]
        size = self.shape[1]
        diagonal = np.einsum("bii->bi", covariance)  # a view
        damping = 0.01 + 0.5 * size / self.count  # few rows show correlations that are not there
        diagonal += damping * (np.abs(diagonal) + np.abs(diagonal).mean(1, keepdims=True)) + 1e-20
        lower = np.linalg.cholesky(covariance)
        return (lower / np.einsum("bii->bi", lower)[:, None]).astype(np.float32)

    def _patches(self, x: Array) -> Array:
        if self.node.op == "Linear":
            rows = x.reshape(-1, x.shape[-1])
            return rows[self._pick(len(rows))]
        attrs, kernel = self.node.attrs, self.node.inputs[1].shape[2:]
        spans = kernel_spans(kernel, attrs["dilations"])
        pads = [((n - 1) // 2, n // 2) for n in spans] if attrs["pads"] == "same" else attrs["pads"]
        padded = np.pad(x, [(0, 0), (0, 0), *pads]) if np.any(pads) else x
        windows = sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
        steps = (slice(None, None, step) for step in (*attrs["strides"], *attrs["dilations"]))
        windows = np.moveaxis(windows[:, :, *steps], 1, x.ndim - 1)
        places = windows.shape[: x.ndim - 1]
        return windows[np.unravel_index(self._pick(int(np.prod(places))), places)]

    def _pick(self, count: int) -> Array:
        return self._rng.choice(count, min(count, _ROWS), replace=False)


@dataclass(frozen=True, eq=False)
class Rounded:
    stored: Array  # int8, in the weights' own shape
    quant: Quant
    bias: Array  # float, corrected for what rounding adds on average

    def dequantized(self, nodes: list[Node], source: str) -> Value:
        stored = constant(self.stored)
        return add_node(nodes, "DequantizeLinear", stored, FLOAT, source, quant=self.quant)


@dataclass
class Rounder:
    """Rounds each set of weights once, however many nodes and variants of a graph use it."""

    per_channel: bool
    moments: Mapping[Node, Moments] = field(default_factory=dict)
    means: Mapping[Node, Array] = field(default_factory=dict)
    _done: dict[object, Rounded] = field(default_factory=dict)

    def __call__(self, node: Node, bits: int, least_scale: Array | float = 0.0) -> Rounded:
        key = (node.op, bits, *node.inputs[1:])
        if key not in self._done:
            known = self.moments.get(node), self.means.get(node)
            self._done[key] = round_weights(node, bits, self.per_channel, *known, least_scale)
        return self._done[key]


def round_weights(
    node: Node,
    bits: int,
    per_channel: bool,
    moments: Moments | None = None,
    mean: Array | None = None,
    least_scale: Array | float = 0.0,
) -> Rounded:
    """Symmetric weights. `mean` is that of the input patches, where `moments` are not at hand."""
    matrix = layers.weight_matrix(node)
    groups, outputs = matrix.shape[:2]
    rows = matrix.reshape(groups * outputs, -1)
    top = 2 ** (bits - 1) - 1
    block = _block_size(node) if bits < 8 and per_channel else None
    if block:
        scale = row_scales(rows.reshape(-1, block), top).reshape(len(rows), -1)
        scale = np.maximum(scale.astype(np.float16), 1e-7, dtype=np.float32)  # as LiteRT stores it
        quant = Quant(scale.T, np.zeros(scale.T.shape, np.int8), 0, bits, block)
        step = scale.repeat(block, 1)
    else:
        scale = np.maximum(row_scales(rows, top), least_scale, dtype=np.float32)
        scale = scale if per_channel else scale.max(keepdims=True)
        axis = layers.WEIGHT_AXIS[node.op] if len(scale) > 1 else None
        quant = Quant(scale, np.zeros(len(scale), np.int8), axis, bits if bits < 8 else None)
        step = scale[:, None]
    if moments and moments.count:
        steps = np.broadcast_to(step, rows.shape)
        stored = _round_with_feedback(rows, steps, groups, moments.feedback(), top)
        mean = moments.mean()
    else:
        stored = np.rint(rows / step).clip(-top, top)
    bias = layers.bias_of(node)
    if mean is not None:
        errors = (stored * step - rows).reshape(groups, outputs, -1)
        bias = bias - (errors @ mean.astype(np.float32).reshape(groups, -1, 1)).ravel()
    return Rounded(layers.in_weight_order(node, stored.astype(np.int8)), quant, bias)


def _block_size(node: Node) -> int | None:
    inputs = int(node.inputs[1].shape[0])
    return _GROUP if node.op == "Linear" and inputs % _GROUP == 0 else None


def integer_bias(bias: Array, x: Quant, weights: Quant) -> tuple[Array, Quant]:
    """A bias in the units of the sum that it is added to."""
    scale = x.scale * weights.scale
    wide = np.int64 if x.zero_point.dtype == np.int16 else np.int32
    quant = Quant(scale, np.zeros(len(scale), wide), 0 if len(scale) > 1 else None)
    return evaluate.quantize(bias.astype(np.float64), quant), quant


def row_scales(rows: Array, top: int) -> Array:
    """Each row's step. With few levels, clipping the largest weights saves more than it costs."""
    peaks = np.maximum(rows.max(1), -rows.min(1))
    peaks = np.where(peaks > 0, peaks, peaks.max())
    full = np.maximum(peaks / top, _SMALLEST_SCALE)
    if top >= 127:
        return full
    shrinks = np.linspace(1, 0.5, 6, dtype=np.float32)
    errors = []
    for shrink in shrinks:
        steps = rows / (full * shrink)[:, None]
        errors.append(np.square(steps - np.rint(steps).clip(-top, top)).sum(1) * shrink**2)
    return full * shrinks[np.argmin(errors, 0)]


def _round_with_feedback(
    rows: Array, steps: Array, groups: int, feedback: Array, top: int
) -> Array:
    """Round one input at a time, and let the inputs still to come make up for the error."""
    blocks, size, _ = feedback.shape
    outputs = len(rows) // groups
    wanted, step = (
        array.reshape(groups, outputs, -1, size)
        .transpose(0, 2, 3, 1)
        .reshape(blocks, size, -1)
        .copy()
        for array in (rows, steps)
    )
    shares = np.ascontiguousarray(feedback.swapaxes(1, 2))
    stored, errors = np.empty_like(wanted), np.zeros_like(wanted)
    for stop in range(size, 0, -_BATCH):
        start = max(stop - _BATCH, 0)
        aimed = wanted[:, start:stop] + shares[:, start:stop, stop:] @ errors[:, stop:]
        for k in reversed(range(start, stop)):
            owed = (shares[:, k : k + 1, k + 1 : stop] @ errors[:, k + 1 : stop])[:, 0]
            stored[:, k] = np.rint((aimed[:, k - start] + owed) / step[:, k]).clip(-top, top)
            errors[:, k] = wanted[:, k] - stored[:, k] * step[:, k]
    return stored.reshape(groups, -1, size, outputs).transpose(0, 3, 1, 2).reshape(rows.shape)
