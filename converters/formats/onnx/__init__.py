"""ONNX files, run in ONNX Runtime."""

from converters.formats.base import Format

FORMAT = Format(
    name="onnx",
    title="ONNX",
    summary="ONNX Runtime on servers, desktops and the web",
    package=__name__,
    is_source=True,
    precisions=("fp32", "fp16", "dynamic", "int8", "int16x8", "int4"),
    modules=("onnxruntime",),
)
