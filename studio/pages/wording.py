"""What the form calls each option, also in messages that were written for the command line."""

import re

from converters.options import Options
from converters.recipe import flag

_TITLES = {
    "calibration": "Calibration data",
    "cut_inputs": "Start the model at",
    "cut_outputs": "End the model at",
    "device": "Verify on",
    "inputs": "Inputs to verify on",
    "io_type": "Input and output type",
    "keep_float": "Layers kept in higher precision",
    "layers": "Compare layer by layer",
    "max_shape": "Largest sizes",
    "min_shape": "Smallest sizes",
    "preset": "Pixel scaling",
    "shape": "Input sizes",
    "std": "Standard deviation",
}


def option_title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " ").capitalize())


def without_flags(message: str) -> str:
    """The message with each flag, such as --preset, replaced by the title of its field."""
    titles = {flag(name): f"“{option_title(name)}”" for name in Options.model_fields}
    return re.sub(r"(?<!\S)--[a-z-]+", lambda found: titles.get(found[0], found[0]), message)
