"""An .h5 model is used as any other Keras model."""

from converters.formats.keras.snippet import snippet

__all__ = ["snippet"]
