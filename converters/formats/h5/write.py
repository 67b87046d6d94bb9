"""Write a Keras model as HDF5, which holds built-in layers and nothing else."""

import h5py

from converters.conversion import Conversion
from converters.formats.base import ModelFile, Written
from converters.formats.keras.write import build
from converters.interface import METADATA_KEY


def write(job: Conversion) -> Written:
    model, saved = build(job, layers_only=True)
    path = job.folder / "model.h5"
    model.save(path)
    with h5py.File(path, "a") as file:
        file.attrs[METADATA_KEY] = saved.model_dump_json()
    return Written(ModelFile("h5", path), saved.inputs, saved.outputs)
