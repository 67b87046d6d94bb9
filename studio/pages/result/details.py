"""The rest of the report."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from converters.formats import registry
from converters.report import Report
from studio.pages import calibration, status, tensors
from studio.pages.result import progress
from studio.pages.widgets import markup, words
from studio.pages.widgets.markup import parts
from studio.service.views import Job


def show(job: Job, report: Report) -> None:
    markup.section("The converted file's inputs and outputs")
    tensors.interface(report.inputs, report.outputs)
    topics = dict(report.details)
    if found := topics.pop("quantization", None):
        _quantization(found)
    if found := topics.pop("calibration", None):
        calibration.show(found, job.id)
    for topic, value in topics.items():
        _topic(topic, value)

    run, versions = st.columns(2, gap="medium")
    with run:
        markup.section("The run")
        models = {"Source ran in": report.source, "Result ran in": report.converted}
        markup.facts(
            {title: f"{m.runtime}, {m.device}" for title, m in models.items() if m and m.runtime}
            | {"Sandbox": job.sandbox}
            | {
                status.stage_title(stage): words.seconds(took)
                for stage, took in report.timings.items()
            }
        )
    if report.versions:
        with versions:
            markup.section("Versions")
            markup.facts(report.versions)
    progress.log(job)


def _topic(topic: str, found: Any) -> None:
    """What a writer has added: plain figures as a table, and anything deeper as JSON."""
    known = topic in registry.NAMES
    markup.section(status.format_title(topic) if known else topic.replace("_", " ").capitalize())
    entries = found if isinstance(found, dict) else {topic: found}
    deep = {name: value for name, value in entries.items() if isinstance(value, dict | list)}
    markup.facts(
        {
            name.replace("_", " ").capitalize(): f"{value:,}" if type(value) is int else value
            for name, value in entries.items()
            if name not in deep
        }
    )
    if deep:
        st.json(deep, expanded=2)


def _quantization(found: Mapping[str, Any]) -> None:
    markup.section("Quantization")
    figures = {
        "Integer layers": found.get("integer_layers"),
        "Float layers": found.get("float_layers"),
        "Signal to noise": found.get("sqnr_db"),
        "With every layer integer": found.get("sqnr_db_all_integer"),
    }
    markup.stats(
        *(
            (title, value if title.endswith("layers") else words.decibels(value), "")
            for title, value in figures.items()
            if value is not None
        )
    )
    kept = [
        {
            "Kept in higher precision": parts.mono(each["node"]),
            "Op": each["op"],
            "As": each["precision"],
            "Why": each["reason"],
            "Costs": words.size(each["extra_bytes"]),
        }
        for each in found.get("kept", ())
    ]
    markup.table(kept, ("Costs",), 260)
    sensitive = [
        {
            "Most sensitive layers": parts.mono(each["node"]),
            "Op": each["op"],
            "Signal to noise": words.decibels(each["sqnr_db"]),
        }
        for each in found.get("sensitive", ())
    ]
    markup.table(sensitive, ("Signal to noise",), 260)
