"""One memory budget for the files that are worked on side by side."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# So many files at once keep one core busy when a request takes a few milliseconds.
MOST_AT_ONCE = 16
# What a writer takes for the smallest file, with room to spare.
_LEAST_BYTES = 16_000_000
# See `Target.piece_cells`.
_COPIES = 8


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
