"""The columns that `stats`, `plot` and `watch` show: stored by the run, or from the particles.

`summaries` gives them for a whole series, and `Summary` for one output at a time. Both go by the
rules at the top of this file.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas

from ..codes.base import RELATIVE, Convention
from ..codes.impactx import has_summaries
from ..core.component import label_of
from ..core.groups import Iteration, Species, particle_paths
from ..core.view import View
from ..errors import UNREADABLE, ArgumentError, UnknownKeyError, nearest
from ..parallel import Progress
from ..reduce.tables import attribute_row, attribute_table
from ..standard.bookkeeping import THINNED
from .accumulators import Moments, MomentSums, energies_from_pt, length_from_t, spellings, units_of
from .direction import axes_across
from .filters import Selected
from .source import Beam, charge_from_monitor, choose_beam, choose_convention
from .statistics import measure, moments
from .survival import add_transmission, first_output, share

_USUAL = ("sig_x", "sig_y", "emittance_x", "emittance_y")
_OF_A_PLASMA_BEAM = ("charge_C", "kinetic_energy_mean", "sig_kinetic_energy")
_NOT_SI = re.compile("ω_p|normalised|^C m|^eV$")

# A table's columns, or one output's values.
Columns = pandas.DataFrame | Mapping[str, Any]


def column(columns: Columns, name: str) -> Any:
    """Under any of its spellings. None if it is not there."""
    return next((columns[one] for one in spellings(name) if one in columns), None)


def _stores_summaries(species: Species) -> bool:
    """Whether its attributes hold moments of the beam, or are all that it has."""
    attrs = species.attrs
    if len(attrs) and not particle_paths(species.components(), None, label_of(species)):
        return True
    return has_summaries(attrs)


def _derived(stored: Columns, rest_energy: float) -> dict[str, Any]:
    """The columns of `moments` that follow from stored ones, and are not stored themselves."""

    def numbers(*names: str) -> list[Any]:
        values = [column(stored, name) for name in names]
        return values if all(np.asarray(one).dtype.kind in "iuf" for one in values) else []

    found: dict[str, Any] = {}
    if given := numbers("beta_gamma_ref", "pt_mean", "sig_pt"):
        for name, (centre, width) in energies_from_pt(given[0], rest_energy, *given[1:]).items():
            found |= {f"{name}_mean": centre, f"sig_{name}": width}
    if given := numbers("beta_gamma_ref", "sig_t"):
        found["bunch_length"] = length_from_t(*given)
    return {name: values for name, values in found.items() if name not in stored}


def _stored_amount(first: Species) -> tuple[str, float]:
    """The stored column that `survival` goes by, and its value in the first output."""
    charge = first.attrs.get("charge_C")
    return ("charge_C", float(charge)) if charge else ("count", first.count)


# A whole series


def summaries(
    view: View,
    species: str | None,
    recompute: bool = False,
    convention: Convention | None = None,
    workers: int = 1,
    progress: Progress | None = None,
    **only_from_particles: Any,
) -> pandas.DataFrame:
    """The stored summaries if there are any, since that reads no particle; else the moments.

    Any further argument of `moments` that is not None takes the particles.
    """
    beam, sample = choose_beam(view, species, convention or RELATIVE)
    reader = sample.reader
    # A thinned copy's summaries are those of the full beam.
    is_thinned = THINNED in reader.species.attrs and bool(reader.components)
    is_special = any(value is not None for value in only_from_particles.values())
    if recompute or is_special or is_thinned or not _stores_summaries(reader.species):
        options: dict[str, Any] = {"convention": convention, "workers": workers}
        return moments(view, species, progress=progress, **(options | only_from_particles))
    table = attribute_table(view, beam.path, None, progress)
    if "survival" not in table:
        first = first_output(view, beam.path)
        start = reader.species if first is None else first
        name, whole = _stored_amount(start)
        if name not in table:
            name, whole = "count", start.count
        table["survival"] = share(table[name], whole)
        add_transmission(table, table["survival"], table["count"], view, beam, first)
    added = _derived(table, reader.rest_energy)
    table = table.assign(**added)
    table.attrs["units"] |= units_of(sample, {"survival", "transmission", *added} & set(table))
    table.attrs.update(convention="stored", species=beam.name, axis="t")
    return table


def transverse_axes(table: pandas.DataFrame) -> str:
    return axes_across(table.attrs["axis"] or "z")


def choose_columns(
    table: pandas.DataFrame, names: list[str], path: str, few: bool
) -> pandas.DataFrame:
    """Those that are named; or else all, or with `few` the usual ones."""
    for name in names:
        if name != "iteration" and column(table, name) is None:
            raise UnknownKeyError(f"{path} has no column {name!r}; {nearest(name, table)}.")
    if not (names or few):
        return table
    across = transverse_axes(table)
    usual = ["count", *(f"{kind}_{axis}" for kind in ("sig", "emittance") for axis in across)]
    usual += [name for name in table.columns if re.fullmatch(f"emittance_[{across}]_[0-9p]+", name)]
    columns = {name: column(table, name) for name in ["turn", "monitor", *(names or usual)]}
    found = {name: values for name, values in columns.items() if values is not None}
    has_summaries = bool(found.keys() - {"turn", "monitor", "count"})
    if names or has_summaries:
        return pandas.DataFrame(found, table.index)
    return table  # a series with none of the usual summaries shows what it has


def notes_on(table: pandas.DataFrame, shown: pandas.DataFrame) -> list[str]:
    how, axis, units = (table.attrs[name] for name in ("convention", "axis", "units"))
    if how == "stored":
        notes = ["These are the summaries that the run stored; --recompute uses the particles."]
    else:
        along = f", for a beam along {axis}" if axis in ("x", "y") else ""
        notes = [f"Computed from the particles, in the {how} convention{along}."]
    # One who reads the table expects SI, and charge_C in coulombs.
    odd = {name: unit for name in shown.columns if _NOT_SI.search(unit := units.get(name, ""))}
    for unit in dict.fromkeys(odd.values()):
        notes.append(f"In {unit}: {', '.join(name for name in odd if odd[name] == unit)}.")
    is_relevant = [
        n for n in table.attrs["notes"] if "transmission" in shown or "transmission:" not in n
    ]
    return notes + [f"Note on {note}" for note in is_relevant]


def units_of_shown(table: pandas.DataFrame, shown: pandas.DataFrame) -> dict[str, str]:
    """Of the columns that are shown, which may be spelled otherwise. "" is an unknown unit."""
    known, names = table.attrs["units"], map(str, shown)
    return {name: next((known[s] for s in spellings(name) if s in known), "") for name in names}


# One output at a time


class Summary:
    """Knows what each name means: a stored attribute, a moment of the particles, or `survival`."""

    def __init__(
        self, path: str, species: str | None, recompute: bool, names: Sequence[str]
    ) -> None:
        """`path` is that of the series, and `names` are the columns that will be asked for."""
        self._path, self.species, self.recompute, self._names = path, species, recompute, names
        # None until an output has shown the one species that is meant.
        self.beam: Beam | None = None
        # The moments with their units, if they are to come from the particles.
        self.computed: dict[str, str] = {}
        # Otherwise the same of the columns that follow from stored ones, and the energy they need.
        self.derived: dict[str, str] = {}
        self.rest_energy = np.nan
        # What the first output with particles had. None until one has come.
        self._at_start: dict[str, float] | None = None

    def species_in(self, iteration: Iteration) -> dict[str, Any]:
        """The one that the user has named, or else all."""
        found = iteration.particles
        return {name: found[name] for name in found if self.species in (None, name)}

    def choose_beam(self, iteration: Iteration) -> None:
        """The first output with just one species, or with the named one, decides."""
        if self.beam is not None:
            return
        groups = list(self.species_in(iteration).values())
        if len(groups) != 1 or not isinstance(groups[0], Species):
            return
        (sample,) = groups
        if self.recompute or not _stores_summaries(sample):
            charge = charge_from_monitor(sample, self._path)
            self.beam = Beam(sample.path, choose_convention(sample, None), charge=charge)
            bunch = self.beam.bunch(sample)
            # Which planes have a dispersion shows only once the beam's direction is known.
            more = ["dispersion_z", "dispersion_pz"] if "z" in bunch.coordinates else []
            self.computed = units_of(bunch, [*MomentSums(bunch).moments().row, *more])
            del self.computed["weight"], self.computed["count"]
        else:
            self.beam = Beam(sample.path, RELATIVE)  # whose names stored summaries have
            bunch = self.beam.bunch(sample)
            self.rest_energy = bunch.reader.rest_energy
            self.derived = units_of(bunch, _derived(sample.attrs, self.rest_energy))

    @property
    def lacks_start(self) -> bool:
        """Whether `survival` is wanted, and has nothing to be relative to yet."""
        return "survival" in self._names and self._at_start is None

    def note_start(self, iteration: Iteration) -> None:
        """Give it every output, in order, as long as it `lacks_start`."""
        species = iteration.get(self.beam.path) if self.beam and self.lacks_start else None
        if self.beam is None or not isinstance(species, Species) or not species.count:
            return
        self._at_start = {}  # if this one cannot be read, a later one must not take its place
        if self.computed:
            self._at_start = {"weight": Selected(self.beam.bunch(species), None).weight()}
        else:
            self._at_start = dict([_stored_amount(species)])

    def survival(self, row: "OutputRow") -> np.float64:
        if not self._at_start:
            return np.float64(np.nan)
        ((name, whole),) = self._at_start.items()
        if not row.beam_count:
            return np.float64(0)
        if name == "weight":
            amount = row.moments.row.get("weight")
        else:
            amount = row.beam_count if name == "count" else row.attrs.get(name)
        return np.float64(np.nan if amount is None else amount) / (whole or np.nan)

    def require(self, name: str, iteration: Iteration) -> None:
        """Raise unless the name means something in this output."""
        groups, attrs = self.species_in(iteration), OutputRow(self, iteration).attrs
        known = [*attrs, *self.computed, "iteration", "count"]
        if self.beam is not None:
            known.append("survival")
        if any(one in known for one in spellings(name)):
            return
        if name == "transmission":
            hint = "It needs the finished run. Use survival."
        elif len(groups) > 1:
            hint = f"Moments and survival need --species; {nearest('', groups)}."
        elif not groups:
            hint = "It has no particles. If some come later, name them with --species."
        else:
            hint = "" if self.computed else "--recompute adds the moments of the particles."
        choices = nearest(name, dict.fromkeys(known))
        raise UnknownKeyError(f"{label_of(iteration)} has no {name!r}; {choices}. {hint}".strip())

    def usual_columns(self, first: "OutputRow") -> list[str]:
        found = (next((s for s in spellings(name) if s in first.attrs), None) for name in _USUAL)
        stored = [name for name in found if name]
        is_a_beam = first.beam is not None and "position" in first.beam and "momentum" in first.beam
        if stored or not (self.recompute or (self.computed and is_a_beam)):
            return stored or ["time"]
        if self.beam is not None and self.beam.is_relative:
            return ["time", *_USUAL]
        across = list(axes_across(first.moments.axis or "z"))
        if self.beam is not None and first.beam is not None and first.beam.count:
            bunch = self.beam.bunch(first.beam)
            across = [axis for axis in across if not bunch.why_undefined(axis)]
        return ["time", *_OF_A_PLASMA_BEAM, *(f"emittance_{axis}n" for axis in across)]


class OutputRow:
    """One output's values. The particles are read only if a value needs them."""

    def __init__(
        self, summary: Summary, iteration: Iteration | None, attrs: Mapping[str, Any] | None = None
    ) -> None:
        """An output without arrays may be given by its `attrs` alone."""
        self._summary = summary
        self.attrs, self.count = dict(attrs or {}), 0
        self.beam: Species | None = None
        # Why the particles could not be measured, once that has been tried.
        self.fault: Exception | None = None
        self._moments: Moments | None = None
        if iteration is None:
            return
        self.attrs.update(iteration.attrs)
        for group in reversed(summary.species_in(iteration).values()):
            self.attrs.update(group.attrs)
            self.count += getattr(group, "count", 0)
            if summary.beam and group.path == summary.beam.path and isinstance(group, Species):
                self.beam = group
        # As a table has them: the time is in SI units, and a list of one value is that value.
        self.attrs.update(attribute_row(iteration, "" if self.beam is None else self.beam.path))
        if summary.derived:
            self.attrs.update(_derived(self.attrs, summary.rest_energy))

    @property
    def beam_count(self) -> int:
        return 0 if self.beam is None else self.beam.count

    @property
    def moments(self) -> Moments:
        if self._moments is None:
            self._moments = self._measure()
        return self._moments

    def _measure(self) -> Moments:
        beam = self._summary.beam
        if beam is None or self.beam is None:
            return Moments({"charge_C": 0.0}, [], None)
        try:
            return measure(beam.bunch(self.beam))
        except (*UNREADABLE, ArgumentError) as error:
            self.fault = error
            return Moments({}, [], None)

    def notes(self, names: Sequence[str]) -> list[str]:
        """Why some of these values are NaN, if they have been computed."""
        if self._moments is None:
            return []
        computed = (self.value(name) for name in names if self.needs_particles(name))
        return self._moments.notes if any(one != one for one in computed) else []

    def needs_particles(self, name: str) -> bool:
        computed = self._summary.computed
        return any(one in computed for one in spellings(name)) or (
            name == "survival" and bool(computed)
        )

    def value(self, name: str) -> Any:
        """None if this output does not have it."""
        if name == "count":
            return self.count
        if name == "survival" and (self._summary.computed or name not in self.attrs):
            return self._summary.survival(self)
        if self.needs_particles(name):
            found = column(self.moments.row, name)
            return None if found is None else np.float64(found)
        return column(self.attrs, name)
