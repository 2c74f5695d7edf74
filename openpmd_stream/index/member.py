"""One file of a file-based series."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from ..errors import DamagedError, ReplacedError, UnfinishedError
from ..problems import Problem, ProblemLog
from ..sources.identity import Stamp, replaced, stamp_of
from ..standard.content import Content
from ..storage.base import Array, Store
from ..storage.detect import open_store, require_finished, stamp_as_read
from .recipe import StepRecipe
from .run_dates import FirstFile
from .store_catalog import StoreCatalog


def open_member(path: str, stamp: Stamp | None) -> StoreCatalog:
    """A member is finished, so any change to it counts as a replacement."""
    return _catalog_of(open_store(path, stamp), stamp)


def _catalog_of(store: Store, stamp: Stamp | None) -> StoreCatalog:
    member = StoreCatalog(store, may_grow=False, thorough=False)
    if stamp is not None and not stamp.has_same_bytes(stamp_as_read(store.identity)):
        raise replaced(store.path)
    return member


class _LeftOpen(NamedTuple):
    """The witness of a file that was not closed, where a change is no sign of a rerun."""

    path: str
    stamp: Stamp

    def may_have_been_appended_to(self) -> bool:
        raise self.error_for_change()

    def samples_stand(self) -> bool:
        return True  # it is asked only if the size and the time of modification are the same

    def error_for_change(self) -> ReplacedError | UnfinishedError:
        now = stamp_of(self.path)
        if now is None or self.stamp.is_other_file(now):
            return replaced(self.path)
        return UnfinishedError(
            f"{self.path} was unfinished, and has been written to since. Wait for the run, then "
            "refresh the series or open it again."
        )


def open_member_left_open(path: str, number: int, stamp: Stamp) -> StoreCatalog:
    """An HDF5 file that its writer has not closed, for as long as it stays as it was at `stamp`."""
    witness = _LeftOpen(path, stamp)
    try:
        member = open_member(path, stamp)
    except ReplacedError:
        raise witness.error_for_change() from None
    member.store.identity.witness = witness
    _inner_number(member, number)
    return member


class MemberRecipe:
    def __init__(
        self,
        path: str,
        stamp: Stamp | None,
        number: int,
        opened: StoreCatalog | None = None,
        is_left_open: bool = False,
        first: FirstFile | None = None,
    ) -> None:
        """`first` is given if the file has yet to show that it is no leftover."""
        self._path, self._stamp, self.number, self._opened = path, stamp, number, opened
        self._is_left_open, self._first = is_left_open, first
        self._inner: StepRecipe | None = None
        self._is_usual: bool | None = None

    @property
    def revision(self) -> int:
        return self._stamp.modified if self._stamp else 0

    def portable(self) -> "MemberRecipe":
        return MemberRecipe(
            self._path, self._stamp, self.number, None, self._is_left_open, self._first
        )

    def _open(self) -> tuple[StoreCatalog, StepRecipe]:
        if self._opened is None and self._is_left_open:
            assert self._stamp is not None
            self._opened = open_member_left_open(self._path, self.number, self._stamp)
        if self._opened is None:
            self._opened = open_member(self._path, self._stamp)
        if self._inner is None:
            if self._first is not None:
                self._first.refuse_leftover(self._opened.root(), self._stamp)
            self._inner = self._opened.recipe(_inner_number(self._opened, self.number))
        return self._opened, self._inner

    def peek(self, path: str) -> Array | bool:
        member, inner = self._open()
        if self._is_usual is None:
            self._is_usual = list(member.numbers) == [self.number] and not member.problems()
        return self._is_usual and inner.peek(path)

    @contextmanager
    def fetched_ahead(self) -> Iterator[None]:
        if self._is_left_open:
            self._open()
        store = self._opened.store if self._opened else open_store(self._path, self._stamp)
        with store.step(0).fetched_ahead("") if len(store) else nullcontext():
            self._opened = self._opened or _catalog_of(store, self._stamp)
            yield

    def load(self, log: ProblemLog) -> Content:
        member, inner = self._open()
        if inner.number != self.number:
            log.add("repaired", "the file holds another number than its name has.", self.number)
        others = [number for number in member.numbers if number != inner.number]
        if others:
            message = f"{self._path} also holds iterations that its name hides. Open it on its own."
            log.add("unreadable", message)
            log.announce([Problem("unreadable", message, tuple(others))])
        for problem in member.problems():
            log.add(problem.kind, problem.message, self.number)
        return inner._replace(number=self.number).load(log)


class Inspected(NamedTuple):
    # Its catalog, if the look took opening it.
    member: StoreCatalog | None
    # Of the bytes that were looked at.
    stamp: Stamp | None


def require_whole_member(
    path: str, number: int, stamp: Stamp | None = None, thorough: bool = True
) -> Inspected:
    """Raise unless a cheap look finds it whole."""
    identity, store = require_finished(path, stamp)
    member = None
    if store is not None:
        member = StoreCatalog(store, may_grow=False, thorough=thorough)
        _inner_number(member, number)
    return Inspected(member, stamp_as_read(identity))


def _inner_number(member: StoreCatalog, number: int) -> int:
    """Which of the member's iterations is meant. Raises unless all of the member is there."""
    lost = [problem for problem in member.problems() if problem.kind == "unreadable"]
    if lost:
        raise DamagedError(lost[0].message)
    if number in member:
        return number
    if len(member.numbers) == 1:
        return member.numbers[0]
    raise DamagedError(
        f"{member.path} does not hold iteration {number}, as its name says. Open it on its own."
    )
