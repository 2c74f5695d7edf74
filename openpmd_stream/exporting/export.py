"""The function `export`: it checks its arguments, and chooses the format."""

import os
from collections.abc import Sequence
from typing import Any

from ..beam.bunch import Bunch
from ..beam.source import Beam, Source, choose_beam
from ..beam.thinning import Thinning
from ..codes.base import Convention
from ..core.view import View, as_view
from ..errors import ArgumentError, UnknownKeyError
from ..index.locate import PathLike
from ..parallel import Progress, Workers
from ..storage.formats import HDF5_SUFFIXES
from .columns import Columns
from .destination import appearing_whole, checked_path, refuse_if_source
from .parquet_file import require_pyarrow
from .particle_table import ParticleTable, first_with_particles
from .result import Exported


def export(
    source: Source,
    destination: PathLike,
    *,
    every: int = 1,
    start: int | None = None,
    stop: int | None = None,
    species: str | None = None,
    columns: str | Sequence[str] | None = None,
    where: str | None = None,
    fraction: float | None = None,
    convention: Convention | None = None,
    overwrite: bool = False,
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> Exported:
    """Write the particles of one species as a Parquet table, or as a BeamPhysics file.

    The values are physical quantities, as in `beam.dataframe`. They are read and written a piece
    at a time, so not even one iteration needs to fit in memory. The file appears only when it is
    whole. docs/export.md describes both formats.

    Parameters
    ----------
    source : Series or path
        A series, a view of one from `Series.select`, or its path.
    destination : path
        A name that ends in ".parquet" gets a row for each particle and iteration, and needs
        pyarrow. One that ends in ".h5" gets one iteration, for openpmd-beamphysics.
    every : int, default 1
        Take every Nth output.
    start, stop : int, optional
        Take the iteration numbers from `start`, up to but without `stop`.
    species : str, optional
        The name of the species. Needed only if there are several.
    columns : sequence of str, optional
        For Parquet: quantities such as "x", "kinetic_energy" and "id", or expressions such as
        "z - z_mean". By default, the coordinates, the weight "w" and every other record.
    where : str, optional
        Keep the particles that pass this filter, such as "abs(x) < 3 * sig_x".
    fraction : float, optional
        Keep this share of the particles, such as 0.01. They are chosen by their ids, so they are
        the same in each iteration. Their weights grow, so that the charge is kept.
    convention : {"impactx", "standard"}, optional
        What the source's coordinates mean, as in `beam.moments`.
    overwrite : bool, default False
        Replace a file that is there already.
    workers : int, default 1
        How many local processes read iterations. One process writes.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Read there. Its workers must see the source and the destination's folder.
    progress : callable, optional
        Called as ``progress(done, total)``, counting iterations.

    Returns
    -------
    object
        It has the `destination`, the number of `particles` written, the `iterations` that were
        read, those that were `unreadable` and have no rows, the source's `problems`, and `notes`
        on what was left out.

    Raises
    ------
    FileExistsError
        If the destination exists and `overwrite` is not set, or if it is part of the source.
    ImportError
        If pyarrow is needed and missing.
    KeyError
        If there is no such species or quantity.
    ValueError
        If several iterations are selected for ".h5", or the particles have no meaning there.
    OSError
        If the destination cannot be written, or no selected iteration can be read.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> import pandas
    >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
    >>> ops.export(series, "first_turns.parquet", stop=104, columns=["id", "x", "px"]).particles
    590
    >>> pandas.read_parquet("first_turns.parquet", filters=[("turn", "==", 1)]).shape
    (198, 5)
    >>> ops.export(series.select(turns=[20]), "turn_20.h5").iterations
    [1021]
    """
    path = checked_path(destination)
    is_table = _is_table(path, columns)
    thinning, helpers = Thinning.checked(where, fraction), Workers(workers, executor).checked()
    view = as_view(source).select(start=start, stop=stop, every=every)
    refuse_if_source(path, view)
    beam, sample = choose_beam(view, species, convention)
    sample.reader.require_particles()
    result = Exported(path)
    with appearing_whole(path, overwrite) as hidden:
        if progress:
            progress(0, len(view))
        if is_table:
            sample = first_with_particles(view, beam) or sample
            table = ParticleTable(view, beam, sample, Columns(sample, columns), thinning)
            table.write(hidden, result, helpers, progress)
        else:
            from .beamphysics_file import write_beamphysics

            bunch = _only_bunch(view, beam, path)
            result.iterations = list(view.numbers)
            write_beamphysics(hidden, view, bunch, thinning, result)
            if progress:
                progress(1, 1)
    return result


def _is_table(path: str, columns: object) -> bool:
    """Raises if the format is unknown, or cannot be written as asked."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".parquet":
        require_pyarrow(path)
        return True
    if suffix not in HDF5_SUFFIXES:
        raise ArgumentError(
            f"{path}: export writes .parquet for a table, or .h5 for a BeamPhysics file. For an "
            "openPMD copy use convert, and for Zarr or netCDF use xarray."
        )
    if columns:
        raise ArgumentError(
            f"{path}: a BeamPhysics file has fixed records. Leave out columns= (--columns), or "
            "export to .parquet."
        )
    return False


def _only_bunch(view: View, beam: Beam, path: str) -> Bunch:
    numbers = view.numbers
    if len(numbers) > 1:
        last = numbers[-1]
        raise ArgumentError(
            f"{path}: a BeamPhysics file holds one iteration, and {len(numbers)} are selected, "
            f"from {numbers[0]} to {last}. Choose one, as with --iteration {last} or "
            f"series.select(indices=[{last}]). To keep them all, use .parquet, or convert."
        )
    bunch = beam.bunch_in(view[numbers[0]])
    if bunch is None:
        raise UnknownKeyError(
            f"Iteration {numbers[0]} of {view.path} has no species {beam.name!r}. Choose another."
        )
    return bunch
