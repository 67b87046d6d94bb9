"""The subcommands of `modelport`, a module each, and what they share."""

import argparse
from pathlib import Path


def add_data_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="The studio's data folder (default: ~/.modelport)."
    )


def add_sandbox_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sandbox", choices=("process", "docker"), help="What each job runs in (default: process)."
    )
