"""What the server needs in order to host the pages."""

from typing import Any

from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from studio.pages import theme, viewer

CONFIG: dict[str, Any] = {
    **theme.CONFIG,
    "client.toolbarMode": "viewer",
    "client.showErrorDetails": "type",
    "client.showErrorLinks": False,
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,  # a full collection after every redraw outlasts the redraw
}


def script() -> None:
    """Streamlit's entry point. Components register on import, which needs a running app."""
    from studio.pages import app

    app.main()


SCRIPT = script


def routes() -> list[BaseRoute]:
    return [*viewer.routes(), Mount("/assets", StaticFiles(directory=theme.ASSETS))]
