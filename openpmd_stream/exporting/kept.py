"""The particles that an export keeps, with weights that stand for the others too."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..beam.particles import Bunch, Particles
from ..beam.thinning import Thinning
from ..standard.thinned import earlier_filters


def kept_pieces(bunch: Bunch, thinning: Thinning) -> Iterator[tuple[Particles, np.ndarray]]:
    """Each piece of which any particle is kept, with a bool for each: whether it is."""
    for piece, mask in thinning.masks(bunch):
        if not mask.any():
            continue
        if thinning.fraction is None:
            yield piece, mask
        else:
            yield _Reweighted(bunch, piece, thinning.weight_factor), mask


def filters_of(bunch: Bunch, thinning: Thinning) -> list[Any]:
    """All that the exported particles have been through, first to last."""
    if thinning == Thinning():
        return earlier_filters(bunch.reader.species.attrs)
    return list(json.loads(thinning.record_for(bunch))["filters"])


class _Reweighted(Particles):
    """The same particles with larger weights. What is stored for a whole macroparticle grows too.

    Quantities of one real particle are taken from the original piece, and so stay as they are.
    """

    def __init__(self, bunch: Bunch, original: Particles, factor: float) -> None:
        super().__init__(bunch, original.rows)
        self._original, self._factor = original, factor

    def __getitem__(self, name: str) -> np.ndarray:
        values, power = self._original[name], self._power_of_weight_in(name)
        return values * np.float64(self._factor**power) if power else values

    def _power_of_weight_in(self, name: str) -> float:
        if name == "w":
            return 1
        path = None if name in self._bunch.coordinates else self._bunch.stored_path(name)
        if path is None:
            return 0
        return 1 if path == self._reader.weight_path else self._reader.weighting_power(path)

    def mass(self) -> np.ndarray | float:
        return self._original.mass()

    def charge(self) -> np.ndarray | float:
        return self._original.charge()
