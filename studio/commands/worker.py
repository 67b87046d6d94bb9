"""modelport worker"""

import argparse

from studio.commands import add_data_flag, add_sandbox_flag


def configure(parser: argparse.ArgumentParser) -> None:
    add_data_flag(parser)
    add_sandbox_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    from studio.jobs.worker import work
    from studio.settings import load_settings

    work(load_settings(data=arguments.data, sandbox=arguments.sandbox))
    return 0
