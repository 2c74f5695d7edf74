"""Work out a series' ring from its first outputs."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from numbers import Real

from ..core.groups import Iteration
from ..core.view import View
from ..errors import UNREADABLE, ArgumentError
from ..problems import ProblemLog
from ..text import one_line
from .cycles import Cycle, find_cycle
from .turns import Passage, Ring, passage

# The pattern is sought in so many outputs from the start; in more only if fewer do not show it.
OUTPUTS_TRIED = (48, 768)
# Of the outputs that an inferred pattern calls for.
_LEAST_SHARE = 0.75


def find_ring(view: View, circumference: float | None = None) -> Ring | None:
    """From the whole series, whatever a view selects. None if it does not tell turns."""
    circumference = circumference if circumference is not None else view.circumference
    given = circumference
    if given is not None and not (isinstance(given, Real) and 0 < float(given) < math.inf):
        raise ArgumentError(f"circumference is a length in metres, not {circumference!r}.")
    seen, cycle = _first_outputs(view)
    last = itertools.islice(_passages(view, reversed), 1)
    return ring_of(view.path, seen, cycle, last, given, view.index.recorded_circumference)


def ring_of(
    path: str,
    seen: list[Passage],
    cycle: Cycle | None,
    last: Iterable[Passage],
    given: float | None,
    recorded: Callable[[], float | None],
) -> Ring | None:
    """From the first outputs and the last. A circumference is `given`, or `recorded` in a copy."""
    if not seen:
        return None
    if seen[0].period is not None:
        ring = by_period(seen, cycle)
        if ring.circumference and (given is None or _agree(ring.circumference, given)):
            return ring
        # A lattice that is written out turn after turn is one period to ImpactX.
        seen = [one._replace(period=None) for one in seen]
        cycle = find_cycle(seen)
        if given is None:
            if cycle is not None and cycle.regularity == 1 and len(seen) > 2 * cycle.outputs:
                ring.repeat = cycle.length
            return ring
    circumference = given or recorded()
    if circumference is None:
        return None if cycle is None else _inferred(seen, cycle, last)
    if cycle is None:
        return Ring(seen, circumference, None)
    turns = cycle.length / circumference
    if round(turns) >= 1 and _agree(turns, round(turns)):
        # The measured length is more exact than a typed one, whose error would add up.
        return Ring(seen, cycle.length / round(turns), cycle.stride)
    if given and cycle.regularity == 1 and not _agree(1 / turns, round(1 / turns) or math.inf):
        warnings.warn(
            f"{one_line(path)}: its outputs repeat every {cycle.length:.6g} m, which does "
            f"not fit a circumference of {given:g} m.",
            stacklevel=4,
        )
    return Ring(seen, circumference, None)


def _agree(measured: float | None, stated: float) -> bool:
    return measured is not None and abs(measured / stated - 1) < 1e-3


def _first_outputs(view: View) -> tuple[list[Passage], Cycle | None]:
    source = _passages(view, iter)
    seen: list[Passage] = []
    cycle = None
    for count in OUTPUTS_TRIED:
        seen += itertools.islice(source, count - len(seen))
        cycle = find_cycle(seen)
        has_seen_all = len(seen) < count
        if has_seen_all or is_certain(cycle, count):
            break
    return seen, cycle


def is_certain(cycle: Cycle | None, outputs_seen: int) -> bool:
    return cycle is not None and cycle.regularity == 1 and 3 * cycle.outputs <= outputs_seen


def by_period(seen: list[Passage], cycle: Cycle | None) -> Ring:
    if cycle is None or cycle.turns is None:
        return Ring(seen, _first_turn_length(seen), None)
    return Ring(seen, cycle.length / cycle.turns, cycle.stride)


def _inferred(seen: list[Passage], cycle: Cycle, last: Iterable[Passage]) -> Ring | None:
    """None unless all outputs keep to the cycle. A few may be missing."""
    ring = Ring(seen, cycle.length, cycle.stride, is_inferred=True)
    monitors = len(ring.monitors)
    # Each gap must have come twice: those of a symmetric beam line repeat in part.
    if monitors > cycle.outputs or len(seen) <= 2 * monitors:
        return None
    places = [ring.locate(one) for one in (*seen, *last)]
    slots = [monitors * place[0] + place[1] for place in places if place is not None]
    if len(slots) < len(places):
        return None
    return ring if len(seen) >= _LEAST_SHARE * (slots[len(seen) - 1] - slots[0] + 1) else None


def _passages(view: View, order: Callable[[View], Iterator[Iteration]]) -> Iterator[Passage]:
    for iteration in order(replace(view.whole(), log=ProblemLog(view.path, quiet=True))):
        try:
            one = passage(iteration)
        except UNREADABLE:
            continue
        if one is None:
            return
        yield one


def _first_turn_length(seen: list[Passage]) -> float | None:
    """With too few turns for a pattern: from the first output of one period to that of another."""
    later = next((one for one in seen if one.period != seen[0].period), None)
    if later is None or later.s <= seen[0].s:
        return None
    turns = (later.period or 0) - (seen[0].period or 0)
    return (later.s - seen[0].s) / max(turns, 1)
