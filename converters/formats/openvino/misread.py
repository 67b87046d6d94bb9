"""The ONNX nodes that OpenVINO's reader lacks, or silently gives another meaning.

A model that has one goes through the core graph, which spells the node out in plainer ops.
"""

from collections.abc import Callable
from typing import Any

import onnx

Attributes = dict[str, Any]

_USUAL_ACTIVATIONS = {
    "RNN": [b"Tanh"],
    "GRU": [b"Sigmoid", b"Tanh"],
    "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"],
}


def is_misread(node: onnx.NodeProto) -> bool:
    if check := _CHECKS.get(node.op_type):
        return check(node, {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute})
    return node.op_type.startswith(("QLinear", "QGemm"))


def _pool(node: onnx.NodeProto, given: Attributes) -> bool:
    """Under ceil_mode it keeps a window that starts past the input, and counts the overhang."""
    if given.get("storage_order"):
        return True
    kernel = given.get("kernel_shape", [])
    ends = given.get("pads", [0, 0] * len(kernel))[len(kernel) :]
    axes = zip(kernel, given.get("strides", [1] * len(kernel)), ends, strict=False)
    starts_outside = any(end + step > size for size, step, end in axes)
    return bool(given.get("ceil_mode") and (starts_outside or given.get("count_include_pad")))


def _resize(node: onnx.NodeProto, given: Attributes) -> bool:
    keeps_ratio = given.get("keep_aspect_ratio_policy", b"stretch") != b"stretch"
    return bool(keeps_ratio or given.get("antialias") or given.get("exclude_outside"))


def _recurrent(node: onnx.NodeProto, given: Attributes) -> bool:
    usual = _USUAL_ACTIVATIONS[node.op_type]
    lengths_or_peepholes = any(node.input[4:5]) or any(node.input[7:8])
    own_activations = given.get("activations", usual) not in (usual, 2 * usual)
    return bool(lengths_or_peepholes or own_activations or given.get("input_forget"))


def _attention(node: onnx.NodeProto, given: Attributes) -> bool:
    windowed = any(name.endswith("window_size") and size >= 0 for name, size in given.items())
    return windowed or bool(given.get("is_causal") and any(node.input[4:]))  # after a cache


_CHECKS: dict[str, Callable[[onnx.NodeProto, Attributes], bool]] = {
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    **dict.fromkeys(_USUAL_ACTIVATIONS, _recurrent),
    "Attention": _attention,
    "DFT": lambda _, given: bool(given.get("onesided")),
    "Resize": _resize,
    "SpaceToDepth": lambda _, given: given.get("mode") == b"CRD",
}
