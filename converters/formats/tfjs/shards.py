"""TF.js weights: a manifest, and little-endian bytes cut into files that browsers cache."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from converters.core.graph import Array

SHARD_BYTES = 4 << 20


def encode(name: str, array: Array, dtype: np.dtype[Any]) -> tuple[dict[str, Any], Array]:
    """The manifest entry and the stored form of a constant that TF.js is to hold as `dtype`."""
    entry: dict[str, Any] = {"name": name, "shape": list(array.shape), "dtype": dtype.name}
    if array.dtype == np.float16:
        entry["quantization"] = {"dtype": "float16", "original_dtype": dtype.name}
        return entry, array
    if array.dtype.kind in "iu" and array.itemsize <= 2:
        low, stored = np.iinfo(array.dtype).min, np.dtype(f"u{array.itemsize}")
        entry["quantization"] = {"dtype": stored.name, "min": low, "scale": 1.0}
        return entry, array.view(stored) + stored.type(-low)  # wraps, as two's complement needs
    return entry, array.astype(dtype, copy=False)


def write_shards(arrays: Iterable[Array], folder: Path) -> list[str]:
    names = []
    for index, shard in enumerate(_shards(arrays), 1):
        names.append(f"weights-{index}.bin")
        (folder / names[-1]).write_bytes(shard)
    return names


def _shards(arrays: Iterable[Array]) -> Iterator[bytearray]:
    shard = bytearray()
    for array in arrays:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        while len(data) > (room := SHARD_BYTES - len(shard)):
            yield shard + data[:room]
            shard, data = bytearray(), data[room:]
        shard += data
    yield shard


def read_weights(manifest: list[dict[str, Any]], folder: Path) -> dict[str, Array]:
    """Each weight by name, as TF.js's loader decodes it."""
    weights = {}
    for group in manifest:
        data, offset = b"".join((folder / path).read_bytes() for path in group["paths"]), 0
        for entry in group["weights"]:
            packing = entry.get("quantization", {})
            stored = packing.get("dtype", entry["dtype"])
            values = np.frombuffer(data, stored, math.prod(entry["shape"]), offset)
            offset += values.nbytes
            if "scale" in packing:
                values = values * np.float32(packing["scale"]) + np.float32(packing["min"])
                values = values.round() if entry["dtype"] == "int32" else values
            weights[entry["name"]] = values.astype(entry["dtype"], copy=False).reshape(
                entry["shape"]
            )
    return weights
