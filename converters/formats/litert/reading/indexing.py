"""Ops that read or write at computed positions."""

from converters.core import ops
from converters.core.builder import Builder
from converters.core.dims import product
from converters.core.graph import Value
from converters.formats.litert.reading.operator import Operator, ints, reads, sizes


@reads("GATHER")
def gather(b: Builder, op: Operator, x: Value, indices: Value) -> Value:
    axis = getattr(op.options, "axis", 0) % x.rank
    shared = getattr(op.options, "batchDims", 0)
    shared += indices.rank if shared < 0 else 0
    if not shared:
        return b.Gather(x, indices, axis=axis)
    # Each batch entry has its own indices: lay the entries end to end, and shift them to match.
    batch, length = x.shape[:shared], x.shape[axis]
    rows = b.move_axis(x, axis, shared)
    rows = b.Reshape(rows, [product(batch) * length, *rows.shape[shared + 1 :]])
    starts = b.Reshape(
        b.Mul(b.arange(product(batch)), length), [*batch, *[1] * (indices.rank - shared)]
    )
    picked = b.Gather(rows, b.Add(b.Cast(indices, to=ops.INT64), starts), axis=0)
    between = range(indices.rank, indices.rank + axis - shared)
    rest = range(between.stop, picked.rank)
    return b.Transpose(picked, perm=[*range(shared), *between, *range(shared, indices.rank), *rest])


@reads("EMBEDDING_LOOKUP")
def embedding_lookup(b: Builder, op: Operator, indices: Value, table: Value) -> Value:
    return b.Gather(table, indices, axis=0)


@reads("GATHER_ND")
def gather_nd(b: Builder, op: Operator, x: Value, indices: Value) -> Value:
    return b.GatherND(x, b.Cast(indices, to=ops.INT64))


@reads("SCATTER_ND")
def scatter_nd(b: Builder, op: Operator, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = b.full(sizes(b, shape), 0, updates.dtype)
    return b.ScatterND(zeros, b.Cast(indices, to=ops.INT64), updates, reduction="add")


@reads("WHERE")
def where(b: Builder, op: Operator, condition: Value) -> Value:
    return b.Transpose(b.NonZero(condition), perm=[1, 0])


@reads("ONE_HOT")
def one_hot(b: Builder, op: Operator, x: Value, depth: Value, on: Value, off: Value) -> Value:
    hit = b.Equal(b.unsqueeze(x, -1), b.arange(ints(depth)[0], x.dtype))
    return b.move_axis(b.Where(hit, on, off), -1, op.options.axis)


@reads("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(b: Builder, op: Operator, x: Value, patch: Value, at: Value) -> Value:
    inside = b.const(True)
    for axis, start in enumerate(sizes(b, at)):
        size, length = x.shape[axis], patch.shape[axis]
        if size != length:
            first = b.Min(b.Max(b.scalar(start), 0), size - length)
            wanted = b.Sub(b.arange(size), first)
            nearest = b.Min(b.Max(wanted, 0), length - 1)
            patch = b.Gather(patch, nearest, axis=axis)
            along = b.Reshape(b.Equal(wanted, nearest), [size, *[1] * (x.rank - axis - 1)])
            inside = b.And(inside, along)
    return b.Where(inside, patch, x)
