"""A script's writers, which are the real library's."""

import os
from contextlib import suppress
from typing import Any

from ..errors import ArgumentError
from ..guarding.open_series import files_written, open_writer
from ..guarding.proxy import with_step_limit
from ..guarding.target import parse_options, planned_engine
from ..real_api import real_openpmd_api
from . import settings

api = real_openpmd_api()


def open_for_writing(filepath: Any, access: Any, *more: Any, **named: Any) -> Any:
    """Only a series that may turn out as group-based BP5 gets the guard's proxy."""
    options = _options_among([*more, *named.values()])
    appending = access.name.startswith("append")
    files = files_written(filepath, options, creating=access.name.startswith("create"))
    series = open_writer(files, appending, lambda: api.Series(filepath, access, *more, **named))
    may_be_group_based_bp5 = (
        access != api.Access.read_write
        and series.backend == "ADIOS2"
        and series.iteration_encoding != api.Iteration_Encoding.file_based
        and planned_engine(os.fspath(filepath), options | {"backend": "adios2"}) == "bp5"
    )
    if not may_be_group_based_bp5:
        return series
    return with_step_limit(series, settings.current().max_steps, options, appending)


def _options_among(arguments: list[Any]) -> dict[str, Any]:
    """The other one that may be there is an MPI communicator."""
    for argument in arguments:
        with suppress(ArgumentError):
            return parse_options(argument)
    return {}
