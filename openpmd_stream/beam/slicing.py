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
from ..standard.names import flat_name
from .accumulators import NO_AXIS, Accumulator, MomentSums, regression, units_of
from .binning import Axis, checked_bins, find_axes, require_room
from .bunch import (
    SPEED_OF_LIGHT,
    Bunch,
    Particles,
    Place,
    as_coordinates,
    path_of_coordinate,
    place_of,
    require_any_read,
)
from .filters import Filter, Formula, Quantity, Selected, Where, checked_filter
from .source import Beam, Source, choose_beam

if TYPE_CHECKING:
    import xarray

_MOST_SLICES = 10_000
_ABOUT_AS_MANY_MOMENTS = 64
# These add up over the particles, so they are right however few a slice has.
SUMS = ("count", "charge_C", "weight", "current")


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
        NaN for an empty slice. The coordinates are those of `histogram`. There are two more:
        `current` is in amperes and never negative, for slices by `t`, `time` or the axis of travel,
        or a linear expression of these. `sig_delta_uncorrelated` is the rms of `delta` about a
        straight line fitted within the slice, and needs three particles.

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
    sample.reader.require_particles()
    (along,), progress = find_axes(view, beam, chosen, {Quantity(quantity): edges}, team, progress)
    found = run(view, _Slices(beam, chosen, along, find_ring(view)), team, progress)
    require_any_read(view, found)
    parts = found.values()
    names = dict.fromkeys(itertools.chain(SUMS, *(part.columns for part in parts)))
    units, variables = units_of(sample, names), {}
    for name in names:
        absent = np.full(len(along.edges) - 1, 0 if name in SUMS else np.nan)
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


class _Profile:
    """What a slice has only as a part of the bunch, whose direction shows after the pass."""

    def __init__(self, bunch: Bunch, axis: str | None, count: int) -> None:
        self._bunch, self._whole = bunch, MomentSums(bunch, axis)
        self._places = [*bunch.coordinates[:3], *(["time"] if self._whole.has_times else [])]
        # For each slice: the sums of those and of delta, and of charge times velocity by axis.
        self._sums = [Accumulator(len(self._places) + 1) for _ in range(count)]
        self._flows = np.zeros((count, 3))
        self.notes: list[str] = []

    def add(self, piece: Particles, rows: np.ndarray, by_slice: list[np.ndarray]) -> None:
        self._whole.add(piece, rows)
        places = [piece.arrival_time() if name == "time" else piece[name] for name in self._places]
        columns, weights = [*places, piece["delta"]], piece["w"]
        axes = "" if self._bunch.reader.is_relative else "xyz"
        flows = [weights * piece.charge() * piece.velocity(axis) for axis in axes]
        for k, its_rows in enumerate(by_slice):
            if len(its_rows):
                self._sums[k].add([column[its_rows] for column in columns], weights[its_rows])
                self._flows[k, : len(flows)] += [flow[its_rows].sum() for flow in flows]

    def currents(self, formula: Formula, widths: np.ndarray, charges: np.ndarray) -> np.ndarray:
        """`widths` are in the unit of the `formula` by which the bunch is sliced."""
        bunch, name = self._bunch, self._whole.lengthwise()
        if not self._whole.sums.count:
            return np.zeros(len(widths))
        if name is None:
            return self._undefined("current", NO_AXIS)
        path = name if name == "time" else path_of_coordinate(name)
        slope = abs(formula.slope({name, path, flat_name(path)}))
        if np.isnan(slope):
            return self._undefined("current", f"it needs slices along the bunch, as by {name}")
        if bunch.reader.is_normalised:
            return self._undefined("current", "the run is in normalised units")
        needs_speed = name not in ("t", "time")
        if reason := bunch.why_no_charge() or (
            needs_speed and bunch.why_undefined("kinetic_energy")
        ):
            return self._undefined("current", reason)
        if needs_speed:
            flows = self._flows[:, "xyz".index(name)]
        else:
            flows = charges * (SPEED_OF_LIGHT if name == "t" else 1)
        return np.asarray(np.abs(flows) * slope / widths)

    def uncorrelated_spreads(self) -> np.ndarray:
        name = self._whole.lengthwise()
        reason = self._bunch.why_undefined("delta") or (NO_AXIS if name is None else None)
        if reason and self._whole.sums.count:
            return self._undefined("sig_delta_uncorrelated", reason)
        spreads = np.full(len(self._sums), np.nan)
        for k, sums in enumerate(self._sums):
            if name is not None and sums.count > 2:  # a line goes through any two
                _, rest = regression(sums.result()[1], [-1], self._places.index(name))
                spreads[k] = np.sqrt(np.maximum(rest[0, 0], 0))
        return spreads

    def _undefined(self, name: str, reason: str) -> np.ndarray:
        self.notes.append(f"{name}: {reason}.")
        return np.full(len(self._sums), np.nan)


@dataclass
class _Slices(Reducer[_Sliced, dict[int, _Sliced], dict[int, _Sliced]]):
    beam: Beam
    where: Filter
    along: Axis
    ring: Ring | None

    def start(self) -> dict[int, _Sliced]:
        return {}

    def measure(self, iteration: Iteration) -> _Sliced:
        place, bunch = place_of(iteration, self.ring), self.beam.particles_in(iteration)
        if bunch is None:
            return _Sliced(place, {}, 0.0, [])
        direction, count = self.beam.axis, len(self.along.edges) - 1
        formula = self.along.quantity.on(bunch, direction)
        all_sums, outside = [MomentSums(bunch, direction) for _ in range(count)], 0.0
        profile = _Profile(bunch, direction, count)
        for piece, chosen in Selected(bunch, self.where, direction):
            rows = np.arange(piece.count)[chosen]
            bins = self.along.bins_of(formula.values(piece)[chosen]).astype(np.int16)
            ends = np.cumsum(np.bincount(bins + 1, minlength=count + 1))
            beyond, *each = np.split(rows[np.argsort(bins, kind="stable")], ends[:-1])
            outside += float(piece["w"][beyond].sum())
            for moment_sums, its_rows in zip(all_sums, each, strict=True):
                if len(its_rows):
                    moment_sums.add(piece, its_rows)
            profile.add(piece, rows, each)
        found = [moment_sums.moments() for moment_sums in all_sums]
        names = dict.fromkeys(itertools.chain.from_iterable(one.row for one in found))
        columns = {name: np.array([one.row.get(name, np.nan) for one in found]) for name in names}
        notes = list(dict.fromkeys(note for one in found for note in one.notes))
        widths = np.diff(self.along.edges)
        columns["current"] = profile.currents(formula, widths, columns["charge_C"])
        columns["sig_delta_uncorrelated"] = profile.uncorrelated_spreads()
        notes += profile.notes
        return _Sliced(place, columns, outside, notes)

    def merge(self, state: dict[int, _Sliced], number: int, part: _Sliced) -> dict[int, _Sliced]:
        state[number] = part
        return state
