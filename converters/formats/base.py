"""What a format package provides. Importing this loads no framework."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from converters.conversion import Conversion
    from converters.hub import Hub
    from converters.interface import Provenance, TensorSpec
    from converters.options import Options, Precision

Feed: TypeAlias = "dict[str, NDArray[Any]]"


@dataclass(frozen=True)
class ModelFile:
    """A model on disk whose format is known. Its companion files lie beside it."""

    format: str
    path: Path


@dataclass(frozen=True)
class Written:
    """What a writer left in the result folder. Both lists are in source order."""

    model: ModelFile
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]


class Runner(ABC):
    """A saved model, loaded the way its users load it. Arrays are keyed by `TensorSpec.name`."""

    runtime: str  # such as "LiteRT 2.4.1"
    device: str = "CPU"  # the one that really computes
    replayed: bool = False  # True where the format's own runtime cannot run here
    resized: bool = False  # True where sizes that the file fixes were changed, with no proof
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    provenance: Provenance | None = None  # None in files that other tools made

    @abstractmethod
    def run(self, feed: Feed) -> Feed:
        """Compute the outputs. Arrays are in the file's own layout and types, both ways."""

    def reference(self, feed: Feed) -> Feed:
        """The outputs without the runtime's optional rewrites, where it can turn those off."""
        return self.run(feed)

    def quant_ranges(self) -> dict[str, tuple[float, float]]:
        """The real values that each quantized inner tensor can hold."""
        return {}

    def tensor_names(self) -> list[str]:
        """The inner tensors that `trace` can return, in execution order."""
        return []

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        """Compute these inner tensors, as real values (dequantized)."""
        return {}

    def op_times(self, feed: Feed) -> list[tuple[str, str, float]]:
        """(tensor or node name, op, milliseconds) per op, where the runtime tells."""
        return []

    def release(self) -> None:  # noqa: B027 - most runners have nothing to free
        """Free the memory that holds the weights. The next call loads them again."""


@dataclass(frozen=True)
class Format:
    """A registry entry. The work is in the package's `read`, `write` and `run` modules."""

    name: str
    title: str
    summary: str  # one line on who it is for
    package: str
    aliases: tuple[str, ...] = ()
    is_source: bool = False
    precisions: tuple[Precision, ...] = ("fp32",)
    dynamic_shapes: bool = True
    modules: tuple[str, ...] = ()  # Python modules that must be installed
    programs: tuple[str, ...] = ()  # programs that must be on PATH
    install: str = ""  # the command that brings them
    check: Callable[[Options], None] | None = None  # raises Refusal; imports no framework

    def read(self, model: ModelFile, options: Options) -> Hub:
        return self._function("read", "read")(model, options)

    def write(self, job: Conversion) -> Written:
        return self._function("write", "write")(job)

    def load(self, model: ModelFile, options: Options) -> Runner:
        return self._function("run", "load")(model, options)

    def snippet(self, path: str, spec: Mapping[str, list[TensorSpec]]) -> str:
        """Source of a Python function `run(feed) -> dict` that needs only the stock runtime."""
        return self._function("snippet", "snippet")(path, spec["inputs"], spec["outputs"])

    def _function(self, module: str, name: str) -> Callable[..., Any]:
        return getattr(importlib.import_module(f"{self.package}.{module}"), name)
