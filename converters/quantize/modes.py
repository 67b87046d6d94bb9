"""Chooses what to do from the precision that is asked for and the one that the source has."""

from __future__ import annotations

from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from converters.core.graph import Graph
from converters.errors import Refusal
from converters.quantize import half, sources, weight_only
from converters.quantize.ports import use_integer_ports
from converters.quantize.rules import Rules

if TYPE_CHECKING:
    from converters.conversion import Conversion


def apply_precision(graph: Graph, job: Conversion, rules: Rules) -> Graph:
    precision = job.options.precision
    if any(node.op == "DequantizeLinear" for node in graph.walk()):
        types = sources.activation_types(graph)
        if job.options.dequantize:
            job.notes.append("The source's quantized layers were turned back to float.")
        elif precision == "fp32" or precision == _precision_of(types):
            job.kept_precision = _precision_of(types)
            return _keep(graph, job, rules)
        elif types or precision == "fp16":
            raise Refusal(
                f"The source is already quantized ({_precision_of(types)}). Leave out --precision "
                f"to keep it so, or add --dequantize to turn it to float and then to {precision}."
            )
        graph = sources.dequantize(graph)
    if precision == "fp32":
        return graph
    job.progress("quantize", 0)
    if precision == "fp16":
        return (half.compute_in_half if rules.half == "typed" else half.store_as_half)(graph, job)
    # The products here are small: BLAS's threads would only spin, against ONNX Runtime's.
    with threadpool_limits(1, "blas"):
        if precision in ("dynamic", "int4"):
            return weight_only.quantize_weights(graph, job, rules)
        from converters.quantize.static import quantize_statically

        return quantize_statically(graph, job, rules)


def _precision_of(activation_types: set[str]) -> str:
    if not activation_types:
        return "dynamic"
    return "int16x8" if activation_types & {"int16", "uint16"} else "int8"


def _keep(graph: Graph, job: Conversion, rules: Rules) -> Graph:
    options = job.options
    if options.keep_float:
        raise Refusal(
            "The source is already quantized, so --keep-float has no float layer to keep. "
            "Add --dequantize and --precision to quantize it anew."
        )
    sources.pair_up(graph)
    if rules.symmetric and sources.make_symmetric(graph):
        job.notes.append("The target takes no zero points, so the source's scales were widened.")
    else:
        job.notes.append("The source is quantized already, and keeps its own scales.")
    if options.io_type != "float":
        use_integer_ports(graph, options.io_type, {}, rules.symmetric)
    return graph
