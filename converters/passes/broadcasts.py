"""Leaves broadcasting to the ops that do it as they compute, and saves the copy."""

from __future__ import annotations

from converters.core import ops
from converters.core.graph import Graph, Node, Value
from converters.core.rewrite import Rewriter, rewrite


def broadcast_implicitly(graph: Graph) -> bool:
    if not any(node.op == "Expand" for node in graph.walk()):
        return False
    return rewrite(graph, dict.fromkeys(ops.BROADCASTING - {"PRelu"}, _without_expand))


def _without_expand(b: Rewriter, node: Node) -> Value | None:
    """Where the other operands do not make up for an Expand, it moves behind the op."""
    expands = [x.made_by("Expand") for x in node.inputs]
    if not any(expands) or node.output.dims is not None:
        return None
    small = [e.inputs[0] if e else x for e, x in zip(expands, node.inputs, strict=True)]
    if ops.broadcast_shapes(*(x.shape for x in small)) == node.output.shape:
        return b.emit(node.op, *small, **node.attrs)
    for x in node.inputs:
        if (expand := b.sole(x, "Expand")) and x.shape == node.output.shape:
            return b.Expand(b.emit(node.op, *small, **node.attrs), expand.inputs[1])
    return None
