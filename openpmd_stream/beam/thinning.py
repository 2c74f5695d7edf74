"""Fewer particles, for a copy or an export: those that pass a filter, and a share of them."""

import json
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..errors import ArgumentError
from ..standard.bookkeeping import earlier_filters
from .bunch import Bunch, Particles
from .expressions import Expression
from .filters import Selected

# The constants of SplitMix64. Copies that exist rely on them, since `verify` chooses anew.
_STEP, _MIXERS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_IDS_LOOKED_AT = 1024


class Thinning(NamedTuple):
    where: str | None = None
    fraction: float | None = None

    @staticmethod
    def checked(where: object, fraction: object) -> "Thinning":
        if not (where is None or isinstance(where, str)):
            raise ArgumentError(
                "where must be text here, such as 'abs(x) < 3 * sig_x', so that the result can "
                f"record it, and not {where!r}."
            )
        if where is not None:
            Expression(where)  # raises if it cannot be used
        if fraction is None:
            return Thinning(where)
        if not (isinstance(fraction, Real) and 0 < float(fraction) <= 1):
            raise ArgumentError(
                f"fraction is above 0 and at most 1, such as 0.01, not {fraction!r}."
            )
        return Thinning(where, None if fraction == 1 else float(fraction))

    @property
    def weight_factor(self) -> float:
        """The particles that are kept stand for the others too."""
        return 1 / (self.fraction or 1)

    def masks(self, bunch: Bunch) -> Iterator[tuple[Particles, np.ndarray]]:
        """Each piece of the bunch, with a bool for each particle: whether it is kept."""
        # A share of a share must not be chosen by the same numbers, which would keep all of it.
        earlier = earlier_filters(bunch.reader.species.attrs)
        seed = sum(not isinstance(one, dict) or bool(one.get("fraction", 1)) for one in earlier)
        goes_by_id = None
        for piece, mask in self._passing(bunch):
            if self.fraction is not None:
                goes_by_id = _has_ids(bunch, piece) if goes_by_id is None else goes_by_id
                keys = piece["id"] if goes_by_id else np.arange(piece.rows.start, piece.rows.stop)
                mask &= _scattered(keys, seed) < self.fraction
            yield piece, mask

    def _passing(self, bunch: Bunch) -> Iterator[tuple[Particles, np.ndarray]]:
        if self.where is None or not bunch.reader.count:
            yield from ((piece, np.ones(piece.count, bool)) for piece in bunch.pieces())
            return
        for piece, rows in Selected(bunch, Expression(self.where)):
            mask = np.zeros(piece.count, bool)
            mask[rows] = True
            yield piece, mask

    def filters_for(self, bunch: Bunch) -> list[Any]:
        """All that the kept particles have been through, first to last."""
        own = [] if self == Thinning() else [self._asdict()]
        return [*earlier_filters(bunch.reader.species.attrs), *own]

    def record_for(self, bunch: Bunch) -> str:
        """The value of the attribute that says how a species was thinned."""
        return json.dumps({"version": 1, "filters": self.filters_for(bunch)})


def _has_ids(bunch: Bunch, piece: Particles) -> bool:
    """Some codes write a record of zeros, by which all particles or none would be kept."""
    ids = bunch.reader.components.get("id")
    if ids is None or ids.dtype.kind not in "iuf":
        return False
    some = piece["id"][:_IDS_LOOKED_AT]
    return 2 * len(np.unique(some)) > len(some)


def _scattered(keys: np.ndarray, seed: int) -> np.ndarray:
    """A number from 0 to 1 for each key, which is the same on every machine."""
    is_float = keys.dtype.kind == "f"
    bits = keys.astype(np.float64).view(np.uint64) if is_float else keys.astype(np.uint64)
    bits += np.uint64(_STEP * (seed + 1) % 2**64)
    for shift, mixer in zip((30, 27), _MIXERS, strict=True):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(mixer)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(11)) * 2.0**-53
