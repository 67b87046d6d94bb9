"""An .h5 model is read as any other Keras model."""

from converters.formats.keras.read import read

__all__ = ["read"]
