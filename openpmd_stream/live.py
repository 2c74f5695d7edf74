"""Follow a series while a simulation writes it, by polling and without touching it."""

import numbers
import os
import time
from collections.abc import Iterator
from typing import Literal, Self

from .errors import (
    ArgumentError,
    DamagedError,
    NotFoundError,
    UnfinishedError,
    UnsupportedError,
)
from .model.catalog import Catalog
from .model.file_catalog import FileCatalog
from .model.iteration import Iteration
from .model.locate import PathLike, absolute, open_catalog, resolve
from .model.pattern import Pattern
from .model.problems import Problem, ProblemLog
from .model.selection import Selection
from .model.series import Series
from .storage.files import File, is_regular
from .storage.hdf5 import superblock

# File-change events do not cross cluster file systems, so we poll: quickly at first, and more
# gently the longer nothing has come.
_QUICKEST_POLL, _SLOWEST_POLL = 0.02, 1.0
_POLL_SHARE_OF_SILENCE = 0.01
_SINGLE_FILE_SUFFIXES = (".h5", ".hdf5", ".json", ".toml")


def follow(
    path: PathLike,
    timeout: float | None = None,
    *,
    start: int | Literal["newest"] | None = None,
    every: int = 1,
) -> "Follower":
    """Yield each iteration once, in the order written, as soon as it is complete.

    The series need not exist yet. The loop ends when the writer closes, or when nothing new has
    come for `timeout` seconds; `ended` then says which. `start` is an iteration number or "newest".
    """
    return Follower(path, timeout, start, every)


class Follower:
    """An iterator over a running series. `ended` is None, then "closed" or "timeout"."""

    def __init__(
        self,
        source: PathLike | Series,
        timeout: float | None,
        start: int | str | None = None,
        every: int = 1,
        quiet: bool = False,
    ) -> None:
        if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) >= 0):
            raise ArgumentError(f"timeout is a number of seconds or None, not {timeout!r}.")
        if isinstance(start, str) and start not in ("newest", "latest"):
            raise ArgumentError(f"start is an iteration number or 'newest', not {start!r}.")
        self._from_newest = isinstance(start, str)
        self._selection = Selection.checked(None if self._from_newest else start, None, every, None)
        self._series = source if isinstance(source, Series) else None
        self._path = source.path if isinstance(source, Series) else absolute(source)
        self._timeout, self._quiet = timeout, quiet
        self._last_news = self._last_look = time.monotonic()
        self._had_to_wait = False
        self._iterations = self._deliver()
        self.ended: Literal["closed", "timeout"] | None = None

    @property
    def problems(self) -> list[Problem]:
        """What was skipped or repaired so far."""
        return self._series._known_problems() if self._series is not None else []

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Iteration:
        return next(self._iterations)

    def close(self) -> None:
        self._iterations = iter(())
        if self._series is not None:
            self._series.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _deliver(self) -> Iterator[Iteration]:
        series, seen, outputs = self._wait_for_series(), set(), 0
        start, _, every, _ = self._selection
        for number in self._arrivals(self._first_position(series._catalog)):
            if number in seen or (start is not None and number < start):
                continue
            seen.add(number)
            outputs += 1
            if (outputs - 1) % every:
                continue
            try:
                yield series[number]
            except DamagedError as error:
                series._catalog.refresh()  # if a new run is the cause, this says so
                series._log.announce([Problem("unreadable", str(error), (number,))])

    def _first_position(self, catalog: Catalog) -> int:
        if catalog.written:
            catalog.fault(catalog.written[0])  # the first file is where a new run would show
        if not self._from_newest or self._had_to_wait:
            return 0
        positions = reversed(range(len(catalog.written)))
        return next((at for at in positions if catalog.fault(catalog.written[at]) is None), 0)

    def _pause(self) -> bool:
        """Sleep until the next poll. False if the time is up."""
        silence = time.monotonic() - self._last_news
        if self._timeout is not None and silence >= self._timeout:
            return False
        pause = min(max(_QUICKEST_POLL, silence * _POLL_SHARE_OF_SILENCE), _SLOWEST_POLL)
        time.sleep(pause if self._timeout is None else min(pause, self._timeout - silence))
        return True

    def _wait_for_series(self) -> Series:
        self._last_news = time.monotonic()
        while self._series is None:
            try:
                _refuse_single_file(resolve(self._path))
                catalog = open_catalog(self._path)
                if isinstance(catalog, FileCatalog):
                    catalog.one_run = True
                self._series = Series(catalog, ProblemLog(catalog.path, quiet=self._quiet))
            except (NotFoundError, UnfinishedError) as error:
                self._had_to_wait = True
                if not self._pause():
                    raise NotFoundError(
                        f"No series appeared at {self._path} within {self._timeout:g} s: {error}"
                    ) from error
        return self._series

    def _look(self, series: Series) -> None:
        series._catalog.refresh()
        self._last_look = time.monotonic()

    def _arrivals(self, position: int) -> Iterator[int]:
        """Iteration numbers as they are completed or lost; a restart may repeat some."""
        series = self._wait_for_series()
        catalog = series._catalog
        stuck: list[int] = []  # files that later ones have overtaken
        self._last_news = time.monotonic()
        while True:
            ready = [number for number in stuck if catalog.fault(number) is None]
            stuck = [number for number in stuck if number not in ready]
            if position < len(catalog.written):
                number = catalog.written[position]
                if catalog.fault(number) is None or not catalog.may_heal(number):
                    ready, position = [*ready, number], position + 1
                elif self._overtaken(series, position):
                    stuck, position = [*stuck, number], position + 1
                    continue
            if ready:
                yield from ready
                self._last_news = time.monotonic()
            elif catalog.writer_closed and not isinstance(catalog, FileCatalog):
                self.ended = "closed"
                break
            elif not self._pause():
                self.ended = "timeout"
                break
            # Also while there is a backlog: the caller may have taken long over an iteration.
            if not ready or time.monotonic() - self._last_look > _QUICKEST_POLL:
                self._look(series)
        series._log.announce(
            [p for p in catalog.problems() if p.kind != "unfinished"], "its problems"
        )

    def _overtaken(self, series: Series, position: int) -> bool:
        catalog = series._catalog
        if all(map(catalog.fault, catalog.written[position + 1 : position + 9])):
            return False
        self._look(series)  # it may have been finished just before the later one
        return catalog.fault(catalog.written[position]) is not None


def _refuse_single_file(path: str) -> None:
    if Pattern.parse(path) or os.path.isdir(path):
        return
    if is_regular(path):
        block = superblock.find(file := File(path))
        if file.size() and not (block and block.writer_active):
            return  # finished, so it can be read through
    elif not path.endswith(_SINGLE_FILE_SUFFIXES):
        return
    raise UnsupportedError(
        f"{path} cannot be read while it is written: group-based HDF5 and JSON are only whole once "
        "they are closed. Have the run write file-based output (%T; in ImpactX `encoding = f`), or "
        "ADIOS2 (`backend = bp4`, or `bp5` with `encoding = v`)."
    )
