"""The rule that tells a leftover: a file of an earlier run among those of a file-based series.

A rerun begins by writing the first file again, and a restart leaves that alone. So a leftover is
a file whose `date` is before the first file's. The times of the files cannot decide, since
copying shuffles them.
"""

import functools
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from ..errors import DamagedError
from ..sources.identity import FileStat
from ..standard.root import Root

# Without a zone, a date goes back by this much when summer time ends.
_CLOCK_CHANGE = timedelta(hours=1)


class LeftoverError(DamagedError):
    """The file is whole, and is not this run's."""


def date_of(root: Root) -> datetime | None:
    return parse_date(root.text("date") or "")


@functools.lru_cache(16)  # the files of a run share theirs
def parse_date(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(text, "%Y-%m-%d %H:%M:%S %z")
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return None


def is_before(one: datetime | None, other: datetime | None) -> bool:
    """False unless the dates prove it."""
    if one is None or other is None or (one.tzinfo is None) != (other.tzinfo is None):
        return False
    return other - one > (_CLOCK_CHANGE if one.tzinfo is None else timedelta())


class FirstFile(NamedTuple):
    """The first file that can be opened."""

    number: int
    name: str
    date: datetime | None
    # If a damaged file comes before it: when that one was written, and when this one was.
    times: tuple[int, int] | None = None

    def shows_leftover(self, date: datetime | None, stat: FileStat | None) -> bool:
        """Whether a file with this date and stat is one."""
        if not is_before(date, self.date):
            return False
        # A restart may have begun at this file, and left the damaged one alone.
        return not (self.times and stat and self.times[0] < stat.modified < self.times[1])

    def refuse_leftover(self, root: Root, stat: FileStat | None) -> None:
        if self.date is not None and self.shows_leftover(date_of(root), stat):
            raise LeftoverError(self.cause)

    @property
    def cause(self) -> str:
        return (
            f"left by an earlier run, since the date is before that of {self.name} ({self.date}). "
            "Such files are left out, and may be that run's only data. Move them to another "
            "folder to read or convert them on their own."
        )
