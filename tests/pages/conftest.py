"""One studio and one Chromium for all browser tests."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.pages.tab import PATIENCE_MS, Tab
from tests.studio.running import Studio, ok


@pytest.fixture(scope="package")
def studio(tmp_path_factory):
    with Studio(tmp_path_factory.mktemp("pages"), sign_in=True) as running:
        yield running


@pytest.fixture(scope="package")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*camera, "--disable-gpu"])


@pytest.fixture(scope="package")
def shared_tab(browser, studio):
    return Tab(browser, studio.url).sign_in("admin")


@pytest.fixture
def tab(shared_tab):
    """Signed in as the admin. A script error or a call to another host fails the test."""
    shared_tab.faults.clear()
    yield shared_tab
    shared_tab.assert_clean()


@pytest.fixture(scope="package")
def convert_sample(studio):
    """Gives the finished job of a sample, made through REST."""

    def convert(name, **options):
        sample = ok(studio.api.post(f"/api/samples/{name}"))
        job = studio.convert(sample["model"]["id"], **sample["options"] | options)
        assert job["state"] == "done", job["error"]
        return job

    return convert
