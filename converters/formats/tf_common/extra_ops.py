"""TensorFlow ops that current Keras emits and tf2onnx lacks, spelt with ONNX ops."""

from collections.abc import Callable
from typing import Any

import numpy as np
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


def spell_out_missing_ops(graph: Any, nodes: list[Any]) -> list[Any]:
    """A tf2onnx rewriter."""
    for node in [node for node in nodes if node.type in FORMS]:
        result = FORMS[node.type](_maker(graph, node), *node.input)
        node.type = "Identity"
        graph.replace_inputs(node, [result])
    return graph.get_nodes()


def _maker(graph: Any, node: Any) -> Callable[..., str]:
    dtype = map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))

    def tensor(operand: str | float) -> str:
        if isinstance(operand, str):
            return operand
        return graph.make_const(make_name("constant"), np.array(operand, dtype)).output[0]

    def op(kind: str, *operands: str | float) -> str:
        return graph.make_node(kind, [tensor(operand) for operand in operands]).output[0]

    return op
