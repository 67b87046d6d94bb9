"""Choose the rule that fits two models' precisions, and apply it to their outputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from converters.formats.base import Feed
from converters.report import OutputComparison
from converters.verification import exact, lossy, metrics, selections
from converters.verification.noise import Noise
from converters.verification.pair import Pair
from converters.verification.tasks import Task

SELECTING_OPS = {"TopK", "NonMaxSuppression"}


def judge(
    pair: Pair,
    task: Task,
    reference: Sequence[Feed],
    results: Sequence[Feed],
    feeds: Sequence[Feed],
) -> list[OutputComparison]:
    """Compare each output. A feed is empty where it was too large to keep."""
    if pair.precision != "fp32" and not (pair.precision == pair.source_precision == "int8"):
        return lossy.judge(task, reference, results, pair.precision)
    found = _measure(reference, results)
    if not all(map(_is_close, found)):
        results = _realigned(pair, reference, results)
        found = _measure(reference, results)
    noise = Noise(pair, feeds, reference)
    stored = "fp32" if all(map(_is_close, found)) else pair.source_precision
    for comparison in found:
        name = comparison.name
        series = [a[name] for a in reference], [b[name] for b in results], partial(noise.of, name)
        if stored == "int8":
            exact.judge_steps(comparison, *series, _step(pair, name))
        else:
            exact.judge(comparison, *series)
    if not all(c.passed for c in found) and (precision := _looser(pair, stored, found)):
        return lossy.judge(task, reference, results, precision)
    return found


def _looser(pair: Pair, stored: str, found: Sequence[OutputComparison]) -> str | None:
    """The source's precision, where its runtime and the target's may round in different places."""
    if stored == "int8":
        requantized = pair.options.dequantize or pair.options.calibration
        by_steps = not requantized and all(c.passed or c.min_sqnr_db for c in found)
        return None if by_steps and pair.converted_is_quantized else stored
    if stored == "dynamic" and pair.source_file.format != "onnx":
        return stored  # these runtimes quantize activations on the fly
    half_ports = any(
        spec.dtype == "float16" for spec in (*pair.source.inputs, *pair.source.outputs)
    )
    # Other runtimes widen float16 weights, and then compute in float32.
    return (
        "fp16" if half_ports or (stored == "fp16" and pair.source_file.format == "onnx") else None
    )


def _measure(reference: Sequence[Feed], results: Sequence[Feed]) -> list[OutputComparison]:
    return [
        metrics.measure(name, [a[name] for a in reference], [b[name] for b in results])
        for name in reference[0]
    ]


def _is_close(found: OutputComparison) -> bool:
    return found.passed and found.relative_error <= exact.TOLERANCE and found.max_error < 1


def _realigned(pair: Pair, reference: Sequence[Feed], results: Sequence[Feed]) -> Sequence[Feed]:
    if pair.wiring is None:
        return results
    upstream = {name: pair.wiring.upstream_ops(name) & SELECTING_OPS for name in reference[0]}
    selected = {name: "NonMaxSuppression" in ops for name, ops in upstream.items() if ops}
    found = [selections.realign(a, b, selected) for a, b in zip(reference, results, strict=True)]
    pairs = zip(found, results, strict=True)
    if not all(np.array_equal(a[name], b[name]) for a, b in pairs for name in selected):
        pair.notes.append("Rows with tied scores came in another order, and were compared as sets.")
    return found


def _step(pair: Pair, name: str) -> float | None:
    link = pair.outputs[name]
    if "int" in link.source.dtype:
        return link.source.scale or 1.0
    return pair.wiring.step(name) if pair.wiring else None
