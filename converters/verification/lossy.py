"""The verdict on a result in lower precision: does it still do what the model is for?"""

from collections.abc import Sequence

import numpy as np

from converters.report import OutputComparison, TaskScore
from converters.verification import metrics, tasks
from converters.verification.metrics import Series
from converters.verification.tasks import Outputs, Task

FP16_SQNR_DB = 25.0
# Enough for an output whose task has been scored. A few boxes test little of a dense head.
SCORED_SQNR_DB = {"classes": 6.0, "masks": 6.0, "embedding": 6.0, "boxes": 12.0}
TIES_ONLY_DB = 25.0  # so close that only near ties can have changed a decision
COLLAPSED_DB = 1.0
MIN_EQUAL_SHARE = 0.8  # of the values of an integer output


def judge(
    task: Task, reference: Sequence[Outputs], results: Sequence[Outputs], precision: str = "int8"
) -> list[OutputComparison]:
    """Compare each output. The result is right if all have passed."""
    series = {
        name: ([a[name] for a in reference], [b[name] for b in results]) for name in reference[0]
    }
    found = {name: metrics.measure(name, *pair) for name, pair in series.items()}
    scorable = tasks.can_score(task, reference, results)
    score = tasks.score(task, reference, results) if scorable else None
    scored = task.outputs if score and score.metric != "SQNR" else ()
    selects = bool(scored and task.head and task.head.ranked)  # so rows do not correspond
    for name, comparison in found.items():
        if selects and name in task.outputs:
            comparison.passed = not (comparison.nan or comparison.inf)
            comparison.note = "compared as a set of boxes"
        elif comparison.passed:
            floor = tasks.CRITERIA["image" if task.view == "image" else "tensor"][1]
            floor = SCORED_SQNR_DB[task.view] if task.certain and name in scored else floor
            _judge_values(comparison, *series[name], FP16_SQNR_DB if precision == "fp16" else floor)
            if not comparison.passed and len(found) > 1 and _stays_silent(*series[name]):
                comparison.passed, comparison.varies = True, False
                comparison.note = "holds scores near 0 in both models, on every sample"
        if score and name in scored and not _does_task(score, comparison, selects):
            comparison.passed = False
            comparison.note = f"has {score}, below the {score.threshold:.0%} that would pass"
    return list(found.values())


def _stays_silent(reference: Series, result: Series) -> bool:
    """A detector's head that found nothing has an SQNR that means nothing."""
    arrays = [*reference, *result]
    return all(metrics.are_scores(a) and (a < metrics.SCORE_ERROR).all() for a in arrays)


def _does_task(score: TaskScore, comparison: OutputComparison, selects: bool) -> bool:
    if score.value >= score.threshold:
        return True
    if selects or score.view == "embedding":
        return False
    sqnr = metrics.MAX_DB if comparison.slice_sqnr_db is None else comparison.slice_sqnr_db
    # With a handful of samples, one close call is a large share and proves little.
    one_miss = score.view == "classes" and round((1 - score.value) * score.samples) <= 1
    return sqnr >= (tasks.MIN_SQNR_DB if one_miss else TIES_ONLY_DB)


def _judge_values(found: OutputComparison, reference: Series, result: Series, floor: float) -> None:
    if found.slice_sqnr_db is None:
        return
    if reference[0].dtype.kind in "bi" and reference[0].dtype != np.int8:
        equal = sum(int((a == b).sum()) for a, b in zip(reference, result, strict=True))
        share = equal / sum(a.size for a in reference)
        found.passed = share >= MIN_EQUAL_SHARE
        found.note = f"has {share:.1%} of its values equal; {MIN_EQUAL_SHARE:.0%} would pass"
        return
    found.min_sqnr_db = floor
    variation = metrics.variation_db(reference, result)
    if found.slice_sqnr_db < floor:
        found.passed = False
        where = "" if found.slice_sqnr_db == found.sqnr_db else " in its worst slices"
        found.note = (
            f"has an SQNR of {found.slice_sqnr_db:.1f} dB{where}; {floor:.0f} dB would pass"
        )
    elif variation is not None and variation < COLLAPSED_DB and metrics.varies(reference, 0.01):
        found.passed = False
        found.note = "has collapsed: it no longer follows the source from one input to the next"
