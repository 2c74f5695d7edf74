"""What the reference particle's place in the lab says of a ring: when it is back where it was."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .turns import Passage

# Typed bends do not add up to a full circle. So it is back if it misses its place by this share of
# the way that it has come, and its direction by this angle.
_MISS, _ANGLE = 2e-3, 2e-2
_SAME_LENGTH = 1e-3


class Returns(NamedTuple):
    # From a place to the same one. None if it never comes back.
    length: float | None
    # The iteration numbers in that length, if they are always as many.
    stride: int | None = None
    # Whether the places leave no room for turns that were not written.
    is_one_turn: bool = False


def find_returns(seen: Sequence[Passage]) -> Returns | None:
    """None if the outputs do not have places, or have some that cannot be true."""
    if len(seen) < 2 or any(one.place is None for one in seen):
        return None
    s, places = np.array([one.s for one in seen]), np.array([one.place for one in seen])
    speeds = np.linalg.norm(places[:, 3:], axis=1, keepdims=True)
    if not (np.isfinite(places).all() and speeds.all()):
        return None
    points, directions = places[:, :3], places[:, 3:] / speeds
    rounding = 1e-6 * np.abs(s).max()  # of single precision
    chords = np.linalg.norm(np.diff(points, axis=0), axis=1)
    if (chords > 1.1 * np.diff(s) + rounding).any():
        return None
    pairs = [_first_return(k, s, points, directions, rounding) for k in range(len(s) - 1)]
    returns = np.array([(k, later) for k, later in enumerate(pairs) if later], int).reshape(-1, 2)
    if not len(returns):
        return Returns(None)
    lengths = s[returns[:, 1]] - s[returns[:, 0]]
    turns = lengths / lengths.min()
    if not np.allclose(turns, turns.round(), rtol=_SAME_LENGTH):
        return None
    is_single = turns.round() == 1
    strides = {seen[later].number - seen[k].number for k, later in returns[is_single].tolist()}
    first, last = returns[is_single][0].tolist()
    # A turn is at least as long as the way around its places, and would have to fit into one gap.
    detours = np.diff(s)[first:last] - chords[first:last]
    return Returns(
        float(lengths[is_single].mean()),
        strides.pop() if len(strides) == 1 else None,
        bool(detours.max() < chords[first:last].sum()),
    )


def _first_return(
    k: int, s: np.ndarray, points: np.ndarray, directions: np.ndarray, rounding: float
) -> int | None:
    """The next output at the same place. Of neighbours that all come close, it is the nearest."""
    ways, misses = s[k:] - s[k], np.linalg.norm(points[k:] - points[k], axis=1)
    is_back = (ways > 100 * rounding) & (misses <= _MISS * ways)
    is_back &= np.linalg.norm(directions[k:] - directions[k], axis=1) <= _ANGLE
    if not is_back.any():
        return None
    back = np.flatnonzero(is_back)
    back = back[ways[back] <= ways[back[0]] * (1 + 4 * _MISS)]
    back = back[misses[back] <= misses[back].min() + rounding]
    # Two monitors may share a place, and then come back in their order.
    rank = int(np.count_nonzero(np.abs(s[:k] - s[k]) <= rounding))
    return k + int(back[min(rank, len(back) - 1)])
