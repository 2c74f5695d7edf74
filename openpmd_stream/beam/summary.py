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
from ..codes.beamphysics import STATUS
from ..codes.impactx import has_summaries
from ..core.component import label_of
from ..core.groups import Iteration, Species, particle_paths
from ..core.view import View, open_view
from ..errors import UNREADABLE, ArgumentError, UnknownKeyError, nearest
from ..parallel import Progress
from ..reduce.tables import attribute_row, attribute_table
from ..standard.bookkeeping import THINNED, why_losses_are_unknown
from ..storage.formats import is_stream
from .accumulators import ACROSS_Z, Moments, MomentSums, column, derived, spellings, units_of
from .bunch import Bunch, StoredSpecies, describes_a_beam, has_beam, has_only_summaries
from .direction import axes_across
from .filters import checked_filter
from .source import Beam, beam_of, choose_beam
from .statistics import ONLY_SUMMARIES, fraction_name, fractions_in, measure, moments
from .survival import (
    ADDED,
    Injection,
    add_transmission,
    first_output,
    has_grown,
    injection_of,
    share,
    weight_of,
)

_USUAL = ("sig_x", "sig_y", "emittance_x", "emittance_y")
_OF_A_PLASMA_BEAM = ("charge_C", "kinetic_energy_mean", "sig_kinetic_energy")
_NOT_SI = re.compile("ω_|normalised|^C m|^eV$")

_SHARES = ("survival", "transmission")


def _takes_particles(species: Species, is_asked: bool) -> bool:
    """Whether the columns are computed. `is_asked` says that an option or a column needs that."""
    attrs = species.attrs
    has_records = particle_paths(species.components(), None, label_of(species))
    if is_asked:
        StoredSpecies(species, RELATIVE).require_particles()
        return True
    if has_only_summaries(species) or (len(attrs) and not has_records):
        return False
    # A thinned copy's summaries are those of the full beam.
    return THINNED in attrs or not has_summaries(attrs)


def _are_not_stored(names: Sequence[str], bunch: Bunch) -> bool:
    """Whether any is a moment that only the particles give, such as an eigen-emittance."""
    if not (names and bunch.reader.count):
        return False
    attrs = dict(bunch.reader.species.attrs)
    stored = {"count": 0, **attrs, **derived(attrs, bunch.reader.rest_energy)}
    lacking = [name for name in names if column(stored, name) is None]
    return any(column(MomentSums(bunch).moments().row, name) is not None for name in lacking)


def _fractions(fraction: float | None, names: Sequence[str]) -> list[float]:
    """The one that is given, and those that the names of the columns ask for."""
    return [*([] if fraction is None else [fraction]), *fractions_in(names)]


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
    *,
    columns: Sequence[str] = (),
    fraction: float | None = None,
    **only_from_particles: Any,
) -> pandas.DataFrame:
    """The stored summaries if there are any, since that reads no particle; else the moments.

    Any further argument of `moments` that is not None takes the particles. So does a moment that
    is not stored, such as `emittance_x_99`, among the `columns` that will be asked for.
    """
    beam, sample = choose_beam(view, species, convention or RELATIVE)
    reader, options = sample.reader, only_from_particles
    options["fraction"] = _fractions(fraction, columns) or None
    is_asked = recompute or any(value is not None for value in options.values())
    if _takes_particles(reader.species, is_asked) or _are_not_stored(columns, sample):
        options |= {"convention": convention, "workers": workers}
        return moments(view, species, progress=progress, **options)
    table = attribute_table(view, beam.path, None, progress)
    if "survival" not in table:
        first = first_output(view, beam.path)
        start = reader.species if first is None else first
        name, whole = _stored_amount(start)
        if name not in table:
            name, whole = "count", start.count
        table["survival"] = share(table[name], whole)
        add_transmission(table, table["survival"], table["count"], view, beam, first)
    is_uncounted = describes_a_beam(table) & (table["count"] == 0)
    if is_uncounted.any():
        table["count"] = table["count"].mask(is_uncounted)
        table.attrs["notes"].append(f"count: {ONLY_SUMMARIES}.")
    added = derived(table, reader.rest_energy)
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
    of_fraction = f"(betatron_)?emittance_[{across}]_[0-9p]+"
    usual += [name for name in table.columns if re.fullmatch(of_fraction, name)]
    columns = {name: column(table, name) for name in ["turn", "monitor", *(names or usual)]}
    found = {name: values for name, values in columns.items() if values is not None}
    has_summaries = bool(found.keys() - {"turn", "monitor", "count"})
    if names or has_summaries:
        return pandas.DataFrame(found, table.index)
    return table  # a series with none of the usual summaries shows what it has


def notes_on(table: pandas.DataFrame, shown: pandas.DataFrame) -> list[str]:
    how, axis, units = (table.attrs[name] for name in ("convention", "axis", "units"))
    if how == "stored":
        has_particles = table["count"].notna().all()
        instead = "; --recompute uses the particles" if has_particles else ""
        notes = [f"These are the summaries that the run stored{instead}."]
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
    """Knows what each name means: a stored attribute, a moment of the particles, or a share."""

    def __init__(
        self,
        path: str,
        species: str | None,
        recompute: bool,
        names: Sequence[str],
        *,
        where: str | None = None,
        convention: Convention | None = None,
        axis: str | None = None,
        fraction: float | None = None,
    ) -> None:
        """`path` is that of the series, and `names` are the columns that will be asked for."""
        self._path, self.species, self._names = path, species, names
        self.where, self._convention, self._axis = checked_filter(where), convention, axis
        self._fraction, self.fractions = fraction, _fractions(fraction, names)
        self.recompute = bool(recompute or where is not None or axis or self.fractions)
        # None until an output has shown the one species that is meant.
        self.beam: Beam | None = None
        # The moments with their units, if they are to come from the particles.
        self.computed: dict[str, str] = {}
        # Otherwise the same of the columns that follow from stored ones, and the energy they need.
        self.derived: dict[str, str] = {}
        self.rest_energy = np.nan
        # What the first output with a beam had. None until one has come.
        self._at_start: dict[str, float] | None = None
        # What turns `survival` into `transmission`, and the macroparticles of the latest output.
        self.injection, self._latest_count = Injection(), 0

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
        stored = Beam(sample.path, RELATIVE)  # whose names stored summaries have
        if _takes_particles(sample, self.recompute) or _are_not_stored(
            self._names, stored.bunch(sample)
        ):
            self.beam = beam_of(sample, self._path, self._convention, self._axis)
            bunch = self.beam.bunch(sample)
            names = [*MomentSums(bunch).moments().row, *(() if self.beam.is_relative else ACROSS_Z)]
            emittances = [n for n in names if re.fullmatch(r"(betatron_)?emittance_\D+", n)]
            names += [fraction_name(name, one) for one in self.fractions for name in emittances]
            self.computed = units_of(bunch, names)
            del self.computed["weight"], self.computed["count"]
        else:
            self.beam = stored
            bunch = self.beam.bunch(sample)
            self.rest_energy = bunch.reader.rest_energy
            self.derived = units_of(bunch, derived(sample.attrs, self.rest_energy))

    @property
    def lacks_start(self) -> bool:
        """Whether a share of the beam is wanted, and has nothing to be relative to yet."""
        return any(name in self._names for name in _SHARES) and self._at_start is None

    def note_start(self, iteration: Iteration) -> None:
        """Give it every output, in order, as long as it `lacks_start`."""
        species = iteration.get(self.beam.path) if self.beam and self.lacks_start else None
        if self.beam is None or not isinstance(species, Species):
            return
        self._at_start = {}  # if this one cannot be read, a later one must not take its place
        if why_losses_are_unknown(species.attrs):
            return
        if not has_beam(species):
            self._at_start = None
            return
        bunch = self.beam.bunch(species)
        if self.computed:
            self._at_start = {"weight": weight_of(bunch, self.where, self.beam.axis)}
        else:
            self._at_start = dict([_stored_amount(species)])
        if "transmission" in self._names:
            self._note_injection(self.beam, bunch)

    def _note_injection(self, beam: Beam, first: Bunch) -> None:
        view = None if is_stream(self._path) else open_view(self._path, quiet=True)
        found = injection_of(view, beam, first.reader.species, [])
        if self.where is not None:  # then `survival` is relative to those that pass it
            passing = weight_of(first, self.where, beam.axis) / (weight_of(first) or np.nan)
            found = found._replace(share=found.share * passing)
        self.injection = found

    def survival(self, row: "OutputRow") -> np.float64:
        if not self._at_start:
            return np.float64(np.nan)
        ((name, whole),) = self._at_start.items()
        if not (row.beam_count or row.lacks_particles):
            return np.float64(0)
        if name == "weight":
            amount = row.moments.row.get("weight")
        else:
            amount = row.beam_count if name == "count" else row.attrs.get(name)
        return np.float64(np.nan if amount is None else amount) / (whole or np.nan)

    def transmission(self, row: "OutputRow") -> np.float64:
        """It is NaN from the output on that shows particles to have been added."""
        survival = self.survival(row)
        if has_grown(survival * self.injection.share) or row.beam_count > self._latest_count > 0:
            self.injection = ADDED
        self._latest_count = row.beam_count or self._latest_count
        return survival * self.injection.share

    def require(self, name: str, iteration: Iteration) -> None:
        """Raise unless the name means something in this output."""
        groups, row = self.species_in(iteration), OutputRow(self, iteration)
        known = [*row.attrs, *self.computed, "iteration", "count"]
        if self.beam is not None:
            known += _SHARES
        if any(one in known for one in spellings(name)):
            return
        if len(groups) > 1:
            hint = f"Moments and survival need --species; {nearest('', groups)}."
        elif not groups:
            hint = "It has no particles. If some come later, name them with --species."
        else:
            may_add = not self.computed and not row.lacks_particles
            hint = "--recompute adds the moments of the particles." if may_add else ""
        choices = nearest(name, dict.fromkeys(known))
        raise UnknownKeyError(f"{label_of(iteration)} has no {name!r}; {choices}. {hint}".strip())

    def usual_columns(self, first: "OutputRow") -> list[str]:
        if self._fraction is None:
            return self._usual_moments(first)
        across = axes_across(first.moments.axis or "z")
        names = [f"{kind}emittance_{axis}" for axis in across for kind in ("", "betatron_")]
        return [*self._usual_moments(first), *(fraction_name(n, self._fraction) for n in names)]

    def _usual_moments(self, first: "OutputRow") -> list[str]:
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
        if iteration is not None:
            self._read(iteration)
        if summary.derived:
            self.attrs.update(derived(self.attrs, summary.rest_energy))

    def _read(self, iteration: Iteration) -> None:
        summary = self._summary
        self.attrs.update(iteration.attrs)
        for group in reversed(summary.species_in(iteration).values()):
            self.attrs.update(group.attrs)
            self.count += getattr(group, "count", 0)
            if summary.beam and group.path == summary.beam.path and isinstance(group, Species):
                self.beam = group
        # As a table has them: the time is in SI units, and a list of one value is that value.
        self.attrs.update(attribute_row(iteration, "" if self.beam is None else self.beam.path))

    @property
    def lacks_particles(self) -> bool:
        """Whether there is a beam, of which only summaries were written."""
        return not self.count and THINNED not in self.attrs and bool(describes_a_beam(self.attrs))

    @property
    def beam_count(self) -> int:
        return 0 if self.beam is None else self.beam.count

    @property
    def moments(self) -> Moments:
        if self._moments is None:
            self._moments = self._measure()
        return self._moments

    def _measure(self) -> Moments:
        summary, beam = self._summary, self._summary.beam
        if beam is None or self.beam is None:
            return Moments({"count": 0, "charge_C": 0.0}, [], None)
        try:
            return measure(beam.bunch(self.beam), summary.where, beam.axis, summary.fractions)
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
        if name == "count":  # of those that pass the filter, and are alive
            has_status = self.beam is not None and STATUS in self.beam
            return bool(computed) and (has_status or self._summary.where is not None)
        return any(one in computed for one in spellings(name)) or (
            name in _SHARES and bool(computed)
        )

    def value(self, name: str) -> Any:
        """None if this output does not have it."""
        if name == "count":
            if self.needs_particles(name):
                found = self.moments.row.get(name)
                return None if found is None else self.count - self.beam_count + found
            return None if self.lacks_particles else self.count
        summary = self._summary
        if name in _SHARES and (summary.computed or name not in self.attrs):
            return summary.survival(self) if name == "survival" else summary.transmission(self)
        if self.needs_particles(name):
            found = column(self.moments.row, name)
            return None if found is None else np.float64(found)
        return column(self.attrs, name)
