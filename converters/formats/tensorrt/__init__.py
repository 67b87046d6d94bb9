"""ONNX in the form that TensorRT 10 and 11 take and, on an NVIDIA worker, the engine."""

from converters.formats.base import Format

FORMAT = Format(
    name="tensorrt",
    title="TensorRT",
    summary="NVIDIA GPUs and Jetson",
    package=__name__,
    precisions=("fp32", "fp16", "int8"),
    modules=("onnxruntime",),
)
