"""Which series, species and convention an analysis is about."""

import warnings
from typing import Literal

from ..core.groups import Species
from ..core.summary import sample_iterations
from ..core.view import View
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..index.locate import PathLike
from ..series import Series
from ..text import one_line

Source = Series | View | PathLike
Convention = Literal["impactx", "standard"]


def sample_species(view: View) -> dict[str, Species]:
    """Those in the first or last iteration."""
    found = {}
    for iteration in reversed(sample_iterations(view)):
        for name, group in iteration.particles.items():
            if isinstance(group, Species):
                found[name] = group
    return found


def choose_species(view: View, name: str | None) -> Species:
    """A sample of the species that is meant."""
    view.require_iterations()
    found = sample_species(view)
    if name is not None:
        name = name.strip("/").removeprefix("particles/")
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


def choose_convention(view: View, sample: Species, asked: str | None) -> Convention:
    if asked not in (None, "impactx", "standard"):
        raise ArgumentError(f"convention is 'impactx' or 'standard', not {asked!r}.")
    if asked == "impactx" or (asked is None and view.catalog.root().by_impactx):
        return "impactx"
    if asked is None and "position/t" in sample and "position/z" not in sample:
        warnings.warn(
            f"{one_line(view.path)} has ImpactX's coordinates x, y, t but names another "
            "producer, so the standard's convention is used, which adds positionOffset. If it "
            "follows ImpactX's, pass convention='impactx' (--convention impactx).",
            stacklevel=3,
        )
    return "standard"
