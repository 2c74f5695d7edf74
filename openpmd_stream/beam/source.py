"""Which series, species and convention an analysis is about, and the series beside it."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ..codes.base import AXES, RELATIVE, Convention
from ..codes.impactx import has_its_coordinates, has_placeholders, is_named_lost
from ..core.component import loader_of
from ..core.description import sample_species
from ..core.groups import Iteration, Species
from ..core.view import View, as_view, open_view
from ..errors import UNREADABLE, ArgumentError, NotFoundError, UnknownKeyError, nearest
from ..index.base import paths_in
from ..index.candidates import series_in
from ..index.locate import Paths
from ..problems import caller_level
from ..ring.selecting import split_by_monitor
from ..series import Series
from ..sources.paths import parent
from ..standard.names import species_name
from ..text import lower_case, one_line
from .bunch import Bunch, StoredSpecies

Source = Series | View | Paths


def lost_beside(view: View) -> View | None:
    """Of a restarted run, those of its first part."""
    own = paths_in(view.path)[0]
    paths = (path for path in series_in(parent(own)) if is_named_lost(path))
    return next(those_that_open(path for path in paths if path != own), None)


def monitors_in(folder: str) -> Iterator[View]:
    return those_that_open(path for path in series_in(folder) if not is_named_lost(path))


def charge_of_reference(monitor: View) -> float | None:
    with suppress(*UNREADABLE, UnknownKeyError):
        charges = (one.attrs.get("charge_ref") for one in sample_species(monitor).values())
        return next(map(float, filter(None, charges)), None)
    return None


def those_that_open(paths: Iterable[str]) -> Iterator[View]:
    for path in paths:
        with suppress(*UNREADABLE, NotFoundError):
            yield open_view(path, quiet=True)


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

    @property
    def is_relative(self) -> bool:
        """Whether its coordinates are relative to a reference particle."""
        return self.convention == RELATIVE

    def bunch(self, species: Species) -> Bunch:
        return Bunch(StoredSpecies(species, self.convention, self.charge))

    def bunch_in(self, iteration: Iteration) -> Bunch | None:
        species = iteration.get(self.path)
        return None if species is None else self.bunch(species)

    def particles_in(self, iteration: Iteration) -> Bunch | None:
        """None if it has none. Raises for mere summaries, which would pass for a lost beam."""
        bunch = self.bunch_in(iteration)
        if bunch is None or bunch.reader.count:
            return bunch
        bunch.reader.require_particles()
        return None


def choose_beam(
    view: View, species: str | None, convention: str | None, axis: str | None = None
) -> tuple[Beam, Bunch]:
    """And a sample of it."""
    sample = choose_species(view, species)
    beam = beam_of(sample, view.path, convention, axis)
    return beam, beam.bunch(sample)


def beam_of(sample: Species, series_path: str, convention: str | None, axis: str | None) -> Beam:
    chosen, axis = choose_convention(sample, convention), lower_case(axis)
    if axis not in (None, "x", "y", "z") or (axis and chosen == RELATIVE):
        raise ArgumentError(
            f"axis is 'x', 'y' or 'z', and only for the standard's convention, not {axis!r} for "
            f"{chosen}."
        )
    return Beam(sample.path, chosen, axis, charge_from_monitor(sample, series_path))


def charge_from_monitor(sample: Species, series_path: str) -> float | None:
    """Of one particle, for lost particles, whose own attributes are placeholders."""
    if not has_placeholders(sample.attrs):
        return None
    beside = monitors_in(parent(paths_in(series_path)[0]))
    return next(filter(None, map(charge_of_reference, beside)), None)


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
    content, asked = loader_of(sample).content(), lower_case(asked)
    if asked not in (None, *AXES):
        raise ArgumentError(f"convention is 'impactx' or 'standard', not {asked!r}.")
    if (asked or content.root.code.convention) == RELATIVE:
        return RELATIVE
    if asked is None and has_its_coordinates(sample):
        warnings.warn(
            f"{one_line(content.path)} has ImpactX's coordinates x, y, t but names another "
            "producer, so the standard's convention is used, which adds positionOffset. If it "
            "follows ImpactX's, pass convention='impactx' (--convention impactx).",
            stacklevel=caller_level(),
        )
    return "standard"


def monitors(series: Source, circumference: float | None = None) -> list[Series]:
    """Split a series into one view for each monitor that writes to it.

    In ImpactX, monitors with the same name share a series. They are told apart by the attributes
    `period` and `s_ref`. Where no `period` advances, a turn ends when the reference particle is
    back at its place in the lab.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    circumference : float, optional
        The length of the ring in metres. It counts more than `period`. Give it if no `period`
        advances, and the beam never comes back to its place or only some turns were written.

    Returns
    -------
    list of Series
        The views, in the order in which the beam meets the monitors. A series that does not tell
        its turns counts as one monitor.

    Raises
    ------
    ValueError
        If `circumference` is not a positive length.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> first, second, third = beam.monitors("sample_data/ring_three_monitors/monitor.bp4")
    >>> second.table("particles/beam")["turn"].tolist()
    [0, 1, 2, 3, 4, 5]
    """
    view = as_view(series)
    found = split_by_monitor(view, circumference)
    return [series if one is view and isinstance(series, Series) else Series(one) for one in found]
