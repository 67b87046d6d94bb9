"""What a reader wants first: whether the result is right, and what it gained."""

import math

import streamlit as st

from converters.report import Report
from studio.pages import status
from studio.pages.widgets import markup, words
from studio.pages.wording import without_flags
from studio.service.views import Job


def fidelity(report: Report) -> float | None:
    """The worst output's SQNR; infinite for identical outputs, None where nothing was measured."""
    if report.sqnr_db is None and report.comparisons and all(c.passed for c in report.comparisons):
        return math.inf
    return report.sqnr_db


def show(job: Job, report: Report) -> None:
    heading, tone = status.STATUSES[report.verdict]
    with st.container(key="verdict"):
        markup.notice(tone, heading, without_flags(report.reason), large=True)
    source, converted = report.source, report.converted
    tiles = []
    if report.task and report.task.metric != "SQNR":
        name, _, figure = str(report.task).rpartition(" ")
        origin = (report.sample_origin or "").replace("_", "-")
        inputs = words.count(report.task.samples, f"{origin} input")
        tiles.append((name.capitalize(), figure, f"on {inputs}"))
    if report.task and report.task.converted_accuracy is not None:
        before = f"source {report.task.source_accuracy:.1%}"
        tiles.append(("Accuracy", f"{report.task.converted_accuracy:.1%}", before))
    if report.comparisons:
        samples = f"worst output, {words.count(report.samples, 'sample')}"
        tiles.append(("Signal to noise", words.decibels(fidelity(report)), samples))
    if source and converted:
        change = _change(source.size_bytes, converted.size_bytes, "smaller", "larger")
        tiles.append(
            (
                "Size",
                words.size(converted.size_bytes),
                f"source {words.size(source.size_bytes)}{change}",
            )
        )
    if source and converted and converted.latency_ms is not None:
        change = _change(source.latency_ms, converted.latency_ms, "faster", "slower")
        before = f"source {words.milliseconds(source.latency_ms)}{change}"
        tiles.append(
            (f"Latency on {converted.device}", words.milliseconds(converted.latency_ms), before)
        )
    markup.stats(*tiles)
    if report.notes:
        with st.container(key="notes").expander(
            words.count(len(report.notes), "note"), report.verdict != "verified", type="compact"
        ):
            st.html(markup.parts.bullets(map(without_flags, report.notes)))


def _change(before: float | None, after: float, less: str, more: str) -> str:
    if not before or not after:
        return ""
    ratio = max(before / after, after / before)
    return f", {ratio:.1f}{words.TIMES} {less if after < before else more}" if ratio >= 1.1 else ""
