"""How one part of a restarted run goes on from the parts before it.

Most codes go on with their iteration numbers. ImpactX starts those and `period` again, and only its
path length goes on. Its outputs get the numbers and periods of a run that was never stopped.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..codes import impactx
from ..errors import UNREADABLE, ArgumentError, DamagedError, UnfinishedError
from ..problems import ProblemLog
from ..standard.bookkeeping import numbering_in
from ..standard.content import Content
from .base import SeriesIndex

# `s_ref` may have been summed in single precision.
_SAME_PLACE = 1e-6
_SAME_TIME, _SAME_SINGLE_TIME = 1e-9, 3e-7
_WHOLE_TURN = 1e-3
# A turn, and the cycle of the numbers, are sought in so many outputs.
_MOST_OUTPUTS, _GAPS_COMPARED = 768, 48
_PARTICLES_AT_ONCE = 1 << 20
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Output(NamedTuple):
    number: int
    # None unless its species has a path length.
    s: float | None
    period: int | None
    # The reference particle's position and momentum in the lab.
    place: tuple[float, ...] | None
    content: Content

    @property
    def time(self) -> float:
        """As stored. One that follows from its number would prove nothing about that."""
        attrs = self.content.attrs("")
        return float(attrs["time"]) * float(attrs["timeUnitSI"])

    @property
    def has_our_number(self) -> bool:
        """Whether it is from a killed HDF5 file that has lost the true one."""
        return bool(self.content.numbering or numbering_in(self.content.attrs(""), self.number))

    def is_before(self, other: "Output") -> bool:
        is_single = any(type(one.content.attrs("")["time"]) is np.float32 for one in (self, other))
        tolerance = _SAME_SINGLE_TIME if is_single else _SAME_TIME
        return self.time < other.time and not math.isclose(self.time, other.time, rel_tol=tolerance)

    def is_at(self, s: float | None) -> bool:
        if s is None or self.s is None:
            return s == self.s
        return math.isclose(self.s, s, rel_tol=_SAME_PLACE, abs_tol=_SAME_PLACE)


def outputs(index: SeriesIndex, numbers: Iterable[int]) -> Iterator[Output]:
    """Those that can be read."""
    for number in numbers:
        with suppress(*UNREADABLE):
            content = index.reference(number).load(ProblemLog(index.path, quiet=True))
            species = content.species_with_path_length()
            attrs = {} if species is None else content.attrs(species)
            s, period = impactx.path_length(attrs), impactx.period(attrs)
            yield Output(number, s, period, impactx.place(attrs), content)


def in_order(parts: Sequence[SeriesIndex]) -> list[tuple[SeriesIndex, Output]]:
    """Each with its first output, by where it starts. Raises unless they can be one run."""
    starts = [(part, _first_output(part)) for part in parts]
    starts.sort(key=lambda start: (start[1].s or 0, start[1].number))
    for (one, early), (other, late) in itertools.pairwise(starts):
        records = _records(early.content), _records(late.content)
        is_other_kind = (early.s is None) != (late.s is None)
        if all(records) and (is_other_kind or records[0].isdisjoint(records[1])):
            raise ArgumentError(
                f"{one.path} and {other.path} do not hold the same species or meshes, so they are "
                "no parts of one series. Join the same diagnostic of each restart."
            )
        if early.number == late.number if late.s is None else early.is_at(late.s):
            require_same_time(early, late)
            place = f"iteration {late.number}" if late.s is None else f"s = {late.s:g} m"
            raise ArgumentError(
                f"{one.path} and {other.path} both start at {place}, so they are a rerun or a "
                "scan, and no restart. Leave one out, or read them as separate runs."
            )
    return starts


def require_same_time(one: Output, other: Output) -> None:
    """Of two outputs with one number, which a killed HDF5 file may have got from us."""
    if other.s is None and (one.is_before(other) or other.is_before(one)):
        _require_true_numbers(one, other)


def require_no_repeats(earlier: SeriesIndex, part: SeriesIndex, first: Output) -> None:
    """For a part without a path length. Numbers of ours may hide that it overlaps the others."""
    before, after = _neighbours(earlier, first.number)
    if before and before.has_our_number and not before.is_before(first):
        position = _position_from(earlier, lambda one: not one.is_before(first))
        index, own = earlier.locate(earlier.numbers[position])
        end, old_end = (next(outputs(one, reversed(one.numbers)), None) for one in (part, earlier))
        # Or else the cut would cost outputs that the restart does not have.
        if own > index.numbers[0] and end and old_end and not end.is_before(old_end):
            raise ArgumentError(
                f"{index.path} has lost its iteration numbers. By their times, {part.path} writes "
                f"its outputs again from our number {own} on. Convert the first with --stop {own}, "
                "and join that copy."
            )
    _require_ascending_times(before, first, after)


def require_order_of_time(joined: SeriesIndex, number: int) -> None:
    """Of an output that lies between those of other parts, or follows them."""
    one = next(outputs(joined, [number]), None)
    if one and one.s is None:
        before, after = _neighbours(joined, number)
        _require_ascending_times(before, one, after)


def _require_ascending_times(*some: Output | None) -> None:
    for one, later in itertools.pairwise(filter(None, some)):
        if not one.is_before(later):
            _require_true_numbers(one, later)


def _neighbours(index: SeriesIndex, number: int) -> tuple[Output | None, Output | None]:
    below = reversed(range(bisect.bisect_left(index.numbers, number)))
    above = range(bisect.bisect_right(index.numbers, number), len(index.numbers))
    return _first_of(index, below), _first_of(index, above)


def _first_of(index: SeriesIndex, positions: Iterable[int]) -> Output | None:
    return next(outputs(index, map(index.numbers.__getitem__, positions)), None)


def _position_from(index: SeriesIndex, holds: Callable[[Output], bool]) -> int:
    """That from which on it `holds` for all outputs that can be read, found by bisection."""
    positions = range(len(index.numbers))

    def holds_from(position: int) -> bool:
        one = _first_of(index, positions[position:])
        return one is None or holds(one)

    return bisect.bisect_left(positions, True, key=holds_from)


def _require_true_numbers(*some: Output) -> None:
    """For outputs whose times do not bear their numbers out."""
    for one in some:
        if one.has_our_number:
            raise ArgumentError(
                f"{one.content.path} has lost its iteration numbers, and the parts store no times "
                "that bear ours out. Read it, and convert it, on its own."
            )


def _first_output(part: SeriesIndex) -> Output:
    first = next(outputs(part, part.numbers), None)
    if first is not None:
        return first
    kind_of_error = DamagedError if part.writer_closed else UnfinishedError
    raise kind_of_error(
        f"{part.path} has no readable iteration, so its place in the run is unknown. Wait for it, "
        "or leave it out."
    )


def _records(content: Content) -> set[str]:
    kinds = "meshes", "particles"
    return {f"{kind}/{name}" for kind in kinds for name in content.children.get(kind, ())}


class Seam(NamedTuple):
    # How many outputs of the earlier parts come before this part's first one.
    position: int
    # What is added to its `period`.
    periods: int


def find_seam(earlier: SeriesIndex, part: SeriesIndex, first: Output) -> Seam:
    """For a part whose `first` output has a path length."""
    numbers, s = earlier.numbers, first.s or 0
    end = _position_from(earlier, lambda one: (one.s or 0) > s and not one.is_at(s))
    before = outputs(earlier, reversed(numbers[max(0, end - _MOST_OUTPUTS) : end]))
    # The last two periods up to that place, the later first, and each from its end.
    groups = itertools.islice(itertools.groupby(before, lambda one: one.period), 2)
    recent = [list(group) for _, group in groups]
    period = _period_at(recent, part, first) if recent else None
    # A monitor at the end of a turn and one at the start of the next have the same place.
    same = [
        one
        for one in itertools.chain(*recent)
        if one.is_at(s) and (period is None or (one.period or 0) >= period)
    ]
    places = [*(bisect.bisect_left(numbers, one.number) for one in reversed(same)), end]
    # Without `period`, the one at the start is known by coming first in the numbers' cycle.
    size = len(_cycle_of_gaps(numbers)) if period is None else 1
    position = next((place for place in places if not place % size), places[0])
    return Seam(position, 0 if period is None else period - (first.period or 0))


def _period_at(recent: list[list[Output]], part: SeriesIndex, first: Output) -> int | None:
    """That of the part's first output in the whole run."""
    latest = recent[0][-1]
    if latest.period is None or first.period is None:
        return None
    later = outputs(part, part.numbers[:_MOST_OUTPUTS])
    following = next((one for one in later if one.period != first.period), None)
    length = _turn_length(recent[1][-1], latest) if len(recent) > 1 else None
    length = length or (following and _turn_length(first, following))
    way = (first.s or 0) - (latest.s or 0)
    # If each part is one period, only the beam's return shows that they are turns.
    places = [one.place for one in (latest, first) if one.place]
    if (
        not length
        and len(places) == 2
        and np.allclose(places[0], places[1], atol=_SAME_PLACE * way)
    ):
        length = way
    turns = way / length if length else 0
    if abs(turns - round(turns)) < _WHOLE_TURN:
        return latest.period + round(turns)
    if following and len(recent) > 1 and len(recent[1]) > 1:
        raise ArgumentError(
            f"{part.path} begins its periods at another monitor than the part before it, so "
            "their turns do not match. Read the parts as separate runs."
        )
    return latest.period + math.floor(turns)


def _turn_length(one: Output, later: Output) -> float | None:
    turns = (later.period or 0) - (one.period or 0)
    return ((later.s or 0) - (one.s or 0)) / turns if turns > 0 else None


def going_on(numbers: Sequence[int], position: int) -> Iterator[int]:
    """Those from `position` on, and then more with the same gaps, by which monitors are told."""
    more = itertools.accumulate(itertools.cycle(_cycle_of_gaps(numbers)), initial=numbers[-1])
    return itertools.chain(numbers[position:], itertools.islice(more, 1, None))


def _cycle_of_gaps(numbers: Sequence[int]) -> list[int]:
    gaps = [later - one for one, later in itertools.pairwise(numbers[-_MOST_OUTPUTS:])] or [1]

    def repeats_after(size: int) -> bool:
        last = gaps[-size - _GAPS_COMPARED :]
        return last[size:] == last[:-size]

    return gaps[-next(filter(repeats_after, range(1, len(gaps) + 1))) :]


def keeps_ids(earlier: Output, first: Output) -> bool:
    """Whether an id provably means the same particle in the two outputs.

    At one place the particles must lie where they did. Otherwise they must come in the same order,
    since new ids are given by that.
    """
    try:
        is_shared = earlier.is_at(first.s)
        one, other = (_digest(output.content, is_shared) for output in (earlier, first))
    except UNREADABLE:
        return False
    return one is not None and one == other


def _digest(content: Content, by_position: bool) -> tuple[int, int] | None:
    """A sum over the pairs of an id and its position or row, so that their order has no part."""
    species = content.species_with_path_length()
    nodes = f"{species}/id", f"{species}/position/x"
    ids, x = (content.array(node) if node in content.children else None for node in nodes)
    if ids is None or x is None or len(ids.shape) != 1 or ids.shape != x.shape:
        return None
    total, rows = 0, range(ids.shape[0])
    for start in rows[::_PARTICLES_AT_ONCE]:
        piece = rows[start : start + _PARTICLES_AT_ONCE]
        keys = x.read([piece]) if by_position else np.arange(piece.start, piece.stop)
        mixed = ids.read([piece]).astype(np.uint64) * _MIXER ^ keys.astype(float).view(np.uint64)
        for _ in range(2):
            mixed = (mixed ^ mixed >> np.uint64(29)) * _MIXER
        total += int(mixed.sum())
    return len(rows), total % 2**64
