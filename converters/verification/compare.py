"""Compare a converted file with its source, and give the verdict."""

from __future__ import annotations

import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from converters.conversion import Conversion, Progress
from converters.formats.base import Feed, ModelFile, Runner, Written
from converters.hub import Hub
from converters.options import Options
from converters.report import ModelSummary, Report, Verdict, unverified
from converters.verification import exact, judging, metrics, tasks
from converters.verification.pair import Pair, ResultFails, SourceFails, Unpaired, blaming
from converters.verification.sampling import Sample, Sampler
from converters.verification.trial import Trial

KEPT_INPUT_BYTES = 256 << 20
TRIAL_BYTES = 64 << 20
HUGE_BYTES = 512 << 20
TIMING_SECONDS = 0.1
LOWER_PRECISIONS = ("int8", "int16x8", "dynamic", "int4")


def verify_conversion(job: Conversion, written: Written, trial: Path | None = None) -> Report:
    """Verify what a writer has just saved. The first sample is saved at `trial`, if given."""
    report = unverified(job.source, written, job.options)
    # A writer that takes a vendor's direct route never reads the hub, and neither need we.
    hub = vars(job).get("hub")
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
        evidence = _gather(pair, sampler, progress)
        report.samples, report.sample_origin = len(evidence.samples), sampler.origin
        _judge(report, pair, evidence)
        _time(report, pair, evidence.samples[0])
        if trial:
            first = as_trial(pair, evidence.samples[0], evidence.results[0])
            if first.nbytes <= TRIAL_BYTES:
                first.save(trial)
        if options.layers:
            from converters.verification.layers import compare_layers

            progress("layers", 0)
            report.layers, report.first_divergence = compare_layers(pair, evidence.worst_feed())
            if (first_off := report.first_divergence) and report.verdict != "mismatch":
                report.reason += f" Inside it, layer {first_off.node!r} differs from the source's."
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


def _gather(pair: Pair, sampler: Sampler, progress: Progress) -> Evidence:
    evidence, kept = Evidence(), 0
    expected_count = len(sampler.given or range(4)) + 1
    for sample in sampler.all():
        evidence.results.append(pair.run_converted(sample.feed, sample.expected))
        kept += sum(array.nbytes for array in sample.feed.values())
        if evidence.samples and kept > KEPT_INPUT_BYTES:
            sample = Sample(sample.name, sample.expected, sample.label)
        evidence.samples.append(sample)
        progress("verify", min(len(evidence.samples) / expected_count, 0.9))
    return evidence


def _judge(report: Report, pair: Pair, evidence: Evidence) -> None:
    samples, reference, results = evidence.samples, evidence.reference, evidence.results
    task = tasks.suggest(reference, samples[0].feed)
    labels = [sample.label for sample in samples]
    if set(labels) != {None}:
        task = tasks.possible(reference, samples[0].feed).get("classes", task)
    report.comparisons = judging.judge(pair, task, reference, results, [s.feed for s in samples])
    chaotic = {index for found in report.comparisons for index in found.chaotic}
    if 0 < 2 * len(chaotic) < len(samples) and all(found.passed for found in report.comparisons):
        for index in sorted(chaotic, reverse=True):
            name = samples.pop(index).name
            del results[index]
            pair.notes.append(f"{name!r} was left out: rounding alone changes the source's answer.")
        report.samples = len(samples)
        return _judge(report, pair, evidence)
    for found in report.comparisons:
        series = [outputs[found.name] for outputs in reference]
        found.varies &= len(samples) == 1 or metrics.varies(series, exact.TOLERANCE)
    if tasks.can_score(task, reference, results):
        report.task = tasks.score(task, reference, results, labels)
    report.verdict, report.reason = _verdict(report, pair, evidence)


def _verdict(report: Report, pair: Pair, evidence: Evidence) -> tuple[Verdict, str]:
    first, result = evidence.samples[0], evidence.results[0]
    failed = [found for found in report.comparisons if not found.passed]
    changed = _first_change(result, pair.run_converted(first.feed, first.expected))
    if (failed or changed) and _first_change(first.expected, pair.run_source(first.feed)):
        return "not_run", "The source gives different outputs each time it is run on one input."
    if changed:
        return "mismatch", f"The converted model keeps state: called again, output {changed}."
    if failed:
        more = f" {len(failed) - 1} more of its outputs differ too." if failed[1:] else ""
        more += _swapped(failed[0].name, first.expected, result)
        return _on_failure(report, pair, f"Output {failed[0].name!r} {failed[0].note}.{more}")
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
    calibrated = pair.precision in ("int8", "int16x8") and pair.source_precision != "int8"
    failed = [found for found in report.comparisons if not found.passed]
    if calibrated and report.sample_origin == "seeded":
        if all((c.slice_sqnr_db or 0) >= 3 and c.note.startswith("has an SQNR") for c in failed):
            return "not_run", f"{reason} But the inputs were seeded: give real ones with --inputs."
        reason += " The inputs were seeded, and may lie outside the calibrated range."
    return "mismatch", reason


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
        figure = str(report.task)
    else:
        figure = f"largest error {max(found.max_error for found in report.comparisons):.2g}"
    return f"{how} {pair.converted.runtime}. It agrees with the source on {inputs}: {figure}."


def _time(report: Report, pair: Pair, sample: Sample) -> None:
    """Latency at the first sample's size: the median of a few warm calls of each model."""
    assert report.source and report.converted
    sides: list[tuple[ModelSummary, Runner, Feed, type[Exception]]] = [
        (report.source, pair.source, sample.feed, SourceFails),
        (report.converted, pair.converted, pair.converted_feed(sample.feed), ResultFails),
    ]
    for summary, runner, feed, failure in sides:
        calls: list[float] = []
        # A runtime may load a second copy of the weights for its optimised session.
        huge = runner is pair.source and summary.size_bytes > HUGE_BYTES
        call = runner.reference if huge else runner.run
        try:
            with blaming(failure, f"{runner.runtime} fails with its default settings"):
                # The converted model has just run on this feed; the source may be cold.
                fewest = 1 + (runner is pair.source)
                while len(calls) < fewest or (len(calls) < 10 and sum(calls) < TIMING_SECONDS):
                    start = time.perf_counter()
                    call(feed)
                    calls.append(time.perf_counter() - start)
            summary.latency_ms = round(1000 * statistics.median(calls[fewest - 1 :]), 4)
        except SourceFails as error:
            pair.notes.append(f"The source was not timed. {error}.")
        summary.runtime, summary.device = runner.runtime, runner.device
    before, after = report.source.latency_ms, report.converted.latency_ms
    quantized = pair.precision in LOWER_PRECISIONS and not pair.converted.replayed
    quantized &= pair.options.profile != "micro"  # whose reference kernels are always slow
    if quantized and before and after and after > 1.2 * before + 1:
        pair.notes.append(
            f"On this machine the {pair.precision} result is slower than its source: "
            f"{after:.1f} ms against {before:.1f} ms."
        )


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
