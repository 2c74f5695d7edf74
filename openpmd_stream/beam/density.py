"""The weighted histogram of two coordinates, in two passes: one for the range, one to count."""

from dataclasses import dataclass

import numpy as np

from ..core.iteration import Iteration
from ..core.view import View
from ..reduce.engine import Reducer, run
from .particles import Reader
from .source import Convention

# The lowest and the highest value of each of the two coordinates.
_Bounds = tuple[np.ndarray, np.ndarray]


def density(
    view: View, path: str, convention: Convention, names: tuple[str, str], bins: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The weight in each bin, and the edges along both axes, for the species at `path`."""
    edges = run(view, _Edges(path, convention, names, bins))
    return run(view, _Counts(path, convention, names, edges)), edges


@dataclass
class _Edges(Reducer[_Bounds, _Bounds, list[np.ndarray]]):
    path: str
    convention: Convention
    names: tuple[str, str]
    bins: int
    goes_on_past_damage = False

    def start(self) -> _Bounds:
        return np.full(2, np.inf), np.full(2, -np.inf)

    def measure(self, iteration: Iteration) -> _Bounds:
        low, high = self.start()
        for piece in Reader(iteration[self.path], self.convention).pieces():
            for k, name in enumerate(self.names):
                values = piece[name].astype(float)
                values = values[np.isfinite(values)]
                low[k], high[k] = values.min(initial=low[k]), values.max(initial=high[k])
        return low, high

    def merge(self, state: _Bounds, number: int, part: _Bounds) -> _Bounds:
        return np.minimum(state[0], part[0]), np.maximum(state[1], part[1])

    def finish(self, state: _Bounds) -> list[np.ndarray]:
        edges = []
        for start, end in zip(*state, strict=True):
            if start > end:  # there is no finite value
                start, end = -1.0, 1.0
            margin = 0.02 * (end - start) or 0.01 * abs(start) or 1.0
            edges.append(np.linspace(start - margin, end + margin, self.bins + 1))
        return edges


@dataclass
class _Counts(Reducer[np.ndarray, np.ndarray, np.ndarray]):
    path: str
    convention: Convention
    names: tuple[str, str]
    edges: list[np.ndarray]
    goes_on_past_damage = False

    def start(self) -> np.ndarray:
        return np.zeros([len(axis) - 1 for axis in self.edges])

    def measure(self, iteration: Iteration) -> np.ndarray:
        counts = self.start()
        for piece in Reader(iteration[self.path], self.convention).pieces():
            across, up = (piece[name] for name in self.names)
            counts += np.histogram2d(across, up, self.edges, weights=piece["w"])[0]
        return counts

    def merge(self, state: np.ndarray, number: int, part: np.ndarray) -> np.ndarray:
        return np.asarray(state + part)

    def finish(self, state: np.ndarray) -> np.ndarray:
        return state
