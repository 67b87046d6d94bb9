"""Time the studio as a user meets it, in Chromium.

    python -m benchmarks.browser MODEL.onnx

MODEL takes an image. This times the way from dropping it to its verdict, the answer to a new
picture, and the Jobs page with a short and a long history.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from PIL import Image
from playwright.sync_api import sync_playwright

from tests.pages.history import long_history
from tests.pages.tab import Tab
from tests.studio.running import Studio

ROUNDS = 5
REST_MS = 1500  # lets the worker start its next sandbox, as it does between a user's actions
# Playwright's own click looks for its button at intervals that grow to half a second.
CLICK_CONVERT = """() => {
    const button = document.querySelector(".st-key-convert-bar button");
    button?.click();
    return button;
}"""


def timed(tab: Tab, act: Callable[[], Any], text: str) -> float:
    """Seconds from an action until the page holds a text."""
    tab.page.wait_for_timeout(REST_MS)
    start = time.perf_counter()
    act()
    shown = "text => document.querySelector('.stMain').textContent.includes(text)"
    tab.page.wait_for_function(shown, arg=text, polling=20)
    return time.perf_counter() - start


def drop(tab: Tab, key: str, path: Path) -> None:
    tab.page.locator(f".st-key-{key} input[name=files]").set_input_files(path)


def upload_to_verdict(tab: Tab, model: Path, folder: Path, turn: int) -> float:
    proto = onnx.load(model)
    proto.doc_string = str(turn)  # other bytes, so that no earlier result is reused
    onnx.save(proto, folder / model.name)

    def act() -> None:
        drop(tab, "model-upload", folder / model.name)
        tab.page.wait_for_function(CLICK_CONVERT, polling=10)

    return timed(tab.go("Convert"), act, "agrees with the source")


def new_picture(tab: Tab, folder: Path, turn: int) -> float:
    picture = folder / f"picture-{turn}.jpg"
    Image.effect_noise((640, 480), 40 + turn).save(picture)
    return timed(tab.settle(), partial(drop, tab, "try-upload", picture), picture.name)


def jobs_page(tab: Tab) -> float:
    link = tab.go("Compare").page.get_by_role("link", name="Jobs")
    return timed(tab, link.click, "old-0010")


def show(what: str, measure: Callable[[int], float]) -> None:
    seconds = [measure(turn) for turn in range(ROUNDS + 1)][1:]  # the first loads code
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
    print(f"{what:24} {statistics.median(seconds):.2f} s ({spread})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as name, Studio(name) as studio, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        tab, folder = Tab(browser, studio.url).open("/"), Path(name)
        show("upload to verdict", partial(upload_to_verdict, tab, model, folder))
        job = tab.query("job")
        show("a new picture", partial(new_picture, tab.settle().press("Upload"), folder))
        for count in (25, 5000):
            with long_history(studio, job, count):
                show(f"Jobs, of {count:,}", lambda _: jobs_page(tab))


if __name__ == "__main__":
    main()
