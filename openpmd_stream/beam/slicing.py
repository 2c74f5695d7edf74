"""Moments by slice of the bunch, all slices in one pass."""

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..codes.base import Convention
from ..core.groups import Iteration
from ..core.view import as_view
from ..errors import ArgumentError
from ..parallel import Progress, Workers
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..ring.turns import Ring
from .accumulators import MomentSums, units_of
from .binning import Axis, checked_bins, find_axes, require_room
from .bunch import Place, as_coordinates, place_of, require_any_read
from .filters import Filter, Quantity, Selected, Where, checked_filter
from .source import Beam, Source, choose_beam

if TYPE_CHECKING:
    import xarray

_MOST_SLICES = 10_000
_ABOUT_AS_MANY_MOMENTS = 64
_SUMS = ("count", "charge_C", "weight")


def slices(
    series: Source,
    quantity: str,
    bins: Any = 20,
    *,
    range: tuple[float, float] | None = None,
    species: str | None = None,
    where: Where = None,
    convention: Convention | None = None,
    axis: str | None = None,
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> "xarray.Dataset":
    """Compute the moments of each slice of the bunch, such as slice emittances and energy spreads.

    All slices are summed in one pass, a piece at a time. All iterations share their slices, so
    without edges or a `range` a first pass finds these.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    quantity : str
        What to slice along: a name such as "t", or an expression such as "z - z_mean".
    bins : int or array, default 20
        The number of slices, up to 10,000, or their edges.
    range : (float, float), optional
        Where the slices begin and end. By default, at the lowest and the highest value.
    species : str, optional
        The name of the species. Needed only if there are several.
    where : str or callable, optional
        Chooses the particles to count, as in `moments`.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean, as in `moments`.
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `moments`.
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    progress : callable, optional
        Called as ``progress(done, total)``, counting the iterations of all passes.

    Returns
    -------
    xarray.Dataset
        The columns of `moments` and the `weight`, over the iteration and the quantity. They are
        NaN for an empty slice. The coordinates are those of `histogram`.

    Raises
    ------
    KeyError
        If there is no such species or quantity.
    ValueError
        If the quantity is undefined for these particles, or `bins` or `range` cannot be used.
    MemoryError
        If the result would take more than 2 GiB.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> found = beam.slices("sample_data/ring_bp5_group/monitor.bp", "t", bins=5)
    >>> found["emittance_x"].dims, int(found["count"].sel(iteration=52).sum())
    (('iteration', 't'), 198)
    """
    import xarray

    view, chosen, team = as_view(series), checked_filter(where), Workers(workers, executor)
    (edges,) = checked_bins(bins, range, 1)
    if (edges if isinstance(edges, int) else len(edges) - 1) > _MOST_SLICES:
        raise ArgumentError(f"There may be {_MOST_SLICES} slices at most. Give fewer bins.")
    require_room(view, [edges], _ABOUT_AS_MANY_MOMENTS)
    beam, sample = choose_beam(view, species, convention, axis)
    (along,), progress = find_axes(view, beam, chosen, {Quantity(quantity): edges}, team, progress)
    found = run(view, _Slices(beam, chosen, along, find_ring(view)), team, progress)
    require_any_read(view, found)
    parts = found.values()
    names = dict.fromkeys(itertools.chain(_SUMS, *(part.columns for part in parts)))
    units, variables = units_of(sample, names), {}
    for name in names:
        absent = np.full(len(along.edges) - 1, 0 if name in _SUMS else np.nan)
        values = np.array([part.columns.get(name, absent) for part in parts])
        key = f"{name}_sum" if name == quantity else name  # BeamPhysics has a record "weight"
        variables[key] = ("iteration", quantity), values, {"units": units[name]}
    places = {number: part.place for number, part in found.items()}
    coords = as_coordinates(places, sample, taken=[quantity]) | along.coordinates(sample)
    coords["outside"] = "iteration", [part.outside for part in parts]
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    attrs = {"convention": beam.convention, "species": beam.name, "notes": "\n".join(notes)}
    return xarray.Dataset(variables, coords, attrs)


class _Sliced(NamedTuple):
    """One iteration."""

    place: Place
    columns: dict[str, np.ndarray]
    outside: float
    notes: list[str]


@dataclass
class _Slices(Reducer[_Sliced, dict[int, _Sliced], dict[int, _Sliced]]):
    beam: Beam
    where: Filter
    along: Axis
    ring: Ring | None

    def start(self) -> dict[int, _Sliced]:
        return {}

    def measure(self, iteration: Iteration) -> _Sliced:
        place, bunch = place_of(iteration, self.ring), self.beam.bunch_in(iteration)
        if bunch is None or not bunch.reader.count:
            return _Sliced(place, {}, 0.0, [])
        direction, count = self.beam.axis, len(self.along.edges) - 1
        formula = self.along.quantity.on(bunch, direction)
        all_sums, outside = [MomentSums(bunch, direction) for _ in range(count)], 0.0
        for piece, chosen in Selected(bunch, self.where, direction):
            rows = np.arange(piece.count)[chosen]
            bins = self.along.bins_of(formula.values(piece)[chosen]).astype(np.int16)
            ends = np.cumsum(np.bincount(bins + 1, minlength=count + 1))
            beyond, *each = np.split(rows[np.argsort(bins, kind="stable")], ends[:-1])
            outside += float(piece["w"][beyond].sum())
            for moment_sums, its_rows in zip(all_sums, each, strict=True):
                if len(its_rows):
                    moment_sums.add(piece, its_rows)
        found = [moment_sums.moments() for moment_sums in all_sums]
        names = dict.fromkeys(itertools.chain.from_iterable(one.row for one in found))
        columns = {name: np.array([one.row.get(name, np.nan) for one in found]) for name in names}
        notes = list(dict.fromkeys(note for one in found for note in one.notes))
        return _Sliced(place, columns, outside, notes)

    def merge(self, state: dict[int, _Sliced], number: int, part: _Sliced) -> dict[int, _Sliced]:
        state[number] = part
        return state

    def finish(self, state: dict[int, _Sliced]) -> dict[int, _Sliced]:
        return state
