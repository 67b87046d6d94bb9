"""Finds the layers that lose most, and the fewest to keep in higher precision.

Rounding errors add up almost independently. So the layers are halved again and again, always
where the most noise is, which finds a few culprits among many layers in few trials.
"""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from converters.conversion import Progress
from converters.core.graph import Graph, Node
from converters.quantize.judge import Judge
from converters.quantize.layers import weight_bytes, work

GOAL_DB = 24.0  # of each output; beyond it, only near ties change a decision
_NEGLIGIBLE_DB = GOAL_DB + 15
_WORTH_DB = 0.75  # the least gain that is worth more layers in float
# The shares of the float model's arithmetic and bytes that may stay in float.
_WORK_SHARE, _BYTE_SHARE = 0.1, 0.08
_LAST_RESORT_SHARE = 0.6  # of either, for a model that would otherwise be a mismatch


@dataclass
class Findings:
    all_db: float  # with every layer rounded
    final_db: float
    passed: bool  # by the verdict's rule, on calibration samples
    kept: list[Node] = field(default_factory=list)
    alone_db: dict[Node, float] = field(default_factory=dict)  # with only that layer rounded


@dataclass
class Search:
    judge: Judge
    candidates: Sequence[Node]
    only: Callable[[Sequence[Node]], Graph]  # rounds a run of the candidates
    without: Callable[[Collection[Node]], Graph]  # rounds all the candidates but these
    extra_bytes: Callable[[Node], int]
    progress: Progress
    # Tries to make these layers lose less, and tells whether it changed anything.
    repair: Callable[[Sequence[Node]], bool] = lambda nodes: False

    def run(self, may_keep: bool = True) -> Findings:
        decibels, passed = self.judge(self.without(()))
        found = Findings(decibels, decibels, passed)
        if not self.candidates or (passed and decibels >= GOAL_DB):
            return found
        estimates = self._locate(found, self.judge.trials)
        worst = sorted(found.alone_db, key=found.alone_db.__getitem__)[: self.judge.trials // 6]
        if self.repair(worst):
            found.all_db, found.passed = self.judge(self.without(()))
            found.final_db = decibels = found.all_db
            found.alone_db |= {node: self.judge(self.only([node]))[0] for node in worst}
            estimates |= found.alone_db
        if not may_keep:
            return found
        # Speed is worth less the more accuracy is at stake: twice the share for every 6 dB.
        share = _WORK_SHARE * 2 ** min(max(GOAL_DB - decibels, 0) / 6, 2)
        self._keep_fewest(found, self._affordable(estimates, share, _BYTE_SHARE), GOAL_DB)
        if not found.passed:
            order = self._affordable(estimates, _LAST_RESORT_SHARE, _LAST_RESORT_SHARE)
            self._keep_fewest(found, order, goal_db=-math.inf)
        self._release(found, self.judge.trials // 3)
        return found

    def _locate(self, found: Findings, trials: int) -> dict[Node, float]:
        """The SQNR that each layer alone leaves: measured, or else its share of its run's."""
        waiting, done = [(found.all_db, 0, len(self.candidates))], 0
        estimates: dict[Node, float] = {}
        while waiting:
            decibels, start, stop = heapq.heappop(waiting)
            run = self.candidates[start:stop]
            if len(run) == 1:
                found.alone_db[run[0]] = decibels
            elif (done < trials or not found.alone_db) and decibels < _NEGLIGIBLE_DB:
                middle, done = (start + stop) // 2, done + 2
                for half in ((start, middle), (middle, stop)):
                    variant = self.only(self.candidates[slice(*half)])
                    heapq.heappush(waiting, (self.judge(variant)[0], *half))
                self.progress("quantize", min(done / trials, 1))
            else:
                estimates |= dict.fromkeys(run, decibels + 10 * math.log10(len(run)))
        return found.alone_db | estimates

    def _affordable(
        self, estimates: dict[Node, float], of_work: float, of_bytes: float
    ) -> list[Node]:
        """The layers that fit in these shares, by how much noise they remove for what they cost."""
        budgets = (
            of_work * sum(map(work, self.candidates)) + 1,
            of_bytes * sum(map(weight_bytes, self.candidates)) + 1,
        )
        costs = {n: max(work(n) / budgets[0], self.extra_bytes(n) / budgets[1]) for n in estimates}
        chosen, spent = [], 0.0
        for node in sorted(estimates, key=lambda n: estimates[n] + 10 * math.log10(0.1 + costs[n])):
            if spent + costs[node] <= 1 and estimates[node] < _NEGLIGIBLE_DB:
                chosen.append(node)
                spent += costs[node]
        return chosen

    def _keep_fewest(self, found: Findings, order: Sequence[Node], goal_db: float) -> None:
        """Try ever more of `order`, and take more layers only for a clear gain."""
        count = len(found.kept)
        while count < len(order) and not (found.passed and found.final_db >= goal_db):
            count = min(count + 1 + count // 2, len(order))
            decibels, passed = self.judge(self.without(order[:count]))
            if decibels >= found.final_db + _WORTH_DB:
                found.kept, found.final_db, found.passed = list(order[:count]), decibels, passed

    def _release(self, found: Findings, trials: int) -> None:
        """Round kept layers after all where that costs next to nothing, the dearest first.

        Layers that can all go are found together: a group is halved only if it cannot.
        """
        enough = min(found.final_db - _WORTH_DB / 2, GOAL_DB)
        by_work = sorted(found.kept, key=work, reverse=True)
        groups = deque(by_work[start : start + 4] for start in range(0, len(by_work), 4))
        while groups and trials:
            group = groups.popleft()
            if others := [node for node in found.kept if node not in group]:
                trials -= 1
                decibels, passed = self.judge(self.without(others))
                if passed >= found.passed and decibels >= enough:
                    found.kept, found.final_db, found.passed = others, decibels, passed
                    continue
            if len(group) > 1:
                groups += group[: len(group) // 2], group[len(group) // 2 :]
