"""An expander that costs nothing until it is opened."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator


def drawer(title: str, icon: str, key: str, needed: bool = False) -> DeltaGenerator | None:
    """None while it has never been open. After that it is always filled, so no entry is lost.

    It opens by itself when it is first `needed`.
    """
    opened = f"{key}-opened"
    if needed and opened not in st.session_state:
        st.session_state[key] = True
    panel = st.expander(title, icon=f":material/{icon}:", key=key, on_change="rerun")
    if panel.open:
        st.session_state[opened] = True
    return panel if opened in st.session_state else None
