"""What the quantizer needs to know about the ops that carry weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from converters.core.graph import Array, Graph, Node, Value
from converters.core.ops import FLOAT, kernel_spans, same_pads

# The axis of the weights that runs along the output channels.
WEIGHT_AXIS = {"Conv": 0, "ConvTranspose": 1, "Linear": 1}


def has_weights(node: Node) -> bool:
    """Whether this is a convolution or a Linear whose weights and bias are float constants."""
    return node.op in WEIGHT_AXIS and all(
        value.const is not None and value.dtype == FLOAT for value in node.inputs[1:]
    )


def is_activation(value: Value) -> bool:
    return value.const is None and value.dtype == FLOAT


def data_inputs(node: Node) -> list[Value]:
    """Of an op that moves or picks values, the inputs that hold them, and not indices or sizes."""
    return node.inputs if node.op in ("Concat", "Max", "Min") else node.inputs[:1]


def channel_axis(node: Node) -> int:
    """Of the node's input and of its output."""
    return node.output.rank - 1 if node.op == "Linear" else 1


class WindowAxis(NamedTuple):
    taps: int
    stride: int
    dilation: int
    before: int  # padding
    after: int


def window(node: Node, sizes: Sequence[int]) -> list[WindowAxis]:
    """How a convolution or a pool slides along each axis of an image with these sizes."""
    attrs = node.attrs
    kernel = attrs.get("kernel") or node.inputs[1].static_shape[2:]
    strides, dilations, pads = (
        attrs["strides"],
        attrs.get("dilations", [1] * len(kernel)),
        attrs["pads"],
    )
    if pads == "same":
        pads = same_pads(tuple(sizes), kernel_spans(kernel, dilations), strides)
    return [
        WindowAxis(*axis, *pad) for *axis, pad in zip(kernel, strides, dilations, pads, strict=True)
    ]


def weight_matrix(node: Node) -> Array:
    """The weights as [groups, outputs, inputs, taps], the same for every op."""
    weights = node.inputs[1].const
    assert weights is not None
    if WEIGHT_AXIS[node.op]:
        weights = weights.swapaxes(0, 1)
    groups = node.attrs.get("group", 1)
    return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)


def in_weight_order(node: Node, matrix: Array) -> Array:
    """Undo `weight_matrix`."""
    shape = node.inputs[1].static_shape
    if WEIGHT_AXIS[node.op]:
        return matrix.reshape(shape[1], shape[0], *shape[2:]).swapaxes(0, 1)
    return matrix.reshape(shape)


def bias_of(node: Node) -> Array:
    bias = node.inputs[2].const if len(node.inputs) > 2 else None
    channels = int(node.inputs[1].shape[WEIGHT_AXIS[node.op]])
    return np.zeros(channels, np.float32) if bias is None else bias


def weight_bytes(node: Node) -> int:
    return 4 * node.inputs[1].size if has_weights(node) else 0


def with_own_weights(graph: Graph) -> list[Node]:
    """The layers whose weights can be fitted to them. Each step of an unrolled loop shares its."""
    uses = graph.uses()
    return [node for node in graph.nodes if has_weights(node) and uses[node.inputs[1]] == 1]


def work(node: Node) -> int:
    """Roughly what a node costs to run, in multiply-adds."""
    return multiply_adds(node) + 16 * element_count(node.output.shape)


def multiply_adds(node: Node) -> int:
    """An estimate for ranking: a dynamic size counts as 1."""
    if node.op not in WEIGHT_AXIS and node.op != "MatMul":
        return 0
    if node.op == "ConvTranspose":
        return element_count(node.inputs[0].shape) * element_count(node.inputs[1].shape[1:])
    inner = node.inputs[1].shape[1:] if node.op == "Conv" else node.inputs[0].shape[-1:]
    return element_count(node.output.shape) * element_count(inner)


def element_count(shape: tuple[object, ...]) -> int:
    return math.prod(size for size in shape if isinstance(size, int))
