"""The members of a file-based series. Each is looked at only when it is needed."""

import bisect
import os
import time
from datetime import datetime

from ..errors import DamagedError, Error, ReplacedError
from ..storage.base import Array
from ..storage.bp.store import folder_sizes
from ..storage.cache import Cache
from ..storage.detect import open_store, release, require_finished
from .catalog import Catalog, replaced
from .content import Content
from .pattern import Pattern
from .problems import Problem, ProblemLog, grouped
from .recipe import Recipe, StepRecipe
from .root import Root
from .store_catalog import StoreCatalog

# A folder's time stamp can be this coarse, so a younger one does not prove that nothing came.
_STAMP_SECONDS = 2.5


class MemberRecipe:
    def __init__(self, path: str, number: int, opened: StoreCatalog | None = None) -> None:
        self._path, self.number, self._opened = path, number, opened
        self._inner: StepRecipe | None = None

    def portable(self) -> "MemberRecipe":
        return MemberRecipe(self._path, self.number)

    def _open(self) -> tuple[StoreCatalog, StepRecipe]:
        member = self._opened = self._opened or StoreCatalog(open_store(self._path))
        self._inner = self._inner or member.recipe(_inner_number(member, self.number))
        return member, self._inner

    def peek(self, path: str) -> Array | bool:
        member, inner = self._open()
        is_usual = member.numbers == [self.number] and not member.store.repair
        return is_usual and inner.peek(path)

    def load(self, log: ProblemLog) -> Content:
        member, inner = self._open()
        if inner.number != self.number:
            log.add("repaired", "the file holds another number than its name has.", self.number)
        if others := [number for number in member.numbers if number != inner.number]:
            message = f"{self._path} also holds iterations that its name hides. Open it on its own."
            log.add("unreadable", message)
            log.announce([Problem("unreadable", message, tuple(others))])
        if member.store.repair:
            log.add("repaired", member.store.repair, self.number)
        return inner._replace(number=self.number).load(log)


def require_whole_member(path: str, number: int) -> StoreCatalog | None:
    """Raise unless a cheap look finds it whole. Returns its catalog if that took opening it."""
    if (store := require_finished(path)) is None:
        return None
    _inner_number(member := StoreCatalog(store), number)
    return member


def _inner_number(member: StoreCatalog, number: int) -> int:
    """Which of the member's iterations is meant. Raises unless all of the member is there."""
    if lost := [problem for problem in member.problems() if problem.kind == "unreadable"]:
        raise DamagedError(lost[0].message)
    if number in member:
        return number
    if len(member.numbers) == 1:
        return member.numbers[0]
    raise DamagedError(
        f"{member.path} does not hold iteration {number}, as its name says. Open it on its own."
    )


class FileCatalog(Catalog):
    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self.path = pattern, pattern.path
        self.numbers, self.written = [], []
        self._names: dict[int, str] = {}
        self._twins: dict[str, int] = {}
        self._faults: dict[int, str | None] = {}
        self._faulty: set[int] = set()
        self._opened: Cache[int, StoreCatalog] = Cache(4)
        self._folder_stamp: int | None = None
        # The first and the latest files that were looked at. A new run or a restart rewrites one.
        self._witnesses: dict[int, tuple[int, ...] | None] = {}
        # Only a follower compares runs: the highest number that was read, and its run's start.
        self.one_run = False
        self._latest_run: tuple[int, datetime] | None = None
        self._list()

    def _list(self) -> None:
        try:
            stamp = os.stat(self.pattern.folder).st_mtime_ns
            if stamp == self._folder_stamp:
                return
            names = set(os.listdir(self.pattern.folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise DamagedError(
                f"{self.pattern.folder} cannot be listed: {error.strerror}. Check its permissions."
            ) from error
        self._folder_stamp = stamp if time.time() - stamp / 1e9 > _STAMP_SECONDS else None
        new = []
        for name in sorted(names.difference(self._names.values(), self._twins)):
            if (number := self.pattern.number_in(name)) is None:
                continue
            if number not in self._names:
                self._names[number] = name
                new.append(number)
            else:
                self._twins[name] = number
        self.written += sorted(new)
        for number in sorted(new):
            bisect.insort(self.numbers, number)

    def member_path(self, number: int) -> str:
        return os.path.join(self.pattern.folder, self._names[number])

    def __contains__(self, number: int) -> bool:
        return number in self._names

    def fault(self, number: int) -> str | None:
        if number not in self._faults:
            self._faults[number] = self._check(number)
        return self._faults[number]

    def _check(self, number: int) -> str | None:
        path = self.member_path(number)
        self._opened.discard(number)
        try:
            if (member := require_whole_member(path, number)) is not None:
                self._opened.put(number, member)
            if self.one_run:
                self._require_current_run(number)
        except ReplacedError:
            raise
        except Error as error:
            self._faulty.add(number)
            return str(error)
        if len(self._witnesses) > 2:
            del self._witnesses[sorted(self._witnesses)[1]]
        self._witnesses[number] = _identity(path)
        return None

    def _require_current_run(self, number: int) -> None:
        """A run stamps all its files with one date. A rerun may find older ones there."""
        try:
            date = datetime.strptime(
                self._member(number).root().text("date") or "", "%Y-%m-%d %H:%M:%S %z"
            )
        except ValueError:
            return
        highest, run = self._latest_run or (number, date)
        if number < highest and date > run:
            raise replaced(self.path)
        if number > highest and date < run:
            raise DamagedError(
                f"{self.path} has files from an earlier run, which are left out unless the new run "
                "writes them again."
            )
        if number >= highest:
            self._latest_run = number, date

    def may_heal(self, number: int) -> bool:
        return True

    def recipe(self, number: int) -> Recipe:
        if fault := self.fault(number):
            raise DamagedError(f"Iteration {number} of {self.path} is unreadable: {fault}")
        return MemberRecipe(self.member_path(number), number, self._opened.get(number))

    def unmatched_names(self) -> list[str]:
        """Files that only their padding keeps out of the series."""
        return sorted(self.pattern.existing().keys() - self._names.values() - self._twins.keys())

    def problems(self) -> list[Problem]:
        faults = [(number, self._faults.get(number)) for number in sorted(self._faulty)]
        found = grouped("unreadable", [(number, fault) for number, fault in faults if fault])
        for name, number in self._twins.items():
            message = (
                f"{name} is left out: it has the same iteration number as {self._names[number]}. "
                "State the padding, as in %06T, to choose."
            )
            found.append(Problem("unreadable", message))
        return found

    def refresh(self) -> None:
        for number in self._faulty:
            self._faults.pop(number, None)
        self._faulty.clear()
        self._list()
        now = {number: _identity(self.member_path(number)) for number in self._witnesses}
        # Some files may have been tidied away; one that differs was written anew.
        rewritten = any(now[number] not in (old, None) for number, old in self._witnesses.items())
        if rewritten or (now and not any(now.values())):
            raise replaced(self.path)

    def _member(self, number: int) -> StoreCatalog:
        return self._opened.get(number) or self._opened.put(
            number, StoreCatalog(open_store(self.member_path(number)))
        )

    def _first_member(self) -> StoreCatalog:
        cause = "no file matches it"
        for number in self.numbers:
            try:
                if (fault := self.fault(number)) is None:
                    return self._member(number)
                cause = fault
            except Error as error:
                cause = str(error)
        raise DamagedError(f"No file of {self.path} can be read: {cause}")

    def root(self) -> Root:
        return self._first_member().root()

    def files(self) -> list[str]:
        return [self.member_path(number) for number in self.numbers]

    def sizes(self) -> tuple[int, int | None]:
        data, metadata = 0, None
        for path in self.files():
            if os.path.isdir(path):
                sizes = folder_sizes(path)
                data, metadata = data + sizes[0], (metadata or 0) + sizes[1]
            elif os.path.exists(path):
                data += os.path.getsize(path)
        return data, metadata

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
        return not self.numbers or self.fault(self.numbers[-1]) is None


def _identity(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(os.path.join(path, "md.0") if os.path.isdir(path) else path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
