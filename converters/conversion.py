"""One conversion in progress: what a writer is given to work with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from converters.formats import registry
from converters.formats.base import ModelFile
from converters.options import Options

if TYPE_CHECKING:
    from converters.core.graph import Graph
    from converters.hub import Hub

Progress: TypeAlias = Callable[[str, float], None]  # (stage, share of that stage that is done)


@dataclass
class Conversion:
    source: ModelFile
    options: Options
    folder: Path  # the writer's files go here
    progress: Progress = lambda stage, done: None
    notes: list[str] = field(default_factory=list)  # sentences for the report
    details: dict[str, Any] = field(default_factory=dict)  # JSON for the report, by topic
    kept_precision: str | None = None  # of a quantized source that stays so

    @cached_property
    def hub(self) -> Hub:
        """The source as ONNX: cut, sized and with preprocessing folded in, as the options ask."""
        from converters.prepare import prepare

        self.progress("read", 0)
        return prepare(registry.get(self.source.format).read(self.source, self.options), self)

    def core(self) -> Graph:
        """A new core graph of the hub: simplified, channels-first, with the source's own Q/DQ."""
        from converters.lowering import lower
        from converters.passes import simplify

        hub = self.hub
        self.progress("lower", 0)
        return simplify(lower(hub, self.notes))
