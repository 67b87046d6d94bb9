"""Compares variants of a graph with the graph itself, on a few calibration samples."""

from __future__ import annotations

from collections.abc import Sequence

from converters.core.graph import Array, Graph, Value
from converters.formats.base import Feed
from converters.quantize import layers
from converters.quantize.feeds import Feeds
from converters.quantize.probe import observe
from converters.quantize.rules import PRODUCTS
from converters.verification import lossy, metrics, tasks

# Effort is counted and not timed, so that a conversion gives the same file on every machine.
_EFFORT = 4e11  # of a whole search, in multiply-adds
_SAMPLES, _TRIALS = (6, 24), (12, 80)  # the least and the most
_CHOOSING = frozenset({"NMS", "TopK", "ArgMax", "ArgMin", "NonZero"})


class Judge:
    def __init__(self, graph: Graph, feeds: Feeds) -> None:
        run = sum(map(layers.work, graph.nodes)) + 1
        start = 300 * sum(map(layers.weight_bytes, graph.nodes)) + 2e7 * len(graph.nodes)
        self._feeds = list(feeds.spread(_within(_EFFORT / 30 / run, _SAMPLES)))
        self.samples = len(self._feeds)
        self.trials = _within(_EFFORT / (start + run * len(self._feeds)), _TRIALS)
        self._outputs, self._measured = self._run(graph)
        self._task = tasks.suggest(self._outputs, self._feeds[0])

    def __call__(self, variant: Graph) -> tuple[float, bool]:
        """The worst output's SQNR, and whether the verdict's own rule would pass the variant."""
        outputs, measured = self._run(variant)
        passed = all(each.passed for each in lossy.judge(self._task, self._outputs, outputs))
        return min(map(_decibels, self._measured, measured), default=metrics.MAX_DB), passed

    def _run(self, graph: Graph) -> tuple[list[Feed], list[tuple[Array, ...]]]:
        """The outputs for each sample, and each measured value over the samples."""
        names, values = [port.name for port in graph.outputs], [p.value for p in graph.outputs]
        rows = list(observe(graph, [*values, *_smooth_results(graph)], self._feeds))
        outputs = [dict(zip(names, row, strict=False)) for row in rows]
        return outputs, list(zip(*rows, strict=True))[len(names) :]


def _smooth_results(graph: Graph) -> list[Value]:
    """The outputs, or the last layers' in a model that picks: there a small error changes all."""
    if not any(node.op in _CHOOSING for node in graph.walk()):
        return [port.value for port in graph.outputs if layers.is_activation(port.value)]
    heads, earlier = [], set[Value]()
    for node in reversed(graph.nodes):
        if node.op in PRODUCTS and node.output not in earlier:
            heads.append(node.output)
        if node.op in PRODUCTS or not earlier.isdisjoint(node.outputs):
            earlier.update(node.inputs)
    return heads


def _decibels(exact: Sequence[Array], rounded: Sequence[Array]) -> float:
    if [array.shape for array in exact] != [array.shape for array in rounded]:
        return metrics.MAX_DB
    whole = metrics.slice_sqnr_db(exact, rounded)
    if not metrics.varies(exact, 0.01):
        return whole
    # Priors and biases must not hide what the input adds.
    return min(whole, metrics.variation_db(exact, rounded) or whole)


def _within(number: float, bounds: tuple[int, int]) -> int:
    return min(max(int(number), bounds[0]), bounds[1])
