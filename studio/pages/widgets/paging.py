"""Long lists, fetched a page at a time."""

import streamlit as st

PAGE_SIZE = 25


def offset(key: str) -> int:
    return (st.session_state.get(key, 1) - 1) * PAGE_SIZE


def pager(total: int, key: str) -> None:
    pages = -(-total // PAGE_SIZE)
    if st.session_state.get(key, 1) > max(pages, 1):  # the list has shrunk
        del st.session_state[key]
        st.rerun()
    if pages > 1:
        st.container(horizontal_alignment="center").pagination(pages, key=key)
