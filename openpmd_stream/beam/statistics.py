"""Moments of the beam in each iteration."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas

from ..core.groups import Species
from ..core.iteration import Iteration
from ..core.node import loader_of
from ..core.view import View, as_view
from ..errors import ArgumentError, DamagedError
from ..parallel import Progress, Workers
from ..reduce.engine import Reducer, run
from ..reduce.frames import FrameBuilder
from ..reduce.tables import attribute_table
from ..ring.finding import find_ring
from ..ring.turns import Ring, passage, turn_columns
from .accumulate import Accumulator
from .optics import describe
from .particles import SPEED_OF_LIGHT, Particles, Reader, coordinates
from .source import Convention, Source, choose_convention, choose_species

Filter = Callable[[Mapping[str, np.ndarray]], np.ndarray]
# In kg, for BeamPhysics files, which name the species and have no mass record (CODATA 2022).
_MASSES = {"electron": 9.1093837139e-31, "positron": 9.1093837139e-31, "proton": 1.67262192595e-27}


def moments(
    series: Source,
    species: str | None = None,
    *,
    where: Filter | None = None,
    convention: Convention | None = None,
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> pandas.DataFrame:
    """Compute sizes, emittances, Twiss parameters, charge and survival for each iteration.

    The particles are read a piece at a time, so the beam need not fit in memory. The moments are
    weighted, and are NaN once the beam is gone. docs/beam.md has the formulas.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    species : str, optional
        The name of the species. Needed only if there are several.
    where : callable, optional
        Chooses the particles to count. It gets a mapping of arrays and returns one bool for each
        particle. The keys are the coordinates ("x", "px", ...), the weight "w", and each
        component by its path ("position/x") or flat name ("position_x", "id").
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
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
        `sig_x`, `emittance_x`, `beta_x` and `charge_C`. `survival` is the weight relative to the
        start of the run. ``attrs["convention"]`` says how the file was understood.

    Raises
    ------
    KeyError
        If there is no such species, or `where` asks for an unknown name.
    ValueError
        If there are no particles, if there are several species and you name none, or if `where`
        does not return one bool for each particle.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> path = "sample_data/ring_bp5_group/monitor.bp"
    >>> table = beam.moments(path)
    >>> table["count"].tolist()[:3]
    [200, 198, 192]
    >>> core = beam.moments(path, where=lambda p: abs(p["x"]) < 2e-3)
    >>> print(core["x_max"].max() < 2e-3)
    True
    """
    if where is not None and not callable(where):
        raise ArgumentError(f"where is a function, like lambda p: p['x'] > 0, not {where!r}.")
    view = as_view(series)
    sample = choose_species(view, species)
    chosen = choose_convention(view, sample, convention)
    reducer = _Moments(sample.path, chosen, where, find_ring(view))
    table = run(view, reducer, Workers(workers, executor), progress)
    if "weight" in table:
        table["survival"] = _share(table["weight"], _weight_at_start(view, reducer, table))
        del table["weight"]
    table.attrs.update(convention=chosen, species=sample.path.partition("/")[2])
    return table


def _start_of_run(view: View, path: str) -> Species | None:
    """Survival counts from where the whole series first has the species, whatever is selected."""
    for iteration in view.whole():
        with suppress(DamagedError):
            species = iteration.get(path)
            if isinstance(species, Species) and species.count:
                return species
    return None


def _weight_at_start(view: View, reducer: "_Moments", table: pandas.DataFrame) -> float:
    first = _start_of_run(view, reducer.path)
    if first is None:
        return np.nan
    loader = loader_of(first)
    if loader.number in table.index:
        return float(table["weight"][loader.number])
    with suppress(DamagedError):
        return float(reducer.measure(Iteration(loader))["weight"])
    return np.nan


def _share(amount: pandas.Series, whole: float) -> pandas.Series:
    return amount.fillna(0) / (whole or np.nan) + 0.0  # no negative zero


@dataclass
class _Moments(Reducer[dict[str, Any], FrameBuilder, pandas.DataFrame]):
    path: str
    convention: Convention
    where: Filter | None
    ring: Ring | None

    def start(self) -> FrameBuilder:
        return FrameBuilder()

    def measure(self, iteration: Iteration) -> dict[str, Any]:
        row = turn_columns(self.ring, passage(iteration)) | {"time": iteration.attrs["time"]}
        return row | self._of(iteration.get(self.path))

    def merge(self, state: FrameBuilder, number: int, part: dict[str, Any]) -> FrameBuilder:
        state.add(number, part)
        return state

    def finish(self, state: FrameBuilder) -> pandas.DataFrame:
        return state.frame()

    def _of(self, species: Species | None) -> dict[str, Any]:
        sums, charge, mass = Accumulator(6), 0.0, 0.0
        attrs = {} if species is None else species.attrs
        reader = None if species is None else Reader(species, self.convention)
        for piece in reader.pieces() if reader else ():
            assert reader is not None
            keep = self._mask(piece, reader)
            weights = piece["w"][keep]
            sums.add(
                np.array([piece[name][keep] for name in coordinates(self.convention)]), weights
            )
            charge += _total(piece, reader, "charge", keep, _fixed_charge(reader, attrs))
            fixed_mass = _MASSES.get(str(attrs.get("speciesType")), np.nan)
            mass += _total(piece, reader, "mass", keep, fixed_mass)
        rest_momentum = mass / sums.weight * SPEED_OF_LIGHT if sums.weight else np.nan
        row = {"s_ref": attrs["s_ref"]} if "s_ref" in attrs else {}
        row |= {"count": sums.count, "charge_C": charge, "weight": sums.weight}
        beta_gamma = attrs.get("beta_gamma_ref", np.nan)
        return row | describe(sums, self.convention, beta_gamma, rest_momentum)

    def _mask(self, piece: Particles, reader: Reader) -> np.ndarray | slice:
        # BeamPhysics files keep lost particles, with a status other than 1.
        alive = piece["particleStatus"] == 1 if "particleStatus" in reader.components else None
        if self.where is None:
            return slice(None) if alive is None else alive
        mask = np.asarray(self.where(piece))
        if mask.dtype != bool or mask.shape != piece["w"].shape:
            raise ArgumentError(
                f"where must return one bool for each particle, not {mask.dtype} {mask.shape}. "
                "For instance: where=lambda p: abs(p['x']) < 1e-3."
            )
        return mask if alive is None else mask & alive


def _fixed_charge(reader: Reader, attrs: Mapping[str, Any]) -> float:
    if reader.convention == "impactx":
        return float(attrs.get("charge_ref") or np.nan)  # particles_lost stores 0
    return 1.0 if reader.weight_path == "weight" else np.nan  # that weight is a charge already


def _total(
    piece: Particles, reader: Reader, record: str, keep: np.ndarray | slice, otherwise: float
) -> float:
    weights = piece["w"][keep]
    if record not in reader.components:
        return otherwise * float(weights.sum())
    return float(np.einsum("i,i", piece.per_particle(record)[keep], weights))


def other_spelling(name: str) -> str:
    """Recent ImpactX writes sigma_x and mean_x beside sig_x and x_mean. This swaps the two."""
    for pattern, swapped in (
        (r"sig_(p?[xyzt])", r"sigma_\1"),
        (r"sigma_(p?[xyzt])", r"sig_\1"),
        (r"(p?[xyzt])_(mean|min|max)", r"\2_\1"),
        (r"(mean|min|max)_(p?[xyzt])", r"\2_\1"),
    ):
        match = re.fullmatch(pattern, name)
        if match:
            return match.expand(swapped)
    return name


def column(table: pandas.DataFrame, name: str) -> pandas.Series | None:
    """Under either spelling."""
    return next((table[one] for one in (name, other_spelling(name)) if one in table), None)


def summaries(
    view: View,
    species: str | None,
    recompute: bool = False,
    convention: Convention | None = None,
    workers: int = 1,
    progress: Progress | None = None,
) -> pandas.DataFrame:
    """The stored summaries if there are any, since that reads no particle; else the moments."""
    sample = choose_species(view, species)
    has_summaries = any(
        re.match(r"sig(ma)?_|emittance_|mean_|p?x_mean", name) for name in sample.attrs
    )
    has_only_attributes = not has_summaries and len(sample.attrs) > 0 and "position" not in sample
    if recompute or not (has_summaries or has_only_attributes):
        return moments(view, species, convention=convention, workers=workers, progress=progress)
    table = attribute_table(view, sample.path, None, progress)
    if "survival" not in table:
        first = _start_of_run(view, sample.path)
        first = sample if first is None else first
        charge = first.attrs.get("charge_C")
        if "charge_C" in table and charge:
            table["survival"] = _share(table["charge_C"], charge)
        else:
            table["survival"] = _share(table["count"], first.count)
    table.attrs.update(convention="stored", species=sample.path.partition("/")[2])
    return table
