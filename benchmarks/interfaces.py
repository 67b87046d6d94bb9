"""Time the same conversions through the browser, REST, the command line and Python.

    python -m benchmarks.interfaces SMALL [LARGE] [--routes TARGET:PRECISION ...] [--rounds N]

Each model is a file or a folder, and takes an image unless --calibration gives other data. A figure
is the median of the wall-clock seconds from giving the model to its verdict. The studio is running,
Python has loaded the route's libraries, and the command starts cold. The browser's figure adds up
the waits for the page, without the time that a user takes to choose. Without --routes, int8 is left
out for LARGE, where it would take longer than all the rest.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

import converters
import samples
from benchmarks.browser import REST_MS, timed
from benchmarks.studio_latency import medians
from converters.formats import registry
from tests.pages.tab import Tab
from tests.studio.running import Studio, ok

QUICK_ROUTES = ["litert:fp32", "onnx:dynamic", "openvino:fp16", "saved_model:fp32"]
SAMPLE = next(sample for sample in samples.index() if sample.name == "shapes").model
COMMAND = Path(sys.executable).with_name("modelport")

Outcome = tuple[float, str]  # seconds, and the verdict


@dataclass(frozen=True)
class Request:
    model: Path
    target: str
    precision: str
    photos: Path

    @property
    def data(self) -> dict[str, Any]:
        return {"calibration": self.photos} if self.precision in registry.CALIBRATED else {}


@dataclass(frozen=True)
class Interfaces:
    studio: Studio
    tab: Tab
    out: Path

    def browser(self, request: Request) -> Outcome:
        tab = self.tab.open("/")
        seconds = timed(tab, lambda: self._drop("model-upload", request.model), "1 conversion:")
        tab.settle()
        if request.target != "litert":
            for target in (request.target, "litert"):  # the first is added, the default dropped
                tab.card(target).click()
                tab.settle()
        if request.precision != "fp32":
            tab.press(request.precision).press("fp32")
        for name, path in request.data.items():
            seconds += timed(tab, partial(self._drop, f"{name}-upload", path), "Lowest")
        seconds += timed(tab.settle(), tab.button("Convert").click, "Use it")
        job = self.studio.api.job(tab.query("job"))
        assert (job["target"], job["precision"]) == (request.target, request.precision), job
        return seconds, self._forget(job)

    def rest(self, request: Request) -> Outcome:
        def convert() -> dict[str, Any]:
            upload = self.studio.upload
            data = {name: upload(path, kind="data") for name, path in request.data.items()}
            route = {"target": request.target, "precision": request.precision}
            return self.studio.convert(upload(request.model), **route, **data)

        seconds, job = _clock(convert)
        return seconds, self._forget(job)

    def command(self, request: Request) -> Outcome:
        words: list[str | Path] = [COMMAND, "convert", request.model, "--json", "-o", self.out]
        words += ["--to", request.target, "--precision", request.precision]
        words += [f"--{name}={path}" for name, path in request.data.items()]
        seconds, ended = _clock(lambda: subprocess.run(words, capture_output=True, check=False))
        assert ended.returncode in (0, 1), ended
        return seconds, json.loads(ended.stdout)["verdict"]

    def python(self, request: Request) -> Outcome:
        options = {"precision": request.precision, **request.data}
        converters.convert(SAMPLE, request.target, self.out)
        seconds, result = _clock(
            lambda: converters.convert(request.model, request.target, self.out, **options)
        )
        return seconds, result.verdict

    def _drop(self, key: str, path: Path) -> None:
        field = f'[class*="{key}"] input[name={"folder" if path.is_dir() else "files"}]'
        self.tab.page.locator(field).set_input_files(path)

    def _forget(self, job: dict[str, Any]) -> str:
        """Gives its verdict, and deletes the model, so that no later job reuses anything."""
        assert job["state"] == "done" and not job["reused_from"], job
        self.tab.page.goto("about:blank")  # the result's page would go on to run both models
        ok(self.studio.api.delete(f"/api/models/{job['model']}", params={"results": True}))
        return job["verdict"]


def _clock(call: Callable[[], Any]) -> tuple[float, Any]:
    time.sleep(REST_MS / 1000)
    began = time.perf_counter()
    value = call()
    return time.perf_counter() - began, value


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table(interfaces: Interfaces, requests: list[Request], rounds: int) -> None:
    ways = {
        "Browser": interfaces.browser,
        "REST": interfaces.rest,
        "Command": interfaces.command,
        "Python": interfaces.python,
    }
    heads = ["Model", "Target", "Precision", *ways, "Verdict"]
    print_row(heads)
    print_row("---" for _ in heads)
    for request in requests:
        turns = [[way(request) for way in ways.values()] for _ in range(rounds)]
        figures = [statistics.median(s for s, _ in column) for column in zip(*turns, strict=True)]
        verdicts = sorted({verdict for turn in turns for _, verdict in turn})
        name = "/".join(request.model.parts[-2:])
        times = [f"{seconds:.2f} s" for seconds in figures]
        print_row([name, request.target, request.precision, *times, ", ".join(verdicts)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("small", type=Path)
    parser.add_argument("large", type=Path, nargs="?")
    parser.add_argument("--routes", nargs="+", metavar="TARGET:PRECISION")
    parser.add_argument("--calibration", type=Path, default=SAMPLE.with_name("calibration.zip"))
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    defaults = [(arguments.small, [*QUICK_ROUTES, "litert:int8"]), (arguments.large, QUICK_ROUTES)]
    requests = [
        Request(model, target, precision, arguments.calibration)
        for model, routes in defaults
        if model
        for target, precision in (route.split(":") for route in arguments.routes or routes)
    ]

    usage = partial(subprocess.run, [COMMAND, "--help"], capture_output=True, check=True)
    print(f"`modelport --help`: {medians({'help': usage}, 9)['help']} s\n")
    with (
        tempfile.TemporaryDirectory() as folder,
        Studio(folder, warm_tensorflow=True) as studio,
        sync_playwright() as driver,
    ):
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        interfaces = Interfaces(studio, Tab(browser, studio.url), Path(folder) / "out")
        interfaces.browser(Request(SAMPLE, "litert", "fp32", SAMPLE))  # loads the pages' code
        print_table(interfaces, requests, arguments.rounds)


if __name__ == "__main__":
    main()
