"""Compare a converted file with its source, and give the verdict."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from converters.conversion import Conversion, Progress
from converters.formats.base import Feed, ModelFile, Written
from converters.hub import Hub
from converters.options import Options
from converters.report import OutputComparison, Report, Verdict, unverified
from converters.verification import exact, integers, judging, lossy, metrics, tasks
from converters.verification.pair import (
    Pair,
    ResultFails,
    SourceFails,
    Unpaired,
    blaming,
    describe,
    is_large,
)
from converters.verification.sampling import Sample, Sampler
from converters.verification.tasks import Task
from converters.verification.trial import Trial

KEPT_INPUT_BYTES = 256 << 20
TRIAL_BYTES = 64 << 20
WAITING_BYTES = 64 << 20  # of inputs that the source has run on, before it is the result's turn
TIMING_SECONDS = 0.1
LOWER_PRECISIONS = ("int8", "int16x8", "dynamic", "int4")
PASSING = ("verified", "replayed")
TRACEABLE = {"onnx", "litert", "openvino"}
INNER_CHECK_BYTES = 128 << 20  # of the source; above it, layers are compared only when asked
USUAL_FP16_DB = 40.0


def verify_conversion(job: Conversion, written: Written, trial: Path | None = None) -> Report:
    """Verify what a writer has just saved. The first sample is saved at `trial`, if given."""
    report = unverified(job.source, written, job.options)
    # A writer that takes a vendor's direct route never reads the hub, and neither need we.
    # The job gives it up, as a large model's takes the memory that the runtimes need.
    hub = vars(job).pop("hub", None)
    hub = None if is_large(job.source) else hub
    _verify(report, job.source, written.model, job.options, job.progress, trial, hub, fresh=True)
    return report


def verify_files(
    source: ModelFile,
    converted: ModelFile,
    options: Options,
    progress: Progress = lambda stage, done: None,
    trial: Path | None = None,
) -> Report:
    """Compare any two model files, whoever made them."""
    report = unverified(source, Written(converted, [], []), options)
    report.target = converted.format
    _verify(report, source, converted, options, progress, trial, None, fresh=False)
    return report


@dataclass
class Evidence:
    """Both models' outputs on every sample. Inputs are kept only while they are small."""

    samples: list[Sample] = field(default_factory=list)
    results: list[Feed] = field(default_factory=list)

    @property
    def reference(self) -> list[Feed]:
        return [sample.expected for sample in self.samples]

    @property
    def feeds(self) -> list[Feed]:
        return [sample.feed for sample in self.samples]

    def leave_out(self, indices: Collection[int]) -> list[Sample]:
        """Take these samples out, but only if most of each input size remain."""
        sizes = [describe(feed) for feed in self.feeds]
        leaving = Counter(sizes[index] for index in indices)
        if any(2 * count >= sizes.count(size) for size, count in leaving.items()):
            return []
        found = [self.samples[index] for index in sorted(indices)]
        for index in sorted(indices, reverse=True):
            del self.samples[index], self.results[index]
        return found

    def worst_feed(self) -> Feed:
        """The inputs on which the two models are furthest apart."""
        pairs = [(s, r) for s, r in zip(self.samples, self.results, strict=True) if s.feed]
        ranked = sorted(pairs, key=lambda both: metrics.worst_sqnr_db(both[0].expected, both[1]))
        return ranked[0][0].feed if ranked else {}


def _verify(
    report: Report,
    source: ModelFile,
    converted: ModelFile,
    options: Options,
    progress: Progress,
    trial: Path | None,
    hub: Hub | None,
    fresh: bool,
) -> None:
    progress("verify", 0)
    pair = None
    try:
        pair = Pair(source, converted, options, fresh, hub)
        _describe(report, pair)
        sampler = Sampler(pair)
        evidence = _gather(report, pair, sampler, progress)
        report.sample_origin = sampler.origin
        first = evidence.samples[0]
        changed = _first_change(evidence.results[0], pair.run_converted(first.feed, first.expected))
        _time_result(report, pair, first)
        if trial and (drawn := as_trial(pair, first, evidence.results[0])).nbytes <= TRIAL_BYTES:
            drawn.save(trial)
        task = _judge(report, pair, evidence)
        report.verdict, report.reason = _verdict(report, pair, evidence, changed)
        if report.verdict in PASSING and not pair.calibrated:
            _check_integers(report, pair, task, first.feed)
        if options.layers or _deserves_inner_check(report, pair):
            progress("layers" if options.layers else "verify", 0 if options.layers else 0.9)
            _check_layers(report, pair, evidence.worst_feed())
        report.reason += pair.reordered
    except ResultFails as failure:
        report.verdict, report.reason = "mismatch", f"{failure}."
    except SourceFails as failure:
        report.verdict, report.reason = "not_run", f"{failure}."
    except Unpaired as failure:
        report.verdict = "not_run"
        report.reason = f"{failure}. Tensors are paired by name: give both files the same names."
    if options.device != "cpu" and report.converted and report.converted.device == "CPU":
        report.verdict = "replayed" if report.verdict == "verified" else report.verdict
        report.reason += f" It ran on the CPU: no {options.device} GPU could be used for it."
    report.notes += dict.fromkeys(pair.notes if pair else [])
    progress("verify", 1)


def _describe(report: Report, pair: Pair) -> None:
    report.precision = pair.precision
    if not pair.fresh:
        report.inputs = [link.converted for link in pair.inputs.values()]
        report.outputs = [link.converted for link in pair.outputs.values()]


def _gather(report: Report, pair: Pair, sampler: Sampler, progress: Progress) -> Evidence:
    """The models take turns, so that a large one is not loaded for each sample."""
    evidence, kept, waiting = Evidence(), 0, 0
    expected_count = len(sampler.given or range(4)) + 1

    def catch_up() -> None:
        for sample in evidence.samples[len(evidence.results) :]:
            evidence.results.append(pair.run_converted(sample.feed, sample.expected))
            if kept > KEPT_INPUT_BYTES and sample is not evidence.samples[0]:
                sample.feed = {}
            advance()

    def advance() -> None:
        done = len(evidence.samples) + len(evidence.results)
        progress("verify", min(done / (2 * expected_count), 0.9))

    for sample in sampler.all():
        if not evidence.samples:
            _time_source(report, pair, sample)
        evidence.samples.append(sample)
        advance()
        waiting += sum(array.nbytes for array in sample.feed.values())
        if waiting > WAITING_BYTES:
            kept, waiting = kept + waiting, 0
            catch_up()
    catch_up()
    return evidence


def _judge(report: Report, pair: Pair, evidence: Evidence) -> Task:
    samples, reference, results = evidence.samples, evidence.reference, evidence.results
    task = tasks.suggest(reference, samples[0].feed)
    if any(sample.label is not None for sample in samples):
        task = tasks.possible(reference, samples[0].feed).get("classes", task)
    seeded = report.sample_origin == "seeded"
    report.comparisons = judging.judge(pair, task, reference, results, evidence.feeds, seeded)
    if all(found.passed for found in report.comparisons):
        chaotic = {index for found in report.comparisons for index in found.chaotic}
        if left_out := evidence.leave_out(chaotic):
            why = "was left out: rounding alone changes the source's answer."
            pair.notes += [f"{sample.name!r} {why}" for sample in left_out]
            reference = evidence.reference
            report.comparisons = judging.judge(pair, task, reference, results, evidence.feeds)
    report.samples = len(samples)
    for found in report.comparisons:
        series = [outputs[found.name] for outputs in reference]
        found.varies &= len(samples) == 1 or metrics.varies(series, exact.TOLERANCE)
    if tasks.can_score(task, reference, results):
        report.task = tasks.score(task, reference, results, [sample.label for sample in samples])
    return task


def _verdict(
    report: Report, pair: Pair, evidence: Evidence, changed: str | None
) -> tuple[Verdict, str]:
    """`changed` says how the converted model's answer changed when it was called again."""
    first, result = evidence.samples[0], evidence.results[0]
    failed = [found for found in report.comparisons if not found.passed]
    chaotic = any(found.chaotic for found in report.comparisons)
    doubted = failed or changed or chaotic
    if (
        doubted
        and first.feed.keys() >= pair.inputs.keys()
        and _first_change(first.expected, pair.run_source(first.feed))
    ):
        return "not_run", "The source gives different outputs each time it is run on one input."
    if changed:
        return "mismatch", f"The converted model keeps state: called again, output {changed}."
    if failed:
        more = f" In all, {len(failed)} outputs differ." if failed[1:] else ""
        more += _swapped(failed[0].name, first.expected, result)
        return _on_failure(report, pair, f"Output {failed[0].name!r} {failed[0].note}.{more}")
    if chaotic:
        return "not_run", (
            "Rounding alone changes the source's answer on too many of the inputs, so they can "
            "show nothing. Give inputs that the model is meant for."
        )
    if pair.missing:
        return "not_run", (
            f"The outputs {list(pair.outputs)} agree, but {pair.missing} could not be paired by "
            f"name with any of {pair.extra}."
        )
    if not any(np.isfinite(a).any() for found in evidence.reference for a in found.values()):
        return (
            "not_run",
            "The source gave no finite values to compare. Give inputs that it can use.",
        )
    constant = [found.name for found in report.comparisons if not found.varies]
    if len(constant) == len(report.comparisons):
        return "not_run", (
            "The source's outputs do not depend on the inputs that were tried, so agreeing with "
            "them proves nothing. Give inputs that the model responds to."
        )
    if constant:
        pair.notes.append(f"{constant} did not depend on the inputs, so agreement proves little.")
    return ("replayed" if pair.converted.replayed else "verified"), _agreement(report, pair)


def _swapped(name: str, expected: Feed, result: Feed) -> str:
    """A sentence, if an output holds another's values."""
    for other in expected.keys() - {name}:
        found = metrics.measure(name, [expected[other]], [result[name]])
        if found.passed and found.relative_error < 0.01 and expected[other].any():
            return f" It holds the values of the source's {other!r}."
    return ""


def _on_failure(report: Report, pair: Pair, reason: str) -> tuple[Verdict, str]:
    """Seeded inputs can show a calibrated model to be right or broken, but not to be poor."""
    failed = [found for found in report.comparisons if not found.passed]
    if pair.calibrated and report.sample_origin == "seeded":
        if all(map(_is_merely_poor, failed)):
            return "not_run", f"{reason} But the inputs were seeded: give real ones with --inputs."
        reason += " The inputs were seeded, and may lie outside the calibrated range."
    return "mismatch", reason


def _is_merely_poor(found: OutputComparison) -> bool:
    """Its values alone fall short, or its decisions alone."""
    if found.min_sqnr_db is None or found.note == lossy.COLLAPSED:
        return False
    least = 3 if found.note.startswith("has an SQNR") else found.min_sqnr_db
    return (found.slice_sqnr_db or 0) >= least


def _first_change(before: Feed, after: Feed) -> str | None:
    for name in before:
        found = metrics.measure(name, [before[name]], [after[name]])
        if not found.passed or found.relative_error > exact.TOLERANCE:
            return f"{name!r} {found.note or f'changes by {found.max_error:.3g}'}"
    return None


def _agreement(report: Report, pair: Pair) -> str:
    origin = {"seeded": "seeded ", "held_out": "held-out "}.get(report.sample_origin or "", "")
    inputs = f"{report.samples} {origin}input{'s' * (report.samples > 1)}"
    how = "Replayed in" if pair.converted.replayed else "Ran in"
    steps = [found.steps for found in report.comparisons if found.steps is not None]
    if steps:
        figure = f"at most {max(steps):g} quantization step(s) apart"
    elif report.task and any(found.tolerance is None for found in report.comparisons):
        low = report.sample_origin != "seeded" and report.task.low
        figure = f"{report.task}" + (f" (over {low:.0%}, with 95% confidence)" if low else "")
    else:
        figure = f"largest error {max(found.max_error for found in report.comparisons):.2g}"
    return f"{how} {pair.converted.runtime}. It agrees with the source on {inputs}: {figure}."


def _check_integers(report: Report, pair: Pair, task: Task, feed: Feed) -> None:
    """The user's own inputs tell how large integers get. Seeded ones must allow for any."""
    if limit := integers.find_limit(pair, task, feed):
        report.details["integer_limit"] = dict.fromkeys(limit.names, 1 << limit.bits)
        report.reason += f" {limit}"
        if report.sample_origin == "seeded" and not limit.declared:
            report.verdict = "mismatch"
            report.reason = f"{limit} If yours are smaller, give some with --inputs."


def _is_open(report: Report, pair: Pair) -> bool:
    """Whether the outputs agree, or fall short only on inputs that the file was not made for."""
    return report.verdict in PASSING or (report.verdict == "not_run" and pair.calibrated)


def _deserves_inner_check(report: Report, pair: Pair) -> bool:
    """Whether a wrong layer could hide behind agreeing outputs, and is cheap to look for.

    The inputs may not reach a saved file's damage, and lossy outputs have room for a fault.
    """
    assert report.source
    poor = pair.precision == "fp16" and (report.sqnr_db or USUAL_FP16_DB) < USUAL_FP16_DB
    return (
        _is_open(report, pair)
        and bool(not pair.fresh or pair.options.calibration or poor)
        and pair.ours
        and {pair.source_file.format, pair.converted_file.format} <= TRACEABLE
        and report.source.size_bytes <= INNER_CHECK_BYTES
    )


def _check_layers(report: Report, pair: Pair, feed: Feed) -> None:
    from converters.verification.layers import compare_layers

    asked = pair.options.layers
    found = compare_layers(pair, feed, report.sample_origin == "seeded", guess=asked)
    first = found.first
    if asked or (first and first.fault):
        report.layers, report.first_divergence = found.layers, first
    if first and first.fault and _is_open(report, pair):
        report.verdict = "not_run" if found.guessed else "mismatch"
        doubt = ", if it was matched rightly" * found.guessed
        report.reason = (
            f"A layer is wrong{doubt}, though the outputs hardly show it. {first.reason}"
        )


def _time_source(report: Report, pair: Pair, sample: Sample) -> None:
    assert report.source
    # A runtime loads a second copy of the weights for its optimised session.
    call = pair.source.reference if pair.large else pair.source.run
    try:
        with blaming(SourceFails, f"{pair.source.runtime} fails with its default settings"):
            report.source.latency_ms = _latency(call, sample.feed, cold=not pair.large)
    except SourceFails as error:
        pair.notes.append(f"The source was not timed. {error}.")
    report.source.runtime, report.source.device = pair.source.runtime, pair.source.device


def _time_result(report: Report, pair: Pair, sample: Sample) -> None:
    assert report.source and report.converted
    runner = pair.converted
    with blaming(ResultFails, f"{runner.runtime} fails with its default settings"):
        after = _latency(runner.run, pair.converted_feed(sample.feed), cold=False)
    report.converted.latency_ms, before = after, report.source.latency_ms
    report.converted.runtime, report.converted.device = runner.runtime, runner.device
    quantized = pair.precision in LOWER_PRECISIONS and not runner.replayed
    quantized &= pair.options.profile != "micro"  # whose reference kernels are always slow
    if quantized and before and after > 1.2 * before + 1:
        pair.notes.append(
            f"On this machine the {pair.precision} result is slower than its source: "
            f"{after:.1f} ms against {before:.1f} ms."
        )


def _latency(call: Callable[[Feed], Feed], feed: Feed, cold: bool) -> float:
    """The median of a few warm calls, in milliseconds."""
    if cold:
        call(feed)
    calls: list[float] = []
    while len(calls) < 10 and sum(calls) < TIMING_SECONDS:
        start = time.perf_counter()
        call(feed)
        calls.append(time.perf_counter() - start)
    return round(1000 * statistics.median(calls), 4)


def as_trial(pair: Pair, sample: Sample, result: Feed) -> Trial:
    """What the studio draws of one sample."""
    picture = None
    for name, image in pair.images.items():
        pixels = np.moveaxis(image.to_pixels(sample.feed[name]), image.axis, -1)
        pixels = np.nan_to_num(pixels.reshape(-1, *pixels.shape[-3:])[0, ..., :3])
        if pixels.min() < -8 or pixels.max() > 263:  # not made with the recipe: show its contrast
            pixels = 255 * (pixels - pixels.min()) / max(float(np.ptp(pixels)), 1e-9)
        picture = np.broadcast_to(pixels, (*pixels.shape[:2], 3)).clip(0, 255).astype(np.uint8)
        break
    return Trial(sample.feed, sample.expected, result, picture)
