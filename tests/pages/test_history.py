"""The Jobs page, and a job's life: progress, cancelling, retrying and deleting."""

import numpy as np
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


# A stalled network: the click waits until the page has also asked for a redraw, and that request
# arrives only once the next page has begun.
STALL = """() => {
    const send = WebSocket.prototype.send, held = [];
    WebSocket.prototype.send = function (data) {
        if (held.push(() => send.call(this, data)) === 2) held[0]();
    };
    const watch = setInterval(() => {
        if (location.pathname === "/jobs") return;
        clearInterval(watch);
        WebSocket.prototype.send = send;
        held.slice(1).forEach((go) => go());
    });
}"""


def test_a_late_redraw_of_the_last_page_does_not_blank_the_next(tab, convert_sample):
    job = convert_sample("regions", precision="fp16")
    row = tab.go("Convert").go("Jobs").page.locator(f'tr[data-pick="open:{job["id"]}"]')
    row.evaluate(f"row => {{ ({STALL})(); row.click(); }}")
    tab.has_verdict("Verified").sees("Differing pixels")
    assert tab.page.url.endswith(f"/result?job={job['id']}")


def test_back_and_forward_retrace_the_pages(tab):
    tab.go("Jobs").go("Convert").press("Face upscaler").click("Convert").has_verdict("Verified")
    tab.click("All results").sees("Try all precisions")
    for landmark in ("PSNR", "Where should it run?", "Drop a model here", "Conversions go on"):
        tab.page.go_back()
        tab.sees(landmark).settle()
    for landmark in ("Drop a model here", "Where should it run?", "PSNR"):
        tab.page.go_forward()
        tab.sees(landmark).settle()
