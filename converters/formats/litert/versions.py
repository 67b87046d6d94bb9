"""The lowest version of each operator that has what a node uses, so that old runtimes load it."""

from __future__ import annotations

from collections.abc import Callable

from converters.core.graph import Node, Value

_EIGHT_AND_SIXTEEN = (
    "AVERAGE_POOL_2D", "BATCH_MATMUL", "CONCATENATION", "LESS", "LOGISTIC", "MAX_POOL_2D", "MEAN",
    "MIRROR_PAD", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RELU6", "RSQRT", "SOFTMAX", "TANH",
    "TOPK_V2",
)  # fmt: skip
_EIGHT = (
    "ARG_MAX", "ARG_MIN", "DEPTH_TO_SPACE", "LESS_EQUAL", "LOG_SOFTMAX", "SPACE_TO_DEPTH", "SUM",
)  # fmt: skip

# Version by element type, where it is not 1. Facts from LiteRT's tools/versioning/op_version.cc.
BY_TYPE: dict[str, dict[str, int]] = {
    "ABS": {"int8": 2, "uint8": 2, "int16": 3, "int32": 5},
    "ADD": {"int8": 2, "int16": 3, "int64": 4},
    "SUB": {"int8": 2, "int16": 5, "int64": 4},
    "MUL": {"int8": 2, "int16": 4, "int64": 5},
    "EQUAL": {"int8": 2, "int16": 5},
    "GATHER": {"int8": 2, "bool": 3, "int16": 4},
    "GATHER_ND": {"int16": 3, "bool": 5},
    "SLICE": {"int8": 2, "int16": 4},
    "STRIDED_SLICE": {"int8": 2, "bool": 3},
    "SPLIT": {"int8": 2, "int32": 3, "int16": 4},
    "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5},
    "CAST": {"uint32": 2, "int8": 3, "uint16": 4, "float64": 5, "float16": 5},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3},
    "QUANTIZE": {"int16": 2},
    "BROADCAST_TO": {"int8": 3, "int16": 3},
    "TILE": {"int8": 3},
    "RANGE": {"int64": 2},
    "SIGN": {"int32": 2},
    "GELU": {"int8": 2, "uint8": 2},
    "RELU": {"int8": 2, "uint8": 2, "int16": 3},
    "LEAKY_RELU": {"int16": 2},
    **{name: {"int8": 2} for name in _EIGHT},
    **{name: {"int8": 2, "int16": 2} for name in ("EXP", "LOG", "SQRT", "REDUCE_PROD")},
    **{name: {"int8": 2, "int16": 3} for name in _EIGHT_AND_SIXTEEN},
    **{
        name: {"int8": 2, "int16": 4}
        for name in ("MAXIMUM", "MINIMUM", "RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")
    },
}
# The version that first took rank 5, and the one that first broadcast at that rank.
_RANK_5 = {"TRANSPOSE": 4, "SLICE": 5, "STRIDED_SLICE": 4, "PAD": 4, "PADV2": 4}
_RANK_5_BROADCAST = {"SUB": 3, "DIV": 2, "MAXIMUM": 3, "MINIMUM": 3}


def version(node: Node) -> int:
    if node.op in _LAYERS:
        return _LAYERS[node.op](node)
    x = node.inputs[1 if node.op == "SPLIT" else 0]
    typed = {"CAST": [x, node.output], "QUANTIZE": [node.output]}.get(node.op, [x])
    found = [BY_TYPE.get(node.op, {}).get(value.dtype.name, 1) for value in typed]
    if node.op in _RANK_5 and x.rank > 4:
        found.append(_RANK_5[node.op])
    if node.op in _RANK_5_BROADCAST and x.rank > 4 and x.shape != node.inputs[1].shape:
        found.append(_RANK_5_BROADCAST[node.op])
    if node.attrs.get("halfPixelCenters") or (
        node.op == "RESIZE_NEAREST_NEIGHBOR" and node.attrs["alignCorners"]
    ):
        found.append(3)
    if node.op == "BROADCAST_TO":
        found.append(2)  # there is no version 1
    if node.op == "QUANTIZE" and _is_per_channel(node.output):
        found.append(3)
    if node.op == "DEQUANTIZE" and x.quant:
        found.append(6 if x.quant.bits else 5 if _is_per_channel(x) else 1)
    if node.op == "MUL" and x.quant and node.output.quant and (other := node.inputs[1].quant):
        found.append(3 if x.quant.scale[0] * other.scale[0] >= node.output.quant.scale[0] else 1)
    return max(found)


def _kind(x: Value, weights: Value) -> str:
    if not weights.quant:
        return "float"
    return "int4" if weights.quant.bits else x.dtype.name if x.quant else "hybrid"


def _is_per_channel(weights: Value) -> bool:
    return weights.quant is not None and weights.quant.axis is not None


def _conv(node: Node) -> int:
    x, weights = node.inputs[:2]
    grouped = 6 if x.shape[3] != weights.shape[3] else 1
    hybrid = 5 if _is_per_channel(weights) else 2
    return max(
        grouped, {"int8": 3, "int16": 4, "int4": 7, "hybrid": hybrid}.get(_kind(x, weights), 1)
    )


def _depthwise(node: Node) -> int:
    x, weights = node.inputs[:2]
    dilated = 2 if max(node.attrs["dilationHFactor"], node.attrs["dilationWFactor"]) > 1 else 1
    hybrid = 6 if _is_per_channel(weights) else 4
    return {"int8": 3, "int16": 5, "int4": 7, "hybrid": hybrid}.get(_kind(x, weights), dilated)


def _fully_connected(node: Node) -> int:
    x, weights = node.inputs[:2]
    kind = _kind(x, weights)
    hybrid = 12 if _is_per_channel(weights) else 9
    int4 = {"int8": 10, "int16": 13}.get(x.dtype.name, 12)
    by_kind = {"int8": 4, "int16": 7, "int4": int4, "hybrid": hybrid}.get(kind, 1)
    return max(by_kind, 5 if node.attrs["keepNumDims"] else 1, 6 if len(node.inputs) == 2 else 1)


def _transposed(node: Node) -> int:
    if node.attrs["fusedActivationFunction"]:
        return 4
    return 3 if len(node.inputs) == 4 else 2 if node.inputs[1].quant else 1


_LAYERS: dict[str, Callable[[Node], int]] = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transposed,
}
