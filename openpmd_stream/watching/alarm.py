"""`watch --stop-if`: judge each output, and say so whenever that cannot be done."""

import math
import numbers
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..beam.expressions import Condition
from ..errors import ArgumentError
from ..problems import Problem, name_iterations

_SECONDS_BETWEEN_LOOKS = 1.0
_COUNTED = ("turn", "monitor")


class Alarm:
    def __init__(self, conditions: Sequence[Condition], warn: Callable[[str], None]) -> None:
        self._conditions, self._warn = conditions, warn
        self.names = list(dict.fromkeys(name for one in conditions for name in one.names))
        # Which condition was met and where, once one is.
        self.reason: str | None = None
        self.has_judged = False
        # The first and the latest iteration that it was given.
        self._span: tuple[int, int] | None = None
        self._given: set[int] = set()
        # The outputs that it could not judge, by the cause.
        self._missed: dict[str, list[int]] = {}
        self._named_as_blind: set[str] = set()
        self._next_look = 0.0

    def require_numbers(self, values: Mapping[str, Any], label: str) -> None:
        for name, value in values.items():
            if value is not None and _number(value) is None:
                raise ArgumentError(
                    f"{name} in {label} is not one number, so --stop-if cannot compare it. "
                    "Use another column."
                )

    def needs_place(self, values: Mapping[str, Any]) -> bool:
        """Whether the verdict depends on a turn or a monitor that these values lack."""
        figures = _figures(values)
        unknown = {name for name in _COUNTED if math.isnan(figures.get(name, 0))}
        if not unknown:
            return False
        undecided = [one for one in self._conditions if one.hangs_on_nan(figures)]
        is_met = any(one.holds(figures) for one in self._conditions if one not in undecided)
        return not is_met and any(unknown.intersection(one.names) for one in undecided)

    def judge(self, number: int, values: Mapping[str, Any]) -> None:
        self._note_given(number)
        figures = _figures(values)
        for condition in self._conditions:
            if condition.holds(figures):
                said = ", ".join(f"{name} = {figures[name]:.10g}" for name in condition.names)
                self.reason = f"Stop at iteration {number}: {condition.text}, with {said}."
                return
        lacking = [name for name, figure in figures.items() if math.isnan(figure)]
        # A NaN before the beam comes must not use up the warning for one after it is gone.
        self._named_as_blind.intersection_update(lacking)
        undecided = [one for one in self._conditions if one.hangs_on_nan(figures)]
        self.has_judged |= not undecided
        for condition in undecided:
            names = [name for name in condition.names if name in lacking]
            for name in names:
                self._warn_of_nan(number, name)
            cause = f"{', '.join(names) or f'a term of {condition.text}'} has no value there"
            self.miss(number, cause)

    def miss(self, number: int, cause: str) -> None:
        """Note that an output could not be judged."""
        self._note_given(number)
        numbers = self._missed.setdefault(cause, [])
        if numbers[-1:] != [number]:
            numbers.append(number)

    def miss_others(self, numbers: Iterable[int], cause: str) -> None:
        """The same for those of these outputs that it has never been given."""
        for number in sorted(set(numbers) - self._given):
            self.miss(number, cause)

    def has_seen(self, number: int) -> bool:
        return number in self._given

    def shortfalls(self) -> list[str]:
        """A line for each cause for which outputs were not judged."""
        return [
            f"--stop-if could not judge {name_iterations(sorted(numbers))}: {cause}."
            for cause, numbers in self._missed.items()
        ]

    def _note_given(self, number: int) -> None:
        first, latest = self._span or (number, number)
        self._span = min(first, number), max(latest, number)
        self._given.add(number)

    def _warn_of_nan(self, number: int, name: str) -> None:
        if name not in self._named_as_blind:
            self._named_as_blind.add(name)
            remedy = f"To stop for that, add `or isnan({name})`."
            if name in _COUNTED:
                remedy = "The outputs show no pattern that tells it; use iteration or s_ref."
            self._warn(
                f"Warning: {name} has no value from iteration {number} on, so --stop-if is "
                f"blind to it until it has one. {remedy}"
            )

    def warn_of_damage(self, problems: Callable[[], list[Problem]], is_waiting: bool) -> None:
        """Once, and without waiting for the end. Listing the problems takes time, so not always."""
        if self._span is None or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        first, latest = self._span
        unreadable = (one for one in problems() if one.kind == "unreadable")
        lost = [number for one in unreadable for number in one.iterations if number > first]
        # An output counts once the run has passed it: the newest may only be unfinished.
        if lost and min(lost) < (max(latest, *lost) if is_waiting else latest):
            self._next_look = math.inf
            self._warn(
                f"Warning: iteration {min(lost)} is unreadable, and --stop-if cannot judge such "
                "outputs. All of them are named at the end."
            )


def _figures(values: Mapping[str, Any]) -> dict[str, float]:
    known = {name: _number(value) for name, value in values.items()}
    return {name: math.nan if one is None else one for name, one in known.items()}


def _number(value: Any) -> float | None:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    return float(value) if isinstance(value, numbers.Real | np.bool_) else None
