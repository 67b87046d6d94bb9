"""TensorRT has uint8 for inputs and outputs only, so pixels are cast before they are rearranged."""

from __future__ import annotations

import onnx
from onnx import TensorProto, helper

TAKING_UINT8 = ("Cast", "Identity", "Shape")
_MOVING = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather")


def uint8_inputs(graph: onnx.GraphProto) -> list[str]:
    return [x.name for x in graph.input if x.type.tensor_type.elem_type == TensorProto.UINT8]


def cast_first(graph: onnx.GraphProto) -> None:
    """Where an input is only moved about on its way to a Cast, have it moved as float."""
    for name in uint8_inputs(graph):
        moved, readers = {name}, []
        for node in graph.node:
            if not moved.isdisjoint(node.input):
                readers.append(node)
                moved.update(node.output if node.op_type in _MOVING else ())
        ends = {node.op_type for node in readers} - {*_MOVING, "Shape"}
        if len(moved) == 1 or ends != {"Cast"} or any(y.name in moved for y in graph.output):
            continue
        wide = f"{name}/as float"
        for node in readers:
            node.input[:] = [wide if x == name else x for x in node.input]
        graph.node.insert(0, helper.make_node("Cast", [name], [wide], to=TensorProto.FLOAT))
        for info in graph.value_info:
            if info.name in moved - {name}:
                info.type.tensor_type.elem_type = TensorProto.FLOAT
