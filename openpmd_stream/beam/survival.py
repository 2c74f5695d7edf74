"""How much of the beam is left: of its first output, and of what was injected."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas

from ..codes.beamphysics import STATUS
from ..codes.impactx import place_record
from ..core.component import loader_of
from ..core.groups import Species
from ..core.view import View
from ..errors import DamagedError
from ..standard.bookkeeping import note_on_vanishing, why_losses_are_unknown
from ..standard.units import time_of
from .bunch import Bunch, has_beam, has_only_summaries
from .filters import Filter, Selected
from .source import Beam, lost_beside

_SAME_PLACE = 1e-9


class Injection(NamedTuple):
    """The share of the injected weight that the first output has, or why that is unknown."""

    share: float = np.nan
    reason: str = ""


ADDED = Injection(reason="particles are added during the run")


def first_output(view: View, path: str) -> Species | None:
    """Where the whole series first has a beam of the species, whatever is selected."""
    for iteration in view.whole():
        with suppress(DamagedError):
            species = iteration.get(path)
            if isinstance(species, Species) and has_beam(species):
                return species
    return None


def weight_of(bunch: Bunch, where: Filter = None, axis: str | None = None) -> float:
    """Of the live particles that pass the filter, or of the beam that its summaries describe."""
    reader = bunch.reader
    if where is None and has_only_summaries(reader.species):
        return abs(reader.reference("charge_C") / reader.common_charge)
    return Selected(bunch, where, axis).weight()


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
    injection = injection_of(view, beam, first, counts.tolist(), float(of_first.max()))
    table["transmission"] = of_first * injection.share
    if first is not None and (why := why_losses_are_unknown(first.attrs)):
        table["survival"] = np.nan
        table.attrs["notes"].append(f"survival: {why}.")
    if injection.reason:
        table.attrs["notes"].append(f"transmission: {injection.reason}.")


def injection_of(
    view: View | None, beam: Beam, first: Species | None, counts: list[float], most: float = 1
) -> Injection:
    """`counts` and `most`, the largest survival, are of the outputs that have been seen.

    A stream has no `view`.
    """
    if first is None:
        return Injection(reason="no output has live particles")
    if note_on_vanishing(first.attrs):
        return Injection(reason="this copy holds only the particles that passed a filter")
    if has_grown(most) or (view is not None and _rises(counts, view, beam)):
        return ADDED
    return _injection(view, beam, first)


def has_grown(survival: float) -> bool:
    return survival > 1 + 1e-9


def _rises(found: list[float], view: View, beam: Beam) -> bool:
    whole = view.whole()
    # A plasma code injects as it goes, also in the outputs that were not selected.
    if not beam.is_relative and len(whole.numbers) > len(found):
        found = []
        for iteration in whole:
            with suppress(DamagedError):
                species = iteration.get(beam.path)
                found.append(species.count if isinstance(species, Species) else 0)
    return bool((np.diff([count for count in found if count > 0]) > 0).any())


def _injection(view: View | None, beam: Beam, first: Species) -> Injection:
    if place_record(first):
        return Injection(reason="these are the lost particles")
    bunch = beam.bunch(first)
    s = bunch.reader.reference("s_ref")
    if s == 0 or (np.isnan(s) and time_of(loader_of(first).content()) == 0):
        return _live_share(bunch) if STATUS in bunch.reader.components else Injection(1.0)
    late = "the first output comes after the start of the run"
    if np.isnan(s):
        return Injection(reason=late)
    # It is written when the run ends, so beside an unfinished monitor it is an earlier run's.
    lost = lost_beside(view) if view is not None and view.index.parts[0].writer_closed else None
    if lost is None:
        return Injection(reason=f"{late}, and no particles_lost of a finished run lies beside it")
    try:
        arrived, before = weight_of(bunch), _lost_before(lost, beam, first, s)
    except DamagedError as error:
        return Injection(reason=str(error).rstrip("."))
    if np.isnan(before):
        return Injection(
            reason="particles were lost right at the first monitor, which stores no ids to tell "
            "whether they had passed it"
        )
    return Injection(arrived / ((arrived + before) or np.nan))


def _live_share(bunch: Bunch) -> Injection:
    """For a species that keeps its lost particles."""
    try:
        whole = sum(float(piece["w"].sum()) for piece in bunch.pieces())
        if whole > 0:
            return Injection(weight_of(bunch) / whole)
    except DamagedError as error:
        return Injection(reason=str(error).rstrip("."))
    return Injection(reason="not all particles of the first output have a weight")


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
                if len(here) and has_only_summaries(first):
                    return np.nan
                for seen in beam.bunch(first).pieces() if len(here) else ():
                    here = here[~np.isin(piece["id"][here], seen["id"])]
                total += float(weights[here].sum())
    return total
