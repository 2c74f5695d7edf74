"""Find the pattern in which a ring's outputs repeat."""

from typing import NamedTuple

import numpy as np

from .turns import SAME_PLACE, Passage

_LEAST_REGULARITY = 0.6


class Cycle(NamedTuple):
    regularity: float
    outputs: int
    length: float
    turns: int | None
    stride: int | None


def find_cycle(seen: list[Passage]) -> Cycle | None:
    """The fewest outputs after which the gaps repeat. A missing output only lowers regularity."""
    s = np.array([one.s for one in seen])
    numbers = np.array([one.number for one in seen], np.float64)
    periods = np.array([one.period or 0 for one in seen])
    has_periods = bool(seen) and seen[0].period is not None
    # Evenly spaced monitors differ only by their iteration numbers, so those are tried first.
    for use_numbers in True, False:
        best = None
        for outputs in range(1, len(seen) - 1):
            lengths = s[outputs:] - s[:-outputs]
            strides = numbers[outputs:] - numbers[:-outputs]
            turns = periods[outputs:] - periods[:-outputs]
            typical = np.argsort(lengths)[len(lengths) // 2]
            alike = np.isclose(lengths, lengths[typical], SAME_PLACE, 1e-6 * np.abs(s).max())
            alike &= turns == turns[typical]
            if use_numbers:
                alike &= strides == strides[typical]
            regularity = float(alike.mean())
            usable = lengths[typical] > 0 and (turns[typical] > 0 or not has_periods)
            # A longer cycle has fewer chances to fail, so it must hold over a good part of the run.
            fits_twice = 2 * outputs <= len(seen)
            is_better = best is None or (regularity > best.regularity and fits_twice)
            if usable and is_better:
                stride = int(strides[typical]) if use_numbers else None
                length = float(lengths[alike].mean()) if alike.any() else 0.0
                best = Cycle(regularity, outputs, length, int(turns[typical]) or None, stride)
            if best and best.regularity == 1:
                break
        if best and best.regularity >= _LEAST_REGULARITY:
            return best
    return None
