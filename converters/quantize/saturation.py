"""The part of a tensor's range that its readers can tell apart."""

from __future__ import annotations

import math

from converters.core.graph import Graph, Node, Value
from converters.quantize.scales import Range

EVERYTHING: Range = (-math.inf, math.inf)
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
    outputs = {port.value for port in graph.outputs}
    found = {}
    for value, readers in graph.consumers().items():
        lows, highs = zip(*(_seen_by(node, value) for node in readers), strict=True)
        if value not in outputs and (min(lows), max(highs)) != EVERYTHING:
            found[value] = (min(*lows, 0.0), max(*highs, 0.0))
    return found


def _seen_by(node: Node, value: Value) -> Range:
    if node.op == "Clip":
        return node.attrs["min"], node.attrs["max"]
    gates = (other.made_by("Sigmoid") for other in node.inputs)
    if node.op == "Mul" and any(gate and gate.inputs[0] is value for gate in gates):
        return _SWISH_FLOOR, math.inf
    return _FLAT_OUTSIDE.get(node.op, EVERYTHING)
