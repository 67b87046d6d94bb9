"""Runs .tflite files in the stock interpreter, with none of Modelport's own code."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

QUICKEST = ["-nuo", "-nuonag", "-n"]  # onnx2tf's quickest flags


def invoked(path: Path, arrays: Sequence[Any]) -> Interpreter:
    """An interpreter that has run once, on one thread, on these inputs."""
    interpreter = Interpreter(model_path=str(path), num_threads=1)
    inputs = list(zip(interpreter.get_input_details(), arrays, strict=True))
    for details, array in inputs:
        if tuple(details["shape"]) != array.shape:
            interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    for details, array in inputs:
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return interpreter


def outputs_of(interpreter: Interpreter) -> list[Any]:
    return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]


def our_inputs(folder: Path, feed: Mapping[str, Any]) -> list[Any]:
    specs = json.loads((folder / "report.json").read_text())["inputs"]
    return [feed[s["name"]].transpose(s["perm"]) if s["perm"] else feed[s["name"]] for s in specs]


def run_our_file(folder: Path, feed: Mapping[str, Any]) -> list[Any]:
    """The second call's outputs in the source's layout, by the permutations in the report."""
    interpreter = invoked(folder / "model.tflite", our_inputs(folder, feed))
    _again(interpreter, our_inputs(folder, feed))
    specs = json.loads((folder / "report.json").read_text())["outputs"]
    pairs = zip(outputs_of(interpreter), specs, strict=True)
    return [y.transpose(np.argsort(s["perm"])) if s["perm"] else y for y, s in pairs]


def onnx2tf_inputs(path: Path, feed: Mapping[str, Any]) -> list[Any]:
    """onnx2tf declares no layout: it makes inputs of rank 3 to 5 channels-last where they fit."""
    arrays = []
    inputs = Interpreter(model_path=str(path)).get_input_details()
    for details, (name, array) in zip(inputs, feed.items(), strict=False):
        array = feed.get(details["name"], feed[name]).astype(details["dtype"])
        moved = np.moveaxis(array, 1, -1) if 3 <= array.ndim <= 5 else array
        wanted = details["shape_signature"]
        fits = all(size in (-1, have) for size, have in zip(wanted, moved.shape, strict=False))
        arrays.append(np.atleast_1d(moved if fits else array) if len(wanted) else array)
    return arrays


def run_onnx2tf_file(path: Path, feed: Mapping[str, Any], expected: Sequence[Any]) -> list[Any]:
    """The second call's outputs, each in whichever layout and type is closest to `expected`."""
    interpreter = invoked(path, onnx2tf_inputs(path, feed))
    _again(interpreter, onnx2tf_inputs(path, feed))
    return list(itertools.starmap(_closest, zip(outputs_of(interpreter), expected, strict=True)))


def _again(interpreter: Interpreter, arrays: Sequence[Any]) -> None:
    for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()


def _closest(found: Any, wanted: Any) -> Any:
    layouts = [found, np.moveaxis(found, -1, 1)] if found.ndim >= 3 else [found]
    fitting = [
        y.reshape(wanted.shape) for y in layouts if y.squeeze().shape == wanted.squeeze().shape
    ]
    best = min(fitting, key=lambda y: np.nansum(np.abs(y.astype(float) - wanted)), default=found)
    return best.astype(wanted.dtype)
