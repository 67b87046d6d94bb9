"""Core ops in numpy, for folding constants and for following sizes through shape arithmetic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from converters.core.dims import Dim, Sym, opaque, product
from converters.core.graph import Array, Quant, Value
from converters.core.ops import elements

MAX_SIZES = 64  # integer tensors with more elements than this do not describe shapes

_erf = np.vectorize(math.erf, otypes=[np.float32])


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _slice(x: Array, starts: Array, ends: Array, *, axes: Any, steps: Any) -> Array:
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _pad(x: Array, *, pads: Any, mode: str, value: float) -> Array:
    return (
        np.pad(x, pads, constant_values=value) if mode == "constant" else np.pad(x, pads, "reflect")
    )


def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    result, where = x.copy(), tuple(np.moveaxis(indices, -1, 0))
    if reduction == "none":
        result[where] = updates
    else:
        NUMPY[reduction.title()].at(result, where, updates)  # type: ignore[attr-defined]
    return result


def _cumulative_sum(x: Array, *, axis: int, exclusive: bool, reverse: bool) -> Array:
    x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    sums = np.cumsum(np.concatenate([np.zeros_like(x[:1]), x[:-1]]) if exclusive else x, 0)
    return np.moveaxis(sums[:: -1 if reverse else 1], 0, axis)


def _range(start: Array, limit: Array, delta: Array) -> Array:
    return start + np.arange(max(math.ceil((limit - start) / delta), 0), dtype=start.dtype) * delta


def along(values: Array, quant: Quant, rank: int) -> Array:
    """A scale or zero point, shaped to broadcast against the tensor that it describes."""
    if quant.block:
        return values.repeat(quant.block, quant.axis)
    return values.reshape([-1 if axis == quant.axis else 1 for axis in range(rank)])


def quantize(x: Array, quant: Quant) -> Array:
    stored = np.iinfo(quant.zero_point.dtype)
    low, high = stored.min, stored.max
    if quant.bits:
        low, high = low >> (stored.bits - quant.bits), high >> (stored.bits - quant.bits)
    steps = np.rint(x / along(quant.scale, quant, x.ndim)).astype(np.float64)
    return np.clip(steps + along(quant.zero_point, quant, x.ndim), low, high).astype(stored.dtype)


def dequantize(x: Array, quant: Quant) -> Array:
    steps = x.astype(np.float32) - along(quant.zero_point, quant, x.ndim).astype(np.float32)
    return np.asarray(steps * along(quant.scale, quant, x.ndim), np.float32)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes: function(x, tuple(axes), keepdims=True)


# DequantizeLinear is absent: folding it would turn quantized weights to float by stealth.
NUMPY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs, "Neg": np.negative, "Exp": np.exp, "Log": np.log, "Sqrt": np.sqrt,
    "Sin": np.sin, "Cos": np.cos, "Atan": np.arctan, "Erf": _erf, "Floor": np.floor,
    "Ceil": np.ceil, "Round": np.rint, "Sign": np.sign, "Tanh": np.tanh, "Not": np.logical_not,
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Mod": np.mod,
    "Pow": np.power, "Max": np.maximum, "Min": np.minimum, "Equal": np.equal, "Less": np.less,
    "LessOrEqual": np.less_equal, "And": np.logical_and, "Or": np.logical_or, "Where": np.where,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Relu": lambda x: np.maximum(x, 0),
    "Clip": lambda x, min, max: np.clip(x, min, max),
    "Cast": lambda x, to: x.astype(to),
    "ReduceSum": _reduction(np.sum), "ReduceMean": _reduction(np.mean),
    "ReduceMax": _reduction(np.max), "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ArgMax": lambda x, axis: x.argmax(axis, keepdims=True),
    "ArgMin": lambda x, axis: x.argmin(axis, keepdims=True),
    "CumSum": _cumulative_sum,
    "Reshape": lambda x, shape: x.reshape(shape),
    "Expand": lambda x, shape: np.broadcast_to(x, tuple(shape)),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Split": lambda x, axis, sizes: np.split(x, np.cumsum(sizes[:-1]), axis),
    "Slice": _slice, "Pad": _pad, "Range": _range, "ScatterND": _scatter_nd,
    "Gather": lambda x, indices, axis: np.take(x, indices, axis),
    "GatherND": lambda x, indices: x[tuple(np.moveaxis(indices, -1, 0))],
    "NonZero": lambda x: np.array(np.nonzero(x)),
    "MatMul": np.matmul,
    "Linear": lambda x, w, bias=0: x @ w + bias,
    "QuantizeLinear": quantize,
}  # fmt: skip


def _symbolic(op: str, function: Callable[[Any, Any], Any]) -> np.ufunc:
    def apply(a: Dim | None, b: Dim | None) -> Dim | None:
        if a is None or b is None:
            return None
        if isinstance(a, int) and isinstance(b, int):
            return NUMPY[op](np.array(a), np.array(b)).item()
        return function(a, b)

    return np.frompyfunc(apply, 2, 1)


def is_natural(size: Dim | None) -> bool:
    """Whether this is certain not to be negative."""
    if isinstance(size, Sym):
        return size.factor > 0 and size.offset >= 0 and all(map(_is_natural_name, size.names))
    return size is not None and size >= 0


def _is_natural_name(name: str) -> bool:
    op, operands = getattr(name, "op", ""), getattr(name, "operands", ())
    return op in ("slice", "broadcast") or all(map(is_natural, operands))


def _equal(a: Dim, b: Dim) -> bool | None:
    if a == b:
        return True
    number, symbol = (a, b) if isinstance(a, int) else (b, a)
    return False if isinstance(number, int) and number < 0 and is_natural(symbol) else None


def _quotient(a: Dim, b: Dim) -> Dim:
    exact = b != 0 and (a // b) * b == a
    return a // b if exact or (is_natural(a) and is_natural(b) and b != 0) else opaque("Div", a, b)


def _product(x: Array, axes: Sequence[int]) -> Array | None:
    sizes = x.ravel().tolist()
    return np.array([product(sizes)], object) if x.ndim == 1 and None not in sizes else None


_SIZE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": _symbolic("Add", operator.add),
    "Sub": _symbolic("Sub", operator.sub),
    "Mul": _symbolic("Mul", operator.mul),
    "Div": _symbolic("Div", _quotient),
    "Equal": _symbolic("Equal", _equal),
    "Neg": np.frompyfunc(lambda a: None if a is None else a * -1, 1, 1),
    "Where": np.frompyfunc(lambda c, a, b: a if c is True else b if c is False else None, 3, 1),
    "Concat": NUMPY["Concat"],
    "ReduceProd": _product,
}
_SIZE_MOVES = frozenset({"Reshape", "Expand", "Slice", "Gather", "Transpose", "Pad"})


def follow_sizes(op: str, inputs: Sequence[Value], attrs: dict[str, Any], result: Value) -> Any:
    """What is known of an op's elements, where its operands hold sizes: an object array."""
    if op == "Shape":
        return np.array(inputs[0].shape, object)
    if result.dtype.kind not in "ib" or not all(_is_small(x) for x in (*inputs, result)):
        return None
    if op != "Concat" and all(x.dims is None for x in inputs):
        return None
    known = [np.array(elements(x), object).reshape(x.static_shape) for x in inputs]
    if op == "Cast":
        return known[0] if min(result.dtype.itemsize, inputs[0].dtype.itemsize) >= 4 else None
    if op in _SIZE_MOVES and all(x.const is not None for x in inputs[1:]):
        return np.asarray(NUMPY[op](known[0], *(x.const for x in inputs[1:]), **attrs), object)
    sizes = _SIZE_ARITHMETIC[op](*known, **attrs) if op in _SIZE_ARITHMETIC else None
    return None if sizes is None else np.asarray(sizes, object)


def _is_small(x: Value) -> bool:
    return x.is_static and x.size <= MAX_SIZES


def resize_taps(before: int, after: int, mode: str, coordinates: str) -> tuple[Array, Array]:
    """For each element of a resized axis: the input element at or before it, and how far it lies
    towards the next. Places are exact fractions, so no tie falls the wrong way."""
    index = np.arange(after)
    numerators, denominator = {
        "half_pixel": ((2 * index + 1) * before - after, 2 * after),
        "align_corners": (index * (before - 1), max(after - 1, 1)),
        "asymmetric": (index * before, after),
    }[coordinates]
    if mode == "nearest":
        half = 0 if coordinates == "asymmetric" else denominator
        numerators, denominator = (2 * numerators + half) // (2 * denominator), 1
    shares, lows = np.modf(np.clip(numerators / denominator, 0, before - 1))
    return lows.astype(np.int32), shares.astype(np.float32)
