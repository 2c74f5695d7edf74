"""How much of the beam is left: of its first output, and of what was injected."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas

from ..codes.impactx import place_record
from ..core.component import loader_of
from ..core.groups import Species
from ..core.view import View
from ..errors import DamagedError
from ..standard.bookkeeping import note_on_vanishing
from ..standard.units import time_of
from .source import Beam, lost_beside

_SAME_PLACE = 1e-9


class Injection(NamedTuple):
    """The share of the injected weight that the first output has, or why that is unknown."""

    share: float = np.nan
    reason: str = ""


def first_output(view: View, path: str) -> Species | None:
    """Where the whole series first has the species, whatever is selected."""
    for iteration in view.whole():
        with suppress(DamagedError):
            species = iteration.get(path)
            if isinstance(species, Species) and species.count:
                return species
    return None


def share(amount: pandas.Series, whole: float) -> pandas.Series:
    return amount.fillna(0) / (whole or np.nan) + 0.0  # no negative zero


def add_transmission(
    table: pandas.DataFrame,
    of_first: pandas.Series,
    counts: pandas.Series,
    view: View,
    beam: Beam,
    first: Species | None,
) -> None:
    """`of_first` is each row's weight, relative to all of the first output.

    `counts` are the rows' particles before any filter.
    """
    if first is None:
        injection = Injection(reason="no output has particles")
    elif note_on_vanishing(first.attrs):
        injection = Injection(reason="this copy holds only the particles that passed a filter")
    elif (of_first > 1 + 1e-9).any() or _rises(counts, view, beam):
        injection = Injection(reason="particles are added during the run")
    else:
        injection = _injection(view, beam, first)
    table["transmission"] = of_first * injection.share
    if injection.reason:
        table.attrs["notes"].append(f"transmission: {injection.reason}.")


def _rises(counts: pandas.Series, view: View, beam: Beam) -> bool:
    found, whole = counts.tolist(), view.whole()
    # A plasma code injects as it goes, also in the outputs that were not selected.
    if not beam.is_relative and len(whole.numbers) > len(found):
        found = []
        for iteration in whole:
            with suppress(DamagedError):
                species = iteration.get(beam.path)
                found.append(species.count if isinstance(species, Species) else 0)
    return bool((np.diff([count for count in found if count > 0]) > 0).any())


def _injection(view: View, beam: Beam, first: Species) -> Injection:
    if place_record(first):
        return Injection(reason="these are the lost particles")
    s = beam.bunch(first).reader.reference("s_ref")
    if s == 0 or (np.isnan(s) and time_of(loader_of(first).content()) == 0):
        return Injection(1.0)
    late = "the first output comes after the start of the run"
    if np.isnan(s):
        return Injection(reason=late)
    # It is written when the run ends, so beside an unfinished monitor it is an earlier run's.
    lost = lost_beside(view) if view.index.writer_closed else None
    if lost is None:
        return Injection(reason=f"{late}, and no particles_lost of a finished run lies beside it")
    try:
        arrived = sum(float(piece["w"].sum()) for piece in beam.bunch(first).pieces())
        return Injection(arrived / (arrived + _lost_before(lost, beam, first, s)))
    except DamagedError as error:
        return Injection(reason=str(error).rstrip("."))


def _lost_before(lost: View, beam: Beam, first: Species, s: float) -> float:
    """The weight. At the monitor's own place, only the ids tell what was lost before it."""
    total, margin = 0.0, _SAME_PLACE * abs(s) + 1e-6
    for number in lost.numbers:
        for species in lost[number].particles.values():
            record = place_record(species)
            for piece in beam.bunch(species).pieces() if record else ():
                places, weights = piece[str(record)], piece["w"]
                total += float(weights[places < s - margin].sum())
                here = np.flatnonzero(np.abs(places - s) <= margin)
                for seen in beam.bunch(first).pieces() if len(here) else ():
                    here = here[~np.isin(piece["id"][here], seen["id"])]
                total += float(weights[here].sum())
    return total
