"""Checks of the arguments that several public functions take."""

import itertools
import numbers
import operator
from collections.abc import Iterable, Sequence, Sized
from typing import Any

from .errors import ArgumentError

_MOST_FROM_ITERATOR = 1_000_000


def checked_timeout(timeout: Any) -> float | None:
    if timeout is None:
        return None
    if not (isinstance(timeout, numbers.Real) and float(timeout) >= 0):
        raise ArgumentError(f"timeout is a number of seconds or None, not {timeout!r}.")
    return float(timeout)


def checked_limit(max_steps: Any) -> int | None:
    if max_steps is None:
        return None
    is_whole_number = hasattr(max_steps, "__index__")
    if not is_whole_number or max_steps < 0:
        raise ArgumentError(f"max_steps is a whole number from 0 up, or None, not {max_steps!r}.")
    return int(max_steps)


def whole_numbers(values: Iterable[Any], name: str, plausible: int) -> Sequence[int]:
    """A range stays one, so that it can be refused unlisted. Raises TypeError for other values.

    An iterator may be endless, so it is refused beyond a million and what is `plausible`.
    """
    if isinstance(values, range):
        return values[: 2**62]  # or else `len` overflows
    if isinstance(values, Sized):
        return list(map(operator.index, values))
    most = max(plausible, _MOST_FROM_ITERATOR)
    listed = list(map(operator.index, itertools.islice(values, most + 1)))
    if len(listed) > most:
        raise ArgumentError(
            f"{name} gives more than {most} numbers, and may be endless. Give a list or a range."
        )
    return listed
