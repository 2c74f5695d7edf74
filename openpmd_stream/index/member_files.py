"""The files of a file-based series, and whether each is still the one that was listed."""

import bisect
import functools
import itertools
import time
from collections.abc import Iterable

from ..errors import UNREADABLE, AccessError
from ..sources.ahead import map_ahead
from ..sources.identity import FileStat, replaced, stat_of
from ..sources.paths import exists, is_regular, join, names_in
from ..storage.detect import is_being_written, store_stat
from .pattern import Pattern

# A folder's time stamp can be this coarse, so a younger one does not prove that nothing came.
_STAT_SECONDS = 2.5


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
        self.hidden_names: set[str] = set()
        self._stats: dict[int, FileStat | None] = {}
        # Files that this run is still expected to write to.
        self._unsettled: set[int] = set()
        # Files that were found missing. They are looked at again when their names come back.
        self._removed: set[int] = set()
        self._folder: FileStat | None = None
        self._listed_at: int | None = None

    def path(self, number: int) -> str:
        return join(self.pattern.folder, self.names[number])

    def stat(self, number: int) -> FileStat | None:
        return self._stats[number]

    def list_new(self) -> list[int]:
        """Add the files that have appeared, and return their numbers."""
        folder = stat_of(self.pattern.folder)
        if folder is None or folder.changed == self._listed_at:
            return []
        listed = set(names_in(self.pattern.folder))
        self._note_removals(listed)
        self.hidden_names = {name for name in listed if name.startswith(".")}
        names, twins = self._new_names(listed)
        stats, unsettled = self._first_look(names)
        # With none of its files left, only the numbers can show that the run goes on.
        is_emptied = bool(names) and not self._has_survivor()
        if is_emptied and min(names) < self._settled(reversed(self.numbers), 1)[0]:
            raise replaced(self.pattern.path)
        self.names |= names
        self.twins |= twins
        self._stats |= stats
        self._unsettled |= unsettled
        self.written += sorted(names)
        for number in sorted(names):
            bisect.insort(self.numbers, number)
        is_old = time.time() - folder.changed / 1e9 > _STAT_SECONDS
        self._folder, self._listed_at = folder, folder.changed if is_old else None
        return sorted(names)

    def _note_removals(self, listed: set[str]) -> None:
        """Raises if a removed file has come back with other bytes."""
        gone = {number for number, name in self.names.items() if name not in listed}
        for number in self._removed - gone - self._unsettled:
            self._stat_if_unchanged(number)
        self._removed |= gone - self._unsettled

    def _new_names(self, listed: set[str]) -> tuple[dict[int, str], dict[str, int]]:
        names: dict[int, str] = {}
        twins: dict[str, int] = {}
        for name in sorted(listed.difference(self.names.values(), self.twins)):
            number = self.pattern.number_in(name)
            if number is None:
                continue
            if number in self.names or number in names:
                twins[name] = number
            else:
                names[number] = name
        return names, twins

    def _first_look(self, names: dict[int, str]) -> tuple[dict[int, FileStat | None], set[int]]:
        """The stat of each file, and which of them a writer still has open."""
        paths = {number: join(self.pattern.folder, name) for number, name in names.items()}
        stats = dict(zip(paths, map_ahead(_stat_if_accessible, paths.values()), strict=True))
        known = {number: stat for number, stat in stats.items() if stat and stat.size}
        unsettled = stats.keys() - known.keys()
        # Open files are the ones written last, so the search ends at the first that is closed.
        for number in sorted(known, key=lambda n: (known[n].modified, n), reverse=True):
            if _is_settled(paths[number], known[number]):
                break
            unsettled.add(number)
        return stats, unsettled

    def unmatched_names(self) -> list[str]:
        """Files that only their padding keeps out of the series."""
        return sorted(self.pattern.existing().keys() - {*self.names.values(), *self.twins})

    def expect_changes(self, number: int) -> None:
        """Nothing of this file was used, so what this run still writes to it will be accepted."""
        self._unsettled.add(number)

    def is_unsettled(self, number: int) -> bool:
        return number in self._unsettled

    def settle(self, number: int, stat: FileStat | None) -> None:
        """The file was found whole under this stat, and must not change from now on."""
        self.require_same_run()
        self._stats[number] = stat
        self._unsettled.discard(number)
        self._removed.discard(number)

    def confirm(self, number: int) -> bool:
        """Raise if the file was written again. False if it was only tidied away."""
        now = self._stat_if_unchanged(number)
        if now is None:
            self.require_same_run()
        else:
            self._stats[number] = now  # new permissions excuse one change of its time, not all
        return now is not None

    def is_removed(self, number: int) -> bool:
        """Whether a file that was listed is no longer there, or is being deleted right now."""
        path, known = self.path(number), self._stats[number]
        if not exists(path):
            return True
        if known is None or number in self._unsettled:
            return False
        # A BP folder goes one file at a time, and what is left of it is not written to.
        now = store_stat(path)
        if now is None:
            return True
        is_part = now.size < known.size and now.modified <= known.modified
        return is_part and not is_regular(path) and not exists(join(path, "data.0"))

    def is_there(self, number: int) -> bool:
        """Unlike `is_removed`, it makes no request for a file that was found missing before."""
        if number not in self._removed and self.is_removed(number):
            self._removed.add(number)
        return number not in self._removed

    def _stat_if_unchanged(self, number: int) -> FileStat | None:
        """None if the file was removed. Raises if it was written again."""
        known, now = self._stats[number], store_stat(self.path(number))
        if known is not None and known.has_same_bytes(now):
            self._removed.discard(number)
            return now
        if now is not None and not self.is_removed(number):
            raise replaced(self.pattern.path)
        self._removed.add(number)
        return None

    def require_same_run(self) -> None:
        """Deleting files, as people do to stay within a quota, makes no new run."""
        self._has_survivor()

    def _has_survivor(self) -> bool:
        """Whether a settled file is left, or there never was one. Raises for another run.

        A rerun begins by writing the first file again, and a restart ends with the last.
        """
        is_there = functools.cache(lambda number: self._stat_if_unchanged(number) is not None)
        ends = [*self._settled(self.numbers, 1), *self._settled(reversed(self.numbers), 2)]
        if sum(map(is_there, ends)) == len(ends):
            return True
        survivors: list[int] = []
        for numbers, count in (self.numbers, 1), (reversed(self.numbers), 2):
            kept = (n for n in numbers if n not in self._removed and n not in self._unsettled)
            survivors += itertools.islice(filter(is_there, kept), count)
        if not survivors:
            now = stat_of(self.pattern.folder)
            if now is None or (self._folder is not None and self._folder.is_other_file(now)):
                raise replaced(self.pattern.path)
        return bool(survivors)

    def _settled(self, numbers: Iterable[int], count: int) -> list[int]:
        settled = (number for number in numbers if number not in self._unsettled)
        return list(itertools.islice(settled, count))


def _stat_if_accessible(path: str) -> FileStat | None:
    try:
        return store_stat(path)
    except AccessError:  # it is raised again when this file is needed
        return None


def _is_settled(path: str, stat: FileStat) -> bool:
    try:
        return not is_being_written(path) and stat.has_same_bytes(store_stat(path))
    except AccessError:
        return False
    except UNREADABLE:
        return True
