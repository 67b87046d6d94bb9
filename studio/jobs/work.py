"""The library's calls in the form that the guest calls them. Only a sandbox imports this."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from converters import pipeline
from converters.conversion import Progress
from converters.formats import registry
from converters.inspection import inspect_model
from converters.inspection_record import Inspection
from converters.intake import open_model
from converters.options import Options
from converters.report import Report


def convert(source: Path, options: Options, out: Path, progress: Progress) -> Report:
    return pipeline.convert_into([source], options, out, progress)


def inspect(source: Path, options: Options, targets: Sequence[str] = ()) -> Inspection:
    return inspect_model([source], targets, options)


def panel(
    action: str, source: Path, converted: Path, options: Options, out: Path, **arguments: Any
) -> Any:
    from converters.verification.panel import run

    with open_model(source) as first, open_model(converted) as second:
        return run(action, first, second, options, out, **arguments)


def missing_toolchains() -> dict[str, str]:
    return {entry.name: lack for entry in registry.formats() if (lack := registry.missing(entry))}
