"""Who runs the tasks, how many requests each may have in flight, and how progress is told."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

from ..errors import ArgumentError

VARIABLE = "OPENPMD_STREAM_REQUESTS"
HELPER_NAME = "openpmd_stream"
_DEFAULT, _HIGHEST = 64, 1024

# Called with the iterations done and their total. The total is None while a run is followed.
Progress = Callable[[int, int | None], None]

# Any function that takes a path may come to list a long series, so the command line sets this once.
# It is called with what is being counted.
listing_progress: ContextVar[Callable[[str], AbstractContextManager[Progress | None]]] = ContextVar(
    "listing_progress", default=lambda unit: nullcontext()
)


class Workers(NamedTuple):
    """Who does the work: this many processes of our own, or the caller's executor."""

    number: int = 1
    executor: Any = None

    @property
    def inline(self) -> bool:
        return self.executor is None and self.number == 1

    def checked(self) -> "Workers":
        if not isinstance(self.number, int) or self.number < 1:
            raise ArgumentError(f"workers must be a whole number from 1 up, not {self.number!r}.")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise ArgumentError(
                f"executor must be a concurrent.futures executor or a Dask client, not "
                f"{self.executor!r}."
            )
        return self


class _ThisThread(threading.local):
    is_helper = False
    # A worker's part of the cap of the process that sent it its task.
    share: int | None = None


_thread = _ThisThread()


def most_requests() -> int:
    """1 in a helper thread, since it is itself one of the requests in flight."""
    if _thread.is_helper:
        return 1
    if _thread.share is not None:
        return _thread.share
    text = os.environ.get(VARIABLE, "").strip() or str(_DEFAULT)
    if not (text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= _HIGHEST):
        raise ArgumentError(
            f"{VARIABLE} is {text[:40]!r}. Set it to the most requests that may be in flight at "
            f"once, from 1 to {_HIGHEST}, or unset it."
        )
    return int(text)


def share_of(workers: int) -> int:
    """The cap for each of so many workers."""
    return max(1, most_requests() // workers)


@contextmanager
def capped_at(share: int) -> Iterator[None]:
    before, _thread.share = _thread.share, share
    try:
        yield
    finally:
        _thread.share = before


def mark_as_helper() -> None:
    _thread.is_helper = True


@contextmanager
def standing_in_for_helper() -> Iterator[None]:
    before, _thread.is_helper = _thread.is_helper, True
    try:
        yield
    finally:
        _thread.is_helper = before


def is_helper() -> bool:
    return _thread.is_helper


def part_of(progress: Progress | None, position: int, passes: int) -> Progress | None:
    """For one of several passes over the same items, which together count as one job."""
    if progress is None:
        return None

    def report(done: int, total: int | None) -> None:
        progress(position * (total or 0) + done, total and passes * total)

    return report
