"""Netron, served from its pip package so that it works offline and calls nobody."""

import importlib.util
import re
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "frame-src 'none'; frame-ancestors 'self'"
)


def routes() -> list[BaseRoute]:
    return [
        Route("/netron/index.html", _index),
        Mount("/netron", StaticFiles(directory=_package())),
    ]


def url(file_url: str) -> str:
    """The viewer's address for a model file. Its companions must be served beside it."""
    return "/netron/index.html?" + urlencode({"url": file_url})


def _package() -> Path:
    spec = importlib.util.find_spec("netron")
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def _page() -> str:
    """Version 0.0.0 turns telemetry off. With no date, the page does not lock itself when old."""
    page = (_package() / "index.html").read_text(encoding="utf-8")
    page = re.sub(r'<meta name="version"[^>]*>', '<meta name="version" content="0.0.0">', page)
    return re.sub(r'<meta name="date"[^>]*>', "", page)


def _index(request: Request) -> HTMLResponse:
    response = HTMLResponse(_page(), headers={"Content-Security-Policy": POLICY})
    # Without this cookie Netron looks up the visitor's country, to ask about telemetry.
    response.set_cookie("consent", "1", path="/netron")
    return response
