"""The Jobs page, and a job's life: progress, cancelling, retrying and deleting."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.pages.history import long_history
from tests.support import onnx_file

ENDLESS = """g (float[4] x) => (float[4] y) {
    y = Loop(trips, , x) <body = step (int64 i, bool go, float[4] a) => (bool on, float[4] b) {
        on = Identity(go)
        b = Sin(a) }> }"""


def test_progress_is_live_and_a_job_can_be_cancelled_retried_and_deleted(tab, studio, tmp_path):
    model = onnx_file(tmp_path, ENDLESS, name="endless.onnx", trips=np.int64(10**12))
    job = studio.api.submit(studio.upload(model), target="onnx")
    tab.page.goto(f"/result?job={job}")
    expect(tab.page.locator(".mp-notice.busy")).to_contain_text("Verifying")
    tab.sees("Stage: verify").click("Cancel").sees("Cancelled")

    tab.go("Jobs").row("endless.onnx").get_by_role("button", name="Retry").click()
    expect(tab.row("endless.onnx")).to_contain_text("Running")
    tab.row("endless.onnx").get_by_role("button", name="Cancel").click()
    expect(tab.row("endless.onnx")).to_contain_text("Cancelled")

    tab.row("endless.onnx").get_by_role("link").click()
    tab.click("Delete").sees("Delete for good?").click("Delete")
    expect(tab.page.get_by_role("heading", name="Jobs")).to_be_visible()
    assert studio.api.get(f"/api/jobs/{job}").status_code == 404


def test_five_thousand_jobs_come_a_page_at_a_time(tab, studio, convert_sample):
    with long_history(studio, convert_sample("digits")["id"], 5000):
        tab.go("Jobs").fill("Search", "old-").sees("5,000 jobs", "old-0000")
        expect(tab.page.locator("tr[data-pick]")).to_have_count(25)
        tab.click("200").sees("old-4999")
        tab.fill("Search", "old-123").sees("10 jobs")
        tab.choose("Status", "Failed").sees("No job matches")


# Holds what the page sends, and then lets it all go at once, as a stalled network does.
STALL = """() => {
    const send = WebSocket.prototype.send, held = [];
    WebSocket.prototype.send = function (data) { held.push(() => send.call(this, data)); };
    setTimeout(() => { WebSocket.prototype.send = send; held.forEach((go) => go()); }, 3500);
}"""


@pytest.mark.parametrize(
    ("control", "next_page"), [("Models", "Open one"), ("polled", "this link stays")]
)
def test_leaving_a_page_that_polls_never_blanks_the_next(tab, studio, tmp_path, control, next_page):
    model = onnx_file(tmp_path, ENDLESS, name="polled.onnx", trips=np.int64(10**12))
    job = studio.api.submit(studio.upload(model), target="onnx")
    try:
        link = tab.go("Convert").go("Jobs").page.get_by_role("link", name=control)
        link.wait_for()
        tab.page.evaluate(STALL)
        link.click()
        expect(tab.page.get_by_role("heading", name="Jobs")).to_have_count(0)
        tab.page.wait_for_timeout(1000)
        tab.sees(next_page)
    finally:
        studio.api.delete(f"/api/jobs/{job}")
