"""Which series, species and convention an analysis is about."""

import warnings
from typing import NamedTuple

from ..core.groups import Species
from ..core.iteration import Iteration
from ..core.node import loader_of
from ..core.summary import sample_species
from ..core.view import View
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..index.locate import PathLike
from ..problems import caller_level
from ..ring.turns import has_placeholders
from ..series import Series
from ..sources.paths import parent
from ..standard.names import species_name
from ..text import one_line
from .neighbours import charge_of_reference, monitors_in
from .particles import Bunch
from .reader import Convention, Reader

Source = Series | View | PathLike


class Beam(NamedTuple):
    """The species that an analysis is about, and how it is understood. It travels to workers."""

    path: str
    convention: Convention
    # The direction of travel, if the user has named it.
    axis: str | None = None
    # Of one particle, from a monitor, if the species is ImpactX's lost particles.
    charge: float | None = None

    @property
    def name(self) -> str:
        return self.path.partition("/")[2]

    def bunch(self, species: Species) -> Bunch:
        return Bunch(Reader(species, self.convention, self.charge))

    def bunch_in(self, iteration: Iteration) -> Bunch | None:
        species = iteration.get(self.path)
        return None if species is None else self.bunch(species)


def choose_beam(
    view: View, species: str | None, convention: str | None, axis: str | None = None
) -> tuple[Beam, Bunch]:
    """And a sample of it."""
    sample = choose_species(view, species)
    chosen = choose_convention(sample, convention)
    if axis not in (None, "x", "y", "z") or (axis and chosen == "impactx"):
        raise ArgumentError(
            f"axis is 'x', 'y' or 'z', and only for the standard's convention, not {axis!r} for "
            f"{chosen}."
        )
    charge = None
    if has_placeholders(sample.attrs):
        charges = map(charge_of_reference, monitors_in(parent(view.path)))
        charge = next(filter(None, charges), None)
    beam = Beam(sample.path, chosen, axis, charge)
    return beam, beam.bunch(sample)


def choose_species(view: View, name: str | None) -> Species:
    """A sample of the species that is meant."""
    view.require_iterations()
    found = sample_species(view)
    if name is not None:
        name = species_name(name)
        if name in found:
            return found[name]
        for iteration in view:  # it may come and go
            group = iteration.particles.get(name)
            if isinstance(group, Species):
                return group
        raise UnknownKeyError(f"{view.path} has no species {name!r}; {nearest(name, found)}.")
    if len(found) == 1:
        return next(iter(found.values()))
    if not found:
        raise ArgumentError(f"{view.label} has no particles. Choose iterations that have some.")
    raise ArgumentError(
        f"{view.path} has the species {', '.join(found)}. Choose one with species= (--species)."
    )


def choose_convention(sample: Species, asked: str | None) -> Convention:
    content = loader_of(sample).content()
    if asked not in (None, "impactx", "standard"):
        raise ArgumentError(f"convention is 'impactx' or 'standard', not {asked!r}.")
    if asked == "impactx" or (asked is None and content.root.by_impactx):
        return "impactx"
    if asked is None and "position/t" in sample and "position/z" not in sample:
        warnings.warn(
            f"{one_line(content.path)} has ImpactX's coordinates x, y, t but names another "
            "producer, so the standard's convention is used, which adds positionOffset. If it "
            "follows ImpactX's, pass convention='impactx' (--convention impactx).",
            stacklevel=caller_level(),
        )
    return "standard"
