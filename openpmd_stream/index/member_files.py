"""The files of a file-based series, and whether each is still the one that was listed."""

import bisect
import itertools
import time
from collections.abc import Iterable

from ..errors import UNREADABLE, AccessError
from ..sources.ahead import map_ahead
from ..sources.identity import Stamp, replaced, stamp_of
from ..sources.paths import join, names_in
from ..storage.detect import is_being_written, store_stamp
from .pattern import Pattern

# A folder's time stamp can be this coarse, so a younger one does not prove that nothing came.
_STAMP_SECONDS = 2.5


class MemberFiles:
    """Each file is stamped when it is listed, since a rerun may replace it before it is read."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        # The iteration numbers: ascending, and in the order in which they appeared.
        self.numbers: list[int] = []
        self.written: list[int] = []
        self.names: dict[int, str] = {}
        # Further names for a number that has one already.
        self.twins: dict[str, int] = {}
        self._stamps: dict[int, Stamp | None] = {}
        # Files that this run is still expected to write to.
        self._unsettled: set[int] = set()
        self._folder_stamp: int | None = None

    def path(self, number: int) -> str:
        return join(self.pattern.folder, self.names[number])

    def stamp(self, number: int) -> Stamp | None:
        return self._stamps[number]

    def list_new(self) -> list[int]:
        """Add the files that have appeared, and return their numbers."""
        folder = stamp_of(self.pattern.folder)
        if folder is None or folder.changed == self._folder_stamp:
            return []
        names, twins = self._new_names()
        stamps, unsettled = self._first_look(names)
        if names:
            self.require_same_run()  # or else they may be another run's
        self.names |= names
        self.twins |= twins
        self._stamps |= stamps
        self._unsettled |= unsettled
        self.written += sorted(names)
        for number in sorted(names):
            bisect.insort(self.numbers, number)
        is_old = time.time() - folder.changed / 1e9 > _STAMP_SECONDS
        self._folder_stamp = folder.changed if is_old else None
        return sorted(names)

    def _new_names(self) -> tuple[dict[int, str], dict[str, int]]:
        names: dict[int, str] = {}
        twins: dict[str, int] = {}
        listed = set(names_in(self.pattern.folder))
        for name in sorted(listed.difference(self.names.values(), self.twins)):
            number = self.pattern.number_in(name)
            if number is None:
                continue
            if number in self.names or number in names:
                twins[name] = number
            else:
                names[number] = name
        return names, twins

    def _first_look(self, names: dict[int, str]) -> tuple[dict[int, Stamp | None], set[int]]:
        """The stamp of each file, and which of them a writer still has open."""
        paths = {number: join(self.pattern.folder, name) for number, name in names.items()}
        stamps = dict(zip(paths, map_ahead(_stamp_if_accessible, paths.values()), strict=True))
        stamped = {number: stamp for number, stamp in stamps.items() if stamp and stamp.size}
        unsettled = stamps.keys() - stamped.keys()
        # Open files are the ones written last, so the search ends at the first that is closed.
        for number in sorted(stamped, key=lambda n: (stamped[n].modified, n), reverse=True):
            if _is_settled(paths[number], stamped[number]):
                break
            unsettled.add(number)
        return stamps, unsettled

    def unmatched_names(self) -> list[str]:
        """Files that only their padding keeps out of the series."""
        return sorted(self.pattern.existing().keys() - {*self.names.values(), *self.twins})

    def expect_changes(self, number: int) -> None:
        """Nothing of this file was used, so what this run still writes to it will be accepted."""
        self._unsettled.add(number)

    def is_unsettled(self, number: int) -> bool:
        return number in self._unsettled

    def settle(self, number: int, stamp: Stamp | None) -> None:
        """The file was found whole under this stamp, and must not change from now on."""
        self.require_same_run()
        self._stamps[number] = stamp
        self._unsettled.discard(number)

    def confirm(self, number: int) -> bool:
        """Raise if the file was written again. False if it was only tidied away."""
        known, now = self._stamps[number], store_stamp(self.path(number))
        if now is None:
            self.require_same_run()
        elif known is None or not known.has_same_bytes(now):
            raise replaced(self.pattern.path)
        else:
            self._stamps[number] = now  # new permissions excuse one change of its time, not all
        return now is not None

    def require_same_run(self) -> None:
        """A rerun begins by writing the first file again, and a restart ends with the last."""
        witnesses = {*self._first_settled(self.numbers, 1)}
        witnesses.update(self._first_settled(reversed(self.numbers), 2))
        survivors = 0
        for number in witnesses:
            known, now = self._stamps[number], store_stamp(self.path(number))
            if known is not None and now is not None:
                survivors += 1
                if not known.has_same_bytes(now):
                    raise replaced(self.pattern.path)
        if witnesses and not survivors:
            self._require_any_survivor()

    def _require_any_survivor(self) -> None:
        for number in self.numbers:
            known = self._stamps[number]
            if known is not None and known.has_same_bytes(store_stamp(self.path(number))):
                return
        raise replaced(self.pattern.path)

    def _first_settled(self, numbers: Iterable[int], count: int) -> list[int]:
        settled = (number for number in numbers if number not in self._unsettled)
        return list(itertools.islice(settled, count))


def _stamp_if_accessible(path: str) -> Stamp | None:
    try:
        return store_stamp(path)
    except AccessError:  # it is raised again when this file is needed
        return None


def _is_settled(path: str, stamp: Stamp) -> bool:
    try:
        return not is_being_written(path) and stamp.has_same_bytes(store_stamp(path))
    except AccessError:
        return False
    except UNREADABLE:
        return True
