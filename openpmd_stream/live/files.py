"""Look for the new iterations of a series in files, without touching it."""

import itertools
import time
from collections.abc import Iterator

from ..core.selection import Selection
from ..core.view import View
from ..errors import NotFoundError, ReplacedError, UnfinishedError, UnsupportedError
from ..index.base import SeriesIndex, paths_in
from ..index.followed_files import FollowedFiles
from ..index.locate import open_index, resolve
from ..index.pattern import Pattern
from ..problems import ProblemLog
from ..sources.folders import source_at
from ..sources.identity import FileStat
from ..sources.paths import is_regular
from ..storage.detect import store_stat
from ..storage.formats import TEXT_SUFFIXES
from .arrivals import QUICKEST_POLL, Arrivals, Ending, TimeLimit

# Where outputs come hundreds at a time, frequent looks would only hold up their delivery.
_PAUSE_IF_LAGGING = 1.0


class FileArrivals(Arrivals):
    def __init__(
        self,
        path: str,
        time_limit: TimeLimit,
        selection: Selection,
        from_newest: bool = False,
        quiet: bool = True,
        until_timeout: bool = False,
        index_cache: bool = True,
    ) -> None:
        super().__init__(path, time_limit, selection, from_newest, quiet)
        self._index_cache, self._until_timeout = index_cache, until_timeout
        self._why_not_open = ""
        # How many of the index's `written` have been looked at.
        self._position = 0
        # Unfinished files that later ones have overtaken, and files that an earlier run has left.
        self._stuck: list[int] = []
        # The files that are waited for as they were at the last look, and how many there were.
        self._awaited: dict[int, FileStat | None] = {}
        self._listed = 0
        self._last_look = time.monotonic()
        # An HDF5 file that has nothing to give yet, so that its search goes on where it was.
        self._empty: SeriesIndex | None = None
        self._growing: FileStat | None = None

    def _try_to_open(self, seconds: float) -> View | None:
        time.sleep(seconds)
        try:
            index = self._open_index()
        except (NotFoundError, UnfinishedError, ReplacedError) as error:
            self._why_not_open, self._from_newest = str(error), False  # all that comes is new
            return None
        if index.written:
            index.fault(index.written[0])  # later files are compared with the first one's run
        self._position = _newest_position(index) if self._from_newest else 0
        self._listed = len(index.parts[-1].written)
        return View(index, ProblemLog(index.path, quiet=self._quiet))

    def _open_index(self) -> SeriesIndex:
        index, self._empty = self._empty, None
        if index is None:
            for path in paths_in(resolve(self.path)):
                _refuse_text_file(path)
            index = open_index(self.path, FollowedFiles, self._index_cache, is_following=True)
        else:
            index.refresh()
        self._note_lag(index)
        if self.lags and not index.written:
            self._empty = index
            raise UnfinishedError(
                f"{index.path} is open for writing, and HDF5 has not yet written a whole iteration "
                "with its number. If the run was killed, `open` and `convert` search for more."
            )
        return index

    def _note_lag(self, index: SeriesIndex) -> None:
        """While an HDF5 file grows, its run goes on, although nothing may arrive."""
        last = index.parts[-1]
        self.lags = (
            last.store is not None and last.store.rescued is not None and not last.writer_closed
        )
        stat = store_stat(last.path) if self.lags else None
        if stat != self._growing:
            self._time_limit.renew()
        self._growing = stat

    def _why_absent(self) -> str:
        return self._why_not_open

    def _resume(self, view: View) -> None:
        index = view.index
        has_timed_out = _has_files(index) and not index.holds_back
        if not has_timed_out:
            super()._resume(view)
        # Also while there is a backlog: the caller may have taken long over an iteration.
        pause = _PAUSE_IF_LAGGING if self.lags else QUICKEST_POLL
        if self.ended is None and time.monotonic() - self._last_look > pause:
            self._look(index)

    def _poll(self, view: View, seconds: float) -> None:
        index = view.index
        if seconds:
            time.sleep(seconds)
            self._look(index)
        self._collect(index)
        if self._ready or _has_files(index) or self._has_come_to_stop(view):
            return
        if index.writer_closed and not (self._until_timeout and index.format.startswith("bp")):
            self._finish(view, "closed")

    def _time_out(self, view: View) -> None:
        self._finish(view, "timeout")

    def _finish(self, view: View, reason: Ending) -> None:
        if view.index.holds_back:
            view.index.holds_back = False  # nothing later has come, so it is taken as it is
            self._look(view.index)
            return
        self.ended = reason
        problems = [p for p in view.index.problems() if p.kind != "unfinished"]
        view.log.announce(problems, "its problems")

    def _has_come_to_stop(self, view: View) -> bool:
        index, stop = view.index, self.selection.stop
        if stop is None or self._ready:
            return super()._has_come_to_stop(view)
        # A file need not be finished to show how far the run is.
        awaited = [*self._stuck, *index.written[self._position : self._position + 1]]
        awaited = list(itertools.filterfalse(index.is_leftover, awaited))
        return bool(awaited) and min(awaited) >= stop

    def skip(self, done: set[int]) -> None:
        """Leave out these numbers as far as they are written by now."""
        written = self.wait_for_series().index.written
        waiting = dict.fromkeys([*self._ready, *self._stuck, *written[self._position :]])
        self._stuck = [number for number in waiting if number not in done]
        self._position = len(written)
        self._ready.clear()

    def _collect(self, index: SeriesIndex) -> None:
        healed = [number for number in self._stuck if _is_final(index, number)]
        # A rerun with another output period writes new names and old ones in turn.
        for number in index.written[self._position : self._position + 1]:
            if healed and _is_final(index, number):
                healed = [one for one in healed if one < number]
        self._stuck = list(itertools.filterfalse(set(healed).__contains__, self._stuck))
        self._ready += healed
        while self._position < len(index.written):
            number = index.written[self._position]
            if _is_final(index, number):
                self._ready.append(number)
                self._position += 1
                return
            if not index.is_leftover(number):
                if not self._is_overtaken(index):
                    return
                self._look(index)  # it may have been finished just before the later one
            if not _is_final(index, number):
                self._stuck.append(number)
                self._selected = None  # a leftover does not count for `every`
                self._position += 1

    def _is_overtaken(self, index: SeriesIndex) -> bool:
        later = itertools.islice(_of_this_run(index, self._position + 1), 8)
        return any(_is_usable(index, number) for number in later)

    def _look(self, index: SeriesIndex) -> None:
        index.refresh()
        self._last_look, self._selected = time.monotonic(), None
        self._note_lag(index)
        last = index.parts[-1]
        if (members := last.members) is not None:
            # A file that is held back is no arrival, but shows that the run goes on.
            position = self._position
            stuck = itertools.filterfalse(index.is_leftover, reversed(self._stuck))
            numbers = [*itertools.islice(stuck, 1), *index.written[position : position + 1]]
            own = [number for part, number in map(index.locate, numbers) if part.members is members]
            now = {number: store_stat(members.path(number)) for number in own}
            is_written_to = any(now[n] != self._awaited.get(n, members.stat(n)) for n in now)
            if is_written_to or len(last.written) > self._listed:
                self._time_limit.renew()
                index.holds_back = True
            self._awaited, self._listed = now, len(last.written)


def _has_files(index: SeriesIndex) -> bool:
    """Whether it grows by a file for each iteration."""
    return index.parts[-1].members is not None


def _of_this_run(index: SeriesIndex, position: int) -> Iterator[int]:
    numbers = map(index.written.__getitem__, range(position, len(index.written)))
    return itertools.filterfalse(index.is_leftover, numbers)


def _is_final(index: SeriesIndex, number: int) -> bool:
    return index.fault(number) is None or not index.may_heal(number)


def _is_usable(index: SeriesIndex, number: int) -> bool:
    """Whether it is whole, or would be if its writer were known not to reopen it."""
    return index.is_held_back(number) or index.fault(number) is None


def _newest_position(index: SeriesIndex) -> int:
    positions = reversed(range(len(index.written)))
    return next((at for at in positions if _is_usable(index, index.written[at])), 0)


def _refuse_text_file(path: str) -> None:
    is_finished = is_regular(path) and source_at(path).size()
    if path.endswith(TEXT_SUFFIXES) and not (is_finished or Pattern.parse(path)):
        raise UnsupportedError(
            f"{path} cannot be read while it is written: JSON and TOML are only whole once they "
            "are closed. Have the run write file-based output (%T), HDF5 or ADIOS2."
        )
