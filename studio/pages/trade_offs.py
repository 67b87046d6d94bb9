"""All of a model's results in one table and one plot, with the best trade-offs marked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from converters.report import Report
from studio.pages import status, theme
from studio.pages.result.verdict import fidelity
from studio.pages.widgets import charts, words
from studio.pages.widgets.markup import parts
from studio.service.views import Job

AS_GOOD_AS_EXACT = 100.0  # decibels. Above this, results differ only by the order of their sums
NUMBERS = ("Size", "Latency", "Signal to noise", "Task")
BEST, OTHER, WRONG = "Best trade-off", "Beaten by another", "Mismatch"


@dataclass(frozen=True)
class Measures:
    size: int
    latency: float | None
    sqnr: float | None
    task: str
    sound: bool

    @classmethod
    def of(cls, job: Job) -> "Measures | None":
        report = Report.model_validate(job.report) if job.state == "done" else None
        if not (report and report.converted):
            return None
        task = str(report.task) if report.task and report.task.metric != "SQNR" else words.ABSENT
        sound = report.verdict in ("verified", "replayed")
        return cls(
            report.converted.size_bytes, report.converted.latency_ms, fidelity(report), task, sound
        )

    @property
    def costs(self) -> tuple[float, float, float]:
        latency = math.inf if self.latency is None else self.latency
        return self.size, latency, -min(self.sqnr or 0, AS_GOOD_AS_EXACT)


def best(results: Sequence[Measures]) -> list[Measures]:
    """The sound results that no other sound one beats in size, latency and fidelity at once."""
    sound = [result for result in results if result.sound]

    def beats(a: Measures, b: Measures) -> bool:
        return a.costs != b.costs and all(x <= y for x, y in zip(a.costs, b.costs, strict=True))

    return [result for result in sound if not any(beats(other, result) for other in sound)]


def row(job: Job, found: Measures | None, is_best: bool) -> dict[str, Any]:
    kept = len(job.options.get("keep_float", ()))
    return {
        "Result": status.link(job, status.route(job))
        + parts.muted(f" {kept} kept in float" * bool(kept)),
        "Status": status.badge(job),
        "Size": words.size(found and found.size),
        "Latency": words.milliseconds(found and found.latency),
        "Signal to noise": words.decibels(found and found.sqnr),
        "Task": found.task if found else words.ABSENT,
        "": parts.toned("★ best trade-off", "good") if is_best else "",
    }


def plot(results: Sequence[tuple[Job, Measures]], winners: Sequence[Measures]) -> None:
    data = [
        {
            "Result": status.route(job),
            "Megabytes": found.size / 1e6,
            "Milliseconds": found.latency,
            "Decibels": min(found.sqnr, AS_GOOD_AS_EXACT),
            "Kind": BEST if found in winners else OTHER if found.sound else WRONG,
        }
        for job, found in results
        if found.sqnr is not None
    ]
    if not data:
        return
    colour = charts.colours("Kind", {BEST: theme.GOOD, OTHER: theme.MUTED, WRONG: theme.FAULT})
    shade = {"field": "Decibels", "type": "quantitative", "scale": {"range": [60, 520]}}
    spec = {
        "encoding": {
            "x": charts.quantity("Megabytes", "Size, MB", scale={"padding": 50, "zero": False}),
            "y": charts.quantity(
                "Milliseconds", "Latency, ms", scale={"padding": 30, "zero": False}
            ),
            "color": colour,
            "tooltip": charts.tooltip(["Result"], ["Megabytes", "Milliseconds", "Decibels"]),
        },
        "layer": [
            {
                "mark": {"type": "circle", "opacity": 0.8},
                "encoding": {"size": shade | {"legend": {"title": "SQNR, dB", "tickCount": 3}}},
            },
            {"mark": {"type": "text", "dy": -19}, "encoding": {"text": {"field": "Result"}}},
        ],
    }
    charts.draw(data, spec, "Size, latency and fidelity of each result", 340)
