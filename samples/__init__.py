"""Small models of our own, with inputs. `python -m samples.make` builds them again."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
CATALOGUE = FOLDER / "index.json"


@dataclass(frozen=True)
class Sample:
    name: str
    title: str
    summary: str
    model: Path
    inputs: Path  # to verify on
    calibration: Path | None  # other inputs, to quantize with
    labels: Path | None  # the right class of each calibration sample
    class_names: Path | None  # one name a line
    options: dict[str, Any]  # the preprocessing that the model was trained with


def index() -> list[Sample]:
    """The samples, in the order to show them. No framework is imported."""
    return [_sample(**entry) for entry in json.loads(CATALOGUE.read_bytes())]


def _sample(name: str, title: str, summary: str, options: dict[str, Any]) -> Sample:
    def optional(file: str) -> Path | None:
        return path if (path := FOLDER / name / file).exists() else None

    return Sample(
        name,
        title,
        summary,
        model=FOLDER / name / f"{name}.onnx",
        inputs=FOLDER / name / "inputs.zip",
        calibration=optional("calibration.zip"),
        labels=optional("labels.csv"),
        class_names=optional("classes.txt"),
        options=options,
    )
