"""A graph seen without its transposes: who reads or writes each tensor, and in which order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from converters.core.graph import Graph, Node, Perm, Value
from converters.passes import orders
from converters.passes.orders import Label, compose, identity, inverse


class Contact(NamedTuple):
    """One op's use of a tensor, which the op sees as `transpose(tensor, view)`."""

    node: Node | None  # None where the order cannot change: a port, a parameter, a Conv
    view: Perm
    is_result: bool

    def order(self, label: Label | None) -> Perm:
        """How the tensor must be stored for the op to run with this label."""
        if label is None:
            return self.view
        return compose(self.view, label.after if self.is_result else label.before)


class Network:
    def __init__(self, graph: Graph) -> None:
        self.roots: dict[Value, tuple[Value, Perm]] = {}  # of the transposes' results
        self.contacts: dict[Value, list[Contact]] = {}
        self.tensors: dict[Node, list[tuple[Value, Contact]]] = {}  # of the permutable ops
        for port in graph.inputs:
            self._touch(port.value, None, is_result=True)
        for node in graph.nodes:
            if node.op == "Transpose":
                root, view = self.root(node.inputs[0])
                self.roots[node.output] = root, compose(view, node.attrs["perm"])
            elif node.op != "Shape":
                free = node if orders.is_permutable(node) else None
                for index, value in enumerate(node.inputs):
                    self._touch(value, free if index < orders.data_count(node) else None, False)
                for value in node.outputs:
                    self._touch(value, free, is_result=True)
        for port in graph.outputs:
            self._touch(port.value, None, is_result=False)

    def root(self, value: Value) -> tuple[Value, Perm]:
        return self.roots.get(value) or (value, identity(value.rank))

    def _touch(self, value: Value, node: Node | None, is_result: bool) -> None:
        if value.is_weight:
            return
        root, view = self.root(value)
        contact = Contact(node, view, is_result)
        self.contacts.setdefault(root, []).append(contact)
        if node:
            self.tensors.setdefault(node, []).append((root, contact))

    def spread(
        self,
        seeds: Iterable[tuple[Value, Perm]],
        label_for: Callable[[Node, Perm, bool], Label | None],
    ) -> tuple[dict[Node, Label], dict[Value, Perm]]:
        """Carry tensors' orders through every op that `label_for` gives a label, nearest first."""
        labels: dict[Node, Label] = {}
        reached = dict(seeds)
        queue = deque(reached)
        while queue:
            tensor = queue.popleft()
            for node, view, is_result in self.contacts.get(tensor, ()):
                if node is None or node in labels:
                    continue
                if label := label_for(node, compose(inverse(view), reached[tensor]), is_result):
                    labels[node] = label
                    for other, contact in self.tensors[node]:
                        if other not in reached:
                            reached[other] = contact.order(label)
                            queue.append(other)
        return labels, reached
