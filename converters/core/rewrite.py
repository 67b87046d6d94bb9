"""Applies local rules to a graph, in one pass over its nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from converters.core.builder import Builder
from converters.core.graph import Graph, Node, Value


class Rewriter(Builder):
    """The builder that rules are given. It also knows how often each value is read."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(port.value for port in graph.inputs)
        self.uses = graph.uses()

    def sole(self, value: Value, *ops: str) -> Node | None:
        """The node that makes `value`, if it is one of `ops` and only one node reads it."""
        return value.made_by(*ops) if self.uses[value] <= 1 else None


Rule: TypeAlias = Callable[[Rewriter, Node], Value | Sequence[Value] | None]


def rewrite(graph: Graph, rules: Mapping[str, Rule | Sequence[Rule]]) -> bool:
    """Replace nodes, in subgraphs too, and tell whether any was replaced.

    A rule gets a node of its op, whose inputs are already rewritten. It returns what replaces the
    node's outputs, or None to decline. The nodes that it emits are not visited in this pass.
    """
    if not any(node.op in rules for node in graph.walk()):
        return False
    b, changed = Rewriter(graph), False
    replaced: dict[Value, Value] = {}
    for node in graph.nodes:
        if replaced:
            node.inputs = [replaced.get(value, value) for value in node.inputs]
        for subgraph in node.subgraphs:
            changed |= rewrite(subgraph, rules)
        result = _apply(b, node, rules[node.op]) if node.op in rules else None
        if result is None:
            b.append(node)
            continue
        for old, new in zip(node.outputs, result, strict=True):
            replaced[old] = new
            b.uses[new] += b.uses[old]
            if new.const is None and new.origin is None:
                new.origin = old.origin
    if replaced or len(b.nodes) != len(graph.nodes):
        for port in graph.outputs:
            port.value = replaced.get(port.value, port.value)
        graph.nodes = b.nodes
        graph.sweep()
    return changed or bool(replaced)


def _apply(b: Rewriter, node: Node, rules: Rule | Sequence[Rule]) -> Sequence[Value] | None:
    b.source, first_new = node.source, len(b.nodes)
    for rule in [rules] if callable(rules) else rules:
        if (result := rule(b, node)) is None:
            continue
        values = [result] if isinstance(result, Value) else result
        for old, new in zip(node.outputs, values, strict=True):
            if not new.is_static and new.rank == old.rank and new.node in b.nodes[first_new:]:
                new.shape = old.shape  # later nodes know these sizes by the old symbols
                b.hold_sizes(new)
        return values
    return None
