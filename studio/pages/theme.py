"""Colours and type, light and dark. The fonts are those that Streamlit ships."""

from pathlib import Path
from typing import Any

import streamlit as st

ASSETS = Path(__file__).parent / "assets"

# One colour for each side of a comparison, in every chart. They read on both backgrounds, and
# differ for colour-blind readers too.
SOURCE = "#4f7df3"
CONVERTED = "#f0932b"
FAULT = "#e5484d"
GOOD = "#17a38b"
MUTED = "#8b95a7"

_LIGHT = {
    "primaryColor": "#0b7a6b",
    "backgroundColor": "#fbfcfd",
    "secondaryBackgroundColor": "#f0f3f6",
    "textColor": "#17212e",
    "borderColor": "#dde3ea",
    "linkColor": "#0b7a6b",
    "codeBackgroundColor": "#f0f3f6",
}
_DARK = {
    "primaryColor": "#14917e",
    "backgroundColor": "#0e131a",
    "secondaryBackgroundColor": "#1a222d",
    "textColor": "#e3e9f1",
    "borderColor": "#29333f",
    "linkColor": "#4fd1bb",
    "codeBackgroundColor": "#151c25",
}
CONFIG: dict[str, Any] = {
    "theme.baseFontSize": 15,
    "theme.baseRadius": "8px",
    "theme.codeFontSize": "0.85rem",
    "theme.linkUnderline": False,
    "theme.showWidgetBorder": True,
    **{f"theme.light.{name}": value for name, value in _LIGHT.items()},
    **{f"theme.dark.{name}": value for name, value in _DARK.items()},
}


def apply() -> None:
    st.set_page_config(page_icon=ASSETS / "icon.svg", layout="wide")
    st.logo(str(ASSETS / "icon.svg"), size="medium")
    st.html(ASSETS / "studio.css")
    # Dialogs and popovers stand outside the element on which Streamlit sets this.
    scheme = "dark" if st.context.theme.type == "dark" else "light"
    st.html(f"<style>body {{ color-scheme: {scheme} }}</style>")
