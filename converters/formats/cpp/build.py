"""Compile a project with CMake, as its README tells users to."""

import os
import re
import subprocess
from pathlib import Path


class BuildFailed(Exception):
    """CMake or the compiler failed. The message is the end of what it printed."""


def build(project: Path, folder: Path, *settings: str) -> str:
    """Build into `folder` with these CMake arguments, and return the compiler's name."""
    configured = _cmake("-S", str(project), "-B", str(folder), *settings)
    _cmake("--build", str(folder), "--parallel", str(min(os.cpu_count() or 1, 4)))
    compiler = re.search(r"CXX compiler identification is (.+)", configured)
    return compiler[1] if compiler else "C++"


def _cmake(*arguments: str) -> str:
    done = subprocess.run(["cmake", *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BuildFailed((done.stderr or done.stdout)[-2000:])
    return done.stdout
