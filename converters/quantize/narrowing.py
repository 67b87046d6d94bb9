"""Narrows the ranges around sensitive layers, by the error at the model's outputs.

A tensor's own squared error is only a guess at that: a model may hardly mind its largest values
being clipped, and mind the rounding of the small ones a great deal.
"""

from __future__ import annotations

from collections.abc import Sequence

from converters.core.graph import Graph, Node, Quant, Value
from converters.quantize.judge import Judge
from converters.quantize.placement import Scheme, fused_clips
from converters.quantize.rules import SAME_SCALE
from converters.quantize.saturation import unclipped
from converters.quantize.scales import Range, add_node

_SHRINKS = (0.7, 0.5, 0.35)
_WORTH_DB = 1.5
_HARMLESS_DB = 30.0
_FEWEST_SAMPLES = 12  # with fewer, the large values that matter may not be among them


def narrow_ranges(
    graph: Graph, nodes: Sequence[Node], ranges: dict[Value, Range], scheme: Scheme, judge: Judge
) -> bool:
    """Change `ranges` in place for the tensors that these nodes read and write, where it pays."""
    if judge.samples < _FEWEST_SAMPLES:
        return False
    clips, whole, changed = fused_clips(graph), unclipped(graph), False
    around = (value for node in nodes for value in (*node.inputs, clips.get(node, node).output))
    for value in dict.fromkeys(around):
        if value not in ranges or value in whole or not value.node or value.made_by(*SAME_SCALE):
            continue
        low, high = ranges[value]
        best, _ = judge(_with_one_rounded(graph, value, scheme.grid((low, high))))
        for shrink in _SHRINKS if best < _HARMLESS_DB else ():
            span = (low * shrink, high * shrink)
            decibels, _ = judge(_with_one_rounded(graph, value, scheme.grid(span)))
            if decibels < best + _WORTH_DB:
                break
            best, ranges[value], changed = decibels, span, True
    return changed


def _with_one_rounded(graph: Graph, value: Value, grid: Quant) -> Graph:
    assert value.node is not None
    variant, place = graph.copy(), graph.nodes.index(value.node) + 1
    exact, pair = variant.nodes[place - 1].outputs[value.node.outputs.index(value)], list[Node]()
    stored = add_node(pair, "QuantizeLinear", exact, grid.zero_point.dtype, "", quant=grid)
    rounded = add_node(pair, "DequantizeLinear", stored, exact.dtype, "", quant=grid)
    for node in variant.nodes[place:]:
        node.inputs = [rounded if x is exact else x for x in node.inputs]
    variant.nodes[place:place] = pair
    return variant
