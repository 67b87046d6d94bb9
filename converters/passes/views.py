"""Merges chains of reshapes and transposes into at most one transpose."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from converters.core.dims import Dim, Shape, product
from converters.core.graph import Graph, Node, Perm, Value
from converters.core.rewrite import Rewriter, rewrite
from converters.passes.orders import compose, essence, identity

_MAX_RANK = 5  # of a merged transpose: what every target runs well


def merge_views(graph: Graph) -> bool:
    return rewrite(graph, {"Transpose": _merge, "Reshape": _merge})


@dataclass(eq=False)
class _Factor:
    """A stretch of the chain's input that no view so far has cut apart."""

    size: Dim


def trace_views(x: Value, chain: Sequence[Node]) -> tuple[list[Dim], Perm] | None:
    """A shape for `x` and one transpose of it that hold the chain's result, with fewest axes."""
    source = [_Factor(size) for size in x.shape if size != 1]
    current = list(source)
    for node in chain:
        if node.op == "Transpose":
            if (axes := _regroup(source, current, node.inputs[0].shape)) is None:
                return None
            current = [factor for run in compose(axes, node.attrs["perm"]) for factor in run]
    runs: list[list[_Factor]] = []
    for factor in current:
        if runs and source.index(runs[-1][-1]) + 1 == source.index(factor):
            runs[-1].append(factor)
        else:
            runs.append([factor])
    in_source = sorted(runs, key=lambda run: source.index(run[0]))
    return [product([f.size for f in run]) for run in in_source], tuple(map(in_source.index, runs))


def _regroup(
    source: list[_Factor], current: list[_Factor], shape: Shape
) -> list[list[_Factor]] | None:
    """Deal the factors out to these axes, splitting one where an axis ends inside it."""
    pending, axes = deque(current), []
    for size in shape:
        axes.append(run := list[_Factor]())
        while size != 1:
            if not pending:
                return None
            factor = pending.popleft()
            if not _divides(factor.size, size):
                if not _divides(size, factor.size):
                    return None
                rest, factor.size = _Factor(factor.size // size), size
                source.insert(source.index(factor) + 1, rest)
                pending.appendleft(rest)
            run.append(factor)
            size = size // factor.size
    return None if pending else axes


def _divides(part: Dim, whole: Dim) -> bool:
    return part != 0 and whole != 0 and (whole // part) * part == whole


def view_chain(b: Rewriter, node: Node) -> list[Node]:
    """The views that end in this one and that nothing else reads, first to last."""
    chain = [node]
    while len(chain) < 8 and (earlier := b.sole(chain[0].inputs[0], "Reshape", "Transpose")):
        chain.insert(0, earlier)
    return chain


def _merge(b: Rewriter, node: Node) -> Value | None:
    x, shape = node.inputs[0], node.output.shape
    if x.quant or not b.knows(shape):
        return None
    if node.op == "Reshape":
        return b.Reshape(x, shape) if x.shape == shape or x.made_by("Reshape") else None
    if essence(node.attrs["perm"], x.shape) == essence(identity(x.rank), x.shape):
        return b.Reshape(x, shape)
    chain = view_chain(b, node)
    while sum(view.op == "Transpose" for view in chain) > 1:
        x = chain[0].inputs[0]
        if (
            (merged := trace_views(x, chain))
            and len(merged[0]) <= _MAX_RANK
            and b.knows(tuple(merged[0]))
        ):
            return b.Reshape(b.Transpose(b.Reshape(x, merged[0]), perm=merged[1]), shape)
        chain.pop(0)
    return None
