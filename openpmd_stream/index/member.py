"""One file of a file-based series."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..errors import DamagedError, ReplacedError, UnfinishedError
from ..problems import Problem, ProblemLog
from ..sources.identity import FileStat, replaced, stat_of
from ..sources.latency import LatencyMonitor
from ..standard.bookkeeping import Renumbered
from ..standard.content import Content
from ..standard.root import Root
from ..storage.base import Array, Store
from ..storage.detect import open_store, require_finished, stat_as_read
from ..storage.layout import MatchedStep
from .reference import StepReference
from .run_dates import FirstFile
from .store_index import StoreIndex


def open_member(path: str, stat: FileStat | None) -> StoreIndex:
    """A member is finished, so any change to it counts as a replacement."""
    return _index_of(open_store(path, stat), stat)


def _index_of(store: Store, stat: FileStat | None) -> StoreIndex:
    member = StoreIndex(store, may_grow=False, thorough=False)
    if stat is not None and not stat.has_same_bytes(stat_as_read(store.identity)):
        raise replaced(store.path)
    return member


class _LeftOpen(NamedTuple):
    """The fingerprint of a file that was not closed, where a change is no sign of a rerun."""

    path: str
    stat: FileStat

    def may_have_been_appended_to(self) -> bool:
        raise self.error_for_change()

    def samples_stand(self) -> bool:
        return True  # it is asked only if the size and the time of modification are the same

    def error_for_change(self) -> ReplacedError | UnfinishedError:
        now = stat_of(self.path)
        if now is None or self.stat.is_other_file(now):
            return replaced(self.path)
        return UnfinishedError(
            f"{self.path} was unfinished, and has been written to since. Wait for the run, then "
            "refresh the series or open it again."
        )


def open_member_left_open(path: str, number: int, stat: FileStat) -> StoreIndex:
    """An HDF5 file that its writer has not closed, for as long as it stays as it was at `stat`."""
    fingerprint = _LeftOpen(path, stat)
    try:
        member = open_member(path, stat)
    except ReplacedError:
        raise fingerprint.error_for_change() from None
    member.store.identity.fingerprint = fingerprint
    _inner_number(member, number)
    return member


class MemberReference:
    def __init__(
        self,
        path: str,
        stat: FileStat | None,
        number: int,
        opened: StoreIndex | None = None,
        is_left_open: bool = False,
        first: FirstFile | None = None,
        in_part: Renumbered | None = None,
    ) -> None:
        """`first` is given if the file has yet to show that it is no leftover."""
        self._path, self._stat, self.number, self._opened = path, stat, number, opened
        self._is_left_open, self._first, self._in_part = is_left_open, first, in_part
        self._number_in_name = number if in_part is None else in_part.number
        self._inner: StepReference | None = None
        self._is_usual: bool | None = None

    @property
    def revision(self) -> int:
        return self._stat.modified if self._stat else 0

    def portable(self) -> "MemberReference":
        return MemberReference(
            self._path,
            self._stat,
            self.number,
            None,
            self._is_left_open,
            self._first,
            self._in_part,
        )

    def renumbered(self, number: int, periods: int) -> "MemberReference":
        in_part = Renumbered(self.number, periods)
        return MemberReference(
            self._path, self._stat, number, self._opened, self._is_left_open, self._first, in_part
        )

    def _open(self) -> tuple[StoreIndex, StepReference]:
        if self._opened is None and self._is_left_open:
            assert self._stat is not None
            self._opened = open_member_left_open(self._path, self._number_in_name, self._stat)
        if self._opened is None:
            self._opened = open_member(self._path, self._stat)
        if self._inner is None:
            if self._first is not None:
                self._first.refuse_leftover(self._opened.root(), self._stat)
            self._inner = self._opened.reference(_inner_number(self._opened, self._number_in_name))
        return self._opened, self._inner

    def peek(self, path: str) -> Array | bool:
        member, inner = self._open()
        if self._is_usual is None:
            self._is_usual = (
                list(member.numbers) == [self._number_in_name] and not member.problems()
            )
        return self._is_usual and inner.peek(path)

    def load(self, log: ProblemLog) -> Content:
        member, inner = self._open()
        if inner.number != self._number_in_name:
            log.add("repaired", "the file holds another number than its name has.", self.number)
        others = [number for number in member.numbers if number != inner.number]
        if others:
            message = f"{self._path} also holds iterations that its name hides. Open it on its own."
            log.add("unreadable", message)
            log.announce([Problem("unreadable", message, tuple(others))])
        for problem in member.problems():
            log.add(problem.kind, problem.message, self.number)
        return inner._replace(number=self.number, in_part=self._in_part).load(log)


class Inspected(NamedTuple):
    # Its index, if the look took opening it.
    member: StoreIndex | None
    # Of the bytes that were looked at.
    stat: FileStat | None


def require_whole_member(
    path: str, number: int, stat: FileStat | None = None, thorough: bool = True
) -> Inspected:
    """Raise unless a cheap look finds it whole."""
    identity, store = require_finished(path, stat)
    member = None
    if store is not None:
        member = StoreIndex(store, may_grow=False, thorough=thorough)
        _inner_number(member, number)
    return Inspected(member, stat_as_read(identity))


def _inner_number(member: StoreIndex, number: int) -> int:
    """Which of the member's iterations is meant. Raises unless all of its metadata is there."""
    partial = member.partial_losses()
    lost = [one for one in member.problems() if one.kind == "unreadable" and one not in partial]
    if lost:
        raise DamagedError(lost[0].message)
    if number in member:
        return number
    if len(member.numbers) == 1:
        return member.numbers[0]
    raise DamagedError(
        f"{member.path} does not hold iteration {number}, as its name says. Open it on its own."
    )


class MemberLayouts:
    """Matches the members of one series. Each format's code loads only when it is needed."""

    def __init__(self, is_hdf5: bool) -> None:
        self._is_hdf5, self._latency_monitor = is_hdf5, LatencyMonitor()
        self._of_format: Any = None

    def pauses(self, count: int) -> bool:
        return bool(self._of_format and self._of_format.matcher.pauses(count))

    def match(
        self,
        numbers: Sequence[int],
        path_of: Callable[[int], str | None],
        stat_of: Callable[[int], FileStat | None],
        open_whole: Callable[[int], StoreIndex],
        wanted: tuple[str, ...] | None = None,
    ) -> list[MatchedStep | None]:
        """For the first few. The `owner` of each has yet to show that it is whole.

        `open_whole` raises unless the member is. `wanted` are the arrays that a layout must cover.
        """

        def sample(k: int) -> tuple[Store, Root]:
            member = open_whole(numbers[k])
            root = member.root()
            if list(member.numbers) != [numbers[k]] or member.problems() or root.variable_based:
                raise ValueError("its iteration is not the one that its name says")
            return member.store, root

        if self._is_hdf5:
            from ..storage.hdf5 import matching

            self._of_format = self._of_format or matching.MemberMatcher(self._latency_monitor)
            numbers = numbers[: self._of_format.batch]
            # Files that are alike have one size, and as many digits in their numbers.
            keys = [32 * stat.size + len(str(n)) if (stat := stat_of(n)) else 0 for n in numbers]
            steps = self._of_format.match(list(map(path_of, numbers)), sample, keys, wanted)
        else:
            from ..storage.members import MemberMatcher

            self._of_format = self._of_format or MemberMatcher()
            steps = self._of_format.match(list(map(path_of, numbers)), sample)
        return [
            step if step and step.number == str(number) else None
            for number, step in zip(numbers, steps, strict=False)
        ]
