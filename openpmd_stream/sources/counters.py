"""Counts of what this process has asked of the file system, so that tests need no clock.

What HDF5 reads itself, from files that a series links to, is not counted.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field


@dataclass(slots=True)
class Counts:
    # Requests for bytes that were answered, and the bytes that they gave.
    reads: int = 0
    bytes: int = 0
    # Calls of `read_many`. Their ranges count as reads too.
    batches: int = 0
    opens: int = 0
    # Questions about a path: whether it is there, its size, its stamp.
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
