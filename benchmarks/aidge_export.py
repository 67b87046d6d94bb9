"""Export one model with Eclipse Aidge. Run by benchmarks/cpp.py, in Aidge's own environment.

Usage: python aidge_export.py MODEL.onnx INPUTS.npz FOLDER
"""

import contextlib
import sys
from pathlib import Path

import aidge_backend_cpu  # noqa: F401  (registers the backend that the exporter evaluates with)
import aidge_core
import aidge_export_cpp  # noqa: F401  (registers the "host" target)
import aidge_onnx
import numpy as np
from aidge_core.export_utils.config import ExportConfig


def main(model: str, inputs: str, folder: str) -> None:
    folder = str(Path(folder).absolute())
    graph = aidge_onnx.load_onnx(model)
    aidge_core.remove_flatten(graph)
    for node in graph.get_nodes():
        if node.type() == "Clip":  # the exporter reads the attributes, not the inputs
            op = node.get_operator()
            op.attr.min, op.attr.max = (float(np.array(op.get_input(i))) for i in (1, 2))
    (sample,) = np.load(inputs).values()
    tensor = aidge_core.Tensor(sample)
    tensor.to_dformat(aidge_core.dformat.nchw)
    config = ExportConfig(export_folder=folder, compile=False, cuda=False, clone_model=False)
    with contextlib.chdir(Path(folder).parent):  # it leaves a drawing of the graph where it runs
        aidge_core.export_utils.export(graph, config, [tensor])


if __name__ == "__main__":
    main(*sys.argv[1:])
