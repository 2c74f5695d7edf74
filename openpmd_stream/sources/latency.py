"""The requests that this process makes, how long they take, and whether that is slow.

What HDF5 reads itself, from files that a series links to, is not counted.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from time import perf_counter
from typing import Any

from ..parallel.workers import is_helper

# A request that takes longer than this, beyond the time for its bytes, counts as a wait.
SLOW_SECONDS = 0.0004
_SECONDS_PER_BYTE = 2e-9
# A busy machine also delays a request now and then, so it takes several waits, and a good part of
# the time. Less than that would not be worth any threads.
FEWEST_WAITS = 4
LEAST_SHARE = 0.3
_MEMORY_SECONDS = 0.5
# A fast disk stalls now and then. That must not make all the rest of a long job count as slow.
VERDICT_SECONDS = 2.0


@dataclass(slots=True)
class Counts:
    # Requests for bytes that were answered, and the bytes that they gave.
    reads: int = 0
    bytes: int = 0
    # Calls of `read_many`. Their ranges count as reads too.
    batches: int = 0
    opens: int = 0
    # Questions about a path: whether it is there, its size, its stat.
    stats: int = 0
    # The same of an open file, which takes no lookup.
    checks: int = 0
    listings: int = 0
    # How often a caller's own thread waited: for one slow request, or for many that were made at
    # once. A busy machine can add one at any time, so it takes no part in comparisons.
    rounds: int = field(default=0, compare=False)


# Added to without a lock or a call, since listing a long series makes tens of thousands of reads.
totals = Counts()


@contextmanager
def counting() -> Iterator[Counts]:
    """What all threads request within the block. The counts are filled in when it ends."""
    before = asdict(totals)
    counts = Counts()
    try:
        yield counts
    finally:
        for name, total in asdict(totals).items():
            setattr(counts, name, total - before[name])


class _Waited(threading.local):
    times = 0
    seconds = 0.0


_waited = _Waited()


def note_request(started: float, size: int = 0, requests: int = 1) -> None:
    """So many requests for `size` bytes in all, begun at this `perf_counter`, are answered."""
    seconds = perf_counter() - started - size * _SECONDS_PER_BYTE
    if seconds > SLOW_SECONDS and not is_helper():
        _waited.times += requests if seconds > requests * SLOW_SECONDS else 1
        _waited.seconds += seconds
        totals.rounds += 1


class LatencyMonitor:
    """Watches one piece of work. Having found the file system slow, it stays with that a while."""

    def __init__(self) -> None:
        self._is_slow = False
        self._restart()

    def __reduce__(self) -> tuple[Any, ...]:
        return LatencyMonitor, ()  # a worker has its own waits

    def _restart(self) -> None:
        self._since = perf_counter()
        self._times, self._seconds = _waited.times, _waited.seconds

    def has_waited(self) -> bool:
        return self._is_slow or _waited.times > self._times

    def is_slow(self) -> bool:
        if self._is_slow and perf_counter() - self._since > VERDICT_SECONDS:
            self._is_slow = False
            self._restart()
        if not self._is_slow and _waited.times - self._times >= FEWEST_WAITS:
            elapsed = perf_counter() - self._since
            self._is_slow = _waited.seconds - self._seconds >= LEAST_SHARE * elapsed
            if elapsed > _MEMORY_SECONDS:  # a quick start must not hide a slow rest
                self._restart()
        return self._is_slow
