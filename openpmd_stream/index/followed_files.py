"""A file-based series that is being written: which of its files are finished, and this run's."""

import bisect
import itertools
import time
from contextlib import suppress
from datetime import datetime

from ..errors import UNREADABLE, DamagedError, ReplacedError, UnfinishedError
from ..sources.identity import FileStat, replaced
from ..standard.root import Root
from ..storage.base import Tree
from ..storage.detect import is_being_written, store_stat
from ..storage.formats import TEXT_FORMATS
from .file_index import FileIndex
from .member import Inspected, open_member
from .pattern import Pattern
from .run_dates import LeftoverError, date_of, is_before
from .store_index import StoreIndex

_MAY_BE_REOPENED = "is the newest file, and its writer may open it again."
_FEW_LEFTOVERS = 64
_SHARE_FOR_LEFTOVERS = 0.1


class FollowedFiles(FileIndex):
    _is_thorough = True

    def __init__(self, pattern: Pattern) -> None:
        self.holds_back = True
        # The highest number that was read, and the date of its run.
        self._latest_run: tuple[int, datetime] | None = None
        # The root attributes and the format, for when every file has been deleted.
        self._remembered: tuple[Root, str] | None = None
        self._leftovers_due = 0.0
        super().__init__(pattern)
        self._listed_at_start = set(self.numbers)

    def _list(self) -> None:
        new = self.members.list_new()
        first = self.members.stat(self.numbers[0]) if new else None
        for number in new:
            # A file older than the first may be an earlier run's, which this one writes again.
            stat = self.members.stat(number)
            is_older = first and stat and stat.modified < first.modified
            if is_older or not self._has_later_file(number):
                self.members.expect_changes(number)

    def _look_at_leftovers_again(self) -> None:
        """That takes a request for each, and there may be thousands."""
        started = time.monotonic()
        if started >= self._leftovers_due or len(self._leftovers.found) <= _FEW_LEFTOVERS:
            super()._look_at_leftovers_again()
            self._leftovers_due = started + (time.monotonic() - started) / _SHARE_FOR_LEFTOVERS

    def may_look_ahead(self, number: int) -> bool:
        return False  # each file's date is compared with those before it

    def _read_as_it_is(self, number: int) -> None:
        """Each file is delivered once, so only when its writer has closed it."""

    def _has_later_file(self, number: int) -> bool:
        """Whether the next file was written after this one, going by the listing."""
        following = self._following(number)
        if following is None:
            return False
        this, later = self.members.stat(number), self.members.stat(following)
        return this is None or later is None or later.modified >= this.modified

    def _following(self, number: int) -> int | None:
        positions = range(bisect.bisect_right(self.numbers, number), len(self.numbers))
        later = map(self.numbers.__getitem__, positions)
        return next(itertools.filterfalse(self._leftovers.found.__contains__, later), None)

    def _needs_date(self, number: int) -> bool:
        return True

    def _inspect(self, number: int, stat: FileStat | None) -> Inspected:
        path = self.members.path(number)
        try:
            found = super()._inspect(number, stat)
        except LeftoverError:
            self._refuse_earlier_successor(number)
            raise
        member = found.member
        assert member is not None
        date = None if self._leftovers.is_copy() else date_of(member.root())
        self._refuse_later_run(number, stat, date)
        if self.holds_back and self._may_be_written_again(number, stat, date):
            raise UnfinishedError(
                f"{path} is older than a file before it, so the run may write it again. Wait."
            )
        if date is not None and (self._latest_run is None or number >= self._latest_run[0]):
            self._latest_run = number, date
        if self._remembered is None:
            self._remembered = Root(dict(member.root().stored.items()), Tree({}, {})), member.format
        if self.holds_back and _may_reopen(member) and not self._has_moved_on(number, stat, date):
            raise UnfinishedError(f"{path} {_MAY_BE_REOPENED}")
        return found

    def root(self) -> Root:
        try:
            return super().root()
        except DamagedError:
            if self._remembered is None:
                raise
            return self._remembered[0]

    @property
    def format(self) -> str:
        return super().format if self._remembered is None else self._remembered[1]

    def is_held_back(self, number: int) -> bool:
        return (self.fault(number) or "").endswith(_MAY_BE_REOPENED)

    def _has_moved_on(self, number: int, stat: FileStat | None, date: datetime | None) -> bool:
        """Whether the run has begun a later file. One that an earlier run left does not count."""
        following = self._following(number)
        if following is None:
            return False
        path = self.members.path(following)
        later = store_stat(path)
        if stat is None or later is None or later.modified >= stat.modified:
            return True
        # Copying a series shuffles the times of its files, so the dates within them decide.
        with suppress(*UNREADABLE, ReplacedError):
            return not is_before(date_of(open_member(path, later).root()), date)
        return False

    def _refuse_earlier_successor(self, number: int) -> None:
        """Nobody has left a file that has only just come, in place of this run's."""
        first = self._leftovers.first_file()
        if first and number not in self._listed_at_start and self.members.is_removed(first.number):
            self._is_replaced = True
            raise replaced(self.path)

    def _refuse_later_run(self, number: int, stat: FileStat | None, date: datetime | None) -> None:
        """Raise if a later run has gone back behind the files that were read."""
        if self._latest_run is None:
            return
        highest, run = self._latest_run
        listed = self.members.stat(number) if number in self._listed_at_start else None
        is_fresh = listed is None or not listed.has_same_bytes(stat)
        if is_fresh and number < highest and is_before(run, date):
            self._is_replaced = True
            raise replaced(self.path)

    def _may_be_written_again(
        self, number: int, stat: FileStat | None, date: datetime | None
    ) -> bool:
        """By a restart that has not caught up, or by a rerun that is still at its first file."""
        if self._latest_run is not None:
            highest, run = self._latest_run
            return number > highest and is_before(date, run)
        first = self.members.path(self.numbers[0])
        begun = None if number == self.numbers[0] else store_stat(first)
        if begun is None or stat is None or stat.modified >= begun.modified:
            return False
        with suppress(*UNREADABLE):
            return is_being_written(first)
        return False


def _may_reopen(member: StoreIndex) -> bool:
    # openpmd-api writes a text format whole, and closes it, at each flush.
    return member.format in TEXT_FORMATS or not member.root().code.closes_files_once
