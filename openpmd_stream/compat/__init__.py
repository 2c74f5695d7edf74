"""Run scripts that were written for openpmd-api or openPMD-viewer on our reader.

It reads through the public names of openpmd_stream alone, and leaves writing to guarding/.
Importing it loads neither NumPy nor openpmd-api, since a script may have to set them up first.
"""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from . import hooks, settings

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
    was_installed = settings.is_installed()
    settings.adopt(settings.checked(redirect or {}, timeout, max_steps))
    if not was_installed:
        hooks.register()


def __getattr__(name: str) -> Any:
    if name in ("openpmd_api", "viewer"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
