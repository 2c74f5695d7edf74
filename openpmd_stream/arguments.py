"""Checks of the arguments that several public functions take."""

import numbers
from typing import Any

from .errors import ArgumentError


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
