"""`watch --stop-if`: judge each output, and say so whenever that cannot be done."""

import math
import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...beam.conditions import Condition
from ...errors import ArgumentError
from ...problems import Problem
from ..output import complain

_SECONDS_BETWEEN_LOOKS = 1.0


class Alarm:
    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._conditions = conditions
        self.names = list(dict.fromkeys(name for one in conditions for name in one.names))
        # Why it has rung, once it has.
        self.reason: str | None = None
        # The first and the latest iteration that it has judged.
        self._span: tuple[int, int] | None = None
        self._named_as_blind: set[str] = set()
        self._next_look = 0.0

    @property
    def has_judged(self) -> bool:
        return self._span is not None

    def require_numbers(self, values: Mapping[str, Any], label: str) -> None:
        for name, value in values.items():
            if value is not None and _number(value) is None:
                raise ArgumentError(
                    f"{name} in {label} is not one number, so --stop-if cannot compare it. "
                    "Use another column."
                )

    def judge(self, number: int, values: Mapping[str, Any]) -> None:
        self._span = (self._span or (number,))[0], number
        known = {name: _number(value) for name, value in values.items()}
        figures = {name: math.nan if one is None else one for name, one in known.items()}
        for condition in self._conditions:
            if condition.holds(figures):
                said = ", ".join(f"{name} = {figures[name]:.10g}" for name in condition.names)
                self.reason = f"Stop at iteration {number}: {condition.text}, with {said}."
                return
        self._warn_of_nan(number, figures)

    def _warn_of_nan(self, number: int, figures: Mapping[str, float]) -> None:
        tested = {name for one in self._conditions for name in one.tested_for_nan}
        for name, figure in figures.items():
            if not math.isnan(figure):
                # A NaN before the beam comes must not use up the warning for one after it is gone.
                self._named_as_blind.discard(name)
            elif name not in tested and name not in self._named_as_blind:
                self._named_as_blind.add(name)
                remedy = f"To stop for that, add `or isnan({name})`."
                if name in ("turn", "monitor"):
                    remedy = "It is known once the outputs show a pattern."
                complain(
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
            complain(
                f"Warning: iteration {min(lost)} is unreadable, and --stop-if cannot judge such "
                "outputs. All of them are named at the end."
            )


def _number(value: Any) -> float | None:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    return float(value) if isinstance(value, numbers.Real | np.bool_) else None
