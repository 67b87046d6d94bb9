"""Finds the layers that lose most, and the fewest to keep in higher precision.

Rounding errors add up almost independently. So the layers are halved again and again, always
where the most noise is, which finds a few culprits among many layers in few trials.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from converters.conversion import Progress
from converters.core.graph import Graph, Node
from converters.formats.base import Feed
from converters.quantize import layers, probe
from converters.quantize.feeds import Feeds
from converters.verification import lossy, metrics, tasks

GOAL_DB = 24.0  # of each output; beyond it, only near ties change a decision
_WORTH_DB = 1.0  # the least gain that is worth a layer in float
_WORK_SHARE, _BYTE_SHARE = 0.1, 0.08  # of the float model's, that may stay in float
_EFFORT = 4e11  # of a whole search, in multiply-adds
_SAMPLES, _TRIALS = (6, 24), (12, 80)  # the least and the most


@dataclass
class Findings:
    kept: list[Node] = field(default_factory=list)
    alone_db: dict[Node, float] = field(default_factory=dict)  # with only that layer rounded
    all_db: float = metrics.MAX_DB  # with every layer rounded
    final_db: float = metrics.MAX_DB
    passed: bool = True  # by the verdict's rule, on calibration samples


class Judge:
    """Compares variants of a graph with the graph itself, on a few calibration samples."""

    def __init__(self, graph: Graph, feeds: Feeds) -> None:
        run = sum(map(_work, graph.nodes))
        start = 300 * sum(map(weight_bytes, graph.nodes)) + 2e7 * len(graph.nodes)
        self._feeds = list(feeds.spread(_within(_EFFORT / 30 / (run + 1), _SAMPLES)))
        self.trials = _within(_EFFORT / (start + run * len(self._feeds)), _TRIALS)
        self._reference = probe.outputs(graph, self._feeds)
        self._task = tasks.suggest(self._reference, self._feeds[0])

    def __call__(self, variant: Graph) -> tuple[float, bool]:
        """The worst output's SQNR, and whether the verdict's own rule would pass the variant."""
        results = probe.outputs(variant, self._feeds)
        passed = all(each.passed for each in lossy.judge(self._task, self._reference, results))
        return self._decibels(results), passed

    def _decibels(self, results: Sequence[Feed]) -> float:
        worst = metrics.MAX_DB
        for name, example in self._reference[0].items():
            a, b = ([outputs[name] for outputs in side] for side in (self._reference, results))
            if example.dtype.kind == "f" and [x.shape for x in a] == [x.shape for x in b]:
                worst = min(worst, metrics.slice_sqnr_db(a, b))
                if metrics.varies(a, 0.01):  # priors and biases must not hide what the input adds
                    worst = min(worst, metrics.variation_db(a, b) or worst)
        return worst


def _work(node: Node) -> int:
    """Roughly what a node costs to run, in multiply-adds."""
    return layers.multiply_adds(node) + 4 * layers.element_count(node.output.shape)


def weight_bytes(node: Node) -> int:
    return 4 * node.inputs[1].size if layers.has_weights(node) else 0


def search(
    judge: Judge,
    candidates: Sequence[Node],
    only: Callable[[Sequence[Node]], Graph],
    without: Callable[[Collection[Node]], Graph] | None,
    extra_bytes: Callable[[Node], int],
    progress: Progress,
) -> Findings:
    """`only` rounds a run of the candidates; `without` rounds all but some, if that is allowed."""
    found = Findings()
    found.all_db, found.passed = judge(without(()) if without else only(candidates))
    found.final_db = found.all_db
    if not candidates or (found.passed and found.all_db >= GOAL_DB):
        return found
    trials = judge.trials if without or not found.passed else _TRIALS[0]
    found.alone_db = _locate(judge, candidates, only, found.all_db, trials, progress)
    if without is None:
        return found
    macs = sum(map(_work, candidates)) or 1
    size = sum(map(weight_bytes, candidates)) or 1

    # Speed is worth less the more accuracy is at stake: twice the share for every 6 dB.
    work_share = _WORK_SHARE * min(2 ** ((GOAL_DB - found.all_db) / 6), 4)

    def cost(node: Node) -> float:
        shares = (
            _work(node) / macs / work_share,
            extra_bytes(node) / size / _BYTE_SHARE,
        )
        return max(shares)

    order = sorted(found.alone_db, key=lambda n: found.alone_db[n] + 10 * math.log10(0.1 + cost(n)))
    affordable, spent = [], 0.0
    for node in order:
        if spent + cost(node) <= 1:
            affordable.append(node)
            spent += cost(node)
    _keep_fewest(judge, affordable, without, found, GOAL_DB)
    if not found.passed:  # a larger or slower file that is right beats one that is not
        _keep_fewest(
            judge, sorted(order, key=found.alone_db.__getitem__), without, found, -math.inf
        )
    for node in sorted(found.kept, key=cost, reverse=True)[: trials // 4]:
        _release(judge, node, without, found)
    return found


def _release(
    judge: Judge, node: Node, without: Callable[[Collection[Node]], Graph], found: Findings
) -> None:
    """Round a kept layer after all if that turns out to cost next to nothing."""
    others = [kept for kept in found.kept if kept is not node]
    if others:
        decibels, passed = judge(without(others))
        if passed >= found.passed and decibels >= min(found.final_db - _WORTH_DB / 5, GOAL_DB):
            found.kept, found.final_db, found.passed = others, decibels, passed


def _locate(
    judge: Judge,
    candidates: Sequence[Node],
    only: Callable[[Sequence[Node]], Graph],
    all_db: float,
    trials: int,
    progress: Progress,
) -> dict[Node, float]:
    alone: dict[Node, float] = {}
    waiting = [(all_db, 0, len(candidates))]
    done = 0
    while waiting:
        decibels, start, stop = heapq.heappop(waiting)
        if stop - start == 1:
            alone[candidates[start]] = decibels
        elif (done < trials or not alone) and decibels < GOAL_DB + 15:
            middle = (start + stop) // 2
            for run in ((start, middle), (middle, stop)):
                heapq.heappush(waiting, (judge(only(candidates[slice(*run)]))[0], *run))
            done += 2
            progress("quantize", min(done / trials, 1))
    return alone


def _keep_fewest(
    judge: Judge,
    order: Sequence[Node],
    without: Callable[[Collection[Node]], Graph],
    found: Findings,
    goal_db: float,
) -> None:
    """Try ever more of `order`, and take more layers only for a clear gain."""
    count = 0
    while count < len(order) and not (found.passed and found.final_db >= goal_db):
        count = min(count + 1 + count // 3, len(order))
        decibels, passed = judge(without(order[:count]))
        if (passed, decibels) >= (found.passed, found.final_db + _WORTH_DB):
            found.kept, found.final_db, found.passed = list(order[:count]), decibels, passed


def _within(number: float, bounds: tuple[int, int]) -> int:
    return min(max(int(number), bounds[0]), bounds[1])
