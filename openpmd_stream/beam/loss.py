"""Where the beam was lost, from ImpactX's particles_lost series."""

import os
import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas

from ..core.groups import Species
from ..core.iteration import Iteration
from ..core.node import label_of
from ..core.view import View, as_view, open_view, path_of
from ..errors import UNREADABLE, NotFoundError, UnknownKeyError
from ..index.locate import absolute, is_run_folder, resolve, series_in
from ..problems import caller_level
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..sources.paths import parent
from .particles import ELEMENTARY_CHARGE, Reader
from .source import Source, sample_species

_NAME = "particles_lost"
_DECIMALS = 6  # places less than a micrometre apart are one


def losses(path: Source, circumference: float | None = None) -> pandas.DataFrame:
    """Tabulate where the beam was lost, from ImpactX's particles_lost series.

    That series holds neither the particles' charge nor the circumference, so a monitor beside it
    supplies them. Without one, particles are taken to be singly charged, and you get a warning.

    Parameters
    ----------
    path : Series or path
        The particles_lost series, the folder that holds it, or a monitor in that folder.
    circumference : float, optional
        The length of the ring in metres. By default a monitor in the same folder supplies it.

    Returns
    -------
    pandas.DataFrame
        The `count` of lost macroparticles and their `charge_C`, by the place `s` in metres. `s`
        is taken modulo ``attrs["circumference"]``. If that is None, `s` counts from the start of
        the run.

    Raises
    ------
    DamagedError
        If part of the lost particles cannot be read, since the sums would be too small.
    FileNotFoundError
        If there is no particles_lost series at or beside `path`.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> lost = beam.losses("sample_data/ring_bp5_group")
    >>> lost.index.tolist(), lost["count"].tolist()
    ([12.6], [24])
    """
    view, neighbours = _find(path)
    charge, measured = _ask_monitors(neighbours, circumference)
    length = circumference if measured is None else measured
    table = run(view, _Losses(charge, length))
    table.attrs["circumference"] = length
    return table


@dataclass
class _Losses(Reducer[pandas.DataFrame, pandas.DataFrame, pandas.DataFrame]):
    charge: float | None
    circumference: float | None
    goes_on_past_damage = False

    def start(self) -> pandas.DataFrame:
        return pandas.DataFrame({"count": [], "charge_C": []})

    def measure(self, iteration: Iteration) -> pandas.DataFrame:
        table = self.start()
        for species in iteration.particles.values():
            reader = Reader(species, "impactx")
            charge_of_one = _charge(species, self.charge) if reader.count else 0
            for piece in reader.pieces():
                part = pandas.DataFrame({"count": 1, "charge_C": piece["w"] * charge_of_one})
                places = self._places(piece[_place_record(species)])
                table = table.add(part.groupby(places, dropna=False).sum(), fill_value=0)
        return table

    def _places(self, path_lengths: np.ndarray) -> np.ndarray:
        s = path_lengths.astype(np.float64)
        if self.circumference:
            s = (s + 10.0**-_DECIMALS) % self.circumference - 10.0**-_DECIMALS
        return np.asarray(s.round(_DECIMALS) + 0.0)  # no negative zero

    def merge(
        self, state: pandas.DataFrame, number: int, part: pandas.DataFrame
    ) -> pandas.DataFrame:
        return state.add(part, fill_value=0)

    def finish(self, state: pandas.DataFrame) -> pandas.DataFrame:
        return state.astype({"count": np.int64}).rename_axis("s").sort_index()


def _find(source: Source) -> tuple[View, list[View | str]]:
    """The lost particles, and the series that may be monitors of the same run."""
    path = absolute(path_of(source))
    names_a_folder = is_run_folder(path)
    if not names_a_folder:
        path = resolve(path)
    beside = series_in(path if names_a_folder else parent(path))
    named = [one for one in beside if os.path.basename(one).startswith(_NAME)]
    others: list[View | str] = [one for one in beside if one not in named and one != path]
    if not names_a_folder:
        view = as_view(source)
        if path in named or any(_has_places(one) for one in sample_species(view).values()):
            return view, others
        others.insert(0, view.whole())
    if not named:
        raise NotFoundError(
            f"There is no {_NAME} series at or beside {path}. ImpactX writes it at the end of a "
            "run that lost particles; give its path if it lies elsewhere."
        )
    return open_view(named[0]), others


def _ask_monitors(
    candidates: list[View | str], circumference: float | None
) -> tuple[float | None, float | None]:
    for candidate in candidates:
        with suppress(*UNREADABLE, UnknownKeyError):
            view = candidate if isinstance(candidate, View) else _try_open(candidate)
            if view is None:
                continue
            charges = (one.attrs.get("charge_ref") for one in sample_species(view).values())
            for charge in filter(None, charges):
                ring = find_ring(view, circumference)
                return float(charge), ring.circumference if ring else None
    return None, None


def _try_open(path: str) -> View | None:
    try:
        return open_view(path, quiet=True)
    except (*UNREADABLE, NotFoundError):
        return None


def _has_places(species: Species) -> bool:
    return "s/lost" in species or "s_lost" in species


def _place_record(species: Species) -> str:
    return "s/lost" if "s/lost" in species else "s_lost"


def _charge(species: Species, from_monitor: float | None) -> float:
    known = species.attrs.get("charge_ref") or from_monitor
    if known:
        return float(known)
    warnings.warn(
        f"{label_of(species)} does not say its particles' charge, and no monitor lies beside it. "
        "They are taken to be singly charged.",
        stacklevel=caller_level(),
    )
    sign = float(np.sign(species["qm"][0])) if "qm" in species else 1.0
    return ELEMENTARY_CHARGE * sign
