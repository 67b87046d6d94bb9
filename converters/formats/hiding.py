"""Saves the seconds that a library spends importing others that it can do without."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class _Absent(NamedTuple):
    """An import hook. None in `sys.modules` would do too, but SciPy takes that for a module."""

    modules: tuple[str, ...]

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self.modules:
            raise ModuleNotFoundError(name=name)


@contextmanager
def hidden(*modules: str) -> Iterator[None]:
    """Importing these fails meanwhile, unless they are loaded already."""
    sys.meta_path.insert(0, hook := _Absent(modules))
    try:
        yield
    finally:
        sys.meta_path.remove(hook)
