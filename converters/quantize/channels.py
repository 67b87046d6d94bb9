"""Which channels of which tensors can be rescaled together without changing the model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from converters.core.evaluate import NUMPY
from converters.core.graph import Array, Graph, Node, Value
from converters.core.ops import REDUCTIONS
from converters.quantize.layers import channel_axis, with_own_weights

PINNED = 0  # the id of every channel that must keep its scale
_HOMOGENEOUS = {"Relu", "LeakyRelu", "PRelu", "Abs", "Neg"}
_POOLS = {"MaxPool", "AveragePool", "Resize"}
_SUMS = {"Add", "Sub", "Max", "Min"}


class Channels:
    """Gives each channel an id. Scaling all the channels of one id leaves the outputs as they are.

    A layer with weights starts new ids and absorbs those of its input. The ops between layers
    carry ids along if they commute with a positive factor, and pin them if they do not.
    """

    def __init__(self, graph: Graph) -> None:
        self._tied: set[Node] = set()
        self._layers = set(with_own_weights(graph))
        while True:
            self._follow(graph)
            bound = {node for node in self.products if not self._is_free(node.output)}
            if not bound:
                break
            self._tied |= bound

    def _follow(self, graph: Graph) -> None:
        self.ids: dict[Value, Array] = {}  # each broadcasts against its value
        self.products: list[Node] = []  # a Mul whose factor is the product of its inputs'
        self.count = PINNED + 1
        self._links = [np.full((2, 1), PINNED)]  # pairs of ids that are one
        for node in graph.nodes:
            carried = self._carry(node)
            if carried is None:
                self._pin(*node.inputs)
            else:
                self.ids.update(zip(node.outputs, carried, strict=True))
        self._pin(*(port.value for port in graph.outputs))
        roots = _components(self.count, np.concatenate(self._links, 1))
        self._shares = np.bincount(roots)[roots]
        self.ids = {value: _compact(roots[ids]) for value, ids in self.ids.items()}

    def of(self, value: Value) -> Array:
        return self.ids.get(value, np.full([1] * value.rank, PINNED))

    def _is_free(self, value: Value) -> bool:
        return bool((self._shares[self.ids[value]] == 1).all())

    def _carry(self, node: Node) -> list[Array] | None:
        """The ids of the node's outputs, or None if it pins its inputs."""
        op, attrs, x = node.op, node.attrs, node.inputs[0]
        ids = self.of(x)
        varying = {axis for axis, size in enumerate(ids.shape) if size > 1}
        if node in self._layers:
            axis = channel_axis(node)
            if varying - {axis}:
                self._pin(x)
            shape = [size if a == axis else 1 for a, size in enumerate(node.output.shape)]
            return [self._fresh(shape)]
        is_empty = any(0 in value.shape for value in node.outputs)
        if is_empty or not any(value in self.ids for value in node.inputs):
            return None
        if op == "Clip" and attrs["min"] == 0:
            # A channel only grows to its tensor's peak, so the bound cuts nothing that the range
            # would not. A product of two factors could pass it: the join rules that out.
            return [self._join([ids, self._fresh(ids.shape)])]
        if op in _HOMOGENEOUS:
            self._pin(*node.inputs[1:])
            return [ids]
        if op in _POOLS:
            return None if varying - {1} else [ids]
        if op in REDUCTIONS - {"ReduceProd"}:
            return None if varying & set(attrs["axes"]) else [ids]
        if op == "Pad":
            padded = {axis for axis, pad in enumerate(attrs["pads"]) if any(pad)}
            return None if varying & padded or 0 < abs(attrs["value"]) < 1e30 else [ids]
        if op in _SUMS:
            return [self._join([self.of(value) for value in node.inputs])]
        if op == "Mul":
            return [self._multiply(node)]
        if op == "Transpose":
            return [ids.transpose(attrs["perm"])]
        if op in ("Concat", "Split", "Slice", "Reshape"):
            return self._move(node)
        return None

    def _multiply(self, node: Node) -> Array:
        a, b = sorted(node.inputs, key=lambda value: -self.of(value).size)
        if b in self.ids and self.of(a).shape == self.of(b).shape and node not in self._tied:
            self.products.append(node)
            return self._fresh(self.of(a).shape)
        if (a.made_by("Clip") and b in self.ids) or a not in self.ids:  # `a` is the gate
            a, b = b, a
        self._pin(b)
        return self.of(a)

    def _move(self, node: Node) -> list[Array] | None:
        """Move the ids just as the data moves. An open axis has to be the batch or a plain one."""
        x, attrs = node.inputs[0], node.attrs
        if node.op == "Reshape":
            before, after = (_sizes(value) for value in (x, node.output))
            if not before or not after or np.prod(before) != np.prod(after):
                return None
            return [_compact(np.broadcast_to(self.of(x), before).reshape(after))]
        axes = attrs["axes"] if node.op == "Slice" else (attrs["axis"],)
        parts = node.inputs if node.op == "Concat" else [x]
        if any(not isinstance(part.shape[axis], int) for part in parts for axis in axes):
            return None
        shared = np.broadcast_shapes(*(_without(self.of(part).shape, axes) for part in parts))
        if math.prod(shared) > 1 and not all(part in self.ids for part in parts):
            return None  # such as a class token: no layer could take the factors out again
        arguments = [
            np.broadcast_to(
                self.of(part),
                [int(part.shape[a]) if a in axes else n for a, n in enumerate(shared)],
            )
            for part in parts
        ]
        bounds = [value.const for value in node.inputs[len(parts) :]]
        if any(bound is None for bound in bounds):
            return None
        moved = NUMPY[node.op](*arguments, *bounds, **attrs)
        return [_compact(ids) for ids in (moved if isinstance(moved, list) else [moved])]

    def _fresh(self, shape: Sequence[Any]) -> Array:
        first, self.count = self.count, self.count + math.prod(shape)
        return np.arange(first, self.count).reshape(shape)

    def _join(self, arrays: list[Array]) -> Array:
        self._links.append(np.reshape(np.broadcast_arrays(*arrays), (2, -1)))
        return np.broadcast_arrays(*arrays)[arrays[0].size < arrays[1].size]

    def _pin(self, *values: Value) -> None:
        for value in values:
            if value in self.ids:
                self._join([self.ids[value], np.array(PINNED)])


def _components(count: int, links: Array) -> Array:
    """For each id, the least one that it is linked to, however indirectly."""
    roots = np.arange(count)
    while links.size:
        np.minimum.at(roots, links.max(0), links.min(0))
        while not np.array_equal(roots, higher := roots[roots]):
            roots = higher
        links = roots[links]
        links = links[:, links[0] != links[1]]
    return roots


def _sizes(value: Value) -> list[int] | None:
    first, *rest = value.shape or (1,)
    if not all(isinstance(size, int) for size in rest) or not value.rank:
        return None
    return [first if isinstance(first, int) else 1, *map(int, rest)]


def _without(shape: tuple[int, ...], axes: tuple[int, ...]) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(shape)]


def _compact(ids: Array) -> Array:
    for axis in range(ids.ndim):
        first = ids.take([0], axis)
        if (ids == first).all():
            ids = first
    return ids
