"""LiteRT's rules for quantization, and the two steps at which its writer applies them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from converters.core.graph import Graph, Node
from converters.quantize import Rules, quantize
from converters.quantize.fold import fold_integers
from converters.quantize.rules import COMMON
from converters.quantize.scales import constant
from converters.quantize.sources import symmetric_weights

if TYPE_CHECKING:
    from converters.conversion import Conversion

# These have integer kernels too, but lose so much that only a device without floats uses them.
_LAST_RESORT = frozenset({"Gelu", "Abs", "Exp", "Log", "Rsqrt", "ReduceSum", "LogSoftmax", "Elu"})
_NO_INT16 = frozenset({"PRelu", "HardSwish", "Elu", "Log", "Expand"})


def rules_for(job: Conversion) -> Rules:
    options = job.options
    pure = options.target == "edgetpu" or options.profile in ("micro", "ethos-u")
    only_integers = pure or options.integer_only or options.io_type != "float"
    ops = COMMON | _LAST_RESORT if only_integers else COMMON | {"Gelu"}
    rules = Rules(ops=ops, fixed_scales=True, pure=pure)
    return replace(rules, ops=ops - _NO_INT16) if options.precision == "int16x8" else rules


def before_layout(graph: Graph, job: Conversion) -> Graph:
    return quantize(graph, job, rules_for(job))


def after_layout(graph: Graph, job: Conversion) -> Graph:
    ops = COMMON | _LAST_RESORT
    fold_integers(graph, ops - _NO_INT16 if job.options.precision == "int16x8" else ops, True)
    for node in graph.walk():
        _use_hybrid_kernel(node)
    graph.sweep()
    return graph


def _use_hybrid_kernel(node: Node) -> None:
    """A matrix product quantizes each row of its float input as it runs, which loses little."""
    maker = node.inputs[1].made_by("DequantizeLinear") if node.op == "Linear" else None
    if maker and (stored := maker.inputs[0].const) is not None and stored.dtype.itemsize == 1:
        quant = maker.attrs["quant"]
        weights = (stored, quant) if quant.block else symmetric_weights(stored, quant, axis=1)
        node.inputs[1] = constant(*weights)
