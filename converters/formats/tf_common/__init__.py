"""What SavedModel, frozen graphs, Keras and TensorFlow.js share. It is not a format itself."""

import os

# Both are read once, when the framework is imported; every module that does so imports this first.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
