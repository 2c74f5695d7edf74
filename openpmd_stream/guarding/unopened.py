"""Keep a Series that has not opened its files from ever doing so.

openpmd-api cannot drop a Series. Closing or destroying one writes its root attributes, and in BP
that adds a step. So we hold on to it instead, which costs a little memory and no file handle.
"""

import atexit
import ctypes
from typing import Any

from ..real_api import real_openpmd_api

openpmd_api = real_openpmd_api()


_held: dict[int, Any] = {}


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
