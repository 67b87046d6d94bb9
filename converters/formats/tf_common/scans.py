"""tf2onnx stacks the rows that a loop writes in the order of its trips, and from an empty list.

`tf.scan` may write a row before the loop starts, and may fill its list from the end.
"""

from collections.abc import Mapping
from typing import Any

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.framework.tensor_util import make_tensor_proto

from converters.formats.tf_common.topology import node_name


def order_scanned_rows(proto: GraphDef) -> None:
    nodes = {node.name: node for node in proto.node}
    bodies = {function.signature.name: function for function in proto.library.function}
    for stack in [node for node in proto.node if node.op == "TensorListStack"]:
        name, _, port = _origin(nodes, stack.input[0]).partition(":")
        loop, slot = nodes[name], int(port or 0)
        if not loop.op.endswith("While"):
            continue
        seed = nodes[node_name(_origin(nodes, loop.input[slot]))]
        if seed.op == "TensorListSetItem":
            loop.input[slot] = seed.input[0]
            _put_first(proto, stack, seed.input[2])
        if _counts_down(bodies[loop.attr["body"].func.name], slot):
            _reverse(proto, stack)


def _origin(nodes: Mapping[str, NodeDef], tensor: str) -> str:
    while (node := nodes.get(node_name(tensor))) and node.op == "Identity":
        tensor = node.input[0]
    return tensor


def _counts_down(body: Any, slot: int) -> bool:
    """Whether this list is written at a counter that each trip subtracts from."""
    nodes = {node.name: node for node in body.node_def}
    makers = {
        given.name: nodes.get(node_name(_origin(nodes, body.ret[result.name])), NodeDef())
        for given, result in zip(body.signature.input_arg, body.signature.output_arg, strict=True)
    }
    write = makers[body.signature.input_arg[slot].name]
    if write.op != "TensorListSetItem":
        return False
    step = makers.get(write.input[1], NodeDef())
    return step.op == "Sub" and step.input[0] == write.input[1]


def _put_first(proto: GraphDef, node: NodeDef, row: str) -> None:
    rows, dtype = _step_aside(proto, node, "ConcatV2")
    axis = _zero(proto, f"{rows}/axis", [])
    first = proto.node.add(name=f"{rows}/first", op="ExpandDims", input=[row, axis])
    first.attr["T"].type, node.attr["N"].i = dtype, 2
    node.input.extend([first.name, rows, axis])


def _reverse(proto: GraphDef, node: NodeDef) -> None:
    rows, _ = _step_aside(proto, node, "ReverseV2")
    node.input.extend([rows, _zero(proto, f"{rows}/axis", [1])])


def _step_aside(proto: GraphDef, node: NodeDef, op: str) -> tuple[str, Any]:
    """Leave the node's name to an op that follows it. Returns its new name, and its type."""
    moved = proto.node.add()
    moved.CopyFrom(node)
    moved.name = f"{node.name}/before_{op}"
    dtype = node.attr["T" if "T" in node.attr else "element_dtype"].type
    node.CopyFrom(NodeDef(name=node.name, op=op))
    node.attr["T"].type = dtype
    moved.attr.pop("num_elements", None)  # it counted the first row too
    return moved.name, dtype


def _zero(proto: GraphDef, name: str, shape: list[int]) -> str:
    node = proto.node.add(name=name, op="Const")
    node.attr["value"].tensor.CopyFrom(make_tensor_proto(0, shape=shape))
    node.attr["dtype"].type = node.attr["value"].tensor.dtype
    return name
