"""Work out a series' ring from its first outputs."""

import itertools
import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real

from ..core.view import View
from ..errors import UNREADABLE, ArgumentError
from ..problems import ProblemLog
from ..text import one_line
from .cycles import find_cycle
from .turns import Passage, Ring, passage

# The pattern is sought in so many outputs from the start; in more only if fewer do not show it.
_OUTPUTS_TRIED = (48, 768)


def find_ring(view: "View", circumference: float | None = None) -> Ring | None:
    """From the whole series, whatever a view selects. None if it does not tell turns."""
    circumference = circumference if circumference is not None else view.circumference
    given = circumference
    if given is not None and not (isinstance(given, Real) and 0 < float(given) < math.inf):
        raise ArgumentError(f"circumference is a length in metres, not {circumference!r}.")
    circumference = circumference or view.catalog.recorded_circumference()
    source = _passages(view)
    seen: list[Passage] = []
    cycle = None
    for count in _OUTPUTS_TRIED:
        seen += itertools.islice(source, count - len(seen))
        cycle = find_cycle(seen)
        has_seen_all = len(seen) < count
        is_certain = cycle is not None and cycle.regularity == 1 and 3 * cycle.outputs <= count
        if has_seen_all or is_certain:
            break
    if not seen:
        return None
    if cycle is None:
        if circumference is None and seen[0].period is not None:
            circumference = _first_turn_length(seen)
        known = circumference is not None or seen[0].period is not None
        return Ring(seen, circumference, None) if known else None
    turns = cycle.turns or (cycle.length / circumference if circumference else 1)
    whole_turns = round(turns)
    if whole_turns >= 1 and abs(turns / whole_turns - 1) < 1e-3:
        # The measured length is more exact than a typed one, whose error would add up.
        return Ring(seen, cycle.length / whole_turns, cycle.stride)
    if given and cycle.regularity == 1 and abs(1 / turns - round(1 / turns)) > 1e-3:
        warnings.warn(
            f"{one_line(view.path)}: its outputs repeat every {cycle.length:.6g} m, which does "
            f"not fit a circumference of {given:g} m.",
            stacklevel=3,
        )
    return Ring(seen, circumference, None)


def _passages(view: "View") -> Iterator[Passage]:
    for iteration in replace(view.whole(), log=ProblemLog(view.path, quiet=True)):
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
