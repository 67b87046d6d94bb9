"""TensorFlow.js graph models: model.json and weight shards."""

from converters.formats.base import Format

FORMAT = Format(
    name="tfjs",
    title="TensorFlow.js",
    summary="Browsers and Node.js",
    package=__name__,
    precisions=("fp32", "fp16", "dynamic"),
    modules=("tensorflow",),
    install="pip install 'modelport[tensorflow]'",
)
