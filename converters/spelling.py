"""Help with mistyped names."""

from collections.abc import Iterable


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known names, with a space before it, or nothing."""
    import difflib

    close = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
