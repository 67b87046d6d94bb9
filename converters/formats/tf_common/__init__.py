"""What SavedModel, frozen graphs, Keras and TensorFlow.js share. It is not a format itself."""
