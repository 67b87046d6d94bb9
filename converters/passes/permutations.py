"""Folds a reordering of features into the weights that read them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from converters.core.builder import Builder
from converters.core.dims import product
from converters.core.graph import Array, Graph, Node, Value
from converters.core.rewrite import Rewriter, rewrite
from converters.passes.views import view_chain


def fold_permutations(graph: Graph) -> bool:
    return rewrite(graph, {"Linear": _into_weights, "Conv": _into_weights})


def feature_order(b: Rewriter, x: Value) -> tuple[Value, Array] | None:
    """`x` as `earlier[..., order]`, where views shuffle its last axis and nothing else."""
    last = b.sole(x, "Reshape", "Transpose")
    if not last or not isinstance(width := x.shape[-1], int):
        return None
    chain = view_chain(b, last)
    for start in range(len(chain)):
        order = np.arange(width)
        for view in (node for node in chain[start:] if node.op == "Transpose"):
            shape, perm = view.inputs[0].shape, view.attrs["perm"]
            first = next((i for i in range(len(shape)) if product(shape[i:]) == width), None)
            if first is None or perm[:first] != tuple(range(first)):
                break
            inner = tuple(map(int, shape[first:]))
            order = order.reshape(inner).transpose([axis - first for axis in perm[first:]]).ravel()
        else:
            return (chain[start].inputs[0], order) if (np.diff(order) != 1).any() else None
    return None


def take(b: Builder, weights: Value, order: Array, axis: int) -> Value | None:
    """Weights reordered along an axis. Those that are stored narrower stay so."""
    if weights.const is not None and (quant := weights.quant):
        if quant.axis == axis:
            quant = replace(quant, scale=quant.scale[order], zero_point=quant.zero_point[order])
        taken = weights.const.take(order, axis)
        return None if quant.block else Value(taken.dtype, taken.shape, taken, quant=quant)
    if not (stored := weights.made_by("DequantizeLinear", "Cast")):
        return None if weights.const is None else b.Gather(weights, order, axis=axis)
    if not weights.is_weight or ("quant" in stored.attrs and stored.attrs["quant"].axis == axis):
        return None
    return b.node(
        stored.op, [b.Gather(stored.inputs[0], order, axis=axis)], stored.attrs, fold=False
    )


def _into_weights(b: Rewriter, node: Node) -> Value | None:
    x, weights, *bias = node.inputs
    if node.op == "Conv" and (node.attrs["group"] != 1 or not node.attrs.get("channels_last")):
        return None
    requantized: list[Node] = []  # scales are per tensor, so they do not mind the order
    while step := b.sole(x, "DequantizeLinear", "QuantizeLinear"):
        x, requantized = step.inputs[0], [step, *requantized]
    found = feature_order(b, x)
    if not found or any(step.attrs["quant"].axis is not None for step in requantized):
        return None
    moved = take(b, weights, np.argsort(found[1]), axis=1 if node.op == "Conv" else 0)
    if not moved or not b.knows(x.shape):
        return None
    x = b.Reshape(found[0], x.shape)
    for step in requantized:
        x = b.emit(step.op, x, **step.attrs)
    return b.node(node.op, [x, moved, *bias], node.attrs)
