"""The one place that touches openPMD-viewer's internals.

Its reader for openpmd-api works on our classes as it is. Only the method that opens the series is
replaced, by one that also knows group-based and variable-based series.
"""

import os
import re
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import MissingPackageError
from . import openpmd_api, settings

# The extra `viewer` in pyproject.toml has the same bounds.
_OLDEST, _FIRST_UNKNOWN = (1, 10), (1, 12)


def require_known_version(viewer: ModuleType) -> None:
    version = tuple(map(int, re.findall(r"\d+", viewer.__version__)[:2]))
    if not _OLDEST <= version < _FIRST_UNKNOWN:
        raise MissingPackageError(
            f"openpmd_stream does not know the internals of openPMD-viewer {viewer.__version__}, "
            "and so cannot read for it. Get a version that it knows with "
            "`pip install 'openpmd-stream[viewer]'`."
        )


def use_everywhere(viewer: ModuleType) -> None:
    require_known_version(viewer)
    reader_class = viewer.openpmd_timeseries.data_reader.DataReader
    theirs = reader_class.list_iterations

    def either(reader: Any, path_to_dir: Any) -> Any:
        return (list_iterations if is_for_us(reader) else theirs)(reader, path_to_dir)

    reader_class.list_iterations = either


def is_for_us(reader: Any) -> bool:
    """A script that asks for the backend h5py gets it."""
    return bool(reader.backend == "openpmd-api")


def list_iterations(reader: Any, path_to_dir: Any) -> np.ndarray:
    path = settings.redirected(os.fspath(path_to_dir))
    try:
        reader.series = openpmd_api.Series(path, openpmd_api.Access.read_only)
    except (openpmd_api.Error, RuntimeError) as error:
        if isinstance(error.__cause__, FileNotFoundError):  # which is what the viewer raises
            raise error.__cause__ from None
        raise
    return np.array(list(reader.series.iterations))
