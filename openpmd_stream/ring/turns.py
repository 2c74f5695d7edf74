"""Turns and monitors. ImpactX numbers its outputs by element slices, and monitors share a series.

What tells them apart is `s_ref`, the path length so far, and in recent versions `period`.
"""

import itertools
import json
import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.iteration import Iteration
from ..errors import UNREADABLE, ArgumentError, DamagedError
from ..index.file_catalog import FileCatalog
from ..problems import ProblemLog
from ..sources.files import File
from ..text import one_line

if TYPE_CHECKING:
    from ..series import Series

# The pattern is sought in so many outputs from the start; in more only if fewer do not show it.
_OUTPUTS_TRIED = (48, 768)
_SAME_PLACE = 1e-5
_LEAST_REGULARITY = 0.6


class Passage(NamedTuple):
    """The beam going through a monitor."""

    number: int
    s: float
    period: int | None


class Monitor(NamedTuple):
    position: float
    first_number: int


def passage(iteration: Iteration) -> Passage | None:
    content = iteration._content
    for name in content.children.get("particles", ()):
        attrs = content.attrs(f"particles/{name}")
        s, period = _number(attrs.get("s_ref")), _number(attrs.get("period"))
        if s is not None:
            return Passage(iteration.index, s, None if period is None else int(period))
    return None


def _number(value: Any) -> float | None:
    is_real = isinstance(value, np.floating | np.integer) and math.isfinite(value)
    return float(value) if is_real else None


class Ring:
    """`circumference` is None for a single pass. `stride` is the iteration numbers in one cycle."""

    def __init__(
        self, seen: list[Passage], circumference: float | None, stride: int | None
    ) -> None:
        self.circumference, self._stride = circumference, stride
        self._tolerance = _SAME_PLACE * (circumference or 1) + 1e-6 * abs(seen[-1].s)
        self.monitors: list[Monitor] = []
        for one in seen:
            position = self._position(one)
            if not any(self._is_at(one, known) for known in self.monitors):
                # Without `period`, a second monitor at the start is the one at the ring's end.
                twin = any(m.position == position == 0 for m in self.monitors) and one.s > 0
                at_end = twin and one.period is None and circumference
                self.monitors.append(Monitor(at_end or position, one.number))
        self.monitors.sort()

    def _position(self, one: Passage) -> float:
        if self.circumference is None:
            return one.s
        turn = one.period
        if turn is None:
            turn = math.floor((one.s + self._tolerance) / self.circumference)
        position = one.s - turn * self.circumference
        return 0.0 if abs(position) <= self._tolerance else round(position, 9)

    def _distance(self, one: Passage, monitor: Monitor) -> float:
        gap = abs(self._position(one) - monitor.position)
        if self.circumference and one.period is None:
            return min(gap, abs(self.circumference - gap))
        return gap

    def _in_step(self, one: Passage, monitor: Monitor) -> bool:
        return not self._stride or (one.number - monitor.first_number) % self._stride == 0

    def _is_at(self, one: Passage, monitor: Monitor) -> bool:
        return self._distance(one, monitor) <= self._tolerance and self._in_step(one, monitor)

    def locate(self, one: Passage) -> tuple[int, int]:
        """The turn, from 0, and which monitor."""
        which = 0
        if len(self.monitors) > 1:
            ranks = [
                (
                    self._distance(one, m) // (100 * self._tolerance),
                    not self._in_step(one, m),
                    self._distance(one, m),
                )
                for m in self.monitors
            ]
            which = ranks.index(min(ranks))
        if one.period is not None or self.circumference is None:
            return one.period or 0, which
        return round((one.s - self.monitors[which].position) / self.circumference), which


def find_ring(series: "Series", circumference: float | None = None) -> Ring | None:
    """From the whole series, whatever a view selects. None if it does not tell turns."""
    circumference = circumference if circumference is not None else series._circumference
    given = circumference
    if given is not None and not (isinstance(given, Real) and 0 < float(given) < math.inf):
        raise ArgumentError(f"circumference is a length in metres, not {circumference!r}.")
    circumference = circumference or _recorded_circumference(series)
    source = _passages(series)
    seen: list[Passage] = []
    cycle = None
    for count in _OUTPUTS_TRIED:
        seen += itertools.islice(source, count - len(seen))
        cycle = _find_cycle(seen)
        if len(seen) < count or (cycle and cycle.regularity == 1 and 3 * cycle.outputs <= count):
            break
    if not seen:
        return None
    if cycle is None:
        if circumference is None and seen[0].period is not None:
            circumference = _first_turn_length(seen)
        known = circumference is not None or seen[0].period is not None
        return Ring(seen, circumference, None) if known else None
    turns = cycle.turns or (cycle.length / circumference if circumference else 1)
    if round(turns) >= 1 and abs(turns / round(turns) - 1) < 1e-3:
        # The measured length is more exact than a typed one, whose error would add up.
        return Ring(seen, cycle.length / round(turns), cycle.stride)
    if given and cycle.regularity == 1 and abs(1 / turns - round(1 / turns)) > 1e-3:
        warnings.warn(
            f"{one_line(series.path)}: its outputs repeat every {cycle.length:.6g} m, which does "
            f"not fit a circumference of {given:g} m.",
            stacklevel=3,
        )
    return Ring(seen, circumference, None)


def _passages(series: "Series") -> Iterator[Passage]:
    catalog, log = series._catalog, ProblemLog(series.path, quiet=True)
    for number in catalog.numbers:
        try:
            one = passage(Iteration(catalog.recipe(number), log))
        except UNREADABLE:
            continue
        if one is None:
            return
        yield one


class _Cycle(NamedTuple):
    regularity: float
    outputs: int
    length: float
    turns: int | None
    stride: int | None


def _find_cycle(seen: list[Passage]) -> _Cycle | None:
    """The fewest outputs after which the gaps repeat. A missing output only lowers regularity."""
    s = np.array([one.s for one in seen])
    numbers = np.array([one.number for one in seen], np.float64)
    periods = np.array([one.period or 0 for one in seen])
    has_periods = bool(seen) and seen[0].period is not None
    # Evenly spaced monitors differ only by their iteration numbers, so those are tried first.
    for use_numbers in True, False:
        best = None
        for outputs in range(1, len(seen) - 1):
            lengths, strides, turns = (v[outputs:] - v[:-outputs] for v in (s, numbers, periods))
            typical = np.argsort(lengths)[len(lengths) // 2]
            alike = np.isclose(lengths, lengths[typical], _SAME_PLACE, 1e-6 * np.abs(s).max())
            alike &= turns == turns[typical]
            if use_numbers:
                alike &= strides == strides[typical]
            regularity = float(alike.mean())
            usable = lengths[typical] > 0 and (turns[typical] > 0 or not has_periods)
            # A longer cycle has fewer chances to fail, so it must hold over a good part of the run.
            if usable and (
                best is None or (regularity > best.regularity and 2 * outputs <= len(seen))
            ):
                stride = int(strides[typical]) if use_numbers else None
                length = float(lengths[alike].mean()) if alike.any() else 0.0
                best = _Cycle(regularity, outputs, length, int(turns[typical]) or None, stride)
            if best and best.regularity == 1:
                break
        if best and best.regularity >= _LEAST_REGULARITY:
            return best
    return None


def _first_turn_length(seen: list[Passage]) -> float | None:
    """With too few turns for a pattern: from the first output of one period to that of another."""
    later = next((one for one in seen if one.period != seen[0].period), None)
    if later is None or later.s <= seen[0].s:
        return None
    return (later.s - seen[0].s) / max((later.period or 0) - (seen[0].period or 0), 1)


def _recorded_circumference(series: "Series") -> float | None:
    """A copy of every 50th turn looks like a ring 50 times as long, so `convert` notes it."""
    if isinstance(series._catalog, FileCatalog):
        file = File(series._catalog.pattern.state_path)
        with suppress(DamagedError, ValueError, LookupError, TypeError):
            length = float(json.loads(file.read(0, file.size()))["circumference"])
            return length if 0 < length < math.inf else None
    return None


def turn_columns(ring: Ring | None, one: Passage | None) -> dict[str, int]:
    """What a table's row says of its turn and, if there are several, its monitor."""
    if ring is None or one is None:
        return {}
    turn, monitor = ring.locate(one)
    return {"turn": turn, "monitor": monitor} if len(ring.monitors) > 1 else {"turn": turn}
