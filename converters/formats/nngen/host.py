"""The last steps of a model, which the processor beside the core computes. It needs only numpy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np


def _log_softmax(x: Any, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _slice(x: Any, starts: Any, ends: Any, axes: Sequence[int], steps: Sequence[int]) -> Any:
    cuts = dict(zip(axes, map(slice, starts, ends, steps), strict=True))
    return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]


OPS: dict[str, Callable[..., Any]] = {
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Softmax": lambda x, axis: np.exp(_log_softmax(x, axis)),
    "LogSoftmax": _log_softmax,
    "Tanh": np.tanh,
    "Exp": np.exp,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Relu": lambda x: np.maximum(x, 0),
    "Clip": lambda x, **bounds: np.clip(x, bounds.get("min"), bounds.get("max")),
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "ReduceSum": lambda x, axes: x.sum(tuple(axes), keepdims=True),
    "ReduceMax": lambda x, axes: x.max(tuple(axes), keepdims=True),
    "ArgMax": lambda x, axis: x.argmax(axis, keepdims=True),
    "Reshape": lambda x, shape: x.reshape(shape),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Split": lambda x, axis, sizes: np.split(x, np.cumsum(sizes[:-1]), axis),
    "Slice": _slice,
}


def finish(
    steps: Sequence[Mapping[str, Any]], stored: Mapping[str, Any], scales: Mapping[str, float]
) -> dict[str, Any]:
    """The core's outputs as they are stored, and every step's results as real values, by name."""
    real = {name: x.astype(np.float32) * np.float32(scales[name]) for name, x in stored.items()}
    for step in steps:
        operands = (
            real[x] if isinstance(x, str) else np.array(x["values"], x["dtype"])
            for x in step["inputs"]
        )
        result = OPS[step["op"]](*operands, **step["attrs"])
        results = result if isinstance(result, list) else [result]
        real.update(zip(step["outputs"], results, strict=True))
    return real | dict(stored)
