"""Where the beam was lost, from ImpactX's particles_lost series."""

import os
import warnings
from contextlib import suppress

import numpy as np
import pandas

from ..core.groups import Species
from ..errors import UNREADABLE, NotFoundError, UnknownKeyError
from ..index.locate import absolute, resolve, series_in
from ..ring.turns import find_ring
from ..series import Series, open_series
from .particles import ELEMENTARY_CHARGE, Reader
from .source import Source, sample_species

_NAME = "particles_lost"
_DECIMALS = 6  # places less than a micrometre apart are one


def losses(path: Source, circumference: float | None = None) -> pandas.DataFrame:
    """The lost `count` and `charge_C`, by the place `s` in metres.

    `path` is the particles_lost series, its folder or a monitor in that folder. The lost series
    holds neither the particles' charge nor the circumference, so a monitor beside it supplies
    them. `s` is taken modulo `attrs["circumference"]`, unless that is None.
    """
    lost, neighbours = _find(path)
    charge, measured = _ask_monitors(neighbours, circumference)
    length = circumference if measured is None else measured
    table = pandas.DataFrame({"count": [], "charge_C": []})
    for iteration in lost:
        for species in iteration.particles.values():
            reader = Reader(species, "impactx")
            each = _charge(species, charge) if reader.count else 0
            for piece in reader.pieces():
                s = piece[_place_record(species)].astype(np.float64)
                if length:
                    s = (s + 10.0**-_DECIMALS) % length - 10.0**-_DECIMALS
                part = pandas.DataFrame({"count": 1, "charge_C": piece["w"] * each})
                table = table.add(
                    part.groupby(s.round(_DECIMALS) + 0.0, dropna=False).sum(), fill_value=0
                )
    table = table.astype({"count": np.int64}).rename_axis("s").sort_index()
    table.attrs["circumference"] = length
    return table


def _find(source: Source) -> tuple[Series, list[Series | str]]:
    """The lost particles, and the series that may be monitors of the same run."""
    path = source.path if isinstance(source, Series) else absolute(source)
    is_folder = os.path.isdir(path) and bool(series_in(path))
    if not is_folder:
        path = resolve(path)
    beside = series_in(path if is_folder else os.path.dirname(path))
    named = [one for one in beside if os.path.basename(one).startswith(_NAME)]
    others: list[Series | str] = [one for one in beside if one not in named and one != path]
    if not is_folder:
        given = source if isinstance(source, Series) else open_series(path)
        if path in named or any(_has_places(one) for one in sample_species(given).values()):
            return given, others
        others.insert(0, given._view((), given._log))
    if not named:
        raise NotFoundError(
            f"There is no {_NAME} series at or beside {path}. ImpactX writes it at the end of a "
            "run that lost particles; give its path if it lies elsewhere."
        )
    return open_series(named[0]), others


def _ask_monitors(
    candidates: list[Series | str], circumference: float | None
) -> tuple[float | None, float | None]:
    for candidate in candidates:
        with suppress(*UNREADABLE, UnknownKeyError):
            series = candidate if isinstance(candidate, Series) else _try_open(candidate)
            for species in sample_species(series).values() if series is not None else ():
                if series is not None and (charge := species.attrs.get("charge_ref")):
                    ring = find_ring(series, circumference)
                    return float(charge), ring.circumference if ring else None
    return None, None


def _try_open(path: str) -> Series | None:
    try:
        return open_series(path, quiet=True)
    except (*UNREADABLE, NotFoundError):
        return None


def _has_places(species: Species) -> bool:
    return "s/lost" in species or "s_lost" in species


def _place_record(species: Species) -> str:
    return "s/lost" if "s/lost" in species else "s_lost"


def _charge(species: Species, from_monitor: float | None) -> float:
    if known := species.attrs.get("charge_ref") or from_monitor:
        return float(known)
    warnings.warn(
        f"{species._label} does not say its particles' charge, and no monitor lies beside it. They "
        "are taken to be singly charged.",
        stacklevel=3,
    )
    return ELEMENTARY_CHARGE * (float(np.sign(species["qm"][0])) if "qm" in species else 1.0)
