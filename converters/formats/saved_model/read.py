"""One signature of a SavedModel as the hub."""

from converters.formats.base import ModelFile
from converters.formats.saved_model.run import SavedModelRunner
from converters.formats.tf_common.runners import freeze_and_keep
from converters.formats.tf_common.to_onnx import to_hub
from converters.hub import Hub
from converters.options import Options


def read(model: ModelFile, options: Options) -> Hub:
    frozen = freeze_and_keep(model, options, SavedModelRunner(model.path, options))
    return to_hub(frozen, options, model.path)
