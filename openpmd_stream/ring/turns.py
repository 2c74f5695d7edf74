"""The turn and the monitor of an output, given the ring."""

import bisect
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..codes import impactx
from ..core.component import loader_of
from ..core.groups import Iteration

SAME_PLACE = 1e-5
NO_TURNS = (
    "turn: the beam does not come back to a place, or its outputs show no pattern that holds "
    "throughout."
)
# The columns of a table that say where in the run a row belongs.
PLACES = ("iteration", "turn", "monitor")
# So many are ranked faster than they are searched.
_FEW_MONITORS = 8


class Passage(NamedTuple):
    """The beam going through a monitor."""

    number: int
    s: float
    period: int | None
    # The reference particle's position and momentum in the lab.
    place: Sequence[float] | None = None


class Monitor(NamedTuple):
    position: float
    first_number: int


_POSITION = operator.attrgetter("position")


def passage(iteration: Iteration) -> Passage | None:
    content = loader_of(iteration).content()
    names = content.children.get("particles", ())
    if all(f"particles/{name}" in content.outline.lost for name in names):
        loader_of(iteration).require("particles", with_all_below=True)
    species = content.species_with_path_length()
    return None if species is None else passage_of(iteration.index, content.attrs(species))


def passage_of(number: int, attrs: Mapping[str, Any]) -> Passage | None:
    """From an iteration number and a species' attributes. None if those have no path length."""
    s = impactx.path_length(attrs)
    return None if s is None else Passage(number, s, impactx.period(attrs), impactx.place(attrs))


class Ring:
    """`circumference` is None for a single pass. `stride` is the iteration numbers in one cycle.

    It goes by `period` if the outputs that it has `seen` have one. If it `is_strict`, an output
    that breaks its pattern has no turn.
    """

    # Whether the turns are a guess: what we take for one may be several, or a part of one.
    is_inferred = False
    # What that guess rests on.
    evidence: Literal["gaps", "places", "record"] = "gaps"

    # For a single pass whose outputs repeat all the same: the length after which they do.
    repeat: float | None = None

    def __init__(
        self,
        seen: list[Passage],
        circumference: float | None,
        stride: int | None,
        is_strict: bool = False,
    ) -> None:
        self.circumference, self._stride, self.is_strict = circumference, stride, is_strict
        self.uses_period = seen[0].period is not None
        self._tolerance = SAME_PLACE * (circumference or 1) + 1e-6 * abs(seen[-1].s)
        self.monitors: list[Monitor] = []
        for one in seen:
            position = self._position(one)
            near = self._within(one, 2 * self._tolerance)
            if not any(self._is_at(one, self.monitors[k]) for k in near):
                # Without `period`, a second monitor at the start is the one at the ring's end.
                twin = position == 0 and one.s > 0 and any(m.position == 0 for m in self.monitors)
                if twin and one.period is None and circumference:
                    position = circumference
                bisect.insort(self.monitors, Monitor(position, one.number))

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

    def _within(self, one: Passage, reach: float) -> list[int]:
        """The monitors that are so near, and the next on either side. A line may have hundreds."""
        monitors, position, found = self.monitors, self._position(one), set[int]()
        length = self.circumference if one.period is None else None
        for centre in (position - length, position, position + length) if length else (position,):
            low = bisect.bisect_left(monitors, centre - reach, key=_POSITION)
            high = bisect.bisect_right(monitors, centre + reach, key=_POSITION)
            found.update(range(max(low - 1, 0), min(high + 1, len(monitors))))
        return sorted(found)

    def _nearest(self, one: Passage) -> int:
        near: Sequence[int] = range(len(self.monitors))
        if len(near) > _FEW_MONITORS:
            least = min(self._distance(one, self.monitors[k]) for k in self._within(one, 0))
            near = self._within(one, least + 101 * self._tolerance)
        return min(near, key=lambda k: self._rank(one, self.monitors[k]))

    def _in_step(self, one: Passage, monitor: Monitor) -> bool:
        return not self._stride or (one.number - monitor.first_number) % self._stride == 0

    def _is_at(self, one: Passage, monitor: Monitor) -> bool:
        return self._distance(one, monitor) <= self._tolerance and self._in_step(one, monitor)

    def _rank(self, one: Passage, monitor: Monitor) -> tuple[float, bool, float]:
        """Lowest for the nearest monitor. Of those about equally near, one in step comes first."""
        distance = self._distance(one, monitor)
        rough_distance = distance // (100 * self._tolerance)
        return rough_distance, not self._in_step(one, monitor), distance

    def locate(self, one: Passage) -> tuple[int, int] | None:
        """The turn, from 0, and which monitor. None if it breaks the pattern that was inferred."""
        if not self.uses_period:
            one = one._replace(period=None)
        which = self._nearest(one) if len(self.monitors) > 1 else 0
        if one.period is not None or self.circumference is None:
            return one.period or 0, which
        monitor = self.monitors[which]
        # Loosely, since `s_ref` may have been summed in single precision.
        is_near = self._distance(one, monitor) <= 100 * SAME_PLACE * max(self.circumference, one.s)
        if self.is_strict and not (is_near and self._in_step(one, monitor)):
            return None
        return round((one.s - monitor.position) / self.circumference), which

    def columns(
        self, numbers: np.ndarray, s: np.ndarray, periods: np.ndarray | None
    ) -> dict[str, np.ndarray] | None:
        """`turn_columns` for many outputs. None if one of them breaks the pattern."""
        if periods is not None and self.uses_period and len(self.monitors) == 1:
            return {"turn": periods}
        if periods is None and len(self.monitors) == 1 and self.circumference:
            # Those that lie where the monitor is, as nearly all do, need no closer look.
            monitor, length = self.monitors[0], self.circumference
            turns = (s.astype(float) - monitor.position) / length
            is_there = np.abs(turns - turns.round()) <= SAME_PLACE
            strides = (numbers - np.uint64(monitor.first_number)) % np.uint64(self._stride or 1)
            if is_there.all() and numbers[0] >= monitor.first_number and not strides.any():
                return {"turn": turns.round().astype(np.int64)}
        stored = [None] * len(s) if periods is None else periods.tolist()
        places = list(
            map(self.locate, map(Passage, numbers.tolist(), s.astype(float).tolist(), stored))
        )
        if None in places:
            return None
        found = dict(zip(("turn", "monitor"), np.array(places, np.int64).T, strict=True))
        return found if len(self.monitors) > 1 else {"turn": found["turn"]}


class ChangingRing(Ring):
    """Its turns are stored, and differ in length. Monitors go by their order within a period."""

    def __init__(self, seen: list[Passage], circumference: float | None) -> None:
        super().__init__(seen[:1], circumference, None)
        periods = [list(own) for _, own in itertools.groupby(seen, lambda one: one.period)]
        fullest = max(periods, key=len)
        start = fullest[0].s - self._position(fullest[0])
        self.monitors = [Monitor(max(one.s - start, 0), one.number) for one in fullest]
        whole = [own for own in periods if len(own) == len(fullest)]
        self._known = {one.number: k for own in whole for k, one in enumerate(own)}
        # Iteration numbers count slices, of which a period has as many whatever its length.
        self._period, other = fullest[0].period or 0, whole[-1][0]
        turns = (other.period or 0) - self._period
        self._slices = (other.number - fullest[0].number) // turns if turns else 0
        self._by_number = {one.number: k for k, one in enumerate(fullest)}

    def locate(self, one: Passage) -> tuple[int, int] | None:
        if one.period is None:
            return None
        same = one.number - (one.period - self._period) * self._slices
        which = self._known.get(one.number, self._by_number.get(same))
        which = 0 if len(self.monitors) == 1 else which
        return None if which is None else (one.period, which)


def turn_columns(ring: Ring | None, one: Passage | None) -> dict[str, int]:
    """What a table's row says of its turn and, if there are several, its monitor."""
    place = None if ring is None or one is None else ring.locate(one)
    if ring is None or place is None:
        return {}
    turn, monitor = place
    return {"turn": turn, "monitor": monitor} if len(ring.monitors) > 1 else {"turn": turn}


def note_on_turns(ring: Ring | None, has_path_length: bool) -> list[str]:
    """What a table must say of its turns, or of their absence."""
    remedy = "Give the circumference (beam.monitors, or --circumference)"
    if ring is None and has_path_length:
        return [f"{NO_TURNS} {remedy} for a ring."]
    if ring is not None and ring.repeat is not None:
        return [
            f"turn: the run is one period to ImpactX, but its outputs repeat every "
            f"{ring.repeat:.6g} m. {remedy} for a ring that is written out turn after turn."
        ]
    if ring is None or not ring.is_inferred:
        return []
    return [f"{note_on_inferred_turns(ring)} {remedy} in that case."]


def note_on_inferred_turns(ring: Ring) -> str:
    sign = {
        "gaps": "Its outputs repeat every",
        "places": "The beam is back at its place every",
        "record": "Its source showed a repeat every",
    }[ring.evidence]
    also = ", or has several evenly spaced monitors" if ring.evidence == "gaps" else ""
    return (
        f"turn: the series does not store its turns. {sign} {ring.circumference:.6g} m, so we take "
        f"that for one turn. That is wrong if the run wrote only some turns{also}."
    )
