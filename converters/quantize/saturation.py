"""The part of a tensor's range that its readers can tell apart."""

from __future__ import annotations

import math

from converters.core.graph import Graph, Node, Value
from converters.quantize.layers import WEIGHT_AXIS, is_activation
from converters.quantize.rules import EXACT_MOVES
from converters.quantize.scales import Range

EVERYTHING: Range = (-math.inf, math.inf)
SCORE_LOGITS: Range = (-16, 9)  # a score that is reported has to stay tiny if it was
_SWISH_FLOOR = -9.0  # below it, x * sigmoid(x) is within 0.001 of zero

# Beyond these inputs, the op's output no longer changes by half an 8-bit step.
_FLAT_OUTSIDE: dict[str, Range] = {
    "Relu": (0, math.inf),
    "HardSwish": (-3, math.inf),
    "Gelu": (-4, math.inf),
    "Elu": (-7, math.inf),
    "Sigmoid": (-9, 9),
    "Tanh": (-4, 4),
}


def useful_ranges(graph: Graph) -> dict[Value, Range]:
    """For each value that has any, the bounds beyond which nothing that reads it changes."""
    last, seen = unclipped(graph), {port.value: EVERYTHING for port in graph.outputs}
    for node in reversed(graph.nodes):
        for value in filter(is_activation, node.inputs if node.op != "Shape" else ()):
            if node.op in EXACT_MOVES:
                spans = [seen[output] for output in node.outputs if output in seen]
            else:
                spans = [_seen_by(node, value, node.output in last)]
            lows, highs = zip(*spans, seen.get(value, (0.0, 0.0)), strict=True)
            seen[value] = (min(lows), max(highs))
    return {value: span for value, span in seen.items() if span not in (EVERYTHING, (0.0, 0.0))}


def unclipped(graph: Graph) -> set[Value]:
    """The inputs, and all from the last layers on: there the rare large values are the answer."""
    found = {port.value for port in graph.outputs}
    for node in reversed(graph.nodes):
        if node.op not in WEIGHT_AXIS and not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found | {port.value for port in graph.inputs}


def _seen_by(node: Node, value: Value, is_last: bool) -> Range:
    if node.op == "Sigmoid" and is_last:
        return SCORE_LOGITS
    if node.op == "Clip":
        return node.attrs["min"], node.attrs["max"]
    gates = (other.made_by("Sigmoid") for other in node.inputs)
    if node.op == "Mul" and any(gate and gate.inputs[0] is value for gate in gates):
        return _SWISH_FLOOR, math.inf
    return _FLAT_OUTSIDE.get(node.op, EVERYTHING)
