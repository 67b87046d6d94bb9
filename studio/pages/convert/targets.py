"""The targets, each with whether this model can go there, and the way round what blocks it."""

from typing import Any

import streamlit as st

from converters.inspection_record import Inspection, TargetFit
from studio.pages import session
from studio.pages.convert.draft import Draft
from studio.pages.widgets import components, markup, words
from studio.pages.widgets.markup import parts
from studio.service.views import Target, Upload

_CHECKED_OPTIONS = ("profile",)  # besides sizes and cuts, these change what a target accepts


def show(upload: Upload, draft: Draft, extent: dict[str, Any]) -> Inspection | None:
    """Gives the model as it is after cutting and sizing, once the check has run."""
    offered = session.desk().catalog.targets()
    cards = st.container()
    checked = None
    with session.refusals():
        options = extent | {
            name: draft.current(name) for name in _CHECKED_OPTIONS if draft.current(name)
        }
        names = {"targets": [target.name for target in offered]}
        doing = "Checking the model against each target"
        if job := session.ask("check", doing, 0, model=upload.id, options=options, arguments=names):
            checked = Inspection.model_validate(job.report)
    fits = checked.targets if checked else {}
    with cards:
        items = [
            (t.name, t.title, t.summary.rstrip("."), _mark(t, fits.get(t.name))) for t in offered
        ]
        components.picker(parts.cards(items, draft.targets), "targets", draft.toggle)

    obstacles: dict[str, tuple[TargetFit, list[str]]] = {}  # targets often share theirs
    for target in offered:
        fit = fits.get(target.name)
        if target.name in draft.targets and fit and not fit.ok:
            obstacles.setdefault(fit.message, (fit, []))[1].append(target.title)
    for number, (fit, titles) in enumerate(obstacles.values()):
        _explain(fit, ", ".join(titles), draft, f"cut-{number}")
    return checked


def _mark(target: Target, fit: TargetFit | None) -> str:
    if fit and fit.blockers:
        return parts.badge(words.count(len(fit.blockers), "blocker"), "bad")
    if target.unavailable or (fit and fit.missing):
        return parts.badge("Not installed", "plain")
    if fit is None:
        return ""
    if fit.needs_shape:
        return parts.badge("Needs sizes", "warn")
    return parts.badge("Ready", "good") if fit.ok else parts.badge("Blocked", "bad")


def _explain(fit: TargetFit, titles: str, draft: Draft, key: str) -> None:
    if fit.needs_shape:
        inputs = ", ".join(fit.needs_shape)
        advice = f"Give the size of {inputs} under “Input sizes and cutting”."
        markup.notice("warn", f"{titles} needs fixed sizes", advice)
        return
    if not fit.blockers:
        markup.notice("bad", f"The model cannot go to {titles} yet", fit.message)
        return
    markup.notice(
        "bad", f"{words.count(len(fit.blockers), 'node')} in the way of {titles}", fit.missing or ""
    )
    rows = [
        {"Node": parts.mono(b.node), "Op": b.op, "Why": b.reason, "Way round": b.remedy}
        for b in fit.blockers
    ]
    markup.table(rows, height=320)
    if ends := next((list(b.cut_at) for b in fit.blockers if b.cut_at), None):
        st.button(
            "End the model before the first of them",
            key=key,
            icon=":material/content_cut:",
            on_click=draft.set,
            args=("cut_outputs", ends),
        )
