"""Progress on stderr: a bar on a terminal, and in a job's log a line now and then."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING

from . import interrupts
from .output import complain

if TYPE_CHECKING:
    from ..parallel import Progress

SECONDS_BEFORE_LISTING_SHOWS = 1.0
_SECONDS_BETWEEN_LOG_LINES, _SECONDS_BETWEEN_DRAWINGS = 30, 0.1


def listing_bar(unit: str) -> AbstractContextManager["Progress"]:
    """Most series are listed at once, and show nothing."""
    return progress_bar("Listing", unit, SECONDS_BEFORE_LISTING_SHOWS)


@contextmanager
def progress_bar(
    label: str, unit: str = "iterations", delay: float | None = None
) -> Iterator["Progress"]:
    """It first shows after `delay` seconds. By default a bar shows at once, and a line after 30."""
    has_bar = sys.stderr.isatty()
    pause = _SECONDS_BETWEEN_DRAWINGS if has_bar else _SECONDS_BETWEEN_LOG_LINES
    if delay is None:
        delay = 0 if has_bar else pause
    due = time.monotonic() + delay
    draw: Progress | None = None

    def show(done: int, total: int | None) -> None:
        nonlocal due, draw
        interrupts.check()
        if time.monotonic() < due and not (draw and total in (None, done)):
            return
        due = time.monotonic() + pause
        if has_bar:
            draw = draw or shown.enter_context(_bar(label))
            draw(done, total)
        else:
            count = f"{done} of {total}" if total else str(done)
            complain(f"{label}: {count} {unit}")

    with ExitStack() as shown:
        yield show


@contextmanager
def _bar(label: str) -> Iterator["Progress"]:
    from rich import progress
    from rich.console import Console

    columns = (
        label,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    # No refresh thread: workers may be forked while it holds a lock.
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
