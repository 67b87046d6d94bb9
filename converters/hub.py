"""The ONNX model that every source becomes and every target starts from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import external_data_helper, numpy_helper


@dataclass
class Hub:
    """Weights may stay on disk, as external data under `folder`. The reader checks those paths."""

    proto: onnx.ModelProto
    folder: Path

    def array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        """A tensor's values, read-only. External weights are mapped, not read."""
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        packed = dtype.kind not in "fiub"
        if not external_data_helper.uses_external_data(tensor) or packed or 0 in tensor.dims:
            return numpy_helper.to_array(tensor, str(self.folder))
        info = external_data_helper.ExternalDataInfo(tensor)
        path = self.folder / info.location
        return np.asarray(np.memmap(path, dtype, "r", info.offset or 0, tuple(tensor.dims)))
