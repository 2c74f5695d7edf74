"""A file-based series that is being written: which of its files are finished, and this run's."""

import bisect
from contextlib import suppress
from datetime import datetime

from ..errors import UNREADABLE, DamagedError, ReplacedError, UnfinishedError
from ..sources.identity import Stamp, replaced
from ..standard.root import Root
from ..storage.base import Tree
from ..storage.detect import store_stamp
from ..storage.formats import TEXT_FORMATS
from .file_catalog import FileCatalog
from .member import Inspected, open_member
from .pattern import Pattern
from .store_catalog import StoreCatalog

# These close each file once. Others may not: FBPIC creates a file full of zeros, and then
# reopens it for each diagnostic.
_CLOSE_ONCE = ("impactx", "warpx", "picongpu")
_MAY_BE_REOPENED = "is the newest file, and its writer may open it again."


class FollowedFiles(FileCatalog):
    _is_thorough = True

    def __init__(self, pattern: Pattern) -> None:
        self.holds_back = True
        # The highest number that was read, and the date of its run.
        self._latest_run: tuple[int, datetime] | None = None
        # The root attributes and the format, for when every file has been deleted.
        self._remembered: tuple[Root, str] | None = None
        # Whether a file's date has shown that a new run writes here.
        self._is_replaced = False
        super().__init__(pattern)
        self._listed_at_start = set(self.numbers)

    def _list(self) -> None:
        new = self.members.list_new()
        first = self.members.stamp(self.numbers[0]) if new else None
        for number in new:
            # A file older than the first is an earlier run's, and this run will write it again.
            stamp = self.members.stamp(number)
            is_leftover = first and stamp and stamp.modified < first.modified
            if is_leftover or not self._has_later_file(number):
                self.members.expect_changes(number)

    def require_current(self) -> None:
        if self._is_replaced:
            raise replaced(self.path)
        super().require_current()

    def may_look_ahead(self, number: int) -> bool:
        return False  # each file's date is compared with those before it

    def _read_as_it_is(self, number: int) -> None:
        """Each file is delivered once, so only when its writer has closed it."""

    def _has_later_file(self, number: int) -> bool:
        """Whether the next file was written after this one, going by the listing."""
        following = self._following(number)
        if following is None:
            return False
        this, later = self.members.stamp(number), self.members.stamp(following)
        return this is None or later is None or later.modified >= this.modified

    def _following(self, number: int) -> int | None:
        position = bisect.bisect_right(self.numbers, number)
        return self.numbers[position] if position < len(self.numbers) else None

    def _inspect(self, number: int, stamp: Stamp | None) -> Inspected:
        path, found = self.members.path(number), super()._inspect(number, stamp)
        member = found.member or open_member(path, stamp)
        date = _date_of(member.root())
        self._refuse_other_runs(number, date)
        if self._remembered is None:
            self._remembered = Root(dict(member.root().stored.items()), Tree({}, {})), member.format
        if date is not None and (self._latest_run is None or number >= self._latest_run[0]):
            self._latest_run = number, date
        if self.holds_back and _may_reopen(member) and not self._has_moved_on(number, stamp, date):
            raise UnfinishedError(f"{path} {_MAY_BE_REOPENED}")
        return found._replace(member=member)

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

    def _has_moved_on(self, number: int, stamp: Stamp | None, date: datetime | None) -> bool:
        """Whether the run has begun a later file. One that an earlier run left does not count."""
        following = self._following(number)
        if following is None:
            return False
        path = self.members.path(following)
        later = store_stamp(path)
        if stamp is None or later is None or later.modified >= stamp.modified:
            return True
        # Copying a series shuffles the times of its files, so the dates within them decide.
        with suppress(*UNREADABLE, ReplacedError):
            later_date = _date_of(open_member(path, later).root())
            return date is None or later_date is None or later_date >= date
        return False

    def _refuse_other_runs(self, number: int, date: datetime | None) -> None:
        """A run gives its files one date, or rising ones. A rerun may find older files there."""
        if date is None or self._latest_run is None:
            return
        highest, run = self._latest_run
        is_earlier = number > highest and date < run
        # Nobody has left a file that has only just come, in place of those of this run.
        is_new = number not in self._listed_at_start
        if (number < highest and date > run) or (
            is_earlier and is_new and self.members.is_removed(highest)
        ):
            self._is_replaced = True
            raise replaced(self.path)
        if is_earlier:
            raise DamagedError(
                f"{self.path} has files from an earlier run, which are left out unless the new run "
                "writes them again."
            )


def _may_reopen(member: StoreCatalog) -> bool:
    software = (member.root().text("software") or "").lower()
    # openpmd-api writes a text format whole, and closes it, at each flush.
    return member.format in TEXT_FORMATS or not software.startswith(_CLOSE_ONCE)


def _date_of(root: Root) -> datetime | None:
    try:
        return datetime.strptime(root.text("date") or "", "%Y-%m-%d %H:%M:%S %z")
    except ValueError:
        return None
