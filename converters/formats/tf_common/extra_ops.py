"""Rewriters for what current Keras emits, and tf2onnx lacks or translates into something slow."""

import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto
from tf2onnx.utils import make_name, map_onnx_to_numpy_type

# `op` adds an ONNX node, and takes numbers as constants of the result's type.
FORMS: dict[str, Callable[..., str]] = {
    "Erfc": lambda op, x: op("Sub", 1, op("Erf", x)),
    "Expm1": lambda op, x: op("Sub", op("Exp", x), 1),
    "Log1p": lambda op, x: op("Log", op("Add", x, 1)),
    "Rint": lambda op, x: op("Round", x),
    "Inv": lambda op, x: op("Reciprocal", x),
    "MulNoNan": lambda op, x, y: op("Where", op("Equal", y, 0), 0, op("Mul", x, y)),
    "Xdivy": lambda op, x, y: op("Where", op("Equal", x, 0), 0, op("Div", x, y)),
    "Xlogy": lambda op, x, y: op("Where", op("Equal", x, 0), 0, op("Mul", x, op("Log", y))),
}
_REPEAT = re.compile(r"(^|/)Repeat(_\d+)?/Reshape(_\d+)?$")  # the last node of tf.repeat


def spell_out_missing_ops(graph: Any, nodes: list[Any]) -> list[Any]:
    for node in [node for node in nodes if node.type in FORMS]:
        _become(graph, node, FORMS[node.type](_maker(graph, node), *node.input))
    return graph.get_nodes()


def restore_gelu(graph: Any, nodes: list[Any]) -> list[Any]:
    """TensorFlow spells GELU's 1 + erf(x * c) as erfc(-x * c), which no one else recognises."""
    for node in [node for node in nodes if node.type == "Erfc" and node.inputs[0].type == "Mul"]:
        factors = node.inputs[0]
        for index, factor in enumerate(factors.inputs):
            if factor.type == "Neg":
                op = _maker(graph, node)
                curve = op("Erf", op("Mul", factor.input[0], factors.input[1 - index]))
                _become(graph, node, op("Add", curve, 1))
                break
    return graph.get_nodes()


def restore_prelu(graph: Any, nodes: list[Any]) -> list[Any]:
    """Keras spells PReLU as relu(x) + c * relu(-x)."""
    for node in [node for node in nodes if node.type in ("Add", "AddV2")]:
        for positive, scaled in itertools.permutations(node.inputs):
            if positive.type == "Relu" and scaled.type == "Mul":
                x = positive.input[0]
                slopes = [
                    c for c, other in itertools.permutations(scaled.inputs) if _mirrors(other, x)
                ]
                if (
                    slopes
                    and slopes[0].is_const()
                    and graph.get_shape(x) == graph.get_shape(node.output[0])
                ):
                    slope = graph.make_const(
                        make_name("slope"), np.asarray(-slopes[0].get_tensor_value(as_list=False))
                    )
                    _become(graph, node, _maker(graph, node)("PRelu", x, slope.output[0]))
    return graph.get_nodes()


def _mirrors(node: Any, x: str) -> bool:
    """Whether this node is relu(-x)."""
    return bool(
        node.type == "Relu" and node.inputs[0].type == "Neg" and node.inputs[0].input == [x]
    )


def restore_upsampling(graph: Any, nodes: list[Any]) -> list[Any]:
    """Keras 3's UpSampling2D repeats rows and then columns, by way of rank 5."""
    pairs = [(node, _repeated(graph, node, 2)) for node in nodes]
    for node, columns in pairs:
        if columns and (rows := _repeated(graph, graph.get_node_by_output(columns[0]), 1)):
            scales = graph.make_const(
                make_name("scales"), np.array([1, 1, rows[1], columns[1]], "f")
            )
            rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            first = graph.make_node("Transpose", [rows[0]], {"perm": [0, 3, 1, 2]})
            large = graph.make_node("Resize", [*first.output, "", *scales.output], rule)
            last = graph.make_node("Transpose", large.output, {"perm": [0, 2, 3, 1]})
            _become(graph, node, last.output[0])
    return graph.get_nodes()


def _repeated(graph: Any, node: Any, axis: int) -> tuple[str, int] | None:
    """The image and the count, if this node ends a tf.repeat along that axis."""
    if node.type != "Reshape" or not _REPEAT.search(node.name) or node.inputs[0].type != "Tile":
        return None
    expand, multiples = node.inputs[0].inputs
    if expand.type != "ExpandDims" or not multiples.is_const() or not expand.inputs[1].is_const():
        return None
    counts = multiples.get_tensor_value()
    is_image = len(counts) == 5 and graph.get_dtype(node.output[0]) == TensorProto.FLOAT
    if is_image and expand.inputs[1].get_tensor_value() == axis + 1:
        return expand.input[0], counts[axis + 1]
    return None


def _become(graph: Any, node: Any, result: str) -> None:
    node.type = "Identity"
    graph.replace_inputs(node, [result])


def _maker(graph: Any, node: Any) -> Callable[..., str]:
    dtype = map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))

    def tensor(operand: str | float) -> str:
        if isinstance(operand, str):
            return operand
        return graph.make_const(make_name("constant"), np.array(operand, dtype)).output[0]

    def op(kind: str, *operands: str | float) -> str:
        return graph.make_node(kind, [tensor(operand) for operand in operands]).output[0]

    return op


REWRITERS = [restore_gelu, restore_prelu, restore_upsampling, spell_out_missing_ops]
