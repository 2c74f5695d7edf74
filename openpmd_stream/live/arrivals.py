"""Wait for iterations, by polling and without touching the series."""

import itertools
import time
from collections import deque
from collections.abc import Iterator

from ..core.view import View
from ..errors import NotFoundError, ReplacedError, UnfinishedError, UnsupportedError
from ..index.catalog import Catalog
from ..index.followed_files import FollowedFiles
from ..index.locate import PathLike, absolute, open_catalog, resolve
from ..index.pattern import Pattern
from ..problems import ProblemLog
from ..sources.identity import Stamp
from ..sources.opening import source_at
from ..sources.paths import is_folder, is_regular
from ..storage.detect import is_being_written, store_stamp
from ..storage.formats import FILE_SUFFIXES
from .waiting import QUICKEST_POLL, Ending, Patience


class Arrivals:
    """Iteration numbers as they are completed or lost. A restart may repeat some."""

    def __init__(
        self,
        path: PathLike,
        patience: Patience,
        from_newest: bool = False,
        quiet: bool = True,
        stop: int | None = None,
        index_cache: bool = True,
        until_timeout: bool = False,
    ) -> None:
        """There is no more waiting once the run has come to the iteration `stop`."""
        self._stop, self._index_cache, self._until_timeout = stop, index_cache, until_timeout
        self._path, self._from_newest, self._quiet = absolute(path), from_newest, quiet
        self._patience = patience
        self.view: View | None = None
        self.ended: Ending | None = None
        # How many of the catalog's `written` have been looked at.
        self._position = 0
        self._ready: deque[int] = deque()
        # Unfinished files that later ones have overtaken, and files that an earlier run has left.
        self._stuck: list[int] = []
        # The files that are waited for as they were at the last look, and how many there were.
        self._awaited: dict[int, Stamp | None] = {}
        self._listed = 0
        self._last_look = time.monotonic()

    def wait_for_series(self) -> View:
        if self.view is not None:
            return self.view
        self._patience.renew()
        while True:
            try:
                _refuse_single_file(resolve(self._path))
                catalog = open_catalog(self._path, FollowedFiles, self._index_cache, thorough=True)
                break
            except (NotFoundError, UnfinishedError, ReplacedError) as error:
                self._from_newest = False  # all that comes is new
                if not self._patience.pause():
                    raise NotFoundError(
                        f"No series appeared at {self._path} within {self._patience.timeout:g} s: "
                        f"{error}"
                    ) from error
        if catalog.written:
            catalog.fault(catalog.written[0])  # later files are compared with the first one's run
        self._position = _newest_position(catalog) if self._from_newest else 0
        self._listed = len(catalog.written)
        self.view = View(catalog, ProblemLog(catalog.path, quiet=self._quiet))
        return self.view

    def wait(self) -> int | None:
        """The next number, which stays the next until it is taken. None at the end."""
        view = self.wait_for_series()
        catalog = view.catalog
        has_timed_out = catalog.members is not None and not catalog.holds_back
        if not has_timed_out:
            self._patience.renew()  # the time that the caller took is no silence
        # Also while there is a backlog: the caller may have taken long over an iteration.
        if self.ended is None and time.monotonic() - self._last_look > QUICKEST_POLL:
            self._look(catalog)
        while not self._ready and self.ended is None:
            self._collect(catalog)
            if self._has_come_to_stop(catalog):
                return None
            if not self._ready:
                self._wait_for_news(view)
        is_over = not self._ready or self._has_come_to_stop(catalog)
        return None if is_over else self._ready[0]

    def _has_come_to_stop(self, catalog: Catalog) -> bool:
        if self._stop is None:
            return False
        if self._ready:
            return self._ready[0] >= self._stop
        # A file need not be finished to show how far the run is.
        awaited = [*self._stuck, *catalog.written[self._position : self._position + 1]]
        awaited = list(itertools.filterfalse(catalog.is_leftover, awaited))
        return bool(awaited) and min(awaited) >= self._stop

    def take(self) -> None:
        self._ready.popleft()

    def skip(self, done: set[int]) -> None:
        """Leave out these numbers as far as they are written by now."""
        written = self.wait_for_series().catalog.written
        waiting = dict.fromkeys([*self._ready, *self._stuck, *written[self._position :]])
        self._stuck = [number for number in waiting if number not in done]
        self._position = len(written)
        self._ready.clear()

    def _collect(self, catalog: Catalog) -> None:
        healed = [number for number in self._stuck if _is_final(catalog, number)]
        # A rerun with another output period writes new names and old ones in turn.
        for number in catalog.written[self._position : self._position + 1]:
            if healed and _is_final(catalog, number):
                healed = [one for one in healed if one < number]
        self._stuck = list(itertools.filterfalse(set(healed).__contains__, self._stuck))
        self._ready += healed
        while self._position < len(catalog.written):
            number = catalog.written[self._position]
            if _is_final(catalog, number):
                self._ready.append(number)
                self._position += 1
                return
            if not catalog.is_leftover(number):
                if not self._is_overtaken(catalog):
                    return
                self._look(catalog)  # it may have been finished just before the later one
            if not _is_final(catalog, number):
                self._stuck.append(number)
                self._position += 1

    def _is_overtaken(self, catalog: Catalog) -> bool:
        later = itertools.islice(_of_this_run(catalog, self._position + 1), 8)
        return any(_is_usable(catalog, number) for number in later)

    def _wait_for_news(self, view: View) -> None:
        catalog = view.catalog
        has_closed = catalog.writer_closed and catalog.members is None
        if has_closed and not (self._until_timeout and catalog.format.startswith("bp")):
            self._end(view, "closed")
        elif self._patience.pause():
            self._look(catalog)
        elif catalog.holds_back:
            catalog.holds_back = False  # no later file has come, so the newest is taken as it is
            self._look(catalog)
        else:
            self._end(view, "timeout")

    def _end(self, view: View, reason: Ending) -> None:
        self.ended = reason
        problems = [p for p in view.catalog.problems() if p.kind != "unfinished"]
        view.log.announce(problems, "its problems")

    def _look(self, catalog: Catalog) -> None:
        catalog.refresh()
        self._last_look = time.monotonic()
        if catalog.members is not None:
            # A file that is held back is no arrival, but shows that the run goes on.
            members, position = catalog.members, self._position
            stuck = itertools.filterfalse(catalog.is_leftover, reversed(self._stuck))
            numbers = [*itertools.islice(stuck, 1), *catalog.written[position : position + 1]]
            now = {number: store_stamp(members.path(number)) for number in numbers}
            is_written_to = any(now[n] != self._awaited.get(n, members.stamp(n)) for n in now)
            if is_written_to or len(catalog.written) > self._listed:
                self._patience.renew()
                catalog.holds_back = True
            self._awaited, self._listed = now, len(catalog.written)


def _of_this_run(catalog: Catalog, position: int) -> Iterator[int]:
    numbers = map(catalog.written.__getitem__, range(position, len(catalog.written)))
    return itertools.filterfalse(catalog.is_leftover, numbers)


def _is_final(catalog: Catalog, number: int) -> bool:
    return catalog.fault(number) is None or not catalog.may_heal(number)


def _is_usable(catalog: Catalog, number: int) -> bool:
    """Whether it is whole, or would be if its writer were known not to reopen it."""
    if catalog.is_held_back(number):
        return True
    return catalog.fault(number) is None


def _newest_position(catalog: Catalog) -> int:
    positions = reversed(range(len(catalog.written)))
    return next((at for at in positions if _is_usable(catalog, catalog.written[at])), 0)


def _refuse_single_file(path: str) -> None:
    if Pattern.parse(path) or is_folder(path):
        return
    if is_regular(path):
        if source_at(path).size() and not is_being_written(path):
            return  # finished, so it can be read through
    elif not path.endswith(FILE_SUFFIXES):
        return
    raise UnsupportedError(
        f"{path} cannot be read while it is written: group-based HDF5 and JSON are only whole once "
        "they are closed. Have the run write file-based output (%T; in ImpactX `encoding = f`), or "
        "ADIOS2 (`backend = bp4`, or `bp5` with `encoding = v`)."
    )
