"""Who is looking, where they can go, and how a page waits for a sandbox."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import streamlit as st

from converters.errors import Refusal
from studio.pages.widgets import components, markup
from studio.pages.wording import without_flags
from studio.service import Desk, current_desk
from studio.service.views import Job

PAGES = "pages"
POLL_SECONDS = 0.3


def desk() -> Desk:
    """Checked on every call, so an open tab loses its access as soon as its session ends."""
    return current_desk(st.context.cookies, st.context.headers)


def go(page: str, **query: str) -> NoReturn:
    st.html('<i class="mp-leaving"></i>')  # stops this page's tickers
    st.switch_page(st.session_state[PAGES][page], query_params=query)


def parameter(name: str, otherwise: str) -> str:
    """The id in the page's address. Without one, this goes to the page `otherwise`."""
    return st.query_params.get(name) or go(otherwise)


@contextmanager
def refusals() -> Iterator[None]:
    """Show a refusal where it happens, and carry on with the page after this block."""
    try:
        yield
    except Refusal as refusal:
        markup.notice("bad", "", without_flags(str(refusal)))


def live(key: str, draw: Callable[[], None], seconds: float | None = POLL_SECONDS) -> None:
    """Draw a part of the page again and again, without the rest."""

    @st.fragment
    def part() -> None:
        with refusals():
            draw()
            if seconds:
                components.ticker(seconds, key)

    with st.container():
        part()


def ask(task: str, doing: str, wait: float = 1.0, **request: Any) -> Job | None:
    """A sandbox's answer. Until it comes this shows `doing`, and the page redraws when it has."""
    job = desk().jobs.ask(task, wait=wait, **request)
    if job.state == "done":
        return job
    if job.active:
        live(job.id, lambda: _wait(job.id, doing))
    else:
        markup.notice("bad", f"{doing} failed", without_flags(job.error or ""))
    return None


def _wait(job_id: str, doing: str) -> None:
    here = desk()
    job = here.jobs.get(job_id)
    if not job.active:
        st.rerun()
    idle = job.state == "queued" and not here.catalog.workers_alive()
    markup.notice("busy", f"{doing}…", "No worker is running. This waits for one." * idle)
