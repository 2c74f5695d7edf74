"""The bunch that a figure shows: which one, its title, its direction and its bins."""

from typing import Any

import numpy as np

from ..beam.bunch import Bunch
from ..beam.filters import Where
from ..beam.source import choose_beam
from ..codes.base import Convention
from ..core.component import loader_of
from ..core.view import View
from ..ring.selecting import iteration_number
from .style import describe_filter, describe_output, figure_title

FEWEST_PARTICLES = 10


def choose_bunch(
    view: View, number: int | None, species: str | None, convention: Convention | None
) -> Bunch:
    chosen, sample = choose_beam(view, species, convention)
    if number is not None:
        return chosen.bunch(view[iteration_number(view, number)][chosen.path])
    fewest = min(FEWEST_PARTICLES, max(sample.reader.count, 1))
    present = (it[chosen.path] for it in reversed(view) if chosen.path in it)
    return next((chosen.bunch(one) for one in present if one.count >= fewest), sample)


def bunch_title(view: View, bunch: Bunch, where: Where) -> str:
    species = bunch.reader.species
    name = species.path.partition("/")[2]
    return figure_title(view, name, describe_output(view, species), describe_filter(where))


def only_its_iteration(view: View, bunch: Bunch) -> View:
    return view.select(indices=[loader_of(bunch.reader.species).number])


def edges_of(data: Any, quantity: str) -> np.ndarray:
    return np.append(data[f"{quantity}_low"], data[f"{quantity}_high"][-1])


def place_in_bunch(bunch: Bunch, direction: str) -> str:
    """In a moving window, only the distance from the centre compares between outputs."""
    if direction == "t":
        return "t"
    first = next(bunch.pieces(), None) if "time" in bunch.reader.components else None
    passes_one_place = first is not None and np.ptp(first[direction]) == 0
    return "time - time_mean" if passes_one_place else f"{direction} - {direction}_mean"
