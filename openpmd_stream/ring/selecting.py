"""From turns, monitors and places before the end to iteration numbers."""

import bisect
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral

from ..arguments import whole_numbers
from ..core.view import View
from ..errors import ArgumentError, DamagedError, PositionError, UnknownKeyError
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


def iteration_number(view: View, iteration: int) -> int:
    """A negative one counts the readable outputs from the end."""
    if not (isinstance(iteration, Integral) and iteration < 0):
        return iteration
    try:
        return view.at(iteration).index
    except PositionError:
        raise UnknownKeyError(
            f"{view.label} has no iteration {iteration}, since it has only {len(view)} readable "
            "outputs. -1 is the last."
        ) from None


def select_iteration(view: View, iteration: int) -> View:
    """Broken outputs that were passed over on the way from the end stay among the problems."""
    number = iteration_number(view, iteration)
    if iteration < 0:
        later = view.numbers[bisect.bisect(view.numbers, number) :]
        view = replace(view, unplaced=view.unplaced | {n for n in later if n not in view})
    return view.select(indices=[number])


def select_turns(
    view: View, *choices: Turns, if_absent: Callable[[str], object] | None = None
) -> View:
    """The turns of all choices. A slice takes those that are there.

    One that is listed must be there, unless others are and `if_absent` takes the message.
    """
    asked = [_checked(turns, len(view.numbers)) for turns in choices]
    ring = find_ring(view)
    if ring is None:
        raise ArgumentError(
            f"{view.path} does not tell its turns. Give the circumference (beam.monitors, or "
            "--circumference) if it is a ring, or select by iteration number."
        )
    for note in note_on_turns(ring, has_path_length=True):
        warnings.warn(
            f"{one_line(view.path)}: {note.removeprefix('turn: ')}", stacklevel=caller_level()
        )
    turns, found = _Turns(view, ring), {}
    end, passed_over = turns.end() if any(map(_counts_from_end, asked)) else (2**62, set())
    checked = [_from_start(one, end) for one in asked]
    for wanted in checked:
        found.update(turns.numbers_by_turn(wanted))
    listed = (turn for one in asked if isinstance(one, list) for turn in one)
    absent = [turn for turn in listed if (turn + end if turn < 0 else turn) not in found]
    if absent:
        end = turns.end()[0]
        last = f"Its last is turn {end - 1}. " if end else ""
        message = f"{view.label} has no readable output of turn {absent[0]}. {last}"
        if if_absent is None or not found:
            raise UnknownKeyError(f"{message}Turns count from 0, and -1 is the last.")
        if_absent(message.strip())
    view = replace(view, unplaced=view.unplaced | turns.unread_among(checked) | passed_over)
    return view.select(indices=[number for numbers in found.values() for number in numbers])


def _checked(turns: Turns, outputs: int) -> list[int] | slice:
    with suppress(TypeError):
        if not isinstance(turns, slice):
            # A turn has two numbers, one from each end. So a longer range lacks one by then.
            most = 2 * outputs
            given = whole_numbers(turns if isinstance(turns, Iterable) else [turns], "turns", most)
            return list(given[: most + 1] if isinstance(given, range) else given)
        parts = turns.start, turns.stop, turns.step
        start, stop, step = (None if part is None else operator.index(part) for part in parts)
        if step is None or step > 0:
            return slice(start, stop, step)
    raise ArgumentError(
        f"turns is a list or a rising slice of whole numbers, such as [0, 100, -1] or "
        f"slice(100, 200, 10), not {turns!r}."
    )


def _counts_from_end(turns: list[int] | slice) -> bool:
    named = (turns.start, turns.stop) if isinstance(turns, slice) else turns
    return any(turn is not None and turn < 0 for turn in named)


def _from_start(turns: list[int] | slice, end: int) -> Sequence[int]:
    """Ascending. Negative turns count back from `end`, as indices do."""
    if isinstance(turns, slice):
        return range(end if _counts_from_end(turns) else 2**62)[turns]
    return sorted({turn + end if turn < 0 else turn for turn in turns})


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

    def end(self) -> tuple[int, set[int]]:
        """The turn after that of the last readable output, and the broken outputs behind it."""
        numbers = self._view.numbers
        for number in reversed(self._numbers):
            turn = self._turn_of(number)
            if turn is not None:
                return turn + 1, set(numbers[bisect.bisect(numbers, number) :])
        return 0, set(numbers)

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
