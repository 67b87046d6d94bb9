"""One conversion from end to end: find the model, write it, verify it, report."""

from __future__ import annotations

import errno
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from converters import results
from converters.conversion import Conversion, Progress
from converters.errors import Refusal
from converters.formats import registry
from converters.formats.base import ModelFile
from converters.intake import open_model
from converters.options import Options, Preprocessing
from converters.recipe import PATH_OPTIONS, parse_options, recipe
from converters.report import REPORT_FILE, Report, unverified
from converters.version import versions

if TYPE_CHECKING:
    import onnx

_QUANTIZED_OPS = ("DequantizeLinear", "QLinear", "QGemm", "ConvInteger", "MatMulInteger")
_DEFINING_OPTIONS = {"shape", "cut_inputs", "cut_outputs", "signature", *Preprocessing.model_fields}


def quiet(stage: str, done: float) -> None:
    """The progress of a conversion that nobody watches."""


def run(
    paths: Sequence[Path], options: Options, folder: Path, progress: Progress = quiet
) -> Report:
    """Convert into `folder`, which appears whole or not at all."""
    draft = results.draft_of(folder, os.getpid())
    with _explained_failures():
        results.check_replaceable(folder, [*paths, *_data_files(options)])
        draft.mkdir(parents=True)
        try:
            report = convert_into(paths, options, draft, progress)
            results.publish(draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return report


def convert_into(
    paths: Sequence[Path],
    options: Options,
    folder: Path,
    progress: Progress = quiet,
    trial: Path | None = None,
) -> Report:
    """Convert into an empty folder, which the caller throws away after an error.

    If the process dies while verifying, the folder holds a whole result whose verdict is mismatch.
    """
    clock = _Stopwatch(progress)
    clock("read", 0)
    with _explained_failures(), open_model(paths) as source:
        job = Conversion(source, options, folder, clock)
        check(job)
        written = registry.get(options.target).write(job)
        if options.export_weights:
            from converters.weights import export_weights

            export_weights(job.hub, folder / "weights.npz")
        if not job.kept_precision and _passes_through_quantized(job, written.model):
            from converters.verification.precision import stored_precision

            job.kept_precision = stored_precision(written.model)
        report = unverified(source, written, options)
        _save_example(report.model_copy(update={"options": recipe(options)}), folder)
        if not options.verify:
            return _finish(report, job, clock)
        unfinished = unverified(source, written, options, "Verification did not finish.")
        _finish(unfinished.model_copy(update={"verdict": "mismatch"}), job, clock)
        clock("verify", 0)
        from converters.verification.compare import verify_conversion

        return _finish(verify_conversion(job, written, trial), job, clock)


def compare(
    source: Path,
    converted: Path,
    options: Options,
    progress: Progress = quiet,
    trial: Path | None = None,
) -> Report:
    """Verify one saved model against another, whichever tool made it."""
    from converters.verification.compare import verify_files

    clock = _Stopwatch(progress)
    clock("verify", 0)
    check_data(options)
    with _explained_failures(), open_model(source) as first, open_model(converted) as second:
        _check_runtime(first)
        _check_runtime(second)
        report = verify_files(first, second, _as_converted(options, first, second), clock, trial)
    report.versions, report.timings = versions(), clock.seconds()
    return report


def save_report(report: Report, folder: Path) -> None:
    """As JSON, and as a page that needs nothing else to be read."""
    from converters.verification.html import render

    with _explained_failures():
        folder.mkdir(parents=True, exist_ok=True)
        report.save(folder).with_suffix(".html").write_text(render(report), encoding="utf-8")


def check(job: Conversion) -> None:
    """Refuse what cannot succeed, before the work begins."""
    options = job.options
    check_source(job.source)
    check_data(options)
    registry.check(options, quantized_source=True)
    uncalibrated = options.precision in registry.CALIBRATED and not options.calibration
    if uncalibrated or options.io_type != "float":  # only these depend on the source
        registry.check(options, quantized_source=is_quantized(job.hub.proto))


def is_quantized(proto: onnx.ModelProto) -> bool:
    from converters.formats.onnx import protos

    return any(op.startswith(_QUANTIZED_OPS) for op in protos.op_types(proto))


def _passes_through_quantized(job: Conversion, result: ModelFile) -> bool:
    """These targets take a hub as it is, without the quantizer seeing it."""
    direct = result.format in ("onnx", "openvino", "tensorrt") and job.source.format == "onnx"
    kept = job.options.precision == "fp32" and not job.options.dequantize
    return direct and kept and is_quantized(job.hub.proto)


def check_source(model: ModelFile) -> None:
    entry = registry.get(model.format)
    if not entry.is_source:
        raise Refusal(
            f"{model.path.name!r} is a {entry.title} model, which can be made and verified but "
            "not converted further. Start from the model that it was made from."
        )
    _check_runtime(model)


def check_data(options: Options) -> None:
    if absent := [repr(str(path)) for path in _data_files(options) if not path.exists()]:
        raise Refusal(f"There is no file or folder {' or '.join(absent)}. Check the path.")


def _as_converted(options: Options, source: ModelFile, converted: ModelFile) -> Options:
    """A result computes the source as it was cut and fed then. Its report says how that was."""
    made = results.read_report(converted.path.parent)
    if not (made and made.files and made.source and made.source.file == source.path.name):
        return options
    earlier = results.read_report(source.path.parent)
    if earlier and earlier.options.get("fold_preprocessing"):  # both take pixels already
        return options
    kept = {name: value for name, value in made.options.items() if name in _DEFINING_OPTIONS}
    return parse_options(kept | options.model_dump(exclude_unset=True))


def _check_runtime(model: ModelFile) -> None:
    if lack := registry.missing(registry.get(model.format)):
        raise Refusal(lack)


def _data_files(options: Options) -> list[Path]:
    return [path for name in PATH_OPTIONS if (path := getattr(options, name))]


def _save_example(report: Report, folder: Path) -> None:
    from converters.verification import usage

    name = "example.js" if usage.language(report) == "javascript" else "example.py"
    (folder / name).write_text(usage.snippet(report), encoding="utf-8")


def _finish(report: Report, job: Conversion, clock: _Stopwatch) -> Report:
    report.notes = list(dict.fromkeys([*job.notes, *report.notes]))
    report.details = job.details | report.details
    report.precision = job.kept_precision or report.precision
    report.options = recipe(job.options)
    report.versions, report.timings = versions(), clock.seconds()
    report.files = sorted({*results.files_in(job.folder), REPORT_FILE})
    report.save(job.folder)
    return report


@contextmanager
def _explained_failures() -> Iterator[None]:
    """Turn what the machine refuses into advice."""
    try:
        yield
    except OSError as error:
        where = f" {str(error.filename)!r}" if error.filename else " the result"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise Refusal(f"There is no room on the disk for{where}. Free some space.") from error
        if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            raise Refusal(f"Cannot use{where}: {error.strerror}. Check the path.") from error
        raise


class _Stopwatch:
    """Passes progress on, and adds up the time spent in each stage."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._spent: dict[str, float] = {}
        self._stage, self._since = "", time.perf_counter()

    def __call__(self, stage: str, done: float) -> None:
        self._lap()
        self._stage = stage
        self._progress(stage, done)

    def seconds(self) -> dict[str, float]:
        self._lap()
        return {stage: round(spent, 3) for stage, spent in self._spent.items()}

    def _lap(self) -> None:
        now = time.perf_counter()
        if self._stage:
            self._spent[self._stage] = self._spent.get(self._stage, 0) + now - self._since
        self._since = now
