"""`tf.vectorized_map` has no rule for `x[i]`, so it stacks the rows in a loop, which is a gather.

Keras 3's TimeDistributed does that for a dynamic length.
"""

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.framework.tensor_util import make_tensor_proto

from converters.formats.tf_common.topology import node_name


def gather_vectorized_rows(proto: GraphDef) -> None:
    nodes = {node.name: node for node in proto.node}
    bodies = {function.signature.name: function for function in proto.library.function}
    for stack in [node for node in proto.node if node.op == "TensorListStack"]:
        loop = nodes[node_name(stack.input[0])]
        if not (loop.op.endswith("While") and loop.name.endswith("/pfor/while")):
            continue
        body = bodies[loop.attr["body"].func.name]
        inner = {node.name: node for node in body.node_def}
        given = dict(zip((arg.name for arg in body.signature.input_arg), loop.input, strict=False))
        items = [node.input[2] for node in body.node_def if node.op == "TensorListSetItem"]
        row = inner.get(node_name(items[0])) if len(items) == 1 else None
        if not (row and _takes_one_row(row) and row.input[0] in given):
            continue
        begin = inner.get(node_name(row.input[1]))
        starts = (
            nodes[node_name(given[begin.input[0]])] if begin and begin.input[0] in given else None
        )
        if starts and starts.op == "Pack" and starts.attr["N"].i == 1:
            _become_gather(proto, stack, given[row.input[0]], starts)


def _takes_one_row(node: NodeDef) -> bool:
    masks = {name: attr.i for name, attr in node.attr.items() if name.endswith("_mask") and attr.i}
    return node.op == "StridedSlice" and masks == {"shrink_axis_mask": 1}


def _become_gather(proto: GraphDef, node: NodeDef, rows: str, starts: NodeDef) -> None:
    axis = proto.node.add(name=f"{node.name}/axis", op="Const")
    axis.attr["value"].tensor.CopyFrom(make_tensor_proto(0))
    axis.attr["dtype"].type = axis.attr["value"].tensor.dtype
    gather = NodeDef(name=node.name, op="GatherV2", input=[rows, starts.input[0], axis.name])
    gather.attr["Tparams"].type = node.attr["element_dtype"].type
    gather.attr["Tindices"].type = starts.attr["T"].type
    gather.attr["Taxis"].type = axis.attr["dtype"].type
    node.CopyFrom(gather)
