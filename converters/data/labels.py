"""The right class of each sample."""

import csv
import json
from pathlib import Path, PurePosixPath

import numpy as np

from converters.errors import Refusal

_FORMS = (
    "Give one class index for each sample: as an .npy array, a JSON list or object, or text "
    "with a line of `index` or `file name,index` for each."
)


def read_labels(path: Path, names: list[str]) -> list[int]:
    """Labels go by file name where they carry one, and otherwise by position."""
    try:
        found = _parse(path)
        if isinstance(found, dict):
            found = [_look_up(found, name) for name in names]
        labels = [int(label) for label in found]
    except (OSError, ValueError, TypeError) as error:
        raise Refusal(f"Cannot read labels from {path.name}: {error}. {_FORMS}") from error
    if len(labels) != len(names):
        raise Refusal(f"{path.name} has {len(labels)} labels for {len(names)} samples. {_FORMS}")
    return labels


def _parse(path: Path) -> list[str] | dict[str, str]:
    if path.suffix == ".npy":
        return np.load(path).ravel().tolist()
    text = path.read_text("utf-8-sig")
    if path.suffix == ".json":
        return json.loads(text)
    lines = [line for line in text.splitlines() if line.strip()]
    rows = list(csv.reader(lines)) if "," in text else [line.rsplit(None, 1) for line in lines]
    if all(len(row) == 1 for row in rows):
        return [row[0] for row in rows]
    return {row[0].strip(): row[-1] for row in rows}


def _look_up(labels: dict[str, str], name: str) -> str:
    path = PurePosixPath(name)
    for key in (name, path.name, path.stem):
        if key in labels:
            return labels[key]
    raise ValueError(f"it has none for {name!r}")
