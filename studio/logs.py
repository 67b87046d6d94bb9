"""What a studio or a worker prints."""

import logging


def log_to_terminal() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("studio").setLevel(logging.INFO)
