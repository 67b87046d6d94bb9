"""The precision that a file really holds, for files that do not declare it."""

import numpy as np
from numpy.typing import NDArray

from converters.formats.base import ModelFile

INTEGER_OPS = ("QLinear", "QGemm", "QuantizeLinear", "DynamicQuantize", "QAttention")


def stored_precision(model: ModelFile) -> str:
    """int8 where activations are quantized, dynamic where only weights are, else fp16 or fp32."""
    reader = {"onnx": _onnx, "tensorrt": _onnx, "litert": _litert, "openvino": _openvino}
    activations, types = reader[model.format](model) if model.format in reader else (False, set())
    if activations:
        return "int8"
    if types & {"int8", "uint8", "int4", "uint4", "i8", "u8", "i4", "u4"}:
        return "dynamic"
    return "fp16" if types & {"float16", "f16"} else "fp32"


def _is_weight(stored: NDArray[np.integer]) -> bool:
    """Masks are stored as bytes too, and must not earn a float model the rules for int8."""
    return bool(stored.size and (stored.min() < 0 or stored.max() > 1))


def _onnx(model: ModelFile) -> tuple[bool, set[str]]:
    import onnx

    from converters.formats.onnx import protos
    from converters.formats.onnx.read import parse

    hub = parse(model.path)
    proto = hub.proto
    bytewide = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
    nodes = [node for body, _ in protos.bodies(proto) for node in body.node]
    weights = [tensor for tensor in protos.tensors(proto) if len(tensor.dims) > 1]
    weights = [t for t in weights if t.data_type not in bytewide or _is_weight(hub.array(t))]
    types = {onnx.TensorProto.DataType.Name(tensor.data_type).lower() for tensor in weights}
    ports = [protos.spec(value).dtype for value in (*proto.graph.input, *proto.graph.output)]
    casts = [attr.i for node in nodes for attr in node.attribute if attr.name == "to"]
    if "float16" in ports or onnx.TensorProto.FLOAT16 in casts:
        types.add("float16")
    return any(node.op_type.startswith(INTEGER_OPS) for node in nodes), types


def _litert(model: ModelFile) -> tuple[bool, set[str]]:
    from ai_edge_litert import schema_py_generated as schema

    file = schema.Model.GetRootAs(np.memmap(model.path, mode="r").data)
    names = {
        number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()
    }
    activations, types = False, set()
    for graph in map(file.Subgraphs, range(file.SubgraphsLength())):
        made = {graph.Operators(i).Outputs(0) for i in range(graph.OperatorsLength())}
        for index in range(graph.TensorsLength()):
            tensor = graph.Tensors(index)
            scaled = bool(tensor.Quantization() and tensor.Quantization().ScaleLength())
            activations |= scaled and index in made
            if scaled or tensor.Type() == schema.TensorType.FLOAT16:
                types.add(names[tensor.Type()])
    return activations, types


def _openvino(model: ModelFile) -> tuple[bool, set[str]]:
    from xml.etree import ElementTree

    layers = list(ElementTree.parse(model.path).iter("layer"))
    types = set()
    for data in (layer.find("data") for layer in layers if layer.get("type") == "Const"):
        kind = "" if data is None else data.get("element_type", "")
        if data is not None and kind in ("i8", "u8"):
            offset, size = (int(data.get(key, 0)) for key in ("offset", "size"))
            stored = np.fromfile(model.path.with_suffix(".bin"), np.int8, size, offset=offset)
            kind *= _is_weight(stored)
        types.add(kind)
    return any(layer.get("type") == "FakeQuantize" for layer in layers), types
