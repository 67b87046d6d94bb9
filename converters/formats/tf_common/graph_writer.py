"""A core graph as a GraphDef: what saved_model, pb and tfjs each save in their own way."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from converters.core.graph import Graph, Node, Value
from converters.errors import Refusal, Unsupported
from converters.formats.tf_common import forms, spatial_forms
from converters.formats.tf_common.emitter import Emitter
from converters.formats.tf_common.nodes import Nodes, Tensor, shape_proto, type_code
from converters.interface import Provenance, TensorSpec

FORMS = forms.FORMS | spatial_forms.FORMS


@dataclass(frozen=True)
class WrittenGraph:
    """Each spec's `key` is its node's name, where that is not the source's."""

    nodes: Nodes
    provenance: Provenance

    def signature(self) -> Any:
        """A serving signature, whose keys are the source's names whatever they hold."""
        signature = SignatureDef(method_name="tensorflow/serving/predict")
        saved = self.provenance
        for infos, specs in ((signature.inputs, saved.inputs), (signature.outputs, saved.outputs)):
            for spec in specs:
                info = infos[spec.name]
                info.name = f"{spec.key or spec.name}:0"
                info.dtype = type_code(spec.dtype)
                info.tensor_shape.CopyFrom(shape_proto(spec.shape))
        return signature

    def by_signature(self) -> Provenance:
        """The provenance of a file whose tensors are reached through that signature."""
        saved = self.provenance.model_copy(deep=True)
        for spec in (*saved.inputs, *saved.outputs):
            spec.key = None
        return saved


class GraphWriter(Emitter[Tensor]):
    def __init__(self, nodes: Nodes) -> None:
        super().__init__()
        self.nodes = nodes

    def op(self, kind: str, *operands: Any, **attrs: Any) -> Any:
        """As `Nodes.op`, and an operand may be a core value."""
        return self.nodes.op(kind, *map(self._operand, operands), **attrs)

    def _operand(self, operand: Any) -> Any:
        if isinstance(operand, list):
            return [self._operand(item) for item in operand]
        return self.tensor(operand) if isinstance(operand, Value) else operand

    def write(self, node: Node) -> Sequence[Tensor]:
        if node.op not in FORMS:
            raise Unsupported("Modelport has no TensorFlow form for it")
        self.nodes.scope = node.source
        result = FORMS[node.op](self, node, *node.inputs, **node.attrs)
        return [result] if isinstance(result, Tensor) else result

    def write_constant(self, value: Value) -> Tensor:
        return self.nodes.constant(value.const)

    def stand_in(self, value: Value) -> Tensor:
        return Tensor("", self.nodes.held_as(value.dtype))

    def clip(self, x: Tensor, bounds: tuple[float, float] | None) -> Tensor:
        low, high = bounds or (-math.inf, math.inf)
        if x.dtype.kind == "f" and (low, high) in ((0, math.inf), (0, 6)):
            return self.op("Relu6" if high == 6 else "Relu", x)
        x = self.op("Maximum", x, low) if low > -math.inf else x
        return self.op("Minimum", x, high) if high < math.inf else x

    def finish(self, x: Tensor, bias: Value | None, bounds: tuple[float, float] | None) -> Tensor:
        """What follows a product, in the ops that TensorFlow fuses with it."""
        return self.clip(self.op("BiasAdd", x, bias) if bias else x, bounds)

    def function(self, graph: Graph) -> str:
        def build(nodes: Nodes, arguments: list[Tensor]) -> list[Tensor]:
            inner = copy.copy(self)
            inner.nodes, inner.tensors = nodes, {}
            return inner.body(graph, arguments)

        return self.nodes.function([port.value.dtype for port in graph.inputs], build)


def write_graph(graph: Graph, nodes: Nodes, title: str, precision: str = "fp32") -> WrittenGraph:
    writer = GraphWriter(nodes)
    input_keys = [nodes.unique(port.name) for port in graph.inputs]
    output_keys = [nodes.unique(port.name) for port in graph.outputs]
    inputs = [
        nodes.op("Placeholder", name=key, dtype=port.value.dtype, shape=port.value.shape)
        for key, port in zip(input_keys, graph.inputs, strict=True)
    ]
    results = writer.body(graph, inputs)
    if writer.blockers:
        raise Refusal(f"Some of this model's ops have no {title} form.", writer.blockers)
    outputs = [
        nodes.op("Identity", x, name=key) for key, x in zip(output_keys, results, strict=True)
    ]
    names = {value: tensor.name for value, tensor in writer.tensors.items()}
    saved = writer.provenance(graph, names, precision)
    for spec, tensor in zip([*saved.inputs, *saved.outputs], [*inputs, *outputs], strict=True):
        _place(spec, tensor)
    return WrittenGraph(nodes, saved)


def _place(spec: TensorSpec, tensor: Tensor) -> None:
    spec.dtype = tensor.dtype.name
    spec.key = tensor.name if tensor.name != spec.name else None
