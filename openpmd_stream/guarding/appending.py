"""Appending safely: match the series that is continued, and overwrite none of its iterations.

openpmd-api cannot drop a Series. Closing or destroying one writes its root attributes, and in BP
that adds a step. So we hold on to it instead, which costs a little memory and no file handle.

openpmd-api empties the file of a file-based iteration that is asked for again. In one HDF5, JSON
or TOML file, it resets the iteration's attributes and writes over records of the same name. Only
group- and variable-based BP keep the earlier bytes, so there a repeated number is a restart.
"""

import atexit
import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import UNREADABLE, ArgumentError, DestinationError
from ..index.base import SeriesIndex
from ..index.locate import open_index
from ..index.pattern import Pattern
from ..index.store_index import StoreIndex
from ..real_api import real_openpmd_api
from ..sources.paths import is_folder, is_regular
from ..storage.detect import is_bp_folder, open_store, release
from .counter import is_appending, may_write, reported_path
from .target import (
    WriterTarget,
    api_pattern,
    is_taken,
    planned_engine,
    raw_setting,
    setting,
    with_setting,
)

openpmd_api = real_openpmd_api()


_held: dict[int, Any] = {}

_TO_CHANGE_IT = "To add to an iteration, open the series with openpmd_api.Access.read_write."
# A Series reports its backend's usual suffix, also if its name has none, or ends in ".%E".
_MAY_STAND_FOR = {".bp": ("", ".bp5", ".bp4"), ".json": ("",), ".toml": ("",)}

_ENGINE = ("adios2", "engine")


def is_unopened(series: Any) -> bool:
    """Whether `series` can still be dropped without a trace on disk."""
    if not series or len(series.iterations) > 0:
        return False
    if series.iteration_encoding == openpmd_api.Iteration_Encoding.file_based:
        return True  # it opens files only for iterations
    try:
        # The only sign that openpmd-api gives: it refuses a name once it has opened the file.
        series.name = series.name
    except Exception:
        return False
    return True


def hold(series: Any) -> None:
    _held[id(series)] = series


def let_go(series: Any) -> None:
    _held.pop(id(series), None)


@atexit.register
def _outlive_the_interpreter() -> None:
    """Python destroys even global objects as it exits, but not one with a reference to spare."""
    for series in _held.values():
        # One that has been written to since, past the guard, needs its destructor.
        if is_unopened(series):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(series))
    # Our globals may never be destroyed, since a class of openpmd-api refers to our code.
    _held.clear()


class ExistingOutput(ABC):
    @abstractmethod
    def require_new(self, number: int, series: Any) -> None:
        """Raise DestinationError if `series` would harm earlier output by writing `number`."""


class ExistingFiles(ExistingOutput):
    """The members of a file-based series."""

    def __init__(self, pattern: Pattern) -> None:
        self._pattern = pattern
        # With a plain %T, openpmd-api takes the padding from the files that are there.
        around_number = len(pattern.prefix) + len(pattern.suffix)
        widths = {len(name) - around_number for name in pattern.existing()}
        self._paddings = sorted(widths | {pattern.padding})

    def taken(self, number: int) -> list[str]:
        """It looks each time: another job may have written it, or the user moved it away."""
        patterns = (self._pattern._replace(padding=padding) for padding in self._paddings)
        return list(filter(is_taken, (pattern.member_path(number) for pattern in patterns)))

    def require_new(self, number: int, series: Any) -> None:
        for path in self.taken(number):
            raise _would_replace(path, number)


class EarlierReportedFiles(ExistingOutput):
    """The same for a Series that the user opened, whose options we cannot see."""

    def __init__(self) -> None:
        self._files: dict[Pattern, ExistingFiles] = {}

    def require_new(self, number: int, series: Any) -> None:
        # Each time, since openpmd-api follows a change of the name or of the working folder.
        pattern = api_pattern(reported_path(series, os.getcwd()))
        if pattern is None:
            return
        for path in self._taken(pattern, number):
            raise _would_replace(path, number)
        stem, dot, reported = pattern.suffix.rpartition(".")
        is_its_kind = is_bp_folder if reported == "bp" else is_regular
        for suffix in _MAY_STAND_FOR.get(dot + reported, ()):
            for path in filter(
                is_its_kind, self._taken(pattern._replace(suffix=stem + suffix), number)
            ):
                raise _would_replace(path, number)

    def _taken(self, pattern: Pattern, number: int) -> list[str]:
        if pattern not in self._files:
            self._files[pattern] = ExistingFiles(pattern)
        return self._files[pattern].taken(number)


def _would_replace(path: str, number: int) -> DestinationError:
    more = "" if is_bp_folder(path) else f" {_TO_CHANGE_IT}"  # ADIOS2 cannot
    return DestinationError(
        f"{path} exists already, and writing iteration {number} would replace it. Go on with a new "
        f"iteration, write to another folder, or move that file away.{more}"
    )


class ExistingGroups(ExistingOutput):
    """The iterations in one HDF5, JSON or TOML file."""

    def __init__(self, index: SeriesIndex) -> None:
        self._path, self._numbers = index.path, set(index.numbers)
        self._variable_based = index.encoding == "variable"

    def require_new(self, number: int, series: Any) -> None:
        writes_variables = (
            series.iteration_encoding == openpmd_api.Iteration_Encoding.variable_based
        )
        if self._numbers and (self._variable_based or writes_variables):
            raise DestinationError(
                f"{self._path} has no steps, so with variable-based encoding iteration {number} "
                "would take the place of what it holds. Write it to another file."
            )
        if number in self._numbers:
            raise DestinationError(
                f"{self._path} holds iteration {number} already, and appending would write over "
                f"it. Go on with a new iteration. {_TO_CHANGE_IT}"
            )


def earlier_output_of(series: Any) -> ExistingOutput | None:
    """For a Series that the user opened. None if it can harm nothing, or we cannot tell."""
    if series.iteration_encoding == openpmd_api.Iteration_Encoding.file_based:
        # With any access that writes, since an append is reported as Access.create.
        return EarlierReportedFiles() if may_write(series) else None
    path = reported_path(series, os.getcwd())
    if not is_appending(series) or series.backend == "ADIOS2" or not is_regular(path):
        return None
    try:
        return ExistingGroups(StoreIndex(open_store(path)))
    except UNREADABLE:
        return None
    finally:
        release(path)


def read_continued(path: str, target: WriterTarget) -> SeriesIndex:
    """The series in the one file or BP folder at `path`, if the writer's backend suits it."""
    try:
        index = open_index(path, may_search=False)
    finally:
        release(path)
    backend = "adios2" if index.format.startswith("bp") else index.format
    if backend != target.backend:
        raise ArgumentError(
            f"{path} is {index.format.upper()}, and the {target.backend} backend would write "
            f"over it. Append with options={{'backend': '{backend}'}}, or choose another name."
        )
    if index.encoding == "file":
        raise ArgumentError(
            f"{path} is one file of a file-based series. To append to that, put %T in the name."
        )
    return index


def with_stored_engine(path: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Appending with another engine than the series has would fail, and leave files in it."""
    if not is_folder(path):
        return settings
    try:
        stored = open_store(path).format
    finally:
        release(path)
    if setting(settings, *_ENGINE, "type") is None:
        return with_setting(settings, (*_ENGINE, "type"), stored)
    if planned_engine(path, settings) != stored:
        raise ArgumentError(f"{path} is {stored.upper()}, so append to it with that engine.")
    return settings


def require_steps_kept(index: SeriesIndex, settings: dict[str, Any]) -> None:
    """Two of ADIOS2's options make it cut or empty a series that it appends to."""
    if not index.format.startswith("bp"):
        return
    if setting(settings, *_ENGINE, "access_mode") not in (None, "append"):
        raise _would_drop_steps(index.path, "access_mode")
    after = raw_setting(settings, *_ENGINE, "parameters", "appendaftersteps")
    if after is None or str(after) == "-1":  # -1 stands for the last step
        return
    try:
        steps = len(open_store(index.path))
    finally:
        release(index.path)
    if not str(after).isdecimal() or int(after) < steps:
        raise _would_drop_steps(index.path, "AppendAfterSteps")


def keep_layout(series: Any, index: SeriesIndex) -> None:
    """openpmd-api would store its default paths, and so hide the earlier iterations' records."""
    root = index.root()
    meshes, particles = root.text("meshesPath"), root.text("particlesPath")
    if meshes:
        series.meshes_path = meshes
    if particles:
        series.particles_path = particles


def _would_drop_steps(path: str, option: str) -> ArgumentError:
    return ArgumentError(
        f"{path} would lose steps through the option {option}, and append=True keeps them all. "
        "Leave that option out."
    )


class AppendWatch:
    """Does nothing for a series that neither appends nor has earlier output to protect."""

    def __init__(self, series: Any, appending: bool) -> None:
        self._series, self._appending = series, appending
        self._earlier: ExistingOutput | None = None
        # A writer may ask again for the iterations that it has begun itself.
        self._own: set[int] = set(series.iterations) if appending else set()
        self._refused = False
        # True once it counts as closed, though openpmd-api was never told so.
        self.abandoned = False

    def protect(self, earlier: ExistingOutput | None) -> None:
        """From now on, a series that was created beside `earlier` counts as appending to it."""
        if earlier is not None and not self._appending:
            self._appending, self._own = True, set(self._series.iterations)
        self._earlier = earlier

    @property
    def protects(self) -> bool:
        return self._earlier is not None

    @contextmanager
    def noting_refusals(self) -> Iterator[None]:
        """Around anything that may refuse the append."""
        try:
            yield
        except Exception:
            if self._appending and is_unopened(self._series):
                self._refused = True
                hold(self._series)
            raise

    @contextmanager
    def request(self, index: Any) -> Iterator[None]:
        """Around a request for an iteration."""
        if not self._appending:
            yield
            return
        if self.abandoned:
            raise ArgumentError(f"The series {self._series.name} is closed. Open it again.")
        with self.noting_refusals():
            number = int(index)
            if self._earlier is not None and number not in self._own:
                self._earlier.require_new(number, self._series)
            yield
        self._own.add(number)
        let_go(self._series)

    def postpones_flush(self) -> bool:
        """Root attributes wait for the first iteration, since that may yet be refused."""
        return self._appending and is_unopened(self._series)

    def abandon_if_refused(self) -> None:
        """To be called in place of closing: sets `abandoned` if closing has to be left out."""
        if self._refused and is_unopened(self._series):
            self.abandoned = True
        else:
            let_go(self._series)
