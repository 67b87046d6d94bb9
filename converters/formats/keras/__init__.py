"""Keras archives (.keras)."""

from converters.formats.base import Format

FORMAT = Format(
    name="keras",
    title="Keras",
    summary="Keras 3, to fine-tune or extend the model",
    package=__name__,
    is_source=True,
    modules=("tensorflow", "keras", "tf_keras", "tf2onnx"),
    install="pip install 'modelport[tensorflow]'",
)
