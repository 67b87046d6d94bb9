"""What TensorRT's ONNX parser takes, by its operator list for 10.15."""

from __future__ import annotations

import onnx
from onnx import helper

from converters.errors import Unsupported
from converters.formats.onnx import protos
from converters.hub import Hub

USUAL_OPSET = 20  # the newest that every TensorRT 10 reads

_ABSENT = {
    *("AffineGrid", "Bernoulli", "BitShift", "CenterCropPad", "Col2Im", "Compress", "DFT", "Det"),
    *("ConcatFromSequence", "ConvInteger", "DynamicQuantizeLinear", "ImageDecoder", "Unique"),
    *("MatMulInteger", "MaxRoiPool", "MaxUnpool", "MelWeightMatrix", "Multinomial"),
    *("NegativeLogLikelihoodLoss", "RegexFullMatch", "SoftmaxCrossEntropyLoss"),
    *("SplitToSequence", "TfIdfVectorizer"),
}
_ABSENT_FAMILIES = ("Bitwise", "Optional", "QLinear", "Sequence", "String")
_COORDINATES = (b"half_pixel", b"pytorch_half_pixel", b"asymmetric", b"align_corners")
_MAX_K = 3840


def check(hub: Hub) -> None:
    """Raise `Unsupported`, naming every node that the parser would refuse."""
    graphs = [body for body, _ in protos.bodies(hub.proto) if isinstance(body, onnx.GraphProto)]
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    faults = [
        f"{node.op_type} node {node.name or node.output[0]!r} ({fault})"
        for graph in graphs
        for node in graph.node
        if (fault := _fault(node, hub, constants))
    ]
    if faults:
        more = f" and {len(faults) - 10} more" if len(faults) > 10 else ""
        raise Unsupported(f"TensorRT does not take {', '.join(faults[:10])}{more}")


def _fault(node: onnx.NodeProto, hub: Hub, constants: dict[str, onnx.TensorProto]) -> str | None:
    op = node.op_type
    if node.domain not in ("", "ai.onnx") or op in _ABSENT or op.startswith(_ABSENT_FAMILIES):
        return "it has no such op"
    attrs = {attr.name: helper.get_attribute_value(attr) for attr in node.attribute}
    if op.endswith("Pool") and (max(attrs.get("dilations", [1])) > 1 or any(node.output[1:])):
        return "a pool has no dilation and no indices"
    if op == "Resize" and (attrs.get("mode") == b"cubic" or attrs.get("antialias")):
        return "resizing is nearest or linear, without antialiasing"
    if (
        op == "Resize"
        and attrs.get("coordinate_transformation_mode", b"half_pixel") not in _COORDINATES
    ):
        return "it lacks that coordinate mode"
    if op == "ScatterND" and attrs.get("reduction", b"none") != b"none":
        return "it takes no reduction"
    if op == "LSTM" and (attrs.get("layout") or attrs.get("input_forget")):
        return "layout and input_forget must be 0"
    last = constants.get(node.input[-1]) if node.input else None
    if op == "TopK" and last and hub.array(last).item() >= _MAX_K:
        return f"k must be under {_MAX_K}"
    if op.endswith("uantizeLinear") and len(node.input) > 2 and last:
        signed = last.data_type in (onnx.TensorProto.INT8, onnx.TensorProto.INT4)
        if not signed or hub.array(last).any():
            return "quantization must be symmetric int8"
    return None
