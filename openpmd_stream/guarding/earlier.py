"""Which iterations a writer would overwrite.

openpmd-api empties the file of a file-based iteration that is asked for again. In one HDF5, JSON
or TOML file, it resets the iteration's attributes and writes over records of the same name. Only
group- and variable-based BP keep the earlier bytes, so there a repeated number is a restart.
"""

import os
from abc import ABC, abstractmethod
from typing import Any

from ..errors import UNREADABLE, DestinationError
from ..index.catalog import Catalog
from ..index.pattern import Pattern
from ..index.store_catalog import StoreCatalog
from ..real_api import real_openpmd_api
from ..sources.paths import is_regular
from ..storage.detect import is_bp_folder, open_store, release
from .counter import is_appending, may_write, reported_path
from .target import api_pattern, is_taken

openpmd_api = real_openpmd_api()

_TO_CHANGE_IT = "To add to an iteration, open the series with openpmd_api.Access.read_write."
# A Series reports its backend's usual suffix, also if its name has none, or ends in ".%E".
_MAY_STAND_FOR = {".bp": ("", ".bp5", ".bp4"), ".json": ("",), ".toml": ("",)}


class EarlierOutput(ABC):
    @abstractmethod
    def require_new(self, number: int, series: Any) -> None:
        """Raise DestinationError if `series` would harm earlier output by writing `number`."""


class EarlierFiles(EarlierOutput):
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


class EarlierReportedFiles(EarlierOutput):
    """The same for a Series that the user opened, whose options we cannot see."""

    def __init__(self) -> None:
        self._files: dict[Pattern, EarlierFiles] = {}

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
            self._files[pattern] = EarlierFiles(pattern)
        return self._files[pattern].taken(number)


def _would_replace(path: str, number: int) -> DestinationError:
    more = "" if is_bp_folder(path) else f" {_TO_CHANGE_IT}"  # ADIOS2 cannot
    return DestinationError(
        f"{path} exists already, and writing iteration {number} would replace it. Go on with a new "
        f"iteration, write to another folder, or move that file away.{more}"
    )


class EarlierGroups(EarlierOutput):
    """The iterations in one HDF5, JSON or TOML file."""

    def __init__(self, catalog: Catalog) -> None:
        self._path, self._numbers = catalog.path, set(catalog.numbers)
        self._variable_based = catalog.encoding == "variable"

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


def earlier_output_of(series: Any) -> EarlierOutput | None:
    """For a Series that the user opened. None if it can harm nothing, or we cannot tell."""
    if series.iteration_encoding == openpmd_api.Iteration_Encoding.file_based:
        # With any access that writes, since an append is reported as Access.create.
        return EarlierReportedFiles() if may_write(series) else None
    path = reported_path(series, os.getcwd())
    if not is_appending(series) or series.backend == "ADIOS2" or not is_regular(path):
        return None
    try:
        return EarlierGroups(StoreCatalog(open_store(path)))
    except UNREADABLE:
        return None
    finally:
        release(path)
