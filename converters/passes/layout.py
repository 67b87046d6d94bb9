"""Layout: wraps the ops that need one in transposes, then removes as many bytes of those as it can.

Each op that can run in any axis order gets a label, its order. A tensor costs its size for each
further order that it is needed in. An order that some op needs is spread through the ops around
it, and a minimum cut picks those that should adopt it. Every labelling computes the same thing.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

from converters.core import ops
from converters.core.builder import Builder
from converters.core.dims import product
from converters.core.graph import Graph, Node, Origin, Perm, Value
from converters.core.rewrite import Rewriter, Rule, rewrite
from converters.passes import orders
from converters.passes.mincut import source_side
from converters.passes.network import Network
from converters.passes.orders import Label, channels_to_last, compose, essence, identity, inverse

_DYNAMIC_SIZE = 64  # what a dynamic axis is assumed to hold
_BYTE = 4  # the cost of moving a byte, where a reshape costs 1
_MAX_SWEEPS = 4


def use_channels_last(graph: Graph) -> bool:
    def spatial(b: Rewriter, node: Node) -> Value | None:
        if node.attrs.get("channels_last"):
            return None
        x = b.move_axis(node.inputs[0], 1, -1)
        y = b.node(node.op, [x, *node.inputs[1:]], {**node.attrs, "channels_last": True})
        y.shape = compose(node.output.shape, channels_to_last(y.rank))
        if origin := node.output.origin:  # the transposes cancel where two spatial ops meet
            y.origin = _moved(origin, channels_to_last(y.rank))
        return b.move_axis(y, -1, 1)

    def softmax(b: Rewriter, node: Node) -> Value | None:
        axis, last = node.attrs["axis"], node.output.rank - 1
        if axis == last:
            return None
        return b.move_axis(
            b.emit(node.op, b.move_axis(node.inputs[0], axis, last), axis=last), last, axis
        )

    rules: dict[str, Rule] = dict.fromkeys(ops.SPATIAL, spatial)
    return rewrite(graph, {**rules, "Softmax": softmax, "LogSoftmax": softmax})


def minimise_transposes(graph: Graph) -> bool:
    changed = any([minimise_transposes(sub) for node in graph.nodes for sub in node.subgraphs])  # noqa: C419
    network = Network(graph)
    if network.roots:
        _apply(graph, network, _Labelling(network).solve())
    return changed or bool(network.roots)


class _Labelling:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.labels: dict[Node, Label] = {}  # an op that is absent runs as it was written

    def solve(self) -> dict[Node, Label]:
        for _ in range(_MAX_SWEEPS):
            tried: set[tuple[Value, Perm]] = set()
            improved = False
            for tensor in self.network.contacts:
                needed = self._orders(tensor, self.labels)
                for order in sorted(needed) if len(needed) > 1 else ():
                    if (tensor, order) not in tried:
                        proposal, reached = self.network.spread(
                            [(tensor, order)], self._other_label
                        )
                        tried.update(reached.items())
                        improved |= bool(proposal) and self._adopt_best_part(proposal, reached)
            if not improved:
                break
        return self.labels

    def _other_label(self, node: Node, order: Perm, of_result: bool) -> Label | None:
        label = orders.label_for(node, order, of_result)
        as_written = Label(identity(node.inputs[0].rank), identity(node.output.rank))
        return None if label == self.labels.get(node, as_written) else label

    def _orders(self, tensor: Value, labels: Mapping[Any, Label]) -> set[Perm]:
        return {
            contact.order(labels.get(contact.node)) for contact in self.network.contacts[tensor]
        }

    def _cost(self, tensors: Iterable[Value], labels: Mapping[Node, Label]) -> int:
        total = 0
        for tensor in tensors:
            needed = self._orders(tensor, labels)
            total += len(needed) + self._weight(tensor) * len(
                {essence(o, tensor.shape) for o in needed}
            )
        return total

    def _adopt_best_part(self, proposal: Mapping[Node, Label], tensors: Collection[Value]) -> bool:
        """The source side of the cut keeps its labels; the sink side adopts the proposal."""
        supplies: dict[Hashable, int] = {}
        demands: dict[Hashable, int] = {}
        edges: list[tuple[Hashable, Hashable]] = []
        for tensor in tensors:
            for exact, weight in ((True, 1), (False, self._weight(tensor))):
                keeping, adopting = self._users(tensor, proposal, exact)
                for users, costs in ((keeping, demands), (adopting, supplies)):
                    for nodes in users:  # their order costs `weight` if any one of them needs it
                        costs[vertex := len(supplies) + len(demands)] = weight
                        edges += [(n, vertex) if costs is demands else (vertex, n) for n in nodes]
        keep = source_side(supplies, demands, edges)
        adopted = {node: label for node, label in proposal.items() if node not in keep}
        if self._cost(tensors, ChainMap(adopted, self.labels)) >= self._cost(tensors, self.labels):
            return False
        self.labels.update(adopted)
        return True

    def _users(
        self, tensor: Value, proposal: Mapping[Any, Label], exact: bool
    ) -> list[list[list[Any]]]:
        """For each order not needed anyway: who needs it by keeping, and who by adopting."""
        anyway: set[Perm] = set()
        users: tuple[dict[Perm, list[Any]], ...] = ({}, {})
        for contact in self.network.contacts[tensor]:
            now = self.labels.get(contact.node) if contact.node else None
            pair = [contact.order(now), contact.order(proposal.get(contact.node, now))]
            pair = pair if exact else [essence(order, tensor.shape) for order in pair]
            if pair[0] == pair[1]:
                anyway.add(pair[0])
            else:
                for side, order in zip(users, pair, strict=True):
                    side.setdefault(order, []).append(contact.node)
        return [[nodes for order, nodes in side.items() if order not in anyway] for side in users]

    def _weight(self, tensor: Value) -> int:
        if self._is_flattened_into_weights(tensor):
            return 1  # `fold_permutations` will remove a transpose here
        count = math.prod(size if isinstance(size, int) else _DYNAMIC_SIZE for size in tensor.shape)
        return count * tensor.dtype.itemsize * _BYTE

    def _is_flattened_into_weights(self, tensor: Value) -> bool:
        def reader(value: Value) -> Node | None:
            contacts = self.network.contacts[value]
            return contacts[1].node if len(contacts) == 2 else None

        node = reader(tensor)
        if (
            not node
            or node.op != "Reshape"
            or node.output.shape[1:] != (product(tensor.shape[1:]),)
        ):
            return False
        node = reader(node.output)
        while node and "quant" in node.attrs:
            node = reader(node.output)
        return node is not None and node.op == "Linear"


def _apply(graph: Graph, network: Network, labels: Mapping[Node, Label]) -> None:
    for value, (root, view) in network.roots.items():
        if value.origin and not root.origin:
            root.origin = _moved(value.origin, inverse(view))
    b = Builder(port.value for port in graph.inputs)
    stored: dict[Value, Perm] = {}

    def perm_to(value: Value, order: Perm | None) -> tuple[Value, Perm]:
        root, view = network.root(value)
        wanted = compose(view, order) if order else view
        return root, compose(inverse(stored[root]), wanted) if root in stored else wanted

    def fetch(value: Value, order: Perm | None) -> Value:
        root, perm = perm_to(value, order)
        moved = b.Transpose(root, perm=perm)
        if moved is not root:
            moved.quant, moved.origin = root.quant, root.origin and _moved(root.origin, perm)
        return moved

    for node in graph.nodes:
        b.source, label = node.source, labels.get(node)
        if node.op == "Shape":  # reads the tensor however it is stored
            root, perm = perm_to(node.inputs[0], None)
            sizes = b.node("Shape", [root], {})
            node.op, node.inputs, node.attrs = "Gather", [sizes, b.sizes(perm)], {"axis": 0}
            if perm == identity(root.rank):
                node.op, node.inputs, node.attrs = "Shape", [root], {}
        elif node.op == "Transpose":
            continue
        else:
            count = orders.data_count(node) if label else 0
            inputs = enumerate(node.inputs)
            node.inputs = [
                fetch(x, label.before if label and i < count else None) for i, x in inputs
            ]
        if label:
            orders.relabel(b, node, label)
            for value in node.outputs:
                stored[value], value.shape = label.after, compose(value.shape, label.after)
                value.origin = value.origin and _moved(value.origin, label.after)
                value.dims = None if value.dims is None else value.dims.transpose(label.after)
        b.append(node)
    for port in graph.outputs:
        port.value = fetch(port.value, None)
    graph.nodes = b.nodes
    graph.sweep()


def _moved(origin: Origin, perm: Perm) -> Origin:
    total = compose(origin.perm or identity(len(perm)), perm)
    return origin._replace(perm=None if total == identity(len(perm)) else total)
