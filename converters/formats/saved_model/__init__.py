"""TensorFlow SavedModel folders."""

from converters.formats.base import Format

FORMAT = Format(
    name="saved_model",
    title="SavedModel",
    summary="TensorFlow and TensorFlow Serving",
    package=__name__,
    aliases=("savedmodel",),
    is_source=True,
    modules=("tensorflow", "tf2onnx"),
    install="pip install 'modelport[tensorflow]'",
)
