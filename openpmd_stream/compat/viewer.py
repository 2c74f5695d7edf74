"""openPMD-viewer's classes on our reader. They need the extra `viewer`."""

import functools
from typing import Any

from ..errors import MissingPackageError

try:
    import openpmd_viewer
except ModuleNotFoundError as error:
    raise MissingPackageError(
        f"openPMD-viewer cannot be imported ({error}). "
        "Install it with `pip install 'openpmd-stream[viewer]'`."
    ) from error

from . import viewer_reader

viewer_reader.require_known_version(openpmd_viewer)

from openpmd_viewer import addons  # noqa: E402 - another version may not have it

__all__ = ["LpaDiagnostics", "OpenPMDTimeSeries"]


class _OnOurReader:
    """The viewer makes its reader and uses it in one call, so it is changed as it is stored."""

    @property
    def data_reader(self) -> Any:
        return self._data_reader

    @data_reader.setter
    def data_reader(self, reader: Any) -> None:
        if viewer_reader.is_for_us(reader):
            reader.list_iterations = functools.partial(viewer_reader.list_iterations, reader)
        self._data_reader = reader


class OpenPMDTimeSeries(_OnOurReader, openpmd_viewer.OpenPMDTimeSeries):  # type: ignore[misc]
    """openPMD-viewer's class of this name, which reads in bounded memory and in any encoding.

    Parameters
    ----------
    path_to_dir : str or path-like
        A folder with one series, beside which `particles_lost` may lie. Or anything else that
        `openpmd_stream.open` takes.
    check_all_files : bool, default True
        Warn if the iterations do not all have the same records.
    backend : str, optional
        With "h5py", the viewer's own reader is used.

    Examples
    --------
    >>> from openpmd_stream.compat.viewer import OpenPMDTimeSeries
    >>> run = OpenPMDTimeSeries("tests/data/warpx_rz")
    >>> field, grid = run.get_field("E", "z", iteration=20, theta=0.5)
    >>> field.shape, grid.axes
    ((32, 32), {0: 'z', 1: 'r'})
    """


class LpaDiagnostics(_OnOurReader, addons.LpaDiagnostics):  # type: ignore[misc]
    """openPMD-viewer's class of this name, which reads in bounded memory and in any encoding.

    Parameters
    ----------
    path_to_dir, check_all_files, backend
        As for `OpenPMDTimeSeries`.

    Examples
    --------
    >>> from openpmd_stream.compat.viewer import LpaDiagnostics
    >>> run = LpaDiagnostics("tests/data/warpx_rz")
    >>> horizontal, vertical = run.get_emittance(iteration=20, species="bunch")
    >>> print(horizontal > 0)
    True
    """
