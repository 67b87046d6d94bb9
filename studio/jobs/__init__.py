"""The queue, the worker and the sandboxes in which every model is parsed."""
