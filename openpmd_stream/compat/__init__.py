"""Run scripts that were written for openpmd-api or openPMD-viewer on our reader.

It reads through the public names of openpmd_stream alone, and leaves writing to guarding/.
Importing it loads neither NumPy nor openpmd-api, since a script may have to set them up first.
"""

import importlib
import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from . import h5py_writers, settings

__all__ = ["install"]


def install(
    *,
    redirect: Mapping[str | os.PathLike[str], str | os.PathLike[str]] | None = None,
    timeout: float | None = None,
    max_steps: int | None = 100,
) -> None:
    """Make ``import openpmd_api`` and openPMD-viewer use our reader, as the command `run` does.

    Call it before you import `openpmd_api`: a name that is already bound keeps the real library.
    It holds for the rest of this process, and for the Python processes that it starts from the same
    environment. Calling it again replaces the settings.

    Parameters
    ----------
    redirect : mapping of path to path, optional
        Where a script opens the first path for reading, open the second.
    timeout : float, optional
        End a linear loop over a running series when nothing new has come for so many seconds.
        By default it waits for ever.
    max_steps : int or None, default 100
        How many steps a writer may put into BP5 with group-based encoding. None lifts the limit.

    Raises
    ------
    ValueError
        If `timeout` or `max_steps` is negative or no number, or if one path has two redirects.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> ops.compat.install(redirect={"monitor.h5": "sample_data/ring_bp5_group/monitor.bp"})
    >>> import openpmd_api as io
    >>> len(io.Series("monitor.h5", io.Access.read_only).iterations)
    30
    """
    import wrapt

    was_installed = settings.is_installed()
    settings.adopt(settings.checked(redirect or {}, timeout, max_steps))
    if not was_installed:
        # The hooks run when the script imports these, or at once if it has.
        wrapt.register_post_import_hook(_take_the_place_of, "openpmd_api")
        wrapt.register_post_import_hook(_give_our_reader_to, "openpmd_viewer")
        wrapt.register_post_import_hook(h5py_writers.announce, "h5py")


def _take_the_place_of(real: ModuleType) -> None:
    ours = importlib.import_module(f"{__name__}.openpmd_api")
    vars(ours)["__wrapped__"] = real
    sys.modules["openpmd_api"] = ours


def _give_our_reader_to(viewer: ModuleType) -> None:
    importlib.import_module(f"{__name__}.viewer_reader").use_everywhere(viewer)


def __getattr__(name: str) -> Any:
    if name in ("openpmd_api", "viewer"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
