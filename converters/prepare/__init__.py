"""Make the hub what the options ask for: cut, sized, and with preprocessing folded in.

Each step edits the hub in place, so weights are never copied, and costs nothing unless asked for.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from converters.formats import registry
from converters.prepare.cutting import cut
from converters.prepare.sizes import fix_sizes, record_sizes, size_inputs

if TYPE_CHECKING:
    from converters.conversion import Conversion
    from converters.hub import Hub
    from converters.options import Options

__all__ = ["cut", "fix_sizes", "needs_static_sizes", "prepare", "size_inputs"]


def prepare(hub: Hub, job: Conversion) -> Hub:
    options = job.options
    cut_away = _input_names(hub) - _input_names(cut(hub, options))
    asked = {name: size for name, size in options.shape.items() if name not in cut_away}
    record_sizes(job, size_inputs(hub, asked), "as asked")
    if needs_static_sizes(options):
        fix_sizes(hub, job)
    if options.fold_preprocessing:
        from converters.prepare.folding import fold_preprocessing

        fold_preprocessing(hub, job)
    return hub


def needs_static_sizes(options: Options) -> bool:
    entry = registry.get(options.target)
    return not entry.dynamic_shapes or (entry.name == "litert" and options.profile != "cpu")


def _input_names(hub: Hub) -> set[str]:
    return {value.name for value in hub.proto.graph.input}
