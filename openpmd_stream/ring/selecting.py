"""From turns and monitors to iteration numbers."""

import bisect
import operator
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from ..core.view import View
from ..errors import ArgumentError, DamagedError, UnknownKeyError
from ..problems import caller_level
from ..text import one_line
from .finding import TurnFinder, find_ring
from .turns import Passage, Ring, note_on_turns, passage, turn_columns

Turns = int | slice | Iterable[int]


def select_monitor(view: View, monitor: int) -> View:
    """The outputs of one of the monitors that `split_by_monitor` gives."""
    found = split_by_monitor(view)
    _require_monitor(view.path, monitor, len(found))
    return found[monitor]


def split_by_monitor(view: View, circumference: float | None = None) -> list[View]:
    """A view for each monitor that has outputs. Without turns, it is the given one alone."""
    ring = find_ring(view, circumference)
    if ring is None:
        return [view]
    view = replace(view, circumference=circumference or view.circumference)
    if len(ring.monitors) == 1:
        return [view]
    numbers: list[list[int]] = [[] for _ in ring.monitors]
    unread = set(view.numbers)
    for iteration in view:
        try:
            place = turn_columns(ring, passage(iteration))
        except DamagedError as error:
            view.log.skip(iteration.index, error)
            continue
        unread.discard(iteration.index)
        if place:
            numbers[place["monitor"]].append(iteration.index)
    view = replace(view, unplaced=view.unplaced | unread)
    return [view.select(indices=its_own) for its_own in numbers if its_own]


def is_from_monitor(finder: TurnFinder, one: Passage | None, monitor: int) -> bool | None:
    """For an output of a series that is still written. None while that is unknown."""
    count = finder.monitor_count()
    if count is not None:
        _require_monitor(finder.path, monitor, count)
    found = 0 if count == 1 else finder.place(one)[1]
    return None if found is None and not finder.is_settled else found == monitor


def _require_monitor(path: str, monitor: int, count: int) -> None:
    if not 0 <= monitor < count:
        raise ArgumentError(f"{path} has no monitor {monitor}. Choose from 0 to {count - 1}.")


def select_turns(view: View, *choices: Turns) -> View:
    """The turns of all choices. One that is listed must be there. A slice takes those that are."""
    checked = [_checked(turns) for turns in choices]
    ring = find_ring(view)
    if ring is None:
        raise ArgumentError(
            f"{view.path} does not tell its turns. Give the circumference (beam.monitors, or "
            "--circumference) if it is a ring, or select by iteration with start and stop."
        )
    for note in note_on_turns(ring, has_path_length=True):
        warnings.warn(
            f"{one_line(view.path)}: {note.removeprefix('turn: ')}", stacklevel=caller_level()
        )
    turns, found = _Turns(view, ring), {}
    for wanted in checked:
        found.update(turns.numbers_by_turn(wanted))
    absent = [turn for one in checked if isinstance(one, list) for turn in one if turn not in found]
    if absent:
        raise UnknownKeyError(
            f"{view.label} has no readable output of turn {absent[0]}. Turns count from 0; "
            "`series.table()` lists them."
        )
    view = replace(view, unplaced=view.unplaced | turns.unread_among(checked))
    return view.select(indices=[number for numbers in found.values() for number in numbers])


def _checked(turns: Turns) -> Sequence[int]:
    """Ascending."""
    try:
        if isinstance(turns, slice):
            stop = 2**62 if turns.stop is None else turns.stop
            wanted = range(turns.start or 0, stop, 1 if turns.step is None else turns.step)
            if min(wanted.start, wanted.stop, wanted.step) >= 0:
                return wanted
        else:
            listed = sorted(
                set(map(operator.index, turns if isinstance(turns, Iterable) else [turns]))
            )
            if min(listed, default=0) >= 0:
                return listed
    except (TypeError, ValueError):
        pass
    raise ArgumentError(
        f"turns is a list or a slice of whole numbers from 0 up, such as [0, 100] or "
        f"slice(100, 200, 10), not {turns!r}."
    )


class _OutOfOrderError(Exception):
    """The turns do not rise with the iterations, or one of these has none."""


class _Turns:
    """Turns rise with the iterations, so a few looks find one among many thousands."""

    def __init__(self, view: View, ring: Ring) -> None:
        self._view, self._ring = view, ring
        self._numbers = view.readable_numbers()
        self._known: dict[int, int | None] = {}

    def _turn_of(self, number: int) -> int | None:
        if number not in self._known:
            try:
                place = turn_columns(self._ring, passage(self._view[number]))
            except DamagedError as error:
                self._view.log.skip(number, error)
                place = {}
            self._known[number] = place.get("turn")
        return self._known[number]

    def unread_among(self, choices: Sequence[Sequence[int]]) -> set[int]:
        """The broken outputs that may be of one of these turns, going by their neighbours."""
        numbers, shares_turns = self._numbers, len(self._ring.monitors) > 1
        broken = {number for number, turn in self._known.items() if turn is None}
        if len(numbers) < len(self._view.numbers):
            broken |= set(self._view.numbers).difference(numbers)

        def nearest_turn(positions: range, default: int) -> int:
            turns = (self._turn_of(numbers[at]) for at in positions)
            return next((turn for turn in turns if turn is not None), default)

        def may_be_wanted(number: int) -> bool:
            at = bisect.bisect_left(numbers, number)
            low = nearest_turn(range(at)[::-1], -1) + (not shares_turns)
            high = nearest_turn(range(at, len(numbers)), 2**62) + shares_turns
            return any(
                bisect.bisect_left(one, low) < bisect.bisect_left(one, high) for one in choices
            )

        return set(filter(may_be_wanted, broken))

    def _required_turn_of(self, number: int) -> int:
        turn = self._turn_of(number)
        if turn is None:
            raise _OutOfOrderError
        return turn

    def numbers_by_turn(self, wanted: Sequence[int]) -> dict[int, list[int]]:
        with suppress(_OutOfOrderError):
            return self._search(wanted)
        found: dict[int, list[int]] = {}
        members = wanted if isinstance(wanted, range) else set(wanted)
        for number in self._numbers:
            turn = self._turn_of(number)
            if turn is not None and turn in members:
                found.setdefault(turn, []).append(number)
        return found

    def _search(self, wanted: Sequence[int]) -> dict[int, list[int]]:
        numbers, turn_of = self._numbers, self._required_turn_of
        found: dict[int, list[int]] = {}
        at = 0
        while at < len(numbers):
            turn = turn_of(numbers[at])
            following = bisect.bisect_left(wanted, turn)
            if following == len(wanted):
                break
            if wanted[following] == turn:
                found.setdefault(turn, []).append(numbers[at])
                at += 1
            else:
                at = bisect.bisect_left(numbers, wanted[following], at + 1, key=turn_of)
        seen = [turn_of(number) for number in sorted({*self._known, *numbers[-1:]})]
        if seen != sorted(seen):
            raise _OutOfOrderError
        return found
