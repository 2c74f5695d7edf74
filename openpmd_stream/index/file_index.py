"""The members of a file-based series. Each is looked at only when it is needed."""

import itertools
import os
from collections.abc import Collection, Generator, Iterable, Sequence
from contextlib import closing, suppress
from typing import Any, cast

from ..errors import UNREADABLE, DamagedError, ReplacedError, UnfinishedError
from ..problems import Problem, grouped
from ..sources.ahead import map_ahead
from ..sources.cache import Cache
from ..sources.descriptors import our_share
from ..sources.identity import FileStat, replaced, stat_of
from ..sources.paths import exists, look_afresh
from ..standard.root import Root
from ..storage.bp.store import folder_sizes
from ..storage.detect import is_open_hdf5, release, store_stat
from ..storage.formats import FILE_SUFFIXES, HDF5_SUFFIXES
from ..storage.layout import Layout
from ..storage.matcher import knows_layouts
from .base import Matched, SeriesIndex, in_batches, total_sizes
from .leftovers import Leftovers
from .member import (
    Inspected,
    MemberLayouts,
    MemberReference,
    open_member,
    open_member_left_open,
    require_whole_member,
)
from .member_files import MemberFiles
from .pattern import Pattern, recorded_circumference
from .reference import Reference, StepReference
from .store_index import StoreIndex
from .store_problems import LEFT_OPEN

# That are open while it is read, if it is a BP5 folder.
_FILES_IN_A_MEMBER = 4


class FileIndex(SeriesIndex):
    members: MemberFiles
    _is_thorough = _was_asked = False

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self.path = pattern, pattern.path
        self.members = MemberFiles(pattern)
        self.numbers, self.written = self.members.numbers, self.members.written
        self._leftovers = Leftovers(self.members)
        # Whether a file's date has shown that a new run writes here.
        self._is_replaced = False
        self._whole: set[int] = set()
        # Those of them of which only some data files were looked at.
        self._glanced_at: set[int] = set()
        self._faults: dict[int, str] = {}
        self._partly_lost: dict[int, str] = {}
        # Finished files that were removed before anything was read from them.
        self._lost: set[int] = set()
        # HDF5 files that are read although their writer has not closed them, as they were then.
        self._left_open: dict[int, FileStat] = {}
        self._opened: Cache[int, StoreIndex] = Cache(4)
        self._is_hdf5 = self.path.endswith(HDF5_SUFFIXES)
        self._layouts = MemberLayouts(self._is_hdf5)
        self._list()

    def _list(self) -> None:
        self.members.list_new()

    def __contains__(self, number: int) -> bool:
        return number in self.members.names

    def fault(self, number: int) -> str | None:
        self._look_at(number)
        return self._faults.get(number)

    def _look_at(self, number: int) -> StoreIndex | None:
        """Find out once whether the member is whole. Returns its index if that opened it."""
        if number in self._whole or number in self._faults or number in self._left_open:
            return None
        if number in self._leftovers.found:
            self._faults[number] = self._leftover_cause()
            return None
        try:
            member = self._require_whole(number)
        except UNREADABLE as error:
            if not self.members.is_unsettled(number) and self.members.is_removed(number):
                self._lost.add(number)
            self.members.expect_changes(number)
            member = self._read_as_it_is(number) if isinstance(error, UnfinishedError) else None
            if member is None:
                is_leftover = number in self._leftovers.found
                self._faults[number] = self._leftover_cause() if is_leftover else str(error)
            return member
        if member is not None and member.has_skipped_files:
            self._glanced_at.add(number)
        for problem in member.partial_losses() if member else ():
            self._partly_lost[number] = problem.message
        self._whole.add(number)
        self._lost.discard(number)
        return None if member is None else self._opened.put(number, member)

    def _leftover_cause(self) -> str:
        first = self._leftovers.first_file()
        assert first is not None
        return first.cause

    def is_leftover(self, number: int) -> bool:
        return self.fault(number) is not None and number in self._leftovers.found

    def leftovers(self) -> Collection[int]:
        if self._leftovers.are_likely():
            for _ in self.faults(self.numbers):
                pass
        return set(self._leftovers.found)

    def _read_as_it_is(self, number: int) -> StoreIndex | None:
        """Some writers never close their HDF5 files, and nothing tells those from running ones."""
        path = self.members.path(number)
        with suppress(*UNREADABLE, ReplacedError):
            stat = store_stat(path)
            if stat is not None and is_open_hdf5(path):
                member = open_member_left_open(path, number, stat)
                self._leftovers.refuse(number, member.root(), stat)
                self._left_open[number] = stat
                return self._opened.put(number, member)
        return None

    def match(
        self, numbers: Sequence[int], attributes: bool, paths: Collection[str] = ()
    ) -> list[StepReference | None]:
        members, wanted = self.members, None if attributes else tuple(sorted(paths))
        has_layouts = wanted != () if self._is_hdf5 else not self.path.endswith(FILE_SUFFIXES)
        if not has_layouts or self._layouts.pauses(len(numbers)):
            return [None] * len(numbers)
        is_first, self._was_asked = not self._was_asked, True
        if is_first and len(numbers) == 1 and not knows_layouts():
            return [None]  # it may be the only one, and learning would read it twice

        def open_whole(number: int) -> StoreIndex:
            member = self._look_at(number) or self._opened.get(number)
            if number not in self._whole:
                raise DamagedError("only a whole member gives a layout")
            return member or self._reopen(number)

        def path_of(number: int) -> str | None:
            return members.path(number) if self._may_match(number) else None

        steps = self._layouts.match(numbers, path_of, members.stat, open_whole, wanted)
        found: list[StepReference | None] = []
        is_ours: dict[Layout, bool] = {}
        for number, step in zip(numbers, steps, strict=False):
            if step is not None and step.layout not in is_ours:
                is_ours[step.layout] = self._leftovers.is_of_this_run(step.layout.root)
            stat = members.stat(number)
            if not (step and stat and is_ours[step.layout]):
                found.append(None)
                continue
            path, root = members.path(number), step.layout.root
            member = MemberReference(path, stat, number)
            found.append(StepReference(path, number, root, step.group, (step,), member=member))
        return found

    def _may_match(self, number: int) -> bool:
        is_known = (
            number in self._faults or number in self._left_open or number in self._leftovers.found
        )
        return not is_known and self.may_look_ahead(number)

    def confirm(self, reference: StepReference, will_read: bool = True) -> bool:
        number, step = reference.number, cast(Any, reference.steps[0])
        if not step.owner.is_whole(
            step.layout, self.members.stat(number), self._is_thorough, will_read
        ):
            return False
        if step.owner.has_skipped_files:
            self._glanced_at.add(number)
        self._whole.add(number)
        return number not in self._faults

    def faults(self, numbers: Iterable[int]) -> Generator[tuple[int, str | None], None, None]:
        def look_ahead(row: Matched) -> int:
            number, matched = row
            is_whole = matched and self.confirm(matched, will_read=False)
            if not is_whole and self.may_look_ahead(number):
                self._look_at(number)
            return number

        def match_new(batch: Sequence[int]) -> list[StepReference | None]:
            new = [number for number in batch if number not in self._whole]
            found = dict(zip(new, self.match(new, attributes=False) if new else (), strict=False))
            looked_at = itertools.takewhile(lambda n: n in found or n in self._whole, batch)
            return list(map(found.get, looked_at))

        rows = in_batches(match_new, numbers)
        with closing(map_ahead(look_ahead, rows, longest_lead=self.most_open_at_once)) as seen:
            for number in seen:
                yield number, self.fault(number)

    def may_look_ahead(self, number: int) -> bool:
        """A file that is being written may well be finished when its turn comes."""
        return not self.members.is_unsettled(number)

    def most_open_at_once(self) -> int:
        return max(1, our_share() // _FILES_IN_A_MEMBER)

    def _require_whole(self, number: int) -> StoreIndex | None:
        path, is_unsettled = self.members.path(number), self.members.is_unsettled(number)
        if self.may_look_ahead(number):
            # Nearly always it is whole and as it was listed, which takes fewer requests to confirm.
            with suppress(*UNREADABLE, ReplacedError):
                member, as_read = self._inspect(number, None)
                if as_read == self.members.stat(number):
                    return member
        if not (exists(path) if is_unsettled else self.members.confirm(number)):
            raise DamagedError(_removed(path))
        stat = store_stat(path) if is_unsettled else self.members.stat(number)
        self._opened.discard(number)
        try:
            member, _ = self._inspect(number, stat)
            if stat is None or not stat.has_same_bytes(store_stat(path)):
                raise ReplacedError(f"{path} was written to while it was read. Open it again.")
        except ReplacedError as error:
            if not (is_unsettled or self.members.is_removed(number)):
                raise
            self.require_current()
            if not is_unsettled:
                raise DamagedError(_removed(path)) from None
            raise DamagedError(f"{path} is still being written. Wait for the run.") from error
        if is_unsettled:
            self.members.settle(number, stat)
        return member

    def _inspect(self, number: int, stat: FileStat | None) -> Inspected:
        """Raise unless the member can be used."""
        path = self.members.path(number)
        member, as_read = require_whole_member(path, number, stat, self._is_thorough)
        # That look does not open HDF5, which would take many times as long.
        if member is None and self._needs_date(number):
            member = open_member(path, stat or as_read)
        if member is not None:
            self._leftovers.refuse(number, member.root(), stat or as_read)
        return Inspected(member, as_read)

    def _needs_date(self, number: int) -> bool:
        return number != self.numbers[0] and self._leftovers.are_likely()

    def look_closer(self) -> None:
        self._is_thorough = True
        self.changes += bool(self._glanced_at)
        self._whole -= self._glanced_at
        self._glanced_at = set()

    def may_heal(self, number: int) -> bool:
        """A file that was finished and then removed is not waited for."""
        return number not in self._lost

    def reference(self, number: int) -> Reference:
        member = self._look_at(number) or self._opened.get(number)
        fault = self._faults.get(number)
        if fault:
            raise DamagedError(f"Iteration {number} of {self.path} is unreadable: {fault}")
        path = self.members.path(number)
        stat = self._left_open.get(number) or self.members.stat(number)
        is_dated = member is not None or number == self.numbers[0]
        first = None if is_dated else self._leftovers.first_file()
        return MemberReference(path, stat, number, member, number in self._left_open, first)

    def recorded_circumference(self) -> float | None:
        return recorded_circumference(self.pattern.state_path)

    def problems(self) -> list[Problem]:
        lost = {number: _removed(self.members.path(number)) for number in self._lost.copy()}
        left = {number: self._leftover_cause() for number in self._leftovers.found.copy()}
        causes = self._partly_lost.copy() | lost | left | self._faults.copy()
        found = grouped("unreadable", sorted(causes.items()))
        found += grouped("unfinished", [(number, LEFT_OPEN) for number in self._left_open.copy()])
        for name, number in self.members.twins.items():
            message = (
                f"{name} is left out: it has the same iteration number as "
                f"{self.members.names[number]}. State the padding, as in %06T, to choose."
            )
            found.append(Problem("unreadable", message))
        return found

    def require_current(self) -> None:
        look_afresh(self.members.pattern.folder)
        if self._is_replaced:
            raise replaced(self.path)
        self.members.require_same_run()

    def refresh(self) -> None:
        self.require_current()
        self.changes += 1
        self._faults.clear()
        self._left_open.clear()
        self._list()
        self._look_at_leftovers_again()
        if self._leftovers.has_newer_first_file() and self._whole:
            self._is_replaced = True  # what was read so far is the earlier run's
            raise replaced(self.path)

    def _look_at_leftovers_again(self) -> None:
        self._leftovers.forget_rewritten()

    def _first_member(self) -> StoreIndex:
        cause = "no file matches it"
        for number in self.numbers:
            fault = self.fault(number)
            if fault is None and not self.members.is_there(number):
                fault = _removed(self.members.path(number))
            if fault is not None:
                cause = fault
                continue
            try:
                return self._opened.get(number) or self._opened.put(number, self._reopen(number))
            except UNREADABLE as error:
                cause = str(error)
        raise DamagedError(f"No file of {self.path} can be read: {cause}")

    def _reopen(self, number: int) -> StoreIndex:
        path, stat = self.members.path(number), self._left_open.get(number)
        if stat is not None:
            return open_member_left_open(path, number, stat)
        return open_member(path, self.members.stat(number))

    def root(self) -> Root:
        return self._first_member().root()

    def files(self) -> list[str]:
        return [self.members.path(number) for number in self.numbers]

    def sizes(self) -> tuple[int, int | None]:
        own = [number for number in self.numbers if number not in self._leftovers.found]
        return total_sizes(map_ahead(_sizes_of, map(self.members.path, own)))

    def close(self) -> None:
        self._opened.clear()
        release(os.path.join(self.pattern.folder, self.pattern.prefix))

    @property
    def format(self) -> str:
        return self._first_member().format

    @property
    def encoding(self) -> str:
        return "file"

    @property
    def writer_closed(self) -> bool:
        """There is no end mark, so this only says that the newest file is finished."""
        newest = next((n for n in reversed(self.numbers) if not self.is_leftover(n)), None)
        return newest is None or (self.fault(newest) is None and newest not in self._left_open)


def _removed(path: str) -> str:
    return f"{path} was removed after the series was opened. Restore it."


def _sizes_of(path: str) -> tuple[int, int | None]:
    stat = stat_of(path)
    if stat is not None and stat.is_folder:
        return folder_sizes(path)
    return 0 if stat is None else stat.size, None
