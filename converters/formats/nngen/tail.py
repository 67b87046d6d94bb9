"""Leaves a model's end to the host, where that has an op which NNgen lacks, such as a Softmax."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from converters.core.graph import Graph, Node, Port, Value
from converters.core.naming import Names
from converters.formats.nngen import host
from converters.formats.nngen.fit import is_fusable
from converters.formats.nngen.rules import RULES


def split(graph: Graph, names: Names) -> tuple[Graph, list[Node]]:
    """What the core computes, and the nodes after it. All that follows the last layers goes to the
    host, since sums of boxes and scores lose most in integers, and cost little."""
    readers, tail = graph.consumers(), set[Node]()
    for node in reversed(graph.nodes):
        if _suits_host(node) and all(n in tail for y in node.outputs for n in readers.get(y, ())):
            tail.add(node)
    if all(node.op in RULES for node in tail):
        return graph, []
    nodes = [node for node in graph.nodes if node in tail]
    ports = [port for port in graph.outputs if port.value.node not in tail]
    handed = dict.fromkeys(x for n in nodes for x in n.inputs if x.node and x.node not in tail)
    ports += [Port(names[x], x) for x in handed if all(x is not port.value for port in ports)]
    return Graph(graph.inputs, ports, [node for node in graph.nodes if node not in tail]), nodes


def _suits_host(node: Node) -> bool:
    if is_fusable(node) and node.inputs[0].made_by("Conv", "Linear"):
        return False
    return node.op in host.OPS and all(
        x.node if x.const is None else np.isfinite(x.const).all() for x in node.inputs
    )


def steps(nodes: list[Node], names: Names) -> list[dict[str, Any]]:
    """The nodes as JSON, for `host.finish`."""

    def operand(x: Value) -> Any:
        return names[x] if x.const is None else {"values": x.const.tolist(), "dtype": x.dtype.name}

    return [
        {
            "op": node.op,
            "inputs": list(map(operand, node.inputs)),
            "attrs": {k: v for k, v in node.attrs.items() if v not in (math.inf, -math.inf)},
            "outputs": [names[y] for y in node.outputs],
        }
        for node in nodes
    ]
