"""One signature of a SavedModel as the hub."""

from converters.formats.base import ModelFile
from converters.formats.saved_model.run import SavedModelRunner
from converters.formats.tf_common.to_onnx import to_hub
from converters.hub import Hub
from converters.options import Options


def read(model: ModelFile, options: Options) -> Hub:
    return to_hub(SavedModelRunner(model.path, options).frozen, options, model.path)
