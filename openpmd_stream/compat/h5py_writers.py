"""Tell our readers when a script opens a file for writing with h5py."""

import functools
import os
import sys
from types import ModuleType
from typing import Any


def announce(h5py: ModuleType) -> None:
    theirs = h5py.File.__init__

    @functools.wraps(theirs)
    def __init__(file: Any, name: Any, mode: Any = "r", *more: Any, **named: Any) -> None:
        is_path = isinstance(name, str | bytes | os.PathLike)
        # Without openpmd-api there is no reader, and the script may still have to set it up.
        if mode == "r" or not is_path or "openpmd_api" not in sys.modules:
            theirs(file, name, mode, *more, **named)
            return
        from ..guarding.open_series import Files, open_writer, readers_of

        files = Files(os.path.abspath(os.fsdecode(name)))
        is_read = bool(readers_of(files))

        def opened() -> Any:
            if mode == "w" and is_read and not more and named.get("driver") is None:
                _require_unlocked(h5py, name, named)
            theirs(file, name, mode, *more, **named)
            return file

        open_writer(files, False, opened)

    h5py.File.__init__ = __init__


def _require_unlocked(h5py: ModuleType, name: Any, named: dict[str, Any]) -> None:
    """Mode "w" empties a file before it finds it locked."""
    try:
        h5py.File(name, "r+", locking=named.get("locking")).close()
    except BlockingIOError:
        raise
    except OSError:
        pass  # it is missing or no HDF5 file, and "w" takes both
