"""Progress bars, on standard error and on a terminal only."""

import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str, total: int | None, show: bool) -> Generator[Callable[..., None]]:
    """Yield ``advance(steps=1)``, which moves a bar that vanishes at the end.

    With ``total=None`` the bar only shows that work goes on.
    """
    if not (show and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield lambda steps=1: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps=1: bar.advance(task, steps)
