"""What to do with an ADIOS2 writer whose file has failed."""

import ctypes
import os
from contextlib import suppress


def abandon(path: str, *objects: object) -> None:
    """Never destroy `objects`: their destructors would write again, throw, and abort the process.

    They keep their files open, so those are emptied to give the space back.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))
    with suppress(OSError):
        for name in os.listdir(path):
            os.truncate(os.path.join(path, name), 0)
