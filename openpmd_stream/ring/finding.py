"""Work out a ring's turns and monitors from its outputs, one at a time."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.groups import Iteration
from ..core.loop import loaders
from ..core.view import View
from ..errors import UNREADABLE, ArgumentError
from ..index.base import SeriesIndex
from ..problems import ProblemLog, caller_level
from ..standard.bookkeeping import Recorded, recorded_turns
from ..text import one_line
from .returns import find_returns
from .turns import SAME_PLACE, ChangingRing, Passage, Ring, passage

# The pattern is sought in so many outputs from the start; in more only if fewer do not show it.
# Fewer would mislead: the gaps 5, 5, 20 look like a ring of one monitor until the third comes.
_USUAL_OUTPUTS, _MOST_OUTPUTS = 48, 768
# Of the outputs that an inferred pattern calls for.
_LEAST_SHARE = 0.75
_LEAST_REGULARITY = 0.6

# The rest of the `Passage` of outputs that have been read already, by iteration number.
Known = Mapping[int, Sequence[Any]]
_NOTHING_KNOWN: Known = {}


def find_ring(
    view: View, circumference: float | None = None, known: Known = _NOTHING_KNOWN
) -> Ring | None:
    """From the whole series, whatever a view selects. None if it does not tell turns."""
    finder = TurnFinder.of(view, circumference)
    finder.read(view, known)
    return finder.ring


def _recorded_in(index: SeriesIndex) -> Recorded | None:
    """In a copy: by its own attribute, or else by the hidden file beside it."""
    with suppress(*UNREADABLE):
        if found := recorded_turns(index.root().stored):
            return found
    length = index.recorded_circumference()
    return None if length is None else Recorded(length)


class TurnFinder:
    """It is given the outputs in order, and settles on a ring within a fixed number of them.

    Until then it answers only what a stored `period` tells.
    """

    def __init__(
        self,
        path: str,
        circumference: float | None = None,
        recorded: Callable[[], Recorded | None] = lambda: None,
        may_join_late: bool = False,
    ) -> None:
        """The `circumference` is the user's, and a copy may have `recorded` one.

        If it `may_join_late`, as a stream's reader does, earlier outputs may have existed.
        """
        given = circumference
        if given is not None and not (isinstance(given, Real) and 0 < float(given) < math.inf):
            raise ArgumentError(f"circumference is a length in metres, not {given!r}.")
        self.path, self._given, self._recorded = path, circumference, recorded
        self._may_join_late = may_join_late
        self.is_settled = False
        # Once it is settled: None if the series does not tell turns.
        self.ring: Ring | None = None
        self._seen: list[Passage] = []
        # Until then `period` tells the monitors: they are the outputs of the first whole period.
        self._first_period: list[Passage] = []
        self._early_ring: Ring | None = None
        self._is_doubtful = False
        # Whether the beam has gone on beyond its first place within one period.
        self._may_be_unrolled = False

    @classmethod
    def of(
        cls, view: View, circumference: float | None = None, may_join_late: bool = False
    ) -> Self:
        given = view.circumference if circumference is None else circumference
        return cls(view.path, given, partial(_recorded_in, view.index), may_join_late)

    def read(self, view: View, known: Known = _NOTHING_KNOWN) -> None:
        """Settle on the series as it is now, whatever the view selects."""
        whole = replace(view.whole(), log=ProblemLog(view.path, quiet=True))
        self.settle(_first_passages(whole, known), _passages(whole, reversed(whole.numbers), known))

    def settle(self, first: Iterable[Passage | None], last: Iterable[Passage | None]) -> None:
        """Settle on a series' outputs from its start, and from its end. Few are asked for."""
        for one in first:
            self.see(one)
            if self.is_settled:
                break
        self.finish()
        if self.ring is not None and self.ring.is_strict:
            newest = next(iter(last), None)
            if newest is not None and self.ring.locate(newest) is None:
                self.ring = None

    def see(self, one: Passage | None) -> None:
        """Take the next output. None stands for one without a path length, and ends the search."""
        if self.is_settled:
            return
        if one is None:
            self.finish()
            return
        self._seen.append(one)
        if one.period is not None and self._early_ring is None:
            first, before = self._seen[0], self._seen[-2:][0]
            returns = find_returns([first, before]) if one.s > before.s else None
            self._may_be_unrolled |= bool(returns and returns.length)
            self._may_be_unrolled &= one.period == first.period
            self._count_monitors(one)
        count = len(self._seen)
        if count in (_USUAL_OUTPUTS, _MOST_OUTPUTS):
            cycle = _find_cycle(self._seen)
            is_certain = cycle is not None and cycle.regularity == 1 and 3 * cycle.outputs <= count
            if not _advances(self._seen) and (returns := find_returns(self._seen)):
                # Even gaps may be those of a ring's many monitors, whose first turn is not over.
                way = self._seen[-1].s - self._seen[0].s
                length = self._given or returns.length
                is_certain = is_certain and length is not None and way >= 2 * length
            if is_certain or count == _MOST_OUTPUTS:
                self._settle_on(cycle)

    def _count_monitors(self, one: Passage) -> None:
        first, known = self._seen[0], self._first_period
        is_from_start = first.s == 0 or (first.period == 0 and not self._may_join_late)
        if one.period == first.period and not is_from_start:
            return
        if known and one.period != known[0].period:
            self._early_ring = _by_period([*known, one], None)
            self._is_doubtful |= len(self._early_ring.monitors) != len(known)
            if self._given and not _agree(self._early_ring.circumference, self._given):
                self._is_doubtful = True
            return
        # Two monitors in one place differ only by the pattern of their iteration numbers.
        if known and one.s - known[-1].s <= SAME_PLACE * max(1, one.s):
            self._is_doubtful = True
        known.append(one)

    def expect_gaps(self) -> None:
        """An output was unreadable, so counting those of one period may miss a monitor."""
        self._is_doubtful |= self._early_ring is None

    def finish(self) -> None:
        """Settle on what has been seen."""
        if not self.is_settled:
            self._settle_on(_find_cycle(self._seen))

    def _settle_on(self, cycle: "Cycle | None") -> None:
        if self._seen:
            self.ring = _ring_of(self.path, self._seen, cycle, self._given, self._recorded)
        self.is_settled = True

    def monitor_count(self) -> int | None:
        """None while it is unknown. A series that does not tell turns has one."""
        if self.is_settled:
            return 1 if self.ring is None else len(self.ring.monitors)
        early = None if self._is_doubtful else self._early_ring
        return None if early is None else len(early.monitors)

    def place(self, one: Passage | None) -> tuple[int | None, int | None]:
        """The turn and the monitor, each as far as it is known."""
        if one is None:
            return None, None
        if not self.is_settled:
            return (None, None) if self._may_be_unrolled else (one.period, self._early_monitor(one))
        found = None if self.ring is None else self.ring.locate(one)
        if self.ring is None or found is None:
            return one.period, None
        # A single pass has as many monitors as outputs, and only the first ones were looked at.
        is_unseen = self.ring.circumference is None and one.s > self.ring.monitors[-1].position
        return found[0], None if is_unseen else found[1]

    def _early_monitor(self, one: Passage) -> int | None:
        if self._is_doubtful:
            return None
        if one in self._first_period:
            return self._first_period.index(one)
        found = None if self._early_ring is None else self._early_ring.locate(one)
        return None if found is None or one.period == self._seen[0].period else found[1]


# Which outputs are read


def _passages(view: View, numbers: Iterable[int], known: Known) -> Iterator[Passage | None]:
    """Of those that can be read."""
    for is_known, some in itertools.groupby(numbers, known.__contains__):
        if is_known:
            yield from (Passage(number, *known[number]) for number in some)
            continue
        for loader in loaders(view.index, view.log, some, attributes=True):
            try:
                yield passage(Iteration(loader))
            except UNREADABLE:
                continue


def _first_passages(view: View, known: Known) -> Iterator[Passage | None]:
    """Those from the start on. Where the first period predicts the next ones, few are read."""
    numbers = view.numbers
    source, seen = _passages(view, numbers, known), []
    for one in source:
        yield one
        if one is None or one.period is None:
            break
        seen.append(one)
        if one.period != seen[0].period:
            if predicted := _predicted(view, seen, numbers[:_USUAL_OUTPUTS], known):
                yield from predicted
                source = _passages(view, itertools.islice(numbers, _USUAL_OUTPUTS, None), known)
            break
    yield from source


def _predicted(
    view: View, seen: list[Passage], numbers: Sequence[int], known: Known
) -> list[Passage]:
    """The rest of `numbers`, after one period and one more output. Empty if they must be read.

    An iteration number counts the slices that the beam has passed. So if the numbers repeat with
    the period, and the last period is where the first one says, those between are too.
    """
    size, count = len(seen) - 1, len(numbers)
    if count < 3 * size or [one.number for one in seen] != list(numbers[: size + 1]):
        return []
    if len({numbers[at + size] - numbers[at] for at in range(count - size)}) > 1:
        return []
    length, turns = seen[-1].s - seen[0].s, (seen[-1].period or 0) - (seen[0].period or 0)
    last = list(_passages(view, numbers[-size:], known))
    if len(last) < size or length <= 0 or turns <= 0:
        return []
    found = {}
    for at, end in enumerate(last, count - size):
        cycles, place = divmod(at, size)
        start, period = seen[place], seen[place].period or 0
        if end is None or end.period != period + cycles * turns:
            return []
        if not math.isclose(end.s - start.s, cycles * length, rel_tol=SAME_PLACE):
            return []
        for cycle, s in enumerate(np.linspace(start.s, end.s, cycles + 1).tolist()):
            position = place + cycle * size
            found[position] = Passage(numbers[position], s, period + cycle * turns)
    return [found[position] for position in range(size + 1, count)]


# The pattern in which outputs repeat


class Cycle(NamedTuple):
    regularity: float
    outputs: int
    length: float
    turns: int | None
    stride: int | None


def _find_cycle(seen: list[Passage]) -> Cycle | None:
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


# From the pattern to the ring


def _ring_of(
    path: str,
    seen: list[Passage],
    cycle: Cycle | None,
    given: float | None,
    recorded: Callable[[], Recorded | None],
) -> Ring | None:
    """By a `period` that advances, a stated circumference, the places in the lab, or the gaps."""
    by_period = None if seen[0].period is None else _by_period(seen, cycle)
    if by_period and _advances(seen) and given is None:
        known = recorded()
        if known is None or not known.overrides_period:
            return by_period
    elif by_period and _advances(seen) and given and _agree(by_period.circumference, given):
        return by_period
    else:
        known = None if given else recorded()
    if by_period:  # a lattice that is written out turn after turn is one period to ImpactX
        seen = [one._replace(period=None) for one in seen]
        cycle = _find_cycle(seen)
    if stated := given or (known and known.circumference):
        ring = _by_circumference(path, seen, cycle, stated, is_typed=bool(given))
        ring.evidence, ring.is_inferred = "record", bool(known and known.is_inferred)
        return ring
    returns = find_returns(seen)
    if returns and returns.length:
        ring = Ring(seen, returns.length, returns.stride, is_strict=True)
        # Within one period, a monitor cannot leave turns out.
        ring.evidence, ring.is_inferred = "places", not (returns.is_one_turn or by_period)
        return ring
    if returns or cycle is None:
        return by_period
    if by_period and cycle.regularity == 1 and len(seen) > 2 * cycle.outputs:
        by_period.repeat = cycle.length
    return by_period or _inferred(seen, cycle)


def _advances(seen: list[Passage]) -> bool:
    return any(one.period != seen[0].period for one in seen)


def _by_circumference(
    path: str, seen: list[Passage], cycle: Cycle | None, circumference: float, is_typed: bool
) -> Ring:
    if cycle is None:
        return Ring(seen, circumference, None)
    turns = cycle.length / circumference
    if round(turns) >= 1 and _agree(turns, round(turns)):
        # The measured length is more exact than a typed one, whose error would add up.
        return Ring(seen, cycle.length / round(turns), cycle.stride)
    if is_typed and cycle.regularity == 1 and not _agree(1 / turns, round(1 / turns) or math.inf):
        warnings.warn(
            f"{one_line(path)}: its outputs repeat every {cycle.length:.6g} m, which does "
            f"not fit a circumference of {circumference:g} m.",
            stacklevel=caller_level(),
        )
    return Ring(seen, circumference, None)


def _agree(measured: float | None, stated: float) -> bool:
    return measured is not None and abs(measured / stated - 1) < 1e-3


def _by_period(seen: list[Passage], cycle: Cycle | None) -> Ring:
    if cycle is None or cycle.turns is None:
        ring = Ring(seen, _first_turn_length(seen), None)
    else:
        # Only monitors in one place need the numbers. Those of one monitor may skip any turns.
        has_twins = any(
            one.period == later.period and later.s - one.s <= SAME_PLACE * max(1, later.s)
            for one, later in itertools.pairwise(seen)
        )
        ring = Ring(seen, cycle.length / cycle.turns, cycle.stride if has_twins else None)
    if not _advances(seen):
        return ring
    # If each period had new positions, it is the length that changes, and not the monitors.
    changing = ChangingRing(seen, ring.circumference)
    has_new_positions = len(ring.monitors) > len(changing.monitors)
    is_regular = cycle is not None and cycle.regularity == 1 and 2 * cycle.outputs <= len(seen)
    return (
        changing if has_new_positions and not is_regular and _keeps_order(seen, changing) else ring
    )


def _keeps_order(seen: list[Passage], ring: Ring) -> bool:
    """Whether the whole periods have the same number of outputs, and the others fit in."""
    return all(ring.locate(one) is not None for one in seen if one.period != seen[-1].period)


def _inferred(seen: list[Passage], cycle: Cycle) -> Ring | None:
    """None unless all outputs keep to the cycle. A few may be missing."""
    ring = Ring(seen, cycle.length, cycle.stride, is_strict=True)
    ring.is_inferred, monitors = True, len(ring.monitors)
    # Each gap must have come twice: those of a symmetric beam line repeat in part.
    if monitors > cycle.outputs or len(seen) <= 2 * monitors:
        return None
    places = [ring.locate(one) for one in seen]
    slots = [monitors * place[0] + place[1] for place in places if place is not None]
    if len(slots) < len(places):
        return None
    return ring if len(seen) >= _LEAST_SHARE * (slots[-1] - slots[0] + 1) else None


def _first_turn_length(seen: list[Passage]) -> float | None:
    """With too few turns for a pattern: from the first output of one period to that of another."""
    later = next((one for one in seen if one.period != seen[0].period), None)
    if later is None or later.s <= seen[0].s:
        return None
    turns = (later.period or 0) - (seen[0].period or 0)
    return (later.s - seen[0].s) / max(turns, 1)
