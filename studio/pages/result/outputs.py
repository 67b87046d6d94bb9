"""Source and converted outputs side by side, on an input of the user's choice."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import streamlit as st

from converters.errors import Refusal
from converters.report import OutputComparison, Report
from converters.verification import tasks
from converters.verification.labels import read_labels
from converters.verification.trial import TRIAL_FILE, Trial
from studio.pages import session, uploads
from studio.pages.views import VIEWS
from studio.pages.views.scene import Scene
from studio.pages.widgets import components, markup, words
from studio.pages.widgets.markup import parts
from studio.service.views import Job

LARGEST_TRIAL = 400_000_000  # bytes of arrays that the web process will load
LARGEST_LABELS = 20_000_000


def show(job: Job, report: Report) -> None:
    bar = st.container(horizontal=True, vertical_alignment="center")
    origin = bar.segmented_control(
        "Input",
        ["Samples", "Upload", "Camera"],
        default="Samples",
        required=True,
        label_visibility="collapsed",
    )
    data = {"Samples": lambda: None, "Upload": lambda: _uploaded(job), "Camera": _camera}[origin]()
    options = {"inputs": data} if data else {}
    key = f"sample-{job.id}-{origin}-{data}"
    stage = st.container()
    trial = None
    if data or origin == "Samples":
        sample = {"sample": st.session_state.get(key, 1) - 1}
        with stage, session.refusals():
            doing = "Running both models"
            trial = session.ask("trial", doing, 2, result=job.id, options=options, arguments=sample)
    count = trial.report["count"] if trial else st.session_state.get(f"{key}-count", 0)
    st.session_state[f"{key}-count"] = count
    if count > 1:
        bar.number_input("Sample", 1, count, key=key, label_visibility="collapsed", width=130)
    if trial:
        with bar:
            markup.note(f"of {count:,} · " * (count > 1) + trial.report["name"])
        with stage, session.refusals():
            _draw(job, report, trial, bar)
    if count > 1:
        _worst_samples(job, options, key)
    if data and trial:
        markup.section("On this input")
        _comparisons([OutputComparison(**each) for each in trial.report["comparisons"]])
    elif report.comparisons:
        markup.section(f"Over {words.count(report.samples, 'sample')}")
        _comparisons(report.comparisons)


def _uploaded(job: Job) -> str | None:
    key = f"try-{job.model}"
    components.uploader(
        "/api/data",
        "Drop an input, or a whole data set",
        "Images, .npy or .npz. Nothing is converted again.",
        "try-upload",
        lambda upload_id: st.session_state.update({key: upload_id}),
    )
    upload = uploads.find(st.session_state.get(key))
    return upload.id if upload else None


def _camera() -> str | None:
    picture = st.camera_input("Camera", label_visibility="collapsed", width=340)
    return session.desk().uploads.add({"camera.jpg": picture.getvalue()}).id if picture else None


def _draw(job: Job, report: Report, answer: Job, bar: Any) -> None:
    path = session.desk().jobs.path(answer.id, TRIAL_FILE)
    if (size := path.stat().st_size) > LARGEST_TRIAL:
        raise Refusal(
            f"These tensors ({words.size(size)}) are too large to draw. The figures are below."
        )
    trial = Trial.load(path)
    possible = tasks.possible([trial.source], trial.inputs)
    if any(trial.source[name].shape != trial.converted[name].shape for name in trial.source):
        possible = {view: task for view, task in possible.items() if view in ("boxes", "tensor")}
    pairs = [(array, trial.converted[name]) for name, array in trial.source.items()]
    if any(np.isfinite(a).all() and not np.isfinite(b).all() for a, b in pairs):
        markup.notice("bad", "The converted model gives NaN or infinity for this input")
        possible = {"tensor": possible["tensor"]}  # the others would hide it
    suggested = report.task.view if report.task and report.task.view != "tensor" else None
    view = bar.segmented_control(
        "View",
        possible,
        default=suggested if suggested in possible else next(iter(possible)),
        format_func=lambda view: VIEWS[view][0],
        required=True,
        key=f"view-{job.id}-{list(possible)}",
        label_visibility="collapsed",
    )
    names = _class_names(job, bar) if view in ("classes", "boxes", "masks") else {}
    task = possible[view]
    if view not in ("boxes", "tensor"):
        alone = {
            name: tasks.possible([{name: a}], trial.inputs) for name, a in trial.source.items()
        }
        fitting = list(dict.fromkeys([*task.outputs, *(n for n in alone if view in alone[n])]))
        if len(fitting) > 1:
            task = replace(task, outputs=(st.selectbox("Output", fitting, width=340),))
    VIEWS[view][1](Scene(trial, task, names))


def _class_names(job: Job, bar: Any) -> dict[int, str]:
    """From a label file, whose id stays in the page's address so that a link brings it along."""
    desk = session.desk()
    with bar.popover("Class names", icon=":material/label:"):
        components.uploader(
            "/api/data",
            "Drop a label file",
            "A name on each line, CSV, JSON or YAML.",
            "names-upload",
            lambda upload_id: st.query_params.update(names=upload_id),
            folders=False,
        )
    sample = uploads.sample_of(uploads.find(job.model))
    own = sample.data.get("class_names") if sample else None
    usual = st.session_state.get(f"names-{job.model}", own)
    upload = uploads.find(st.query_params.get("names") or usual)
    with session.refusals():
        if upload and (upload.file_count > 1 or upload.size > LARGEST_LABELS):
            raise Refusal("Class names come as one small text file. Drop that file alone.")
        if upload:
            (file,) = desk.uploads.files(upload.id)
            names = read_labels(desk.uploads.path(upload.id, file.name).read_bytes())
            st.session_state[f"names-{job.model}"] = upload.id
            return names
    return {}


def _worst_samples(job: Job, options: dict[str, str], key: str) -> None:
    panel = st.expander(
        "Samples where they disagree most", icon=":material/sort:", on_change="rerun", key="worst"
    )
    if not panel.open:
        return
    with panel:
        answer = session.ask(
            "rank", "Running both models on every sample", result=job.id, options=options
        )
        if not answer:
            return
        metric, worst = answer.report["metric"].capitalize(), answer.report["samples"]
        rows = [
            {"Sample": each["sample"] + 1, "Name": each["name"]}
            | ({} if metric == "Sqnr" else {metric: f"{each['score']:.2%}"})
            | {"Signal to noise": words.decibels(each["sqnr_db"])}
            for each in worst
        ]
        picks, current = [each["sample"] + 1 for each in worst], st.session_state.get(key, 1)
        markup.note("Worst first. Choose one to see it above.")
        table = parts.table(rows, (metric, "Signal to noise"), picks, current, 260)
        components.picker(
            table, "worst-samples", lambda pick: st.session_state.update({key: int(pick)})
        )


def _comparisons(comparisons: Sequence[OutputComparison]) -> None:
    rows = [
        {
            "Output": parts.mono(each.name),
            "": parts.badge(*(("Agrees", "good") if each.passed else ("Differs", "bad"))),
            "Max error": words.number(each.max_error),
            "Relative error": words.number(each.relative_error),
            "SQNR": "exact"
            if each.sqnr_db is None and each.passed
            else words.decibels(each.sqnr_db),
            "Cosine": words.ABSENT if each.cosine is None else f"{each.cosine:.6f}",
            "NaN": each.nan,
            "Inf": each.inf,
        }
        for each in comparisons
    ]
    markup.table(rows, ("Max error", "Relative error", "SQNR", "Cosine", "NaN", "Inf"), 360)
    for each in comparisons:
        if each.note:
            markup.note(parts.mono(each.name) + f" {each.note}")
