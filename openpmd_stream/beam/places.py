"""Where in a run an output lies: its turn, its monitor and its time."""

from collections.abc import Container, Mapping
from typing import Any, Self

import numpy as np

from ..core.iteration import Iteration
from ..core.node import loader_of
from ..core.view import View
from ..errors import DamagedError
from ..ring.turns import Ring, passage, turn_columns
from ..standard.units import time_of, time_unit
from .particles import Bunch

Place = dict[str, Any]


def place_of(iteration: Iteration, ring: Ring | None) -> Place:
    loader = loader_of(iteration)
    time = np.float64(loader.watched(time_of, loader.content()))
    return turn_columns(ring, passage(iteration)) | {"time": time}


def units_of_places(sample: Bunch) -> dict[str, str]:
    return {"turn": "1", "monitor": "1", "time": time_unit(sample.reader.content)}


def require_any_read(view: View, by_iteration: Mapping[int, object]) -> None:
    if not by_iteration:
        raise DamagedError(f"No iteration of {view.label} can be read: {view.known_problems()[-1]}")


class Stack:
    """An array of one shape for each iteration, with the iteration's place."""

    def __init__(self, iterations: int, shape: tuple[int, ...]) -> None:
        self._values = np.empty((iterations, *shape))
        self._places: dict[int, Place] = {}

    def add(self, number: int, values: np.ndarray, place: Place) -> Self:
        self._values[len(self._places)] = values
        self._places[number] = place
        return self

    def finished(self, view: View) -> tuple[np.ndarray, dict[int, Place]]:
        require_any_read(view, self._places)
        return self._values[: len(self._places)], self._places


def as_coordinates(
    places: Mapping[int, Place], sample: Bunch, taken: Container[str] = ()
) -> dict[str, Any]:
    """For xarray, from each iteration's place. An output without a turn has -1."""
    coords: dict[str, Any] = {"iteration": list(places)}
    for name, unit in units_of_places(sample).items():
        if name not in taken and any(name in place for place in places.values()):
            values = [place.get(name, -1) for place in places.values()]
            coords[name] = "iteration", values, {"units": unit} if name == "time" else {}
    return coords
