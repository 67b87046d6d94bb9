"""Installed outside the checkout, from a wheel and from a git URL, the product is whole."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import samples
from tests.pages.tab import Tab
from tests.studio.running import Studio, ok

pytestmark = pytest.mark.install

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "MODELPORT"))}


def run(*words, cwd=None):
    done = subprocess.run(words, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class InstalledStudio(Studio):
    def __init__(self, folder, command):
        super().__init__(folder)
        self.words = [command, "--port", str(self.settings["port"]), "--data", self.data]

    def launch(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.words, cwd=self.log.parent, env=ENVIRONMENT, stdout=log, stderr=log
            )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run("git", "clone", ROOT, folder / "source")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, folder / "source")
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """It gets only what the project declares, without extras."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder


def test_the_wheel_has_every_file(wheel):
    tracked = run("git", "ls-files", "converters", "studio", "samples", cwd=wheel.parent / "source")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == set(tracked.splitlines())


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_converts_and_serves_the_studio_with_its_samples(origin, wheel, venv, browser, tmp_path):
    pip = sys.executable, "-m", "pip", "--python", venv
    run(*pip, "uninstall", "--yes", "modelport")
    source = wheel if origin == "wheel" else f"git+{ROOT.as_uri()}"
    run(*pip, "install", "--no-compile", "-c", ROOT / "requirements/constraints.txt", source)

    modelport, model = venv / "bin/modelport", samples.index()[0].model
    targets = "--to", "litert", "--to", "onnx", "--to", "openvino"
    printed = run(modelport, "convert", model, *targets, "--json", cwd=tmp_path)
    assert [json.loads(line)["verdict"] for line in printed.splitlines()] == ["verified"] * 3
    int8 = "--precision", "int8", "--calibration", samples.index()[0].calibration
    assert run(modelport, "convert", model, "--to", "litert", *int8, cwd=tmp_path).startswith(
        "verified"
    )
    lacking = subprocess.run(
        [modelport, "convert", model, "--to", "keras"], capture_output=True, cwd=tmp_path
    )
    assert (lacking.returncode, b"modelport[tensorflow]" in lacking.stderr) == (2, True)

    with InstalledStudio(tmp_path, modelport) as studio:
        assert len(ok(studio.api.get("/api/samples"))) == len(samples.index())
        sample = ok(studio.api.post("/api/samples/digits"))
        assert studio.convert(sample["model"]["id"], target="litert")["verdict"] == "verified"
        tab = Tab(browser, studio.url).open("/").sees(samples.index()[0].title)
        tab.assert_clean()
