"""modelport serve"""

import argparse
import sys

from studio.commands import add_data_flag, add_sandbox_flag


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", help="The address to listen on (default: 127.0.0.1).")
    parser.add_argument("--port", type=int, help="The port to listen on (default: 8501).")
    add_data_flag(parser)
    add_sandbox_flag(parser)
    parser.add_argument(
        "--no-worker", dest="worker", action="store_false", default=None, help="Run no jobs here."
    )
    parser.add_argument("--no-browser", action="store_true", help="Do not open a browser.")


def run(arguments: argparse.Namespace) -> int:
    from studio.server import serve
    from studio.settings import load_settings

    given = {
        name: getattr(arguments, name) for name in ("host", "port", "data", "sandbox", "worker")
    }
    serve(load_settings(**given), open_browser=sys.stdout.isatty() and not arguments.no_browser)
    return 0
