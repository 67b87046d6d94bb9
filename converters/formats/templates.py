"""Fills the source files that the C++ and Verilog targets ship."""

import re
from collections.abc import Mapping
from pathlib import Path


def fill(template: Path, target: Path, values: Mapping[str, object]) -> None:
    """Replace each @NAME@, in one pass, so that no value is ever read as a placeholder."""
    text = re.sub(r"@([A-Z_]+)@", lambda match: str(values[match[1]]), template.read_text())
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text)
