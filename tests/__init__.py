"""A regular package, or the `tests` that tf2onnx installs would be imported in its place."""
