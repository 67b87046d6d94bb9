"""Keeps LiteRT's memory planner from overwriting a tensor that is still needed.

Some builtin kernels write their result over an operand, and a RESHAPE shares its operand's memory.
Before it lets a kernel do so, the planner counts the readers of the first and the last tensor that
share the memory, but not of those in between. In `t = a + b; y = reshape(t) + 1; z = t - 1`,
`z` is then computed from `y`.
"""

from __future__ import annotations

from collections import Counter

from converters.core.builder import Builder
from converters.core.graph import Graph, Node, Value
from converters.core.ops import INT32
from converters.formats.litert.emit import operator

_VIEWS = ("RESHAPE", "BITCAST")
_OVERWRITING = ("ADD", "SUB", "MUL", "DIV", "SOFTMAX", "DYNAMIC_UPDATE_SLICE")
_NEVER_OVERWRITTEN = 4  # bytes


def protect_shared_memory(graph: Graph) -> None:
    """Give each operator that could overwrite such a tensor a copy of it."""
    b = Builder()
    reads = Counter(x for node in graph.nodes if node.op != "SHAPE" for x in node.inputs)
    reads.update(port.value for port in graph.outputs)
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            protect_shared_memory(subgraph)
        if node.op in _OVERWRITING:
            b.source = node.source
            node.inputs = [_copy(b, x) if _is_at_risk(x, node, reads) else x for x in node.inputs]
        b.append(node)
    graph.nodes = b.nodes


def _is_at_risk(x: Value, reader: Node, reads: Counter[Value]) -> bool:
    if reads[x] > 1 or not x.made_by(*_VIEWS):
        return False
    if x.is_static and x.size * x.dtype.itemsize <= _NEVER_OVERWRITTEN:
        return False
    if x.is_static and reader.output.is_static and x.size != reader.output.size:
        return False
    while view := x.made_by(*_VIEWS):
        x = view.inputs[0]
        if reads[x] > 1 and x.made_by(*_VIEWS, *_OVERWRITING):
            return True
    return False


def _copy(b: Builder, x: Value) -> Value:
    """XNNPACK takes a SLICE along with its neighbours. Plain integers may have no axis to slice."""
    if x.dtype.kind != "f" and not x.quant:
        return operator(b, "CAST", [x], x)
    sizes = [size if isinstance(size, int) else -1 for size in x.shape]
    return operator(b, "SLICE", [x, b.const([0] * x.rank, INT32), b.const(sizes, INT32)], x)
