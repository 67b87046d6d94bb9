"""Cheaper forms of attention, as exporters spell it out."""

from __future__ import annotations

import math

import numpy as np

from converters.core import ops
from converters.core.graph import Array, Graph, Node, Value
from converters.core.rewrite import Rewriter, rewrite

_DEPTH = 6  # of the expressions searched
_MASKING = 1e30  # from here on, a number is there to mask, and a sum of two may overflow
_UNCACHED = 1 << 19  # scores of one head; from here on, those of all heads overflow a cache
_MAX_HEADS = 32


def simplify_softmax_guards(graph: Graph) -> bool:
    return rewrite(graph, {"Where": _guard_by_mask})


def attend_head_by_head(graph: Graph) -> bool:
    """Over a long sequence that is quicker, and holds one head's scores in memory at a time."""
    return rewrite(graph, {"MatMul": _by_head})


def _guard_by_mask(b: Rewriter, node: Node) -> Value | None:
    """Exporters test every weight for the NaN that a softmax gives for a row that is all -inf.

    The mask alone tells which rows those are, once for all heads and layers.
    """
    negation, filling, y = node.inputs[0].made_by("Not"), *node.inputs[1:]
    test, softmax = negation and negation.inputs[0].made_by("Equal"), y.made_by("Softmax")
    if not test or not softmax or test.inputs != [y, y] or y.shape != node.output.shape:
        return None
    if _is_unmasked(softmax.inputs[0]):
        return y
    if not (add := softmax.inputs[0].made_by("Add")) or add.attrs:
        return None
    scores, mask = add.inputs if _is_unmasked(add.inputs[0]) else add.inputs[::-1]
    if not _is_unmasked(scores) or (levels := _levels(mask)) is None:
        return None
    if np.isfinite(levels).all():
        return y
    if filling.const is None or filling.const.any() or not np.isin(levels, (0, -np.inf)).all():
        return None
    seen = b.Less(-_MASKING, b.ReduceMax(mask, axes=[softmax.attrs["axis"]]))
    finite = b.Softmax(b.Add(scores, b.Where(seen, mask, 0.0)), **softmax.attrs)
    return b.Mul(finite, b.Cast(seen, to=y.dtype))


def _levels(mask: Value) -> Array | None:
    """Every number that a mask can hold, where it is constant or chooses between constants."""
    while mover := mask.made_by("Expand", "Reshape", "Slice"):
        mask = mover.inputs[0]
    choices = where.inputs[1:] if (where := mask.made_by("Where")) else [mask]
    known = [x.const.ravel() for x in choices if x.const is not None]
    return np.concatenate(known) if len(known) == len(choices) else None


def _is_unmasked(x: Value, depth: int = _DEPTH) -> bool:
    if x.const is not None:
        return bool(np.abs(x.const).max(initial=0) < _MASKING)
    if depth and (node := x.made_by("Add", "Mul", "Reshape")):
        operands = node.inputs[:1] if node.op == "Reshape" else node.inputs
        return all(_is_unmasked(operand, depth - 1) for operand in operands)
    return x.made_by("MatMul") is not None


def _by_head(b: Rewriter, node: Node) -> Value | None:
    weights = node.inputs[0]
    if weights.rank < 3 or not all(isinstance(size, int) for size in weights.shape[-3:]):
        return None
    axis, (heads, *matrix) = weights.rank - 3, map(int, weights.shape[-3:])
    if math.prod(matrix) < _UNCACHED or not 1 < heads <= _MAX_HEADS:
        return None
    steps = _from_product(b, weights, _DEPTH)
    if not steps or any(x.shape[axis] not in (1, heads) for n in (*steps, node) for x in n.inputs):
        return None
    results = []
    for head in range(heads):
        made: dict[Value, Value] = {}
        for step in (*steps, node):
            operands = (
                made.get(x) or (x if x.shape[axis] == 1 else b.slice(x, axis, head, head + 1))
                for x in step.inputs
            )
            b.source = step.source
            made[step.output] = b.emit(step.op, *operands, **step.attrs)
        results.append(made[node.output])
    return b.Concat(*results, axis=axis)


def _from_product(b: Rewriter, x: Value, depth: int) -> list[Node] | None:
    """The ops that lead from a matrix product to `x`, if each head goes through them alone."""
    step = b.sole(x, "MatMul", "Softmax", *ops.BROADCASTING)
    if not step or not depth or step.attrs.get("axis", x.rank - 1) != x.rank - 1:
        return None
    if step.op == "MatMul":
        return [step]
    for operand in step.inputs:
        if operand.shape == x.shape and (earlier := _from_product(b, operand, depth - 1)):
            return [*earlier, step]
    return None
