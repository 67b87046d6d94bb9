"""What SavedModel, frozen graphs, Keras and TensorFlow.js share. It is not a format itself.

Import this before TensorFlow, which otherwise loads all of Keras, for a third of its import time.
"""

from converters.formats.hiding import hidden

with hidden("keras.src.optimizers"):
    import tensorflow  # noqa: F401
