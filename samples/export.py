"""Write a trained Keras chain as channels-first ONNX, in the forms that PyTorch exports."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17


class Exporter:
    def __init__(self, source: str) -> None:
        self.last = source
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def add(self, op: str, *inputs: Any, outputs: int | str = 1, **attributes: Any) -> Any:
        """Append a node. An input is a tensor's name or an array; `outputs` a count or a name."""
        name = f"{op.lower()}{sum(node.op_type == op for node in self._nodes) + 1}"
        read = [self._name(value, f"{name}.{index}") for index, value in enumerate(inputs)]
        made = (
            [outputs]
            if isinstance(outputs, str)
            else [f"{name}_out{i or ''}" for i in range(outputs)]
        )
        self._nodes.append(helper.make_node(op, read, made, name, **attributes))
        self.last = made[0]
        return made[0] if len(made) == 1 else made

    def add_layers(self, chain: list[Any]) -> None:
        for layer in chain:
            self._add_layer(layer, layer.get_weights(), self.last)

    def enlarge(self, x: str, factor: int, outputs: int | str = 1) -> Any:
        scales = np.array([1, 1, factor, factor], np.float32)
        return self.add("Resize", x, "", scales, mode="linear", outputs=outputs)

    def model(self, source: str, shape: list[Any], result: list[Any]) -> onnx.ModelProto:
        first = helper.make_tensor_value_info(source, onnx.TensorProto.FLOAT, shape)
        last = helper.make_tensor_value_info(self.last, onnx.TensorProto.FLOAT, result)
        graph = helper.make_graph(self._nodes, "sample", [first], [last], self._weights)
        proto = helper.make_model(
            graph, ir_version=8, opset_imports=[helper.make_opsetid("", OPSET)]
        )
        onnx.checker.check_model(proto, full_check=True)
        return proto

    def _name(self, value: Any, name: str) -> str:
        if isinstance(value, str):
            return value
        self._weights.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _add_layer(self, layer: Any, weights: list[Any], x: str) -> None:
        match type(layer).__name__:
            case "Conv2D":
                kernel = weights[0].transpose(3, 2, 0, 1)
                pads = [layer.kernel_size[0] // 2] * 4
                self.add("Conv", x, kernel, *weights[1:], pads=pads, strides=layer.strides)
            case "BatchNormalization":
                self.add("BatchNormalization", x, *weights, epsilon=layer.epsilon)
            case "ReLU":
                self.add("Relu", x)
            case "PReLU":
                self.add("PRelu", x, np.moveaxis(weights[0], -1, 0))
            case "MaxPooling2D":
                self.add("MaxPool", x, kernel_shape=layer.pool_size, strides=layer.strides)
            case "UpSampling2D":
                self.enlarge(x, layer.size[0])
            case "GlobalAveragePooling2D":
                self.add("Flatten", self.add("GlobalAveragePool", x))
            case "Flatten":  # x.view(x.size(0), -1)
                batch = self.add("Gather", self.add("Shape", x), np.int64(0))
                batch = self.add("Unsqueeze", batch, np.array([0]))
                self.add("Reshape", x, self.add("Concat", batch, np.array([-1]), axis=0))
            case "Dense":
                self.add("Gemm", x, weights[0].T, weights[1], transB=1)
            case "ZeroPadding2D" | "Permute":
                pass  # they make Keras pad and flatten as ONNX does
            case other:
                raise ValueError(f"There is no rule to export a {other} layer.")
