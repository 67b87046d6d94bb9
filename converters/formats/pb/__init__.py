"""Frozen TensorFlow graphs (.pb)."""

from converters.formats.base import Format

FORMAT = Format(
    name="pb",
    title="Frozen graph",
    summary="TensorFlow 1 sessions, and tools that take one .pb file",
    package=__name__,
    is_source=True,
    modules=("tensorflow", "tf2onnx"),
    install="pip install 'modelport[tensorflow]'",
)
