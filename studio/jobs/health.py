"""A worker has no port, so its container's health check is `python -m studio.jobs.health`."""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

PATIENCE = 60


def _file() -> Path:
    return Path(tempfile.gettempdir()) / f"modelport-heartbeat-{os.getuid()}"


def touch() -> None:
    """Note that the database has just taken a heartbeat."""
    with suppress(OSError):  # the check then fails, which is its way to tell
        _file().touch()


def healthy() -> bool:
    return _file().exists() and time.time() - _file().stat().st_mtime < PATIENCE


if __name__ == "__main__":
    sys.exit(not healthy())
