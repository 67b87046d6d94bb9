"""Operator versions: the lowest that is right, and one that the runtime has."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from converters.core.graph import Node, Value
from converters.formats.litert.versions import BY_TYPE, version


def _load(name, number):
    code = getattr(schema.BuiltinOperator, name)
    entry = schema.OperatorCodeT(
        builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=number
    )
    graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
    model = schema.ModelT(
        version=3, operatorCodes=[entry], subgraphs=[graph], buffers=[schema.BufferT()]
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    Interpreter(model_content=bytes(builder.Output()))


def test_the_runtime_has_every_version_that_is_written():
    layers = {"CONV_2D": 7, "DEPTHWISE_CONV_2D": 7, "FULLY_CONNECTED": 13, "TRANSPOSE_CONV": 4}
    others = {"DEQUANTIZE": 6, "QUANTIZE": 3, "SLICE": 5, "PAD": 4, "PADV2": 4, "BITCAST": 1}
    by_type = [(name, number) for name, row in BY_TYPE.items() for number in row.values()]
    for name, number in [*layers.items(), *others.items(), *by_type]:
        _load(name, number)
    with pytest.raises(ValueError, match="version"):
        _load("ADD", 99)


@pytest.mark.parametrize(
    ("op", "dtype", "shapes", "to", "wanted"),
    [
        ("SUB", "float32", [(2,) * 5, (2,) * 5], "float32", 1),
        ("SUB", "float32", [(2,) * 5, (1,) * 5], "float32", 3),
        ("QUANTIZE", "int16", [(2,)], "int8", 1),
        ("QUANTIZE", "float32", [(2,)], "int16", 2),
        ("EQUAL", "int16", [(2,), (2,)], "bool", 5),
        ("CAST", "float32", [(2,)], "int8", 3),
        ("SPACE_TO_DEPTH", "int8", [(1, 2, 2, 1)], "int8", 2),
    ],
)
def test_versions_are_those_of_the_reference_converter(op, dtype, shapes, to, wanted):
    inputs = [Value(np.dtype(dtype), shape) for shape in shapes]
    assert version(Node(op, inputs, {}, [Value(np.dtype(to), shapes[0])])) == wanted
