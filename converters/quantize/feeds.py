"""The user's calibration samples, as the core graph takes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from converters.core.naming import spec
from converters.core.ops import FLOAT
from converters.data import Samples, calibration_split, holds_ranges, open_samples
from converters.errors import Refusal

if TYPE_CHECKING:
    from converters.conversion import Conversion
    from converters.core.graph import Graph
    from converters.formats.base import Feed
    from converters.interface import TensorSpec
    from converters.options import Options

_FEW = 10


@dataclass(frozen=True)
class Feeds:
    """Can be gone through any number of times. No sample stays in memory."""

    samples: Samples
    folded: bool  # the graph has the preprocessing built in, so it takes pixels
    strict: bool = True  # refuse values that no range can hold

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Feed]:
        images = self.samples.images if self.folded else {}
        for sample, feed in zip(self.samples.names, self.samples, strict=True):
            if self.strict and not all(np.isfinite(array).all() for array in feed.values()):
                raise Refusal(f"Calibration sample {sample} has NaN or infinity. Leave it out.")
            pixels = {name: image.to_pixels(feed[name]) for name, image in images.items()}
            yield feed | {name: array.astype(feed[name].dtype) for name, array in pixels.items()}

    def spread(self, count: int, offset: int = 0) -> Feeds:
        return replace(self, samples=self.samples.spread(count, offset))


def calibration_feeds(graph: Graph, job: Conversion) -> Feeds:
    """The samples to learn from. What they look like goes into the report."""
    inputs = [spec(port) for port in graph.inputs]
    samples, summary = survey(job.options, inputs, job.folder / "calibration_preview.png")
    job.details["calibration"] = summary
    job.notes += [note for note in summary["notes"] if note not in job.notes]
    return Feeds(samples, job.options.fold_preprocessing)


def optional_feeds(graph: Graph, job: Conversion) -> Feeds | None:
    """For precisions that can use samples, but have no use for saved ranges."""
    path = job.options.calibration
    return calibration_feeds(graph, job) if path and not holds_ranges(path) else None


def any_feeds(graph: Graph, job: Conversion, count: int) -> Iterable[Feed]:
    """Inputs to look for overflow on: the user's, else seeded ones where any would be valid."""
    inputs, options = [spec(port) for port in graph.inputs], job.options
    if feeds := optional_feeds(graph, job):
        return feeds.spread(count)
    if options.inputs:
        samples = open_samples(options.inputs, inputs, options)
        return Feeds(samples.spread(count), options.fold_preprocessing, strict=False)
    if not all(port.value.is_static and port.value.dtype == FLOAT for port in graph.inputs):
        return []
    rng = np.random.default_rng(0)
    return [{p.name: rng.standard_normal(p.value.static_shape, np.float32) for p in graph.inputs}]


def survey(
    options: Options, inputs: Sequence[TensorSpec], preview: Path
) -> tuple[Samples, dict[str, Any]]:
    """The samples that are not held out, and a description of them as JSON."""
    if options.calibration is None:
        raise Refusal(
            "Integer activations need calibration data to measure each layer's range. Give about "
            "100 typical inputs with --calibration: a folder of images, or an .npz."
        )
    samples, held_out = calibration_split(options, inputs)
    summary, notes = samples.describe(), list(samples.notes)
    if all(entry["min"] == entry["max"] for entry in summary["inputs"]):
        raise Refusal(
            f"Every value in the calibration data is {summary['inputs'][0]['min']:g}, so it says "
            "nothing about the ranges. Give about 100 typical inputs."
        )
    if len(samples) < _FEW:
        notes.append(
            f"The ranges come from only {len(samples)} sample(s), so other inputs may be clipped. "
            "About 100 typical ones are advisable."
        )
    if png := samples.preview():
        preview.write_bytes(png)
    shown = preview.name if png else None
    return samples, {
        "kind": "samples",
        **summary,
        "held_out": len(held_out),
        "notes": notes,
        "preview": shown,
    }
