"""Moments of the beam in each iteration."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas

from ..codes.base import Convention
from ..core.component import loader_of
from ..core.groups import Iteration, Species
from ..core.view import as_view
from ..errors import ArgumentError, DamagedError
from ..parallel import Progress, Workers
from ..reduce.engine import Reducer, run
from ..reduce.tables import FrameBuilder
from ..ring.finding import find_ring
from ..ring.turns import Ring, note_on_turns
from . import accumulators
from .accumulators import Moments, MomentSums, units_of
from .bunch import Bunch, describes_a_beam, has_beam, has_only_summaries, place_of, units_of_places
from .filters import Filter, Selected, Where, checked_filter
from .small_bunches import SmallBunches
from .source import Beam, Source, choose_beam
from .survival import add_transmission, first_output, share, weight_of

# Amplitudes, relative to the rms emittance, are counted in bins that are 0.1% wide.
_LOWEST, _HIGHEST, _STEP = math.log(1e-9), math.log(1e12), 1e-3
_BINS = int((_HIGHEST - _LOWEST) / _STEP)
_OF_A_FRACTION = re.compile(r"(?:betatron_)?emittance_[xyzt]n?_(\d+(?:p\d+)?)")

ONLY_SUMMARIES = "the monitor wrote only summaries of the beam, and not its particles"


def checked_fractions(given: object) -> list[float]:
    """From None, one fraction or several."""
    fractions: Any = given if isinstance(given, list | tuple) else [] if given is None else [given]
    for fraction in fractions:
        if not (isinstance(fraction, Real) and 0.01 <= float(fraction) <= 1):
            raise ArgumentError(f"fraction is from 0.01 to 1, such as 0.99, not {fraction!r}.")
    return list(dict.fromkeys(map(float, fractions)))


def fractions_in(names: Iterable[str]) -> list[float]:
    """Those that names such as `emittance_x_99p9` ask for."""
    found = (_OF_A_FRACTION.fullmatch(name) for name in names)
    return checked_fractions([float(one[1].replace("p", ".")) / 100 for one in found if one])


def fraction_name(emittance: str, fraction: float) -> str:
    return f"{emittance}_{100 * fraction:.10g}".replace(".", "p")


class _Ellipse:
    """The weight of one plane's particles, by their amplitude on ellipses of the rms shape."""

    def __init__(
        self, k: int, plane: np.ndarray, slopes: np.ndarray, names: dict[str, float]
    ) -> None:
        """`slopes` are the dispersion to take out, and `names` has each column's divisor."""
        self.k, self.slopes, self.names = k, slopes, names
        self._plane, self._area = plane, accumulators.area(plane)
        self.has_area = bool(self._area > 0)
        self._weights = np.zeros(_BINS if self.has_area else 0)

    def add(self, x: np.ndarray, p: np.ndarray, weights: np.ndarray) -> None:
        (xx, xp), (_, pp) = self._plane / self._area**2
        amplitudes = np.maximum(pp * x * x - 2 * xp * x * p + xx * p * p, math.exp(_LOWEST))
        bins = np.minimum((np.log(amplitudes) - _LOWEST) / _STEP, _BINS - 1).astype(np.intp)
        self._weights += np.bincount(bins, weights, _BINS)

    def holding(self, fraction: float) -> float:
        return float(self._area * (_quantile(self._weights, fraction) if self.has_area else 1))


def fractional_emittances(
    selected: Selected, moment_sums: MomentSums, fractions: Sequence[float]
) -> dict[str, float]:
    """For each plane, the smallest ellipse of the rms shape around each share of the weight."""
    mean, covariance, _, _ = moment_sums.sums.result()
    along, reference, normalising = moment_sums.divisors()
    energy, coordinates = 5 if along is None else along + 3, selected.bunch.coordinates
    ellipses = []
    for k, axis in enumerate(coordinates[:3]):
        names = {f"emittance_{axis}": reference, f"emittance_{axis}n": normalising}
        plane = accumulators.plane_of(covariance, k)
        if k == along and moment_sums.lengthwise() == "time":
            plane = np.full((2, 2), np.nan)
        ellipses.append(_Ellipse(k, plane, np.zeros(2), names))
        if k + 3 != energy:
            slopes, plane = accumulators.regression(covariance, [k, k + 3], energy)
            ellipses.append(_Ellipse(k, plane, slopes, {f"betatron_emittance_{axis}": reference}))
    to_fill = [one for one in ellipses if one.has_area]
    for piece, rows in selected if to_fill else ():
        centred = [piece[name][rows] - mean[k] for k, name in enumerate(coordinates)]
        for one in to_fill:
            x, p = centred[one.k], centred[one.k + 3]
            if one.slopes.any():
                x, p = x - one.slopes[0] * centred[energy], p - one.slopes[1] * centred[energy]
            one.add(x, p, piece["w"][rows])
    return {
        fraction_name(name, fraction): one.holding(fraction) / divisor
        for fraction in fractions
        for one in ellipses
        for name, divisor in one.names.items()
    }


def _quantile(weights: np.ndarray, fraction: float) -> float:
    within = np.cumsum(weights)
    # Rounding must not push 99 of 100 equal weights below 0.99.
    at = int(np.argmax(within >= fraction * within[-1] * (1 - 1e-12)))
    return math.exp(_LOWEST + (at + 0.5) * _STEP)


def measure(
    bunch: Bunch, where: Filter = None, axis: str | None = None, fractions: Sequence[float] = ()
) -> Moments:
    """The moments of one output. The arguments are those of `moments`."""
    if where is not None or fractions:
        bunch.reader.require_particles()
    elif has_only_summaries(bunch.reader.species):
        return _from_summaries(bunch)
    selected, moment_sums = Selected(bunch, where, axis), MomentSums(bunch, axis)
    for piece, rows in selected:
        moment_sums.add(piece, rows)
    found = moment_sums.moments()
    if fractions:
        found.row.update(fractional_emittances(selected, moment_sums, fractions))
    if bunch.reader.count and not (moment_sums.sums.count or has_beam(bunch.reader.species)):
        found.notes.append("every moment: no particle is alive, going by its particleStatus.")
    return found


def _from_summaries(bunch: Bunch) -> Moments:
    attrs = dict(bunch.reader.species.attrs)
    attrs |= accumulators.derived(attrs, bunch.reader.rest_energy)
    stored = {name: accumulators.column(attrs, name) for name in MomentSums(bunch).moments().row}
    row = {name: float(one) if isinstance(one, Real) else np.nan for name, one in stored.items()}
    row |= {"count": np.nan if describes_a_beam(attrs) else 0, "weight": weight_of(bunch)}
    lacking = ", ".join(name for name, one in stored.items() if one is None and name != "weight")
    return Moments(row, [f"{lacking}: {ONLY_SUMMARIES}."], "t")


def moments(
    series: Source,
    species: str | None = None,
    *,
    where: Where = None,
    convention: Convention | None = None,
    axis: str | None = None,
    fraction: float | Sequence[float] | None = None,
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> pandas.DataFrame:
    """Compute sizes, emittances, Twiss parameters, energy and charge for each iteration.

    The particles are read a piece at a time, so the beam need not fit in memory. The moments are
    weighted, and are NaN once the beam is gone. docs/beam.md has the formulas. If a monitor wrote
    only summaries of the beam, the table has those.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    species : str, optional
        The name of the species. Needed only if there are several.
    where : str or callable, optional
        Chooses the particles to count. Text such as "abs(x - x_mean) < 3 * sig_x" may name any
        quantity, and the moments of the whole bunch. A function gets a mapping of the quantities.
        Past 2 million particles it sees some at a time, and must judge each on its own. One that
        does not is refused, but that check is no proof, and skips functions that draw random
        numbers.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    axis : {"x", "y", "z"}, optional
        The direction of travel, in the standard's convention. By default, that of the mean
        momentum in each iteration.
    fraction : float or list of float, optional
        Also give the emittances that hold this share of the beam, such as 0.99, in columns like
        `emittance_x_99` and `betatron_emittance_x_99`. That reads the particles twice.
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    progress : callable, optional
        Called as ``progress(done, total)``, counting iterations. `total` is None if unknown.

    Returns
    -------
    pandas.DataFrame
        A row for each iteration number. The columns carry ImpactX's names, such as `x_mean`,
        `sig_x`, `emittance_x`, `beta_x` and `charge_C`. `betatron_emittance_x` has the dispersion
        removed, and `bunch_length` is the rms length in metres. `survival` is the weight relative
        to the first output, and `transmission` relative to what was injected. `attrs` has the
        `units` by column, `notes` on why any is NaN, the `convention` and the `axis`.

    Raises
    ------
    KeyError
        If there is no such species, or `where` asks for an unknown name.
    ValueError
        If there are no particles, if there are several species and you name none, or if `where`
        does not give one bool for each particle, or is a function that needs the whole of a large
        bunch. Also for `where` or `fraction` on a monitor that wrote only summaries.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> path = "sample_data/ring_bp5_group/monitor.bp"
    >>> table = beam.moments(path)
    >>> table["count"].tolist()[:3]
    [200, 198, 192]
    >>> core = beam.moments(path, where="abs(x) < 2e-3")
    >>> print(core["x_max"].max() < 2e-3)
    True
    """
    view, chosen = as_view(series), checked_filter(where)
    beam, sample = choose_beam(view, species, convention, axis)
    ring = find_ring(view)
    reducer = _Moments(beam, chosen, checked_fractions(fraction), ring)
    table = run(view, reducer, Workers(workers, executor), progress)
    table.attrs["notes"] += note_on_turns(ring, "s_ref" in table)
    if "weight" in table:
        first = first_output(view, beam.path)
        at_start = _weight_in(first, reducer, table)
        unfiltered = at_start if where is None else _weight_in(first, replace(reducer, where=None))
        weights, counts = table.pop("weight"), table.pop("unfiltered")
        if where is not None and counts.any() and not table["count"].any():
            table.attrs["notes"].append("every moment: no particle passes the filter.")
        table["survival"] = share(weights, at_start)
        add_transmission(table, share(weights, unfiltered), counts, view, beam, first)
    units = units_of_places(sample) | units_of(sample, table.columns)
    table.attrs.update(convention=beam.convention, species=beam.name)
    table.attrs["units"] = {name: units[name] for name in table.columns}
    return table


def _weight_in(
    first: Species | None, reducer: "_Moments", table: pandas.DataFrame | None = None
) -> float:
    if first is None:
        return np.nan
    number = loader_of(first).number
    if table is not None and number in table.index:
        return float(table["weight"][number])
    with suppress(DamagedError):
        return weight_of(reducer.beam.bunch(first), reducer.where, reducer.beam.axis)
    return np.nan


@dataclass
class _Gathered:
    rows: FrameBuilder = field(default_factory=FrameBuilder)
    notes: dict[str, None] = field(default_factory=dict)
    axes: Counter[str] = field(default_factory=Counter)


@dataclass
class _Moments(Reducer[Moments, _Gathered, pandas.DataFrame]):
    beam: Beam
    where: Filter
    fractions: list[float]
    ring: Ring | None

    def start(self) -> _Gathered:
        return _Gathered()

    def measure(self, iteration: Iteration) -> Moments:
        place, bunch = place_of(iteration, self.ring), self.beam.bunch_in(iteration)
        if bunch is None:
            nothing = {"count": 0, "charge_C": 0.0, "weight": 0.0, "unfiltered": 0}
            return Moments(place | nothing, [], None)
        s = bunch.reader.reference("s_ref")
        place |= {} if np.isnan(s) else {"s_ref": s}
        found = measure(bunch, self.where, self.beam.axis, self.fractions)
        return found._replace(row=place | found.row | {"unfiltered": bunch.reader.count})

    def together(self) -> SmallBunches | None:
        is_plain = self.where is None and not self.fractions
        return SmallBunches(self.beam, self.ring) if is_plain else None

    def merge(self, state: _Gathered, number: int, part: Moments) -> _Gathered:
        state.rows.add(number, part.row)
        state.notes |= dict.fromkeys(part.notes)
        state.axes.update([part.axis] if part.axis else [])
        return state

    def finish(self, state: _Gathered) -> pandas.DataFrame:
        table, notes = state.rows.frame(), list(state.notes)
        if len(state.axes) > 1:
            notes.append(
                f"axis: the particles travel along {' and '.join(state.axes)} at different times. "
                "Name one with axis= (--axis)."
            )
        table.attrs.update(
            notes=notes, axis=max(state.axes, key=state.axes.__getitem__, default=None)
        )
        return table
