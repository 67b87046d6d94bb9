"""The operators of a saved .tflite file: checks look at what a device will really be given."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

_OPS, _TYPES = (
    {number: name for name, number in vars(enum).items() if name.isupper()}
    for enum in (schema.BuiltinOperator, schema.TensorType)
)


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    constant: bool
    values: Any  # of an int8 or int32 constant, flat and as stored
    zero_point: int


@dataclass(frozen=True, eq=False)
class Operator:
    name: str  # such as CONV_2D
    version: int
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    options: Any  # the schema's options object, if it has one

    @property
    def activations(self) -> list[Tensor]:
        return [tensor for tensor in (*self.inputs, *self.outputs) if not tensor.constant]


def read_operators(path: Path) -> list[Operator]:
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    found = []
    for graph in model.subgraphs:
        tensors = [_tensor(tensor, model.buffers[tensor.buffer]) for tensor in graph.tensors]
        for op in graph.operators or []:
            code = model.operatorCodes[op.opcodeIndex]
            name = _OPS[max(code.builtinCode, code.deprecatedBuiltinCode)]
            if name == "DEQUANTIZE" and tensors[op.inputs[0]].constant:  # delegates fold these
                tensors[op.outputs[0]] = replace(tensors[op.outputs[0]], constant=True)
            inputs, outputs = (
                tuple(tensors[i] for i in indices if i >= 0) for indices in (op.inputs, op.outputs)
            )
            found.append(Operator(name, code.version, inputs, outputs, op.builtinOptions))
    return found


def _tensor(tensor: schema.TensorT, buffer: schema.BufferT) -> Tensor:
    dtype, quant = _TYPES[tensor.type].lower(), tensor.quantization
    readable = dtype in ("int8", "int32") and buffer.data is not None
    return Tensor(
        name=(tensor.name or b"").decode(),
        shape=() if tensor.shape is None else tuple(map(int, tensor.shape)),
        dtype=dtype,
        constant=buffer.data is not None or buffer.size > 0,
        values=buffer.data.view(dtype) if readable else None,
        zero_point=0 if quant is None or quant.zeroPoint is None else int(quant.zeroPoint[0]),
    )
