"""modelport backup"""

import argparse
from pathlib import Path

from studio.commands import add_data_flag


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="The archive to write.")
    add_data_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    from studio.settings import load_settings
    from studio.store.backup import backup

    backup(load_settings(data=arguments.data), arguments.file)
    print(f"Saved {arguments.file}.")
    return 0
