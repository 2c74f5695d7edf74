"""Particles' ids: which there are, and where they lie in an iteration."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..core.iteration import Iteration
from ..core.node import label_of
from ..errors import ArgumentError, UnknownKeyError
from ..reduce.engine import Reducer
from .particles import Bunch, Particles
from .source import Beam


def require_ids(bunch: Bunch) -> None:
    ids = bunch.reader.components.get("id")
    if bunch.reader.count and (ids is None or ids.dtype.kind not in "iuf"):
        raise UnknownKeyError(
            f"{label_of(bunch.reader.species)} has no integer record 'id', so its particles "
            "cannot be followed. Have the simulation write ids."
        )


def ids_of(piece: Particles, bunch: Bunch) -> np.ndarray:
    """As integers. Some codes store them as floats."""
    ids = piece["id"]
    if ids.dtype.kind != "f":
        return ids
    is_exact = (ids == np.floor(ids)) & (np.abs(ids) <= 2 ** (np.finfo(ids.dtype).nmant + 1))
    if not is_exact.all():
        raise ArgumentError(
            f"{label_of(bunch.reader.species)} stores its ids as floats, and {ids[~is_exact][0]} "
            "is no whole number that a float holds exactly. Have the simulation write integers."
        )
    return ids.astype(np.int64)


def not_unique(bunch: Bunch, repeated: object) -> ArgumentError:
    return ArgumentError(
        f"The ids in {label_of(bunch.reader.species)} are not unique: {repeated} occurs more than "
        "once. Pass ids= that are, or have the simulation write unique ones."
    )


def are_among(ids: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return np.zeros(len(ids), bool)
    return np.asarray(ascending.take(ascending.searchsorted(ids), mode="clip") == ids)


@dataclass
class AllIds(Reducer[np.ndarray, np.ndarray, np.ndarray]):
    """Every id that occurs, ascending. `require_room` is told how many there are so far."""

    beam: Beam
    require_room: Callable[[int], None]

    def start(self) -> np.ndarray:
        return np.empty(0, np.uint64)

    def measure(self, iteration: Iteration) -> np.ndarray:
        bunch = self.beam.bunch_in(iteration)
        if bunch is None or not bunch.reader.count:
            return self.start()
        require_ids(bunch)
        self.require_room(bunch.reader.count)
        return np.sort(np.concatenate([ids_of(piece, bunch) for piece in bunch.pieces()]))

    def merge(self, state: np.ndarray, number: int, part: np.ndarray) -> np.ndarray:
        if not len(state):
            return np.unique(part) if len(part) else state
        part = part.astype(state.dtype, copy=False)
        if np.array_equal(part, state):
            return state
        new = part[~are_among(part, state)]
        known = np.union1d(state, new) if len(new) else state
        self.require_room(len(known))
        return known

    def finish(self, state: np.ndarray) -> np.ndarray:
        return state


def matches(
    bunch: Bunch, ascending: np.ndarray
) -> Iterator[tuple[Particles, np.ndarray, np.ndarray]]:
    """Each piece that has any of these ids, its rows with them, and their places among the ids."""
    require_ids(bunch)
    is_seen = np.zeros(len(ascending), bool)
    for piece in bunch.pieces() if len(ascending) else ():
        ids = ids_of(piece, bunch).astype(ascending.dtype, copy=False)
        rows = np.flatnonzero((ids >= ascending[0]) & (ids <= ascending[-1]))
        rows = rows[np.argsort(ids[rows])]  # searching in order is several times faster
        places = ascending.searchsorted(ids[rows])
        is_wanted = ascending[places] == ids[rows]
        rows, places = rows[is_wanted], places[is_wanted]
        is_repeat = is_seen[places] | (np.diff(places, prepend=-1) == 0)
        if is_repeat.any():
            raise not_unique(bunch, ascending[places[is_repeat.argmax()]])
        is_seen[places] = True
        if len(rows):
            yield piece, rows, places
