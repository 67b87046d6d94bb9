"""Builds NNgen's graph of an integer network, and evaluates it with NNgen's software model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import nngen as ng
import numpy as np

from converters.core.graph import Array
from converters.formats.nngen import mended
from converters.formats.nngen.network import Layer, Network

Graph = dict[str, Any]  # NNgen's objects, by layer


def build(network: Network, parameters: Mapping[str, Array]) -> Graph:
    graph: Graph = {}
    readers = Counter(name for layer in network.layers for name in layer.inputs)
    for layer in network.layers:
        if layer.op == "input":
            made = ng.placeholder(_type(layer.bits), layer.attrs["shape"], layer.name)
        elif layer.op == "parameter":
            made = ng.variable(_type(layer.bits), parameters[layer.name].shape, layer.name)
            made.set_value(parameters[layer.name].astype(np.int64))
        else:
            operands = [graph[name] for name in layer.inputs]
            made = _OPERATORS[layer.op](layer, network.parallelism, *operands, **layer.attrs)
            made.name = layer.name
            if layer.name in network.outputs or readers[layer.name] > 1:
                made.output_chainable = False  # or NNgen streams it to a reader and never stores it
        graph[layer.name] = made
    return graph


def evaluate(graph: Graph, inputs: Mapping[str, Array], layers: Sequence[str]) -> list[Array]:
    feed = {
        name: array.astype(np.int64).reshape(graph[name].shape) for name, array in inputs.items()
    }
    return ng.eval([graph[name] for name in layers], **feed)


def _type(bits: int) -> Any:
    return ng.dtype_int(bits)


def _activation(bits: int, activation: Any) -> Any:
    """None, "relu", or a leaky ReLU's [multiplier, shift]."""
    if activation in (None, "relu"):
        return activation and ng.relu
    return ng.get_leaky_relu_op(*activation, _type(bits))


def _product(layer: Layer, bias: Any, scale: Any, shift: int, activation: Any) -> dict[str, Any]:
    return {
        "bias": bias,
        "scale": scale,
        "rshift_out": shift,
        "act_func": _activation(layer.bits, activation),
        "dtype": _type(layer.bits),
        "sum_dtype": _type(4 * layer.bits),
    }


def _conv(
    layer: Layer, par: int, x: Any, w: Any, *rest: Any, strides: Any, pads: Any, **attrs: Any
) -> Any:
    settings = _product(layer, *rest, **attrs)
    return ng.conv2d(
        x, w, (1, *strides, 1), padding=tuple(pads), par_ich=par, par_och=par, **settings
    )


def _matmul(layer: Layer, par: int, x: Any, w: Any, *rest: Any, **attrs: Any) -> Any:
    settings = _product(layer, *rest, **attrs)
    return ng.matmul(x, w, transposed_b=True, par_left_col=par, par_out_col=par, **settings)


def _multiply_add(layer: Layer, par: int, *operands: Any) -> Any:
    """clip((x * multiplier + offset) >> shift)"""
    return ng.multiply_add_rshift_clip(
        *operands, dtype=_type(layer.bits), sum_dtype=ng.int64, par=par
    )


def _activate(layer: Layer, par: int, x: Any, *, activation: Any) -> Any:
    return _activation(layer.bits, activation)(x, _type(layer.bits), par=par)


def _pool(layer: Layer, par: int, x: Any, *, kernel: Any, strides: Any, pads: Any) -> Any:
    # The serial forms take one element per cycle, and so need less logic and fewer memories.
    # Their hardware is right only where windows neither overlap nor leave gaps.
    whole = tuple(kernel) == x.shape[1:3] and not any(pads) and max(kernel) <= min(strides)
    operator = getattr(ng, layer.op + "_serial" * (whole or kernel == strides))
    wide = {"sum_dtype": ng.int32} if layer.op == "avg_pool" else {}
    window = (1, *kernel, 1), (1, *strides, 1), tuple(pads)
    return operator(x, *window, dtype=_type(layer.bits), par=par, **wide)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "conv2d": _conv,
    "matmul": _matmul,
    "multiply_add": _multiply_add,
    "activation": _activate,
    "max_pool": _pool,
    "avg_pool": _pool,
    "concat": lambda layer, par, *parts, axis: mended.Concat(parts, axis),
    "reshape": lambda layer, par, x, shape: mended.Reshape(x, shape),
    "transpose": lambda layer, par, x, perm: mended.Transpose(x, tuple(perm)),
    "pad": lambda layer, par, x, pads: ng.pad(x, tuple(pads), par=par),
    "upsample": lambda layer, par, x, factors: ng.upsampling2d(x, (1, *factors, 1)),
    "slice": lambda layer, par, x, begins, ends, steps: mended.Slice(x, begins, ends, steps),
}
