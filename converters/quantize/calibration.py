"""Measures a graph on the user's samples, and prepares it for integers on the way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from converters.core.graph import Array, Graph, Node, Value
from converters.quantize import layers, masks
from converters.quantize.channels import Channels
from converters.quantize.equalize import equalize
from converters.quantize.feeds import Feeds
from converters.quantize.probe import observe
from converters.quantize.saturation import EVERYTHING, SCORE_LOGITS, unclipped, useful_ranges
from converters.quantize.scales import Range
from converters.quantize.statistics import Extremes, Histogram
from converters.quantize.weights import Moments

if TYPE_CHECKING:
    from converters.conversion import Progress
    from converters.formats.base import Feed

_GATED = ("Conv", "HardSwish", "Sigmoid", "Mul")
_CONFIDENT = 5.0  # a logit that a detector must be able to give, even if no sample made it
_MASK_SAMPLES = 16
_WIDE_ROOM = 16  # with 16 bits, only a channel this much smaller than the peak needs rescaling
_WIDE_MARGIN = 1.5  # 16 bits have steps to spare, so they leave room for larger values


@dataclass
class Calibration:
    ranges: dict[Value, Range]
    means: dict[Node, Array] = field(default_factory=dict)  # of each layer's input patches
    moments: dict[Node, Moments] = field(default_factory=dict)
    mask_depth: float = 0.0
    equalized: dict[Node, float] = field(default_factory=dict)  # the largest factor of each layer
    peaks: dict[Value, Array] = field(default_factory=dict)  # what equalisation was given
    source_peaks: dict[str, float] = field(default_factory=dict)  # by the source's tensor names


def activations(graph: Graph) -> list[Value]:
    made = (value for node in graph.nodes for value in node.outputs)
    return list(filter(layers.is_activation, [*(port.value for port in graph.inputs), *made]))


def measure(
    graph: Graph, feeds: Feeds, progress: Progress, *, bits: int, symmetric: bool, per_channel: bool
) -> Calibration:
    """Two passes: one for each channel's size, and one for the ranges once those are equal."""
    found = Calibration({}, mask_depth=masks.measure_depth(graph, feeds.spread(_MASK_SAMPLES)))
    masks.soften(graph, found.mask_depth)
    extremes = _measure_extremes(graph, _reporting(feeds, progress, 0))
    before, names = useful_ranges(graph), {port.value: port.name for port in graph.inputs}
    for value, extreme in extremes.items():
        if name := names.get(value) or (value.origin and value.origin.tensor):
            found.source_peaks[name] = float(extreme.magnitudes(EVERYTHING).max())
        peaks = extreme.expected_peaks(before.get(value, EVERYTHING))
        if peaks.size > 1 and np.isfinite(peaks).all():
            found.peaks[value] = peaks if bits == 8 else np.minimum(_WIDE_ROOM * peaks, peaks.max())
    factors = equalize(graph, found.peaks, per_channel)
    rescaled = (n for n in graph.nodes if layers.has_weights(n) and n.output in factors)
    found.equalized = {node: float(factors[node.output].max()) for node in rescaled}
    limits = useful_ranges(graph)
    for value in (before.keys() - limits.keys()) & factors.keys():
        # Its gate was opened, which hides that the gate ignores low values.
        lows = np.maximum(np.minimum(*extremes[value].lows), before[value][0])
        limits[value] = (float((lows * factors[value]).min()), np.inf)

    histograms = {value: Histogram() for value in activations(graph)}
    found.moments = _moments_of(graph)
    for arrays in observe(graph, list(histograms), _reporting(feeds, progress, 1)):
        seen = dict(zip(histograms, arrays, strict=True))
        for value, histogram in histograms.items():
            histogram.add(seen[value])
        for node, moments in found.moments.items():
            moments.add(seen[node.inputs[0]])
    found.means = {node: m.mean() for node, m in found.moments.items() if m.count}
    whole = unclipped(graph)
    for value, histogram in histograms.items():
        low, high = limit = limits.get(value, EVERYTHING)
        margin = _WIDE_MARGIN if bits == 16 else 1.0
        span = max(histogram.low * margin, low), min(histogram.high * margin, high)
        if bits == 8 and value not in whole:
            span = histogram.best_range(
                limit, 255, symmetric, caution=extremes[value].rarity if value in extremes else 1.0
            )
        if limit == SCORE_LOGITS:
            span = span[0], max(span[1], _CONFIDENT)
        found.ranges[value] = span
    return found


def measure_moments(graph: Graph, feeds: Feeds, progress: Progress) -> dict[Node, Moments]:
    found = _moments_of(graph)
    for arrays in observe(
        graph, [node.inputs[0] for node in found], _reporting(feeds, progress, 1)
    ):
        for moments, array in zip(found.values(), arrays, strict=True):
            moments.add(array)
    return found


def _moments_of(graph: Graph) -> dict[Node, Moments]:
    nodes = (node for node in layers.with_own_weights(graph) if node.op != "ConvTranspose")
    return {node: Moments(node) for node in nodes if node.inputs[0].const is None}


def _reporting(feeds: Feeds, progress: Progress, passes_done: int) -> Iterator[Feed]:
    for index, feed in enumerate(feeds):
        progress("calibrate", (passes_done + index / len(feeds)) / 2)
        yield feed


def _measure_extremes(graph: Graph, feeds: Iterator[Feed]) -> dict[Value, Extremes]:
    channels, extremes = Channels(graph), {}
    for value in activations(graph):
        kept = {axis for axis, size in enumerate(channels.of(value).shape) if size > 1}
        if value.rank == 4 and isinstance(value.shape[1], int) and value.made_by(*_GATED):
            kept.add(1)  # a factor may yet be let through
        extremes[value] = Extremes(tuple(axis for axis in range(value.rank) if axis not in kept))
    for arrays in observe(graph, list(extremes), feeds):
        for extreme, array in zip(extremes.values(), arrays, strict=True):
            extreme.add(array)
    return extremes
