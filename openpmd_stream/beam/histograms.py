"""Weighted histograms of one or two quantities, against iteration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..codes.base import Convention
from ..core.groups import Iteration
from ..core.view import as_view
from ..errors import ArgumentError
from ..parallel import Progress, Workers
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..ring.turns import Ring
from .binning import Axis, checked_bins, find_axes, require_room
from .bunch import Place, Stack, as_coordinates, place_of
from .filters import Filter, Quantity, Selected, Where, checked_filter
from .source import Beam, Source, choose_beam

if TYPE_CHECKING:
    import xarray


def histogram(
    series: Source,
    quantities: str | Sequence[str],
    bins: Any = 64,
    *,
    range: Any = None,
    species: str | None = None,
    where: Where = None,
    convention: Convention | None = None,
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> "xarray.DataArray":
    """Sum the particles' weights in bins of one or two quantities, for each iteration.

    This gives energy spectra, current profiles and waterfalls. The particles are read a piece at a
    time. All iterations share their bins, so without edges or a `range` a first pass finds these.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    quantities : str or (str, str)
        Each is a name such as "t" or "kinetic_energy", or an expression such as "z - z_mean".
    bins : int, array or a pair of them, default 64
        The number of bins, or their edges. As in NumPy, the last bin includes its upper edge.
    range : (float, float) or a pair of them, optional
        Where the bins begin and end. By default, at the lowest and the highest value.
    species : str, optional
        The name of the species. Needed only if there are several.
    where : str or callable, optional
        Chooses the particles to count, as in `moments`.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean, as in `moments`.
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    progress : callable, optional
        Called as ``progress(done, total)``, counting the iterations of all passes.

    Returns
    -------
    xarray.DataArray
        Over the iteration and each quantity, whose coordinate has the bins' centres. For "t", their
        edges are `t_low` and `t_high`. The coordinate `outside` has the weight that is in no bin.

    Raises
    ------
    KeyError
        If there is no such species or quantity.
    ValueError
        If a quantity is undefined for these particles, or `bins` or `range` cannot be used.
    MemoryError
        If the result would take more than 2 GiB.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> profile = beam.histogram("sample_data/ring_bp5_group/monitor.bp", "t", bins=16)
    >>> profile.dims, profile.shape, profile["t"].attrs["units"]
    (('iteration', 't'), (30, 16), 'm')
    """
    import xarray

    names = list(quantities) if np.ndim(quantities) else [cast(str, quantities)]
    wanted = [Quantity(name) for name in names]
    if not 1 <= len(names) == len(set(names)) <= 2:
        raise ArgumentError(f"Give one quantity or two different ones, not {quantities!r}.")
    view, chosen, team = as_view(series), checked_filter(where), Workers(workers, executor)
    each_bins = checked_bins(bins, range, len(wanted))
    require_room(view, each_bins, 1)
    beam, sample = choose_beam(view, species, convention)
    sample.reader.require_particles()
    by_quantity = dict(zip(wanted, each_bins, strict=True))
    axes, progress = find_axes(view, beam, chosen, by_quantity, team, progress)
    reducer = _Histogram(beam, chosen, axes, find_ring(view), len(view.numbers))
    rows, places = run(view, reducer, team, progress).finished(view)
    coords = as_coordinates(places, sample, taken=names) | {"outside": ("iteration", rows[:, 0])}
    for axis in axes:
        coords |= axis.coordinates(sample)
    counts = rows[:, 1:].reshape(len(rows), *_shape(axes))
    attrs = {"units": sample.unit("w"), "convention": beam.convention, "species": beam.name}
    return xarray.DataArray(counts, coords, ["iteration", *names], "weight", attrs)


def _shape(axes: Sequence[Axis]) -> list[int]:
    return [len(axis.edges) - 1 for axis in axes]


def weights_in(
    selected: Selected, grids: Sequence[Sequence[Axis]], along: str | None = None
) -> list[np.ndarray]:
    """For each grid, in one pass: the weight outside it, and then that in each cell in C order."""
    sums = [np.zeros(1 + math.prod(_shape(axes))) for axes in grids]
    formulas = {axis.quantity: axis.quantity.on(selected.bunch, along) for g in grids for axis in g}
    for piece, rows in selected:
        weights = piece["w"][rows]
        for axes, total in zip(grids, sums, strict=True):
            cells, is_inside = np.zeros(len(weights), np.intp), np.ones(len(weights), bool)
            for axis, length in zip(axes, _shape(axes), strict=True):
                found = axis.bins_of(formulas[axis.quantity].values(piece)[rows])
                cells, is_inside = cells * length + found, is_inside & (found >= 0)
            np.add.at(total, (cells + 1) * is_inside, weights)
    return sums


@dataclass
class _Histogram(Reducer[tuple[np.ndarray, Place], Stack, Stack]):
    beam: Beam
    where: Filter
    axes: list[Axis]
    ring: Ring | None
    iterations: int

    def start(self) -> Stack:
        return Stack(self.iterations, (1 + math.prod(_shape(self.axes)),))

    def measure(self, iteration: Iteration) -> tuple[np.ndarray, Place]:
        place, bunch = place_of(iteration, self.ring), self.beam.particles_in(iteration)
        if bunch is None:
            return np.zeros(1), place
        return weights_in(Selected(bunch, self.where), [self.axes])[0], place

    def merge(self, state: Stack, number: int, part: tuple[np.ndarray, Place]) -> Stack:
        return state.add(number, *part)
