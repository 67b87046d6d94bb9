"""Quantization, done once on the core graph for every target. See docs/quantization.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

from converters.quantize.rules import Rules

if TYPE_CHECKING:
    from converters.conversion import Conversion
    from converters.core.graph import Graph

__all__ = ["Rules", "quantize"]


def quantize(graph: Graph, job: Conversion, rules: Rules) -> Graph:
    """Give a channels-first core graph the job's precision, as Q/DQ placed by `rules`."""
    quantized = any(node.op == "DequantizeLinear" for node in graph.walk())
    if job.options.precision == "fp32" and not quantized:
        return graph
    from converters.quantize.modes import apply_precision

    return apply_precision(graph, job, rules)
