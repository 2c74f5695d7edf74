"""What the two BP appenders share: ADIOS2's parameters, and what to do when a write fails."""

import atexit
import ctypes
import os
import platform
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

from ...errors import UNREADABLE, AccessError
from ...sources.paths import names_in
from ..draft import Draft
from ..options import Target

PARAMETERS = {"Profile": "off", "StatsLevel": "0"}
# The source has failed, and not the writer.
SOURCE_ERRORS = (*UNREADABLE, AccessError)


class BpAppender(ABC):
    def __init__(self, path: str, target: Target) -> None:
        self._path, self._target = path, target
        # The library's engine or series, while it is open and has not failed.
        self._writer: Any = None

    @abstractmethod
    def _write_step(self, draft: Draft) -> None:
        """Opens the writer if there is none."""

    @abstractmethod
    def _close_writer(self) -> None: ...

    def append(self, draft: Draft) -> None:
        try:
            self._write_step(draft)
        except BaseException as error:
            # A series must be closed in order, so that the caller can cut the step away.
            if not (self._target.is_variable_based and isinstance(error, SOURCE_ERRORS)):
                self._abandon()
            raise

    def flush(self) -> None:  # noqa: B027 - each step is in the files when it ends
        pass

    def close(self) -> None:
        if self._writer is None:
            return
        try:
            self._close_writer()
        except BaseException:
            self._abandon()
            raise
        self._writer = None
        with suppress(FileNotFoundError):
            os.remove(os.path.join(self._path, "profiling.json"))

    def _abandon(self) -> None:
        """Never destroy what we hold: the destructors would write again, and abort the process."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(self))))
        self._writer = None
        atexit.unregister(_mute_leak_report)  # once is enough
        atexit.register(_mute_leak_report)
        if not self._target.is_variable_based:
            # Nothing of a member is kept. Its files stay open, so only this gives the space back.
            with suppress(OSError):
                for name in names_in(self._path):
                    os.truncate(os.path.join(self._path, name), 0)


def _mute_leak_report() -> None:
    """At exit, adios2's bindings would list all that we abandoned, and bury the error message.

    They have no switch for that, and print through the C library's `stderr` after Python has
    ended. Only that stream is redirected, so Python's own messages still appear.
    """
    if platform.libc_ver()[0] != "glibc":  # elsewhere, `stderr` may be a constant
        return
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    nothing = libc.fopen(os.fsencode(os.devnull), b"w")
    if nothing:
        ctypes.c_void_p.in_dll(libc, "stderr").value = nothing
