"""The members of a file-based series. Each is looked at only when it is needed."""

import os

from ..errors import UNREADABLE, DamagedError, ReplacedError
from ..problems import Problem, grouped
from ..sources.cache import Cache
from ..sources.identity import Stamp, stamp_of
from ..sources.paths import exists, is_folder
from ..standard.root import Root
from ..storage.bp.store import folder_sizes
from ..storage.detect import release, store_stamp
from .catalog import Catalog
from .member import MemberRecipe, open_member, require_whole_member
from .member_files import MemberFiles
from .pattern import Pattern
from .recipe import Recipe
from .state_file import recorded_circumference
from .store_catalog import StoreCatalog


class FileCatalog(Catalog):
    members: MemberFiles

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self.path = pattern, pattern.path
        self.members = MemberFiles(pattern)
        self.numbers, self.written = self.members.numbers, self.members.written
        self._whole: set[int] = set()
        self._faults: dict[int, str] = {}
        self._opened: Cache[int, StoreCatalog] = Cache(4)
        self._list()

    def _list(self) -> None:
        self.members.list_new()

    def __contains__(self, number: int) -> bool:
        return number in self.members.names

    def fault(self, number: int) -> str | None:
        if number not in self._whole and number not in self._faults:
            try:
                self._require_whole(number)
                self._whole.add(number)
            except UNREADABLE as error:
                self._faults[number] = str(error)
                self.members.expect_changes(number)
        return self._faults.get(number)

    def _require_whole(self, number: int) -> None:
        path, is_unsettled = self.members.path(number), self.members.is_unsettled(number)
        is_confirmed = not is_unsettled and self.members.confirm(number)
        if not (is_confirmed or exists(path)):
            raise DamagedError(f"{path} was removed after the series was opened. Restore it.")
        stamp = store_stamp(path) if is_unsettled else self.members.stamp(number)
        self._opened.discard(number)
        try:
            member = self._inspect(number, stamp)
            if stamp is None or not stamp.has_same_bytes(store_stamp(path)):
                raise ReplacedError(f"{path} was written to while it was read. Open it again.")
        except ReplacedError as error:
            if not is_unsettled:
                raise
            self.members.require_same_run()
            raise DamagedError(f"{path} is still being written. Wait for the run.") from error
        if is_unsettled:
            self.members.settle(number, stamp)
        if member is not None:
            self._opened.put(number, member)

    def _inspect(self, number: int, stamp: Stamp | None) -> StoreCatalog | None:
        """Raise unless the member can be used. Returns its catalog if that took opening it."""
        return require_whole_member(self.members.path(number), number, stamp)

    def may_heal(self, number: int) -> bool:
        return True

    def recipe(self, number: int) -> Recipe:
        fault = self.fault(number)
        if fault:
            raise DamagedError(f"Iteration {number} of {self.path} is unreadable: {fault}")
        path, stamp = self.members.path(number), self.members.stamp(number)
        return MemberRecipe(path, stamp, number, self._opened.get(number))

    def recorded_circumference(self) -> float | None:
        return recorded_circumference(self.pattern)

    def problems(self) -> list[Problem]:
        found = grouped("unreadable", sorted(self._faults.items()))
        for name, number in self.members.twins.items():
            message = (
                f"{name} is left out: it has the same iteration number as "
                f"{self.members.names[number]}. State the padding, as in %06T, to choose."
            )
            found.append(Problem("unreadable", message))
        return found

    def require_current(self) -> None:
        self.members.require_same_run()

    def refresh(self) -> None:
        self.require_current()
        self._faults.clear()
        self._list()

    def _first_member(self) -> StoreCatalog:
        cause = "no file matches it"
        for number in self.numbers:
            fault = self.fault(number)
            if fault is not None:
                cause = fault
                continue
            path, stamp = self.members.path(number), self.members.stamp(number)
            try:
                return self._opened.get(number) or self._opened.put(
                    number, open_member(path, stamp)
                )
            except UNREADABLE as error:
                cause = str(error)
        raise DamagedError(f"No file of {self.path} can be read: {cause}")

    def root(self) -> Root:
        return self._first_member().root()

    def files(self) -> list[str]:
        return [self.members.path(number) for number in self.numbers]

    def sizes(self) -> tuple[int, int | None]:
        data, metadata = 0, None
        for path in self.files():
            if is_folder(path):
                sizes = folder_sizes(path)
                data, metadata = data + sizes[0], (metadata or 0) + sizes[1]
            else:
                stamp = stamp_of(path)
                if stamp:
                    data += stamp.size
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
