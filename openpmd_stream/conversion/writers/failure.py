"""What to do with an ADIOS2 writer whose file has failed."""

import atexit
import ctypes
import os
import platform
from contextlib import suppress

from ...sources.paths import names_in


def leak(*objects: object) -> None:
    """Never destroy them: their destructors would write again, throw, and abort the process."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))
    atexit.unregister(_mute_leak_report)  # once is enough
    atexit.register(_mute_leak_report)


def abandon(path: str, *objects: object) -> None:
    """The objects keep their files open, so those are emptied to give the space back."""
    leak(*objects)
    with suppress(OSError):
        for name in names_in(path):
            os.truncate(os.path.join(path, name), 0)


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
