"""What a graph tells about valid inputs, and about how its outputs may be compared."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx

from converters.formats.onnx import protos
from converters.hub import Hub
from converters.verification.metrics import Array

# Ops whose result still holds the values of their first input.
CARRIERS = {
    *("Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Split", "Expand", "Tile", "Concat", "Gather", "Pad"),
}
COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
INDEXERS = {"Gather", "GatherElements", "GatherND", "ScatterND", "ScatterElements", "Scatter"}
SIZERS = {"Reshape", "Expand", "Tile", "TopK", "Range", "ConstantOfShape", "Loop", "Slice", "Pad"}
SIZED = {
    *("Resize", "Upsample", "Split", "SplitToSequence", "OneHot", "Col2Im", "CenterCropPad", "DFT"),
    *("STFT", "MaxUnpool", "AffineGrid", "NonMaxSuppression", "LSTM", "GRU", "RNN", "Attention"),
    *("ReverseSequence", "RoiAlign", "Trilu", "CumSum", "Squeeze", "Unsqueeze", "RotaryEmbedding"),
}
# A large value anywhere among their inputs may ask for any amount of memory or time.
UNBOUNDED = {
    *("Range", "ConstantOfShape", "Loop", "Scan", "SequenceMap", "MelWeightMatrix"),
    *("HannWindow", "HammingWindow", "BlackmanWindow"),
}
POWERS = {"Pow", "BitShift"}


@dataclass
class InputHint:
    limit: int | None = None  # values are indices below this
    landmarks: list[float] = field(default_factory=list)  # constants that it is compared with
    counts: bool = False  # it is a size, a count or a length
    pixels: bool = False  # the graph scales it down from 0..255
    span: tuple[float, float] | None = None  # the range that the graph quantizes it to
    sizes: dict[int, int] = field(default_factory=dict)  # by axis, where weights demand one
    centre: Array | None = None  # the large constant that the graph subtracts from it


class Wiring:
    """Who makes and who reads each tensor of a hub, at any depth."""

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self.makers: dict[str, onnx.NodeProto] = {}
        self.readers: dict[str, list[onnx.NodeProto]] = {}
        self.constants: dict[str, onnx.TensorProto] = {}
        self.shapes: dict[str, list[int | str | None]] = {}
        self._leaving_bodies: set[str] = set()
        for body, depth in protos.bodies(hub.proto):
            if isinstance(body, onnx.GraphProto):
                self._leaving_bodies.update(value.name for value in body.output if depth)
                self.constants.update((tensor.name, tensor) for tensor in body.initializer)
                self.shapes.update((value.name, protos.spec(value).shape) for value in body.input)
                for node in body.node:
                    self._add(node)

    def _add(self, node: onnx.NodeProto) -> None:
        self.makers.update(dict.fromkeys(filter(None, node.output), node))
        for name in node.input:
            self.readers.setdefault(name, []).append(node)
        if node.op_type == "Constant":
            value = onnx.helper.get_attribute_value(node.attribute[0])
            if isinstance(value, int | float | list):
                value = onnx.numpy_helper.from_array(np.array(value))
            if isinstance(value, onnx.TensorProto):
                self.constants[node.output[0]] = value

    def small_constant(self, name: str) -> Array | None:
        tensor = self.constants.get(name)
        return self.hub.array(tensor) if tensor and 0 < np.prod(tensor.dims) <= 4 else None

    def shape(self, name: str) -> list[int | str | None]:
        """The shape of a weight or an input; empty where it is not known."""
        maker = self.makers.get(name)
        if maker and maker.op_type in ("DequantizeLinear", "Cast", "Identity"):
            return self.shape(maker.input[0])
        return [*self.constants[name].dims] if name in self.constants else self.shapes.get(name, [])

    def uses(self, name: str) -> Iterator[tuple[onnx.NodeProto, int]]:
        """(node, position) wherever a tensor's values are read, however they were moved."""
        pending, seen = [name], {name}
        while pending:
            tensor = pending.pop()
            for node in self.readers.get(tensor, []):
                position = list(node.input).index(tensor)
                carries = node.op_type in CARRIERS and (position == 0 or node.op_type == "Concat")
                if carries or (node.op_type == "Where" and position):
                    pending += set(node.output) - seen
                    seen.update(node.output)
                else:
                    yield node, position

    def upstream_ops(self, name: str) -> set[str]:
        """The op types that a tensor depends on."""
        pending, seen, ops = [name], {name}, set()
        while pending:
            if node := self.makers.get(pending.pop()):
                ops.add(node.op_type)
                inner = [value.name for body in protos.subgraphs(node) for value in body.output]
                fresh = {*node.input, *inner} - seen
                pending += fresh
                seen |= fresh
        return ops

    def casts_to_halves(self) -> bool:
        halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
        casts = (node for node in self.makers.values() if node.op_type == "Cast")
        return any(attribute(node, "to", 0) in halves for node in casts)

    def conditions(self) -> list[str]:
        """The condition of each outermost If that an input's values decide."""
        decided = {value.name for value in protos.real_inputs(self.hub.proto.graph)}
        found = []
        for node in self.hub.proto.graph.node:
            if node.op_type not in ("Shape", "Size") and not decided.isdisjoint(node.input):
                found += [node.input[0]] if node.op_type == "If" else []
                decided.update(node.output)
        return list(dict.fromkeys(found))

    def step(self, name: str) -> float | None:
        """The quantization step of an output that is dequantized at the very end."""
        node = self._dequantizer(name)
        scale = self.small_constant(node.input[1]) if node else None
        return None if scale is None else float(scale.max())

    def span(self, name: str) -> tuple[float, float] | None:
        """The quantization range of such an output."""
        return self._span(node) if (node := self._dequantizer(name)) else None

    def _dequantizer(self, name: str) -> onnx.NodeProto | None:
        while (node := self.makers.get(name)) and node.op_type in CARRIERS:
            name = node.input[0]
        return node if node and node.op_type == "DequantizeLinear" else None

    def hint(self, name: str) -> InputHint:
        found = InputHint()
        for node, position in self.uses(name):
            op = node.op_type
            other = self.small_constant(node.input[1 - position]) if len(node.input) == 2 else None
            if op == "Sub" and not position and node.input[1] in self.constants:
                found.centre = self._centre(name, self.constants[node.input[1]])
            if op in INDEXERS and position == 1:
                found.limit = min(self._extent(node), found.limit or np.iinfo(np.int32).max)
            elif op == "OneHot" and (depth := self.small_constant(node.input[1])) is not None:
                found.limit = int(depth.item())
            elif op == "QuantizeLinear":
                found.span = self._span(node)
            elif op in COMPARISONS and other is not None:
                found.landmarks += other.ravel().tolist()
            elif op in SIZERS or (op in ("LSTM", "GRU", "RNN") and position == 4):
                found.counts = True
            elif other is not None and op in ("Add", "Sub", "Div", "Mul"):
                amount = float(np.abs(other).max())
                found.pixels |= 50 < (1 / max(amount, 1e-9) if op == "Mul" else amount) <= 256
        for node in self.readers.get(name, []):
            weights = self.shape(node.input[1]) if node.input[1:] and node.input[0] == name else []
            if node.op_type == "Conv" and weights and isinstance(weights[1], int):
                found.sizes[1] = weights[1] * attribute(node, "group", 1)
            elif node.op_type == "MatMul" and len(weights) == 2 and isinstance(weights[0], int):
                found.sizes[-1] = weights[0]
        return found

    def holds_data(self, name: str) -> bool:
        """Whether an integer input may be of any size: it is no index, size, power or position."""
        pending = [(name, True)]  # with whether its values still grow with the input's
        seen = set(pending)
        while pending:
            tensor, grows = pending.pop()
            for node in self.readers.get(tensor, []):
                op, operand = node.op_type, tensor in node.input[1:]
                if op in UNBOUNDED or (op in SIZERS | SIZED and operand) or node.domain:
                    return False
                if grows and (op in ("Sin", "Cos") or (op in INDEXERS | POWERS and operand)):
                    return False
                if op not in ("Shape", "Size"):
                    grows_on = grows and op not in ("Mod", *COMPARISONS)
                    pending += (fresh := {(made, grows_on) for made in node.output} - seen)
                    seen |= fresh
            if tensor in self._leaving_bodies:
                return False
        return True

    def _centre(self, name: str, constant: onnx.TensorProto) -> Array | None:
        """Only float64 has the digits for values that lie close together, far from zero."""
        port = next((v for v in self.hub.proto.graph.input if v.name == name), None)
        double = port and port.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE
        if not double or not 0 < np.prod(constant.dims) <= 1 << 16:
            return None
        values = self.hub.array(constant)
        return values if np.abs(values).max() > 256 else None

    def _span(self, node: onnx.NodeProto) -> tuple[float, float] | None:
        scale, zero = (self.small_constant(name) for name in [*node.input, ""][1:3])
        if scale is None or zero is None or zero.dtype.kind not in "iu":
            return None
        limits, step, middle = np.iinfo(zero.dtype), float(scale.min()), float(zero.mean())
        return (limits.min - middle) * step, (limits.max - middle) * step

    def _extent(self, node: onnx.NodeProto) -> int:
        """How many indices are safe for an indexing op. Two, where its data's size is unknown."""
        shape = self.shape(node.input[0])
        if shape and not node.op_type.endswith("ND"):
            shape = [shape[attribute(node, "axis", 0)]]
        return min((size if isinstance(size, int) else 2 for size in shape), default=2)


def attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((attr.i for attr in node.attribute if attr.name == name), default)
