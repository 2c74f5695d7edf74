"""Leave a series to the real library once the script also opens it for writing.

What then happens rests on the real reader's state: HDF5 refuses to write a file that it has open,
shares unfinished files within a process, and openpmd-api keeps all attributes in memory.
"""

import os
import sys
import weakref
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from ...errors import DestinationError
from ...guarding import open_series
from ...guarding.options import planned_engine
from ...guarding.target import api_pattern
from ...real_api import real_openpmd_api

api = real_openpmd_api()

# Python's audit events that take a file's name away, and how many of their arguments are paths.
_REMOVALS = {"os.remove": 1, "os.rename": 2, "shutil.rmtree": 1}


class Handover:
    """Every object of a series holds it, as each of openpmd-api's keeps its series open."""

    def __init__(self, given: str, path: str, access: Any, options: Any) -> None:
        """`given` is how the script spelled the absolute `path`."""
        self._arguments = given, path, access, options
        self._given, self._path, self._access, self._options = self._arguments
        self._id_at_open = open_series.file_id(path)
        # The real Series, from the handover until it is closed.
        self.series: Any = None
        # The iterations whose files openpmd-api would have open by now.
        self.open_iterations: set[int] = set()
        self.has_given_iterations = False
        # Of the path that the script asked for, if that was redirected.
        self.redirected: Handover | None = None
        open_series.readers.add(self)
        if self._id_at_open and planned_engine(path, {}) is None:
            _of_single_files.add(self)
            _watch_removals()

    def __reduce__(self) -> tuple[Any, ...]:
        return Handover, self._arguments

    @cached_property
    def files(self) -> open_series.Files | None:
        return open_series.files_read(self._path)

    def join_open_writers(self) -> None:
        if self.redirected is not None:
            with suppress(api.Error, RuntimeError):  # it is not what we are to read
                self.redirected.join_open_writers()
        if open_series.is_being_written(self):
            self._open_real()

    def make_way(self, appending: bool) -> None:
        assert self.files is not None
        path = self.files.path
        is_one_bp = planned_engine(path, {}) is not None and api_pattern(path) is None
        # An append keeps the bytes that we read, and such a series may be too large for the other.
        if self.series is not None or (appending and is_one_bp):
            return
        if self._id_at_open not in ("", open_series.file_id(self._path)):
            return  # the file that we read has been moved away
        try:
            self._open_real()
        except Exception as error:
            if open_series.Files(path).ids():
                raise DestinationError(
                    f"{path} is open for reading, so it is not opened for writing. Only "
                    f"openpmd-api can do both, and it cannot read this series: {error}\n"
                    "Write to another path."
                ) from error

    def before_removal(self, paths: list[str]) -> None:
        """The real reader goes on with the file that it has opened, where ours would raise."""
        files = self.files
        if self.series is None and files is not None:
            with suppress(Exception):  # the removal is the script's business
                if files.lie_in(paths) and files.ids() == {self._id_at_open}:
                    self._open_real()

    def _open_real(self) -> None:
        assert self.files is not None
        path = self.files.path
        spelling = self._given if os.path.abspath(self._given) == path else path
        # A new linear reader could not go to where the script's loop is.
        access = api.Access.read_only if self.has_given_iterations else self._access
        series = api.Series(spelling, access, self._options)
        for number in self.open_iterations:
            with suppress(IndexError):  # it has dropped that iteration
                series.iterations[number].open()
        self.series = series

    def close(self) -> None:
        open_series.readers.discard(self)
        _of_single_files.discard(self)
        series, self.series = self.series, None
        if series is not None:
            series.close()
        if self.redirected is not None:
            self.redirected.close()


# Only these keep their values in openpmd-api. It opens members and BP's data files when it reads.
_of_single_files: weakref.WeakSet[Handover] = weakref.WeakSet()


@cache
def _watch_removals() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _REMOVALS and _of_single_files:
            paths = list(map(os.fsdecode, arguments[: _REMOVALS[event]]))
            for handover in list(_of_single_files):
                handover.before_removal(paths)

    sys.addaudithook(hook)
