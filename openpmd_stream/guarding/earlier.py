"""Which iterations an append would overwrite.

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
from ..storage.detect import open_store, release
from .counter import reported_path
from .target import api_pattern, is_taken

openpmd_api = real_openpmd_api()

_TO_CHANGE_IT = "To add to an iteration, open the series with openpmd_api.Access.read_write."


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

    def require_new(self, number: int, series: Any) -> None:
        folder, prefix, _, suffix = self._pattern
        # Look at the disk each time: another job may have written it, or the user moved it away.
        for padding in self._paddings:
            path = Pattern(folder, prefix, padding, suffix).member_path(number)
            if is_taken(path):
                raise DestinationError(
                    f"{path} exists already, and appending iteration {number} would replace it. "
                    f"Go on with a new iteration, or move that file away. {_TO_CHANGE_IT}"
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
    path = reported_path(series, os.getcwd())
    if series.iteration_encoding == openpmd_api.Iteration_Encoding.file_based:
        pattern = api_pattern(path)
        return None if pattern is None else EarlierFiles(pattern)
    if series.backend == "ADIOS2" or not is_regular(path):
        return None
    try:
        return EarlierGroups(StoreCatalog(open_store(path)))
    except UNREADABLE:
        return None
    finally:
        release(path)
