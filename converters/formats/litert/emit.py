"""What the functions that choose LiteRT's operators share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from converters.core.builder import Builder
from converters.core.evaluate import quantize
from converters.core.graph import Node, Value
from converters.core.ops import END, FLOAT, INT32

FUSED = {(0.0, math.inf): 1, (-1.0, 1.0): 2, (0.0, 6.0): 3}  # the schema's ActivationFunctionType
FUSING = ("Conv", "Linear", "Add", "Sub", "Mul")  # the ops that take one


def operator(
    b: Builder, name: str, inputs: Sequence[Value], *results: Value, **options: Any
) -> Any:
    """Add an operator whose results have the types of `results`."""
    outputs = [Value(x.dtype, x.shape, quant=x.quant, dims=x.dims) for x in results]
    b.append(Node(name, list(inputs), options, outputs, b.source))
    return outputs if len(outputs) > 1 else outputs[0]


def become(node: Node, name: str, inputs: Sequence[Value] | None = None, /, **options: Any) -> Any:
    """The common case: one operator in the core op's place, with the same results. Gives None."""
    node.op, node.attrs = name, options
    node.inputs = node.inputs if inputs is None else list(inputs)


def int32(b: Builder, x: Any) -> Value:
    x = x if isinstance(x, Value) else b.sizes(x)
    if x.const is not None:
        return b.const(x.const.clip(-END, END), INT32)
    return b.Cast(x, to=INT32)


def stored_as(b: Builder, number: float, like: Value) -> Value:
    """A real number as a scalar operand of `like`'s type and scale."""
    if not like.quant:
        return b.const(number, like.dtype)
    with np.errstate(over="ignore"):
        return Value(
            like.dtype, (), quantize(np.array(number, FLOAT), like.quant), quant=like.quant
        )


def fused(node: Node) -> dict[str, int]:
    return {"fusedActivationFunction": FUSED[node.attrs["clip"]] if "clip" in node.attrs else 0}
