"""int8 by ONNX Runtime, NNCF and TensorFlow's converter, each with its usual settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import converters
from benchmarks import litert_files

Feed = dict[str, Any]
Model = Callable[[Feed], list[Any]]


def run_onnx(path: Path) -> Model:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, settings)
    return lambda feed: session.run(None, feed)


def run_openvino(model: Any) -> Model:
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    return lambda feed: list(compiled(feed).to_tuple())


def onnx_runtime(source: Path, feeds: Iterable[Feed], folder: Path) -> Model:
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self) -> Feed | None:
            return next(self.remaining, None)

    path = folder / "onnxruntime.onnx"
    model = onnx.load(source)
    if model.opset_import[0].version < 13:  # the first with a scale for each channel
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, path)
    quantization.quant_pre_process(str(path), str(path), skip_symbolic_shape=True)
    quantization.quantize_static(path, path, Reader(), per_channel=True)
    return run_onnx(path)


def nncf(source: Path, feeds: Iterable[Feed], folder: Path) -> Model:
    import nncf
    import openvino

    model = openvino.Core().read_model(source)
    return run_openvino(nncf.quantize(model, nncf.Dataset(list(feeds))))


def tensorflow(source: Path, feeds: Iterable[Feed], folder: Path) -> Model:
    """It cannot read ONNX, so it starts from Modelport's float SavedModel."""
    import tensorflow as tf

    saved = converters.convert(source, "saved_model", folder, verify=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved.model))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (
        litert_files.our_inputs(saved.folder, feed) for feed in feeds
    )
    path = folder / "tensorflow.tflite"
    path.write_bytes(converter.convert())
    return run_litert(path, saved.folder)


def run_litert(path: Path, described_in: Path) -> Model:
    """A .tflite file whose inputs are laid out as the report in `described_in` says."""
    interpreters = []

    def run(feed: Feed) -> list[Any]:
        arrays = litert_files.our_inputs(described_in, feed)
        if not interpreters:
            interpreters.append(litert_files.invoked(path, arrays))
        for details, array in zip(interpreters[0].get_input_details(), arrays, strict=True):
            interpreters[0].set_tensor(details["index"], array)
        interpreters[0].invoke()
        return litert_files.outputs_of(interpreters[0])

    return run


PEERS = {"ONNX Runtime": onnx_runtime, "NNCF": nncf, "TensorFlow": tensorflow}
