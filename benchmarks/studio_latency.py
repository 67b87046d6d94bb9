"""How long a running studio takes to answer, beside onnx2tf converting the same model.

    python -m benchmarks.studio_latency MODEL.onnx --onnx2tf PATH/TO/onnx2tf

Upload to verdict is over REST, to LiteRT, with reuse off. The two tools take turns, and each
figure is a median of wall-clock seconds after one round that is not counted.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from benchmarks.litert_files import QUICKEST
from studio.settings import Settings
from studio.store.store import Store
from studio.store.tables import JobRow, Row, new_id
from tests.studio.running import Studio, ok

HISTORY = 5000


def medians(calls: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - began)
    return {name: round(statistics.median(times[1:]), 3) for name, times in seconds.items()}


def onnx2tf(program: Path, model: Path, flags: list[str]) -> None:
    """On a copy, since it overwrites its input, and with its own helpers on PATH."""
    environment = {**os.environ, "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        command = [str(program), "-i", str(shutil.copy(model, folder)), "-o", "out", *flags]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)


def fill_history(studio: Studio, job_id: str) -> None:
    table = Row.metadata.tables[JobRow.__tablename__]
    with Store(Settings(data=studio.data)).db.write() as session:
        row = dict(session.execute(sa.select(table).filter_by(id=job_id)).mappings().one())
        copies = [{**row, "id": new_id(), "created": row["created"] - n} for n in range(HISTORY)]
        session.execute(sa.insert(table), copies)


def measure(studio: Studio, model: Path, program: Path | None, rounds: int) -> dict[str, Any]:
    def to_verdict() -> dict[str, Any]:
        job = studio.convert(studio.upload(model), target="litert", reuse=False)
        assert job["verdict"] == "verified", job
        return job

    def ask(task: str, **body: Any) -> None:
        job = ok(studio.api.post(f"/api/tasks/{task}?wait=120", json={**body, "reuse": False}))
        assert job["state"] == "done", job

    job = to_verdict()
    calls: dict[str, Callable[[], Any]] = {"upload_to_verdict": to_verdict}
    if program:
        calls["onnx2tf_default"] = lambda: onnx2tf(program, model, [])
        calls["onnx2tf_quickest"] = lambda: onnx2tf(program, model, QUICKEST)
    calls["inspect"] = lambda: ask("inspect", model=job["model"])
    calls["try_an_input"] = lambda: ask("trial", result=job["id"])
    calls["layers"] = lambda: ask("layers", result=job["id"])
    figures: dict[str, Any] = medians(calls, rounds)
    for name in [name for name in calls if name.startswith("onnx2tf")]:
        figures[f"share_of_{name}"] = round(figures["upload_to_verdict"] / figures[name], 3)

    fill_history(studio, job["id"])
    listings = {
        "upload_to_verdict": to_verdict,
        "first_page_of_50": lambda: ok(studio.api.get("/api/jobs?limit=50")),
        "last_page_of_50": lambda: ok(studio.api.get(f"/api/jobs?limit=50&offset={HISTORY - 50}")),
    }
    return {**figures, f"with_{HISTORY}_jobs": medians(listings, rounds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--onnx2tf", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    program = arguments.onnx2tf and arguments.onnx2tf.absolute()
    with tempfile.TemporaryDirectory() as folder, Studio(folder) as studio:
        print(json.dumps(measure(studio, arguments.model, program, arguments.rounds), indent=2))


if __name__ == "__main__":
    main()
