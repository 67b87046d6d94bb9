"""Damaged files are read or refused, in bounded memory and time, and never with a traceback."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("kind", "rounds"), [("intake", 100), ("onnx", 500), ("openvino", 15)])
def test_damaged_files(kind, rounds, tmp_path):
    command = [sys.executable, "-m", "tests.sources.fuzz", kind, tmp_path, str(rounds)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    read, refused = map(int, done.stdout.split())
    assert read > 20 and refused > 20
