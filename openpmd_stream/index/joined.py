"""The parts of a restarted run as one series. Each part keeps its own index and identity."""

import bisect
import copy
import itertools
import math
from array import array
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime

from ..errors import ArgumentError
from ..problems import Problem, grouped, name_iterations
from ..sources.identity import replaced
from ..standard.root import Root
from .base import JoinedPath, SeriesIndex, insert_once, total_sizes
from .reference import Reference, StepReference
from .run_dates import date_of, is_before
from .seams import (
    Output,
    find_seam,
    going_on,
    in_order,
    keeps_ids,
    outputs,
    require_no_repeats,
    require_order_of_time,
    require_same_time,
)

# More than the search for the cycle of the numbers looks at.
_KEPT_NUMBERS = 1024


class _Part:
    """One whose own iteration numbers are those of the run."""

    date: datetime | None = None
    # Its highest number, once a later part follows. Until then it may grow.
    end: float = math.inf
    # The highest `end` of it and the parts before it.
    reach: float = math.inf

    def __init__(self, index: SeriesIndex) -> None:
        self.index, self.periods = index, 0
        self.start = index.numbers[0]
        # How many of its `written` have been taken.
        self._taken = 0

    def own(self, number: int) -> int | None:
        return number if number in self.index else None

    def joined(self, own: int) -> int | None:
        return own

    def joined_from(self, own: int) -> int | None:
        """The number of its first output from that one on."""
        return own

    def take_new(self) -> Sequence[int]:
        """In the order written."""
        new, self._taken = self.index.written[self._taken :], len(self.index.written)
        return new


class _RenumberedPart(_Part):
    """Its outputs take the places of the earlier parts' from `position` on, and then new ones.

    What those have beyond its end is left out: it is another beam, with other ids.
    """

    def __init__(
        self, index: SeriesIndex, earlier: Sequence[int], position: int, periods: int
    ) -> None:
        self.index, self.periods = index, periods
        kept = max(0, min(position, len(earlier) - _KEPT_NUMBERS))
        self._earlier, self._position = earlier[kept:], position - kept
        self.start = next(going_on(self._earlier, self._position))
        self._own, self._joined = array("Q"), array("Q")

    def own(self, number: int) -> int | None:
        return _counterpart(number, self._joined, self._own)

    def joined(self, own: int) -> int | None:
        return _counterpart(own, self._own, self._joined)

    def joined_from(self, own: int) -> int | None:
        at = bisect.bisect_left(self._own, own)
        return self._joined[at] if at < len(self._own) else None

    def take_new(self) -> Sequence[int]:
        numbers, count = self.index.numbers, len(self._own)
        if count and (len(numbers) < count or numbers[count - 1] != self._own[-1]):
            raise replaced(self.index.path)
        self._own.extend(numbers[count:])
        if len(numbers) > count:
            coming = going_on(self._earlier, self._position)
            self._joined.extend(itertools.islice(coming, count, len(numbers)))
        return self._joined[count:]


def _counterpart(number: int, among: Sequence[int], others: Sequence[int]) -> int | None:
    at = bisect.bisect_left(among, number)
    return others[at] if at < len(among) and among[at] == number else None


class JoinedIndex(SeriesIndex):
    """Where parts have the same iteration, it is read from the last one that has it whole.

    Only the last part may grow. The format and the encoding are its own, and the root is the first
    part's. If it `is_following`, outputs that the last part may yet write again are held back.
    """

    numbers: "array[int]"
    written: "array[int]"

    def __init__(
        self, ordered: Sequence[tuple[SeriesIndex, Output]], is_following: bool = False
    ) -> None:
        """`ordered` is what `in_order` gives."""
        self.numbers, self.written = array("Q"), array("Q")
        self._parts: list[_Part] = []
        # The numbers that several parts have.
        self._shared: set[int] = set()
        # Those of the earlier parts that are not in `written` yet, ascending.
        self._waiting: list[int] = []
        # Those that lie beyond the end of a renumbered part.
        self._left_out: set[int] = set()
        self._is_following = self._holds_back = False
        self._new_ids: tuple[int, ...] | None = None
        for index, first in ordered:
            part = self._going_on(index, first)
            self._close_last_part()
            part.date = date_of(first.content.root)
            self._require_later(part)
            self._parts.append(part)
            self.path = JoinedPath([one.index.path for one in self._parts])
            self._is_following = self._holds_back = is_following and index is ordered[-1][0]
            self._waiting = self.numbers[bisect.bisect_left(self.numbers, part.start) :].tolist()
            self.written = self.numbers[: len(self.numbers) - len(self._waiting)]
            if isinstance(part, _RenumberedPart):
                self._left_out.update(self._waiting)
                self.numbers, self._waiting = self.written[:], []
            self._take_new()

    def _close_last_part(self) -> None:
        if self._parts:
            last = self._parts[-1]
            last.end = last.joined(last.index.numbers[-1]) or 0
            last.reach = max(part.end for part in self._parts)

    def _require_later(self, part: _Part) -> None:
        """After a bad restart, people go back to an earlier checkpoint."""
        for other in self._parts:
            if other.end >= part.start and is_before(part.date, other.date):
                raise ArgumentError(
                    f"{other.index.path} was run after {part.index.path}, and starts before it. So "
                    "the run went back, and the two are no parts of one history. Leave out the one "
                    "that you gave up."
                )

    def _going_on(self, index: SeriesIndex, first: Output) -> _Part:
        if not self._parts:
            return _Part(index)
        if first.s is None:
            require_no_repeats(self, index, first)
            return _Part(index)
        position, periods = find_seam(self, index, first)
        # Unreadable outputs may come before the first one that tells its place.
        position = max(1, position - bisect.bisect_left(index.numbers, first.number))
        earlier, own = self.numbers, index.numbers
        pairs = zip(earlier[position:], own, strict=False)
        goes_on = own[0] > earlier[position - 1] and all(one == other for one, other in pairs)
        if goes_on and not periods:
            return _Part(index)
        return _RenumberedPart(index, earlier, position, periods)

    def _take_new(self) -> None:
        for number in self._parts[-1].take_new():
            insert_once(self.numbers, number)
            if len(holders := self._holders(number)) > 1:
                self._require_same_place(holders[1], holders[0])
                self._left_out.discard(number)
                self._shared.add(number)
            elif self._meets_earlier_parts(number):
                require_order_of_time(self, number)
            self._release(bisect.bisect_left(self._waiting, number))
            if self._waiting[:1] == [number]:
                del self._waiting[0]
            self.written.append(number)
        if not self._holds_back:
            self._release(len(self._waiting))

    def _meets_earlier_parts(self, number: int) -> bool:
        """Whether the output before this one of the last part may be another part's."""
        if len(self._parts) == 1 or number == self._parts[-1].start:
            return False
        return self.numbers[bisect.bisect_left(self.numbers, number) - 1] <= self._parts[-2].reach

    def _release(self, count: int) -> None:
        self.written.extend(self._waiting[:count])
        del self._waiting[:count]

    def _require_same_place(self, early: tuple[_Part, int], late: tuple[_Part, int]) -> None:
        """An output may only stand for one that lies at the same place in the run."""
        earlier, last = early[0], late[0]
        one, other = (next(outputs(part.index, [own]), None) for part, own in (early, late))
        if one is None or other is None:
            return
        require_same_time(one, other)
        if one.s is not None and other.s is not None and not one.is_at(other.s):
            raise ArgumentError(
                f"{earlier.index.path} and {last.index.path} overlap, and their outputs there lie "
                f"at other places, such as s = {one.s:g} m and {other.s:g} m. Convert the first "
                f"with --stop {earlier.own(last.start) or one.number}, and join that copy."
            )

    # Which part has an iteration

    def _holders(self, number: int) -> list[tuple[_Part, int]]:
        """With their own numbers for it, the last part first."""
        found = []
        for part in reversed(self._parts):
            if part.reach < number:
                break
            may_have_it = part.start <= number or part.end == math.inf
            if may_have_it and (own := part.own(number)) is not None:
                found.append((part, own))
        return found

    def _owner(self, number: int) -> tuple[_Part, int]:
        holders = self._holders(number)
        if number in self._shared:
            return next((one for one in holders if self._is_usable(*one)), holders[0])
        # A later part may only have begun an iteration that an earlier one has whole.
        return holders[-1]

    def _is_usable(self, part: _Part, own: int) -> bool:
        is_awaited = self._is_following and part is self._parts[-1] and part.index.may_heal(own)
        return is_awaited or part.index.fault(own) is None

    @property
    def parts(self) -> Sequence[SeriesIndex]:
        return [part.index for part in self._parts]

    def locate(self, number: int) -> tuple[SeriesIndex, int]:
        part, own = self._owner(number)
        return part.index, own

    def number_of(self, part: SeriesIndex, own: int) -> int | None:
        number = self._parts[self.parts.index(part)].joined(own)
        is_read = number is not None and number in self and self.locate(number)[0] is part
        return number if is_read else None

    def earlier_versions(self, number: int) -> Iterator[SeriesIndex]:
        return map(self._up_to, self._replaced_in(number))

    def _replaced_in(self, number: int) -> list[_Part]:
        """The parts that have this iteration, and come before the one that it is read from."""
        holders = [part for part, _ in self._holders(number)]
        return holders[holders.index(self._owner(number)[0]) + 1 :]

    def _up_to(self, last: _Part) -> "JoinedIndex":
        """For reading single iterations as they were before the later parts."""
        earlier = copy.copy(self)
        earlier.__dict__.update(_parts=self._parts[: self._parts.index(last) + 1], _left_out=set())
        return earlier

    def __contains__(self, number: int) -> bool:
        return number not in self._left_out and bool(self._holders(number))

    def fault(self, number: int) -> str | None:
        index, own = self.locate(number)
        return index.fault(own)

    def faults(self, numbers: Iterable[int]) -> Generator[tuple[int, str | None], None, None]:
        for part, pairs in itertools.groupby(map(self._owner, numbers), lambda pair: pair[0]):
            with closing(part.index.faults(own for _, own in pairs)) as faults:
                for own, fault in faults:
                    yield _known(part.joined(own)), fault

    def faulty(self) -> Collection[int] | None:
        found = [part.index.faulty() for part in self._parts]
        if None in found:
            return None
        return {number for number in self._joined(found) if self.fault(number) is not None}

    def leftovers(self) -> Collection[int]:
        found = self._joined([part.index.leftovers() for part in self._parts])
        return set(filter(self.is_leftover, found))

    def _joined(self, by_part: Sequence[Collection[int] | None]) -> set[int]:
        pairs = zip(self._parts, by_part, strict=True)
        numbers = (part.joined(own) for part, some in pairs for own in some or ())
        return {number for number in numbers if number is not None and number in self}

    def is_leftover(self, number: int) -> bool:
        index, own = self.locate(number)
        return index.is_leftover(own)

    def may_heal(self, number: int) -> bool:
        part, own = self._owner(number)
        return part is self._parts[-1] and part.index.may_heal(own)

    def is_held_back(self, number: int) -> bool:
        index, own = self.locate(number)
        return index.is_held_back(own)

    def may_look_ahead(self, number: int) -> bool:
        return all(part.index.may_look_ahead(own) for part, own in self._holders(number))

    # Reading

    def reference(self, number: int) -> Reference:
        part, own = self._owner(number)
        reference = part.index.reference(own)
        is_same = own == number and not part.periods
        return reference if is_same else reference.renumbered(number, part.periods)

    def match(
        self, numbers: Sequence[int], attributes: bool, paths: Collection[str] = ()
    ) -> list[StepReference | None]:
        part = self._owner(numbers[0])[0]
        pairs = itertools.takewhile(lambda pair: pair[0] is part, map(self._owner, numbers))
        found = part.index.match([own for _, own in pairs], attributes, paths)
        if not isinstance(part, _RenumberedPart):
            return found
        rows = zip(found, numbers, strict=False)
        return [one and one.renumbered(number, part.periods) for one, number in rows]

    def confirm(self, reference: StepReference, will_read: bool = True) -> bool:
        index, own = self.locate(reference.number)
        return index.confirm(reference._replace(number=own), will_read)

    def new_ids(self) -> tuple[int, ...]:
        if self._new_ids is None:
            found: set[int | None] = set()
            for part, later in zip(self._parts, [*self._parts[1:], None], strict=True):
                found.update(map(part.joined_from, part.index.new_ids()))
                if isinstance(later, _RenumberedPart) and not self._keeps_ids(part, later):
                    found.add(later.start)
            self._new_ids = tuple(sorted(number for number in found if number is not None))
        return self._new_ids

    def _keeps_ids(self, part: _Part, later: _Part) -> bool:
        first = next(outputs(later.index, later.index.numbers), None)
        if first is None:
            return False
        earlier = self._up_to(part)
        end = bisect.bisect_right(self.numbers, _known(later.joined(first.number)))
        numbers = filter(earlier.__contains__, reversed(self.numbers[:end]))
        before = next(outputs(earlier, numbers), None)
        return before is not None and keeps_ids(before, first)

    # The state of the parts

    def problems(self) -> list[Problem]:
        found = [one for part in self.parts for one in self.as_joined(part, part.problems())]
        causes, beyond = [], dict[str, list[int]]()
        for number in sorted(self._shared):
            owner = self._owner(number)[0]
            for part in self._replaced_in(number):
                causes.append(
                    (number, f"{owner.index.path} is read, and not the earlier {part.index.path}.")
                )
        for number in self._left_out:
            for part, own in self._holders(number):
                beyond.setdefault(part.index.path, []).append(own)
        found += grouped("replaced", causes)
        for path, own_numbers in beyond.items():
            which = name_iterations(sorted(own_numbers))
            message = f"{path} goes further than its restart has come. That leaves out {which}."
            found.append(Problem("dropped", message))
        return found

    def as_joined(self, part: SeriesIndex, problems: Iterable[Problem]) -> list[Problem]:
        position = self.parts.index(part)
        own_part, found = self._parts[position], []
        for kind, cause, numbers in problems:
            message = cause if part.path in cause else f"in {part.path}, {cause}"
            read, others = [], []
            for own in numbers:
                number = own_part.joined(own)
                owner = None if number is None or number not in self else self._owner(number)[0]
                if number in self._left_out:
                    continue
                if number is not None and owner in (own_part, None):
                    read.append(number)
                elif owner is None or self._parts.index(owner) < position:
                    others.append(own)
            if read or not numbers or (kind == "unfinished" and not others):
                found.append(Problem(kind, message, tuple(read)))
            if others:
                which = name_iterations(others)
                found.append(Problem(kind, f"not read from {part.path}, {which}: {cause}"))
        return found

    def require_current(self) -> None:
        for index in self.parts:
            index.require_current()

    def refresh(self) -> None:
        self._parts[-1].index.refresh()
        self._take_new()

    @property
    def changes(self) -> int:  # type: ignore[override]
        return sum(part.index.changes for part in self._parts)

    @property
    def holds_back(self) -> bool:
        return self._parts[-1].index.holds_back or bool(self._waiting)

    @holds_back.setter
    def holds_back(self, holds: bool) -> None:
        self._holds_back = holds
        if self._parts[-1].index.members is not None:
            self._parts[-1].index.holds_back = holds

    def look_closer(self) -> None:
        for index in self.parts:
            index.look_closer()

    def from_source_alone(self) -> SeriesIndex:
        alone = [index.from_source_alone() for index in self.parts]
        return self if alone == self.parts else JoinedIndex(in_order(alone))

    def most_open_at_once(self) -> int:
        return min(index.most_open_at_once() for index in self.parts)

    def root(self) -> Root:
        return self.parts[0].root()

    def recorded_circumference(self) -> float | None:
        return self.parts[0].recorded_circumference()

    def files(self) -> list[str]:
        return [file for index in self.parts for file in index.files()]

    def linked_files(self) -> set[str]:
        return {file for index in self.parts for file in index.linked_files()}

    def sizes(self) -> tuple[int, int | None]:
        return total_sizes(index.sizes() for index in self.parts)

    def close(self) -> None:
        for index in self.parts:
            index.close()

    @property
    def format(self) -> str:
        return self.parts[-1].format

    @property
    def encoding(self) -> str:
        return self.parts[-1].encoding

    @property
    def writer_closed(self) -> bool:
        return self.parts[-1].writer_closed


def _known(number: int | None) -> int:
    assert number is not None
    return number
