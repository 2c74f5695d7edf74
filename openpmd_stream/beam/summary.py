"""The columns of one output at a time, for a series that cannot be gone through as a whole."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..codes.base import RELATIVE
from ..core.component import label_of
from ..core.groups import Iteration, Species
from ..errors import UNREADABLE, ArgumentError, UnknownKeyError, nearest
from .accumulators import Moments, MomentSums, spellings, units_of
from .direction import axes_across
from .filters import Selected
from .source import Beam, choose_convention
from .statistics import stores_summaries

_USUAL = ("sig_x", "sig_y", "emittance_x", "emittance_y")
_OF_A_PLASMA_BEAM = ("charge_C", "kinetic_energy_mean", "sig_kinetic_energy")


class Summary:
    """Knows what each name means: a stored attribute, a moment of the particles, or `survival`."""

    def __init__(self, species: str | None, recompute: bool, names: Sequence[str]) -> None:
        self.species, self.recompute, self._names = species, recompute, names
        # None until an output has shown the one species that is meant.
        self.beam: Beam | None = None
        # The moments with their units, if they are to come from the particles.
        self.computed: dict[str, str] = {}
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
        self.beam = Beam(sample.path, RELATIVE)  # whose names stored summaries have
        if self.recompute or not stores_summaries(sample):
            self.beam = Beam(sample.path, choose_convention(sample, None))
            bunch = self.beam.bunch(sample)
            # Which planes have a dispersion shows only once the beam's direction is known.
            more = ["dispersion_z", "dispersion_pz"] if "z" in bunch.coordinates else []
            self.computed = units_of(bunch, [*MomentSums(bunch).moments().row, *more])
            del self.computed["weight"], self.computed["count"]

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
        elif species.attrs.get("charge_C"):
            self._at_start = {"charge_C": float(species.attrs["charge_C"])}
        else:
            self._at_start = {"count": species.count}

    def survival(self, reading: "Reading") -> np.float64:
        if not self._at_start:
            return np.float64(np.nan)
        ((measure, whole),) = self._at_start.items()
        if not reading.beam_count:
            return np.float64(0)
        if measure == "weight":
            amount = reading.moments.row.get("weight")
        else:
            amount = reading.beam_count if measure == "count" else reading.attrs.get(measure)
        return np.float64(np.nan if amount is None else amount) / (whole or np.nan)

    def require(self, name: str, iteration: Iteration) -> None:
        """Raise unless the name means something in this output."""
        groups, attrs = self.species_in(iteration), Reading(self, iteration).attrs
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

    def usual_columns(self, first: "Reading") -> list[str]:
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


class Reading:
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
            bunch = beam.bunch(self.beam)
            moment_sums = MomentSums(bunch)
            for piece, rows in Selected(bunch, None):
                moment_sums.add(piece, rows)
        except (*UNREADABLE, ArgumentError) as error:
            self.fault = error
            return Moments({}, [], None)
        return moment_sums.moments()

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
            found = _under_any_spelling(self.moments.row, name)
            return None if found is None else np.float64(found)
        return _under_any_spelling(self.attrs, name)


def _under_any_spelling(values: Mapping[str, Any], name: str) -> Any:
    return next((values[one] for one in spellings(name) if one in values), None)
