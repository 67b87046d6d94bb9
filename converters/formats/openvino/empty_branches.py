"""Where a branch of an If gives an empty constant, OpenVINO gives one element of stale memory.

torchvision's detectors have such a branch for an image with nothing in it.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from converters.formats.onnx import protos


def compute_empty_results(proto: onnx.ModelProto) -> None:
    """Cut each such constant out of the condition instead, so that it is no constant."""
    if protos.opset(proto) < 10:  # whose Slice is another
        return
    ifs = [node for body, _ in protos.bodies(proto) for node in body.node if node.op_type == "If"]
    for choice in ifs:
        for branch in protos.subgraphs(choice):
            stored = {tensor.name: tensor for tensor in branch.initializer}
            for node in branch.node:
                if node.op_type == "Constant":
                    stored[node.output[0]] = node.attribute[0].t
            for result in branch.output:
                if result.name in stored and 0 in stored[result.name].dims:
                    result.name = _empty(branch, choice.input[0], result.name, stored[result.name])


def _empty(branch: onnx.GraphProto, condition: str, stem: str, like: onnx.TensorProto) -> str:
    def add(op: str, *inputs: str, **attrs: object) -> str:
        name = f"{stem}/empty/{len(branch.node)}"
        branch.node.append(helper.make_node(op, inputs, [name], name, **attrs))  # type: ignore[arg-type]
        return name

    sizes = np.array(like.dims, np.int64)
    whole, starts, ends = (
        add("Constant", value=numpy_helper.from_array(x)) for x in (sizes.clip(1), 0 * sizes, sizes)
    )
    full = add("Expand", add("Cast", condition, to=like.data_type), whole)
    return add("Slice", full, starts, ends)
