"""A frozen graph as the hub."""

from converters.formats.base import ModelFile
from converters.formats.pb.run import open_graph
from converters.formats.tf_common.to_onnx import to_hub
from converters.hub import Hub
from converters.options import Options


def read(model: ModelFile, options: Options) -> Hub:
    runner = open_graph(model.path, options)
    if not runner.provenance:  # it is cut already
        options = options.model_copy(update={"cut_inputs": [], "cut_outputs": []})
    return to_hub(runner.frozen, options, model.path.parent)
