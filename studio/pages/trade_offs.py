"""All of a model's results in one table and one plot, with the best trade-offs marked."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from converters.report import Report
from studio.pages import status, theme
from studio.pages.result.verdict import fidelity
from studio.pages.widgets import charts, words
from studio.pages.widgets.markup import parts
from studio.pages.wording import option_title, without_flags
from studio.service.views import Job

AS_GOOD_AS_EXACT = 100.0  # decibels. Above this, results differ only by the order of their sums
NUMBERS = ("Size", "Latency", "Signal to noise", "Task")
LOGARITHMIC: charts.Spec = {
    "scale": {"type": "log", "padding": 45, "nice": False},
    "axis": {"format": ".3~g", "tickCount": 5, "grid": False, "domain": True},
}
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


def distinction(job: Job, jobs: Sequence[Job]) -> str:
    """The options that set a job apart from others of its target and precision."""
    twins = [other for other in jobs if status.route(other) == status.route(job)]
    own = [
        name
        for name, value in job.options.items()
        if any(t.options.get(name) != value for t in twins)
    ]
    return ", ".join(option_title(name).lower() for name in own)


def row(job: Job, jobs: Sequence[Job], found: Measures | None, is_best: bool) -> dict[str, Any]:
    own = distinction(job, jobs)
    why_not = parts.muted(textwrap.shorten(without_flags(job.error or ""), 80, placeholder="…"))
    return {
        "Result": status.link(job, status.route(job))
        + parts.muted(f" with its own {own}" * bool(own)),
        "Status": status.badge(job),
        "Size": words.size(found.size if found else None),
        "Latency": words.milliseconds(found.latency if found else None),
        "Signal to noise": words.decibels(found.sqnr if found else None),
        "Task": found.task if found else words.ABSENT,
        "": parts.toned("★ best trade-off", "good") if is_best else why_not,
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
        if found.sqnr is not None and found.latency
    ]
    if not data:
        return
    _stack_labels(data)
    colour = charts.colours("Kind", {BEST: theme.GOOD, OTHER: theme.MUTED, WRONG: theme.FAULT})
    shade = {"field": "Decibels", "type": "quantitative", "scale": {"range": [60, 520]}}
    spec = {
        "encoding": {
            "x": charts.quantity("Megabytes", "Size, MB", **LOGARITHMIC),
            "y": charts.quantity("Milliseconds", "Latency, ms", **LOGARITHMIC),
            "color": colour,
            "tooltip": charts.tooltip(["Result"], ["Megabytes", "Milliseconds", "Decibels"]),
        },
        "layer": [
            {
                "mark": {"type": "circle", "opacity": 0.8},
                "encoding": {
                    "size": shade
                    | {
                        "legend": {
                            "title": "SQNR, dB",
                            "tickCount": 3,
                            "symbolFillColor": theme.MUTED,
                            "symbolStrokeWidth": 0,
                        }
                    }
                },
            },
            {
                "mark": {"type": "text", "fontSize": 12, "dy": {"expr": "datum.Offset"}},
                "encoding": {"text": {"field": "Result"}},
            },
        ],
    }
    charts.draw(data, spec, "Size, latency and fidelity of each result", 380)


def _stack_labels(points: list[dict[str, Any]]) -> None:
    """Give each point the offset of its label, so that close points' labels do not overprint."""
    points.sort(key=lambda point: -point["Milliseconds"])
    places = np.log([(point["Megabytes"], point["Milliseconds"]) for point in points])
    reach = np.ptp(places, axis=0) / 8
    for index, point in enumerate(points):
        close = int((np.abs(places[:index] - places[index]) <= reach).all(1).sum())
        point["Offset"] = 7 + 14 * close if close else -19
