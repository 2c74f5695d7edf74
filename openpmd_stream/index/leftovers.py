"""Find the leftovers of a file-based series, without opening each file of a healthy one."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from ..errors import UNREADABLE, ReplacedError
from ..sources.ahead import map_ahead
from ..sources.identity import FileStat
from ..sources.paths import split
from ..standard.root import Root
from ..storage.detect import open_store, store_stat
from .candidates import skipping_forbidden
from .member import open_member
from .member_files import MemberFiles
from .run_dates import FirstFile, LeftoverError, date_of, is_before, parse_date

# How many files are tried for one sample, if some cannot be opened.
_TRIES = 4
_MOST_SPACINGS = 8


class _Dated(NamedTuple):
    date: datetime | None
    stat: FileStat | None


class Leftovers:
    def __init__(self, members: MemberFiles) -> None:
        self._members = members
        # Those that were looked at, as they were then.
        self.found: dict[int, FileStat | None] = {}
        self._first: FirstFile | None = None
        self._sample_has_one: bool | None = None

    def first_file(self) -> FirstFile | None:
        """It is remembered, so deleting it changes nothing. None if no file can be a leftover."""
        if self._first is None and not self.is_copy():
            self._first = self._find_first()
        return self._first

    def is_copy(self) -> bool:
        """`convert` takes one run only, in any order, and may begin in the middle of a restart."""
        hidden = self._members.hidden_names
        return bool(hidden) and split(self._members.pattern.state_path)[1] in hidden

    def _find_first(self) -> FirstFile | None:
        members, damaged = self._members, None
        for number in members.numbers:
            opened = self._open(number)
            if opened is not None:
                date, stat = opened
                times = (damaged.modified, stat.modified) if damaged and stat else None
                return FirstFile(number, members.names[number], date, times)
            damaged = damaged or members.stat(number)
        return None

    def _open(self, number: int) -> _Dated | None:
        """None if the file cannot tell its date. That is named when the file itself is needed."""
        members = self._members
        with skipping_forbidden(), suppress(*UNREADABLE, ReplacedError):
            path = members.path(number)
            stat = store_stat(path) if members.is_unsettled(number) else members.stat(number)
            return _Dated(_date_in(path, stat), stat)
        return None

    def refuse(self, number: int, root: Root, stat: FileStat | None) -> None:
        """Raise LeftoverError if the file with this root is one."""
        members = self._members
        if self._first is None and number == members.numbers[0] and not self.is_copy():
            self._first = FirstFile(number, members.names[number], date_of(root))
        first = self.first_file()
        try:
            if first is not None:
                first.refuse_leftover(root, stat)
        except LeftoverError:
            self.found[number] = stat
            raise

    def is_of_this_run(self, root: Root) -> bool:
        """Whether no file with this root can be one."""
        first = self.first_file()
        return first is None or not is_before(date_of(root), first.date)

    def are_likely(self) -> bool:
        """Whether there is one among the files that were looked at, or among a few samples."""
        if self.found:
            return True
        if self._sample_has_one is None:
            first = self.first_file()
            if first is None or first.date is None:
                return False
            samples = filter(None, map_ahead(self._open_any, self._samples(first.number)))
            verdicts = [first.shows_leftover(*sample) for sample in samples]
            self._sample_has_one = any(verdicts)
        return self._sample_has_one

    def _open_any(self, numbers: Iterable[int]) -> _Dated | None:
        return next(filter(None, map(self._open, numbers)), None)

    def _samples(self, first: int) -> Iterator[list[int]]:
        """For each sample, the files that would do."""
        members = self._members
        numbers = [number for number in members.numbers if number >= first]
        # A shorter rerun leaves the last file.
        yield numbers[:0:-1][:_TRIES]
        # Where the files still have their times, a leftover is the oldest.
        times = {n: stat.modified for n in numbers if (stat := members.stat(n)) is not None}
        older = (number for number in times if times[number] < times.get(first, 0))
        yield heapq.nsmallest(_TRIES, older, key=times.__getitem__)
        # With another output period, leftovers lie between the new files and upset their spacing.
        spacings: dict[tuple[int, int], list[int]] = {}
        for before, number, after in zip(numbers, numbers[1:], numbers[2:], strict=False):
            spacings.setdefault((number - before, after - number), []).append(number)
        for alike in itertools.islice(spacings.values(), _MOST_SPACINGS):
            yield alike[:_TRIES]

    def forget_rewritten(self) -> None:
        """The new run may have come as far as some of them. Moving one away loses nothing."""
        numbers = list(self.found)
        stats = list(map_ahead(store_stat, map(self._members.path, numbers)))
        for number, now in zip(numbers, stats, strict=True):
            known = self.found[number]
            if now is not None and not (known and known.has_same_bytes(now)):
                del self.found[number]

    def has_newer_first_file(self) -> bool:
        """Look again if the first file was unfinished, or a lower number has come."""
        old, members = self._first, self._members
        if old is None:
            return False
        if old.number == members.numbers[0] and not members.is_unsettled(old.number):
            return False
        new = self._find_first()
        if new is None or new.number > old.number or new == old:
            return False
        self._first, self._sample_has_one = new, None
        self.found.clear()
        return is_before(old.date, new.date)


def _date_in(path: str, stat: FileStat | None) -> datetime | None:
    """Mostly it takes one attribute, and no list of the file's iterations."""
    store = open_store(path, stat)
    text = store.step(0).attribute("", "date") if len(store) == 1 else None
    date = parse_date(text) if isinstance(text, str) else None
    return date or date_of(open_member(path, stat).root())
