"""An .h5 model runs as any other Keras model."""

from converters.formats.keras.run import load

__all__ = ["load"]
