"""Options as people type them, in a flag or a form."""

import argparse
import re
import types
from typing import Annotated, Any, Union, get_args, get_origin


def plain_type(annotation: Any) -> Any:
    """A type without its `| None` and its constraints."""
    while get_origin(annotation) in (Union, types.UnionType, Annotated):
        annotation = get_args(annotation)[0]
    return annotation


def split_numbers(text: str) -> list[str]:
    """Numbers as people write them: 1,3,8 or [1, 3, 8] or 1x3x8. The options model checks them."""
    return [part for part in re.split(r"[,x\s]+", text.strip("[]() ")) if part]


def named_sizes(text: str) -> tuple[str, list[str]]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} needs the input's name, as in NAME=1,3,224,224")
    return name, split_numbers(sizes)
