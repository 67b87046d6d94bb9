"""HTML parts, from templates that escape every value.

Streamlit reads labels, headings and alerts as Markdown, so users' text (the names of models,
tensors, files and classes, and messages that quote them) reaches a page only through these parts,
or through `st.code` and the options of a select box.
"""

from typing import Any

import jinja2
import streamlit as st

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("studio.pages"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)

parts: Any = _ENVIRONMENT.get_template("parts.html").module


def title(text: str, about: str = "") -> None:
    st.html(parts.title(text, about))


def section(text: str, about: str = "", step: int | None = None) -> None:
    st.html(parts.section(text, about, step))


def note(text: str) -> None:
    st.html(parts.note(text))


def notice(tone: str, heading: str, text: str = "", *, large: bool = False) -> None:
    """`tone` is good, bad, warn, busy or plain."""
    st.html(parts.notice(tone, heading, text, large))


def empty(icon: str, heading: str, text: str, way_on: str = "") -> None:
    st.html(parts.empty(icon, heading, text, way_on))


def stats(*items: tuple[str, Any, str]) -> None:
    """A row of tiles, each (label, value, detail)."""
    st.html(parts.stats(items))


def table(rows: list[dict[str, Any]], numbers: tuple[str, ...] = (), height: int = 0) -> None:
    if rows:
        st.html(parts.table(rows, numbers, height=height))


def facts(values: dict[str, Any]) -> None:
    if values:
        st.html(parts.facts(values))
