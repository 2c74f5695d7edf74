"""How many requests this process may have in flight."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import ArgumentError

VARIABLE = "OPENPMD_STREAM_REQUESTS"
HELPER_NAME = "openpmd_stream"
_DEFAULT, _HIGHEST = 64, 1024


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
