"""Helpers that tests of every area share."""

from pathlib import Path

import numpy as np
import onnx
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared(path):
    """One of other people's files, which lie beside the checkout. Skips the test without it."""
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return SHARED / path


def onnx_model(text, opset=18, **weights):
    """A graph in ONNX text. A weight is an array, or a shape to fill with seeded values."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "acme" : 1]>'
    model = onnx.parser.parse_model(header + text)
    used = {""} | {node.domain for node in model.graph.node}
    for entry in [entry for entry in model.opset_import if entry.domain not in used]:
        model.opset_import.remove(entry)
    rng = np.random.default_rng(0)
    for name, weight in weights.items():
        array = rng.normal(0, 0.5, weight).astype("f") if isinstance(weight, tuple) else weight
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def onnx_file(folder, text, opset=18, name="model.onnx", **weights):
    onnx.save(onnx_model(text, opset, **weights), folder / name)
    return folder / name
