"""The right class of each sample."""

import csv
import json
import unicodedata
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from converters.data.images import SUFFIXES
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
            by_name = {unicodedata.normalize("NFC", name): label for name, label in found.items()}
            found = [_look_up(by_name, name) for name in names]
        labels = [_index(label) for label in found]
    except (OSError, ValueError, TypeError) as error:
        raise Refusal(f"Cannot read labels from {path.name}: {error}. {_FORMS}") from error
    if len(labels) != len(names):
        raise Refusal(f"{path.name} has {len(labels)} labels for {len(names)} samples. {_FORMS}")
    return labels


def _parse(path: Path) -> list[Any] | dict[str, Any]:
    if path.suffix == ".npy":
        array = np.load(path)
        one_hot = array.ndim == 2 and array.shape[1] > 1 and (array.sum(1) == array.max(1)).all()
        return (array.argmax(1) if one_hot else array.ravel()).tolist()
    text = path.read_text("utf-8-sig")
    if path.suffix == ".json":
        return json.loads(text)
    lines = [line for line in text.splitlines() if line.strip()]
    separator = next((mark for mark in "\t;," if all(mark in line for line in lines)), None)
    rows = (
        csv.reader(lines, delimiter=separator) if separator else (x.rsplit(None, 1) for x in lines)
    )
    cells = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    if all(len(row) == 1 for row in cells):
        return [row[0] for row in cells]
    return dict(_name_and_label(row) for row in cells if len(row) > 1)


def _name_and_label(row: list[str]) -> tuple[str, str]:
    """In either order. Further columns are ignored."""
    first, second = row[:2]
    return (second, first) if PurePosixPath(second).suffix.lower() in SUFFIXES else (first, second)


def _index(label: Any) -> int:
    number = float(label)
    if number < 0 or not number.is_integer():
        raise ValueError(f"{label!r} is not a class index")
    return int(number)


def _look_up(labels: dict[str, Any], name: str) -> Any:
    path = PurePosixPath(unicodedata.normalize("NFC", name))
    for key in (str(path), path.name, path.stem):
        if key in labels:
            return labels[key]
    raise ValueError(f"it has none for {name!r}")
