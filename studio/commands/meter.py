"""Progress on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def meter(title: str, shown: bool) -> Iterator[Callable[[str, float], None]]:
    """A line with the stage and its share done, which vanishes at the end."""
    if not shown:
        yield lambda stage, done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), text, BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task(title, total=1)
        # A full bar would stop the spinner and the clock before the next stage.
        yield lambda stage, done: bar.update(
            line, description=f"{title}: {stage}", completed=min(done, 0.99)
        )
