"""One memory budget for the files that are worked on side by side."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ..parallel.request_cap import is_helper
from ..sources.descriptors import our_share
from .draft import Draft, stored_bytes

# So many files at once keep one core busy when a request takes a few milliseconds.
_MOST_AT_ONCE = 16
# Of a BP5 folder that is being written.
_OPEN_FILES = 4
# What a writer takes for the smallest file, with room to spare.
_LEAST_BYTES = 16_000_000
# See `Target.piece_cells`.
_COPIES = 8


def most_at_once() -> int:
    return max(1, min(_MOST_AT_ONCE, our_share() // _OPEN_FILES))


class Allowance:
    """Small iterations share it. A large one waits until it has all of it."""

    def __init__(self, memory: int) -> None:
        self._total = self._free = memory
        self._changed = threading.Condition()

    @contextmanager
    def for_file(self, size: int) -> Iterator[None]:
        needed = min(max(_COPIES * size, _LEAST_BYTES), self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= needed)
            self._free -= needed
        try:
            yield
        finally:
            with self._changed:
                self._free += needed
                self._changed.notify_all()


def room_for(draft: Draft, allowance: Allowance | None) -> AbstractContextManager[None]:
    if allowance is None or not is_helper():
        return nullcontext()
    return allowance.for_file(stored_bytes(draft))
