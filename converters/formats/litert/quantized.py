"""LiteRT's rules for quantization, and the two steps at which its writer applies them."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from converters.core.graph import Graph, Node, Value
from converters.passes.padding import needs_explicit_padding
from converters.quantize import Rules, quantize
from converters.quantize.account import listed, record
from converters.quantize.fold import fold_integers
from converters.quantize.rules import COMMON, PRODUCTS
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
    ops -= _NO_INT16 if job.options.precision == "int16x8" else set()
    # An average that leaves explicit padding out needs a factor for each place, in float.
    barred = {n for n in graph.walk() if n.op == "AveragePool" and needs_explicit_padding(n)}
    fold_integers(graph, ops, fixed_scales=True, barred=barred)
    if "quantization" not in job.details and any(node.output.quant for node in graph.walk()):
        _note_float_layers(graph, job)
    hybrid = cache(_hybrid_weights)
    for node in graph.walk():
        if node.op == "Linear" and (maker := node.inputs[1].made_by("DequantizeLinear")):
            node.inputs[1] = hybrid(maker)
    graph.sweep()
    return graph


def _hybrid_weights(node: Node) -> Value:
    """Given these, a matrix product quantizes each row of its input as it runs: a small loss."""
    stored, quant = node.inputs[0].const, node.attrs["quant"]
    if stored is None or stored.dtype.itemsize > 1:
        return node.output
    return constant(*((stored, quant) if quant.block else symmetric_weights(stored, quant, axis=1)))


def _note_float_layers(graph: Graph, job: Conversion) -> None:
    """A quantized source may give a layer's input a scale and its output none."""
    layers = [node for node in graph.walk() if node.op in PRODUCTS]
    left = [node for node in layers if not node.output.quant]
    record(job, graph, set(layers).difference(left), {}, extra_bytes=lambda node: 0)
    if left:
        job.notes.append(
            f"{len(left)} of {len(layers)} layers compute in float ({listed(left)}): LiteRT's "
            "integer kernels need a scale for the input and the output, and the source lacks one. "
            "For an all-integer file, use --dequantize --precision int8 with --calibration."
        )
