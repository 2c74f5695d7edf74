"""Some iterations of an index: what every layer above this one works on.

`Series` is the face that users get, and a `View` is what stands behind it. A function that takes
a series or a path from a user begins with `view = as_view(source)`.
"""

import bisect
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ..errors import UNREADABLE, ArgumentError, PositionError
from ..index.base import SeriesIndex, has
from ..index.locate import Paths, absolute_parts, open_index
from ..parallel.workers import listing_progress
from ..problems import Problem, ProblemLog
from .component import Attrs
from .groups import Iteration
from .loader import Loader
from .loop import loaders
from .selection import Selection, unknown_iteration


class _Readable:
    """Those of a view's numbers that are known to be readable: all, or some from either end."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self.numbers = numbers
        self.all: Sequence[int] | None = None
        self.from_start: list[int] = []
        self.from_end: list[int] = []

    def beyond(self, found: list[int], is_forward: bool) -> Iterator[int]:
        numbers = self.numbers
        if is_forward:
            start = bisect.bisect(numbers, found[-1]) if found else 0
            return map(numbers.__getitem__, range(start, len(numbers)))
        end = bisect.bisect_left(numbers, found[-1]) if found else len(numbers)
        return map(numbers.__getitem__, reversed(range(end)))


class _WithoutFaulty:
    """Keeps its latest answer, which most refreshes leave as it is."""

    def __init__(self) -> None:
        self._latest: tuple[Sequence[int], list[int], list[int]] = (), [], []

    def of(self, numbers: Sequence[int], faulty: list[int]) -> Sequence[int]:
        if not faulty:
            return numbers
        known, left_out, kept = self._latest
        if known is not numbers or left_out != faulty:
            kept = list(itertools.filterfalse(set(faulty).__contains__, numbers))
            self._latest = numbers, faulty, kept
        return kept


@dataclass(frozen=True, eq=False)
class View:
    """Iterating yields the selected iterations that can be read, in ascending order."""

    index: SeriesIndex
    log: ProblemLog
    selections: tuple[Selection, ...] = ()
    # Given by the user, where the series does not tell turns by itself.
    circumference: float | None = None
    # Outputs that have been deleted from the series, and still count for `every`.
    deleted: frozenset[int] = frozenset()
    # Outputs that a selection by monitor or turn could not read, and so may or may not mean.
    unplaced: frozenset[int] = frozenset()
    # What the user has named, such as a run's folder, if the view was opened from a path.
    opened_as: str | None = None
    # The selected numbers, by the counts of outputs and leftovers when they were worked out.
    _selected: dict[tuple[int, int], Sequence[int]] = field(
        default_factory=dict, init=False, repr=False
    )
    # By the index's count of changes.
    _known_readable: dict[int, _Readable] = field(default_factory=dict, init=False, repr=False)
    _without_faulty: _WithoutFaulty = field(default_factory=_WithoutFaulty, init=False, repr=False)

    @property
    def path(self) -> str:
        return self.index.path

    @property
    def label(self) -> str:
        """How an error message names it."""
        return f"The selection of {self.path}" if self.selections else self.path

    @property
    def attrs(self) -> Attrs:
        return Attrs(dict(self.index.root().stored.items()), self.path)

    @property
    def numbers(self) -> Sequence[int]:
        """The selected outputs, readable or not, so that a broken one does not shift `every`."""
        counts_outputs = any(selection.every > 1 for selection in self.selections)
        leftovers = self.index.leftovers() if counts_outputs else ()
        known = len(self.index.numbers), len(leftovers)
        numbers = self._selected.get(known)
        if numbers is None:
            numbers = self.index.numbers[:]
            if self.deleted:
                numbers = sorted(self.deleted.union(numbers))
            for selection in self.selections:
                numbers = selection.apply(numbers, uncounted=leftovers)
            if self.deleted:
                numbers = [number for number in numbers if number in self.index]
            self._selected.clear()
            self._selected[known] = numbers
        return numbers

    def readable(self, numbers: Iterable[int]) -> Iterator[int]:
        """Those that a cheap look finds whole. The others are announced."""
        with closing(self.index.faults(numbers)) as faults:
            for number, fault in faults:
                if fault is None:
                    yield number
                else:
                    self.log.skip(number, fault)

    def _readable(self) -> _Readable:
        numbers, known = self.numbers, self._known_readable.get(self.index.changes)
        if known is None or known.numbers is not numbers:
            known = _Readable(numbers)
            self._known_readable.clear()
            self._known_readable[self.index.changes] = known
        return known

    def readable_numbers(self) -> Sequence[int]:
        self.index.look_closer()
        known = self._readable()
        if known.all is None:
            known.all = self._all_readable(known.numbers)
        return known.all

    def _all_readable(self, numbers: Sequence[int]) -> Sequence[int]:
        faulty = self.index.faulty()
        if faulty is not None:
            lost = sorted(number for number in faulty if has(numbers, number))
            for number in lost:
                self.log.skip(number, self.index.fault(number))
            return self._without_faulty.of(numbers, lost)
        found = []
        with listing_progress.get()("files") as progress:
            for number in self.readable(numbers):
                found.append(number)
                if progress:
                    progress(len(found), len(numbers))
        return found

    @property
    def indices(self) -> list[int]:
        return list(self.readable_numbers())

    def __len__(self) -> int:
        return len(self.readable_numbers())

    def __iter__(self) -> Iterator[Iteration]:
        return map(Iteration, loaders(self.index, self.log, self.numbers))

    def __reversed__(self) -> Iterator[Iteration]:
        return map(Iteration, loaders(self.index, self.log, reversed(self.numbers)))

    def __contains__(self, number: object) -> bool:
        number = _whole(number)
        if not (isinstance(number, int) and has(self.numbers, number)):
            return False
        return self.index.fault(number) is None

    def __getitem__(self, number: int) -> Iteration:
        """It is loaded at once: damage should show here, and not at some later line."""
        number = _whole(number)
        if not (isinstance(number, int) and self._knows(number)):
            raise unknown_iteration(self.label, number, self.numbers)
        (matched,) = self.index.match([number], attributes=True)
        is_usable = matched is not None and self.index.confirm(matched)
        loader = Loader(matched, self.log) if matched and is_usable else self.loader(number)
        loader.content()
        return Iteration(loader)

    def _knows(self, number: int) -> bool:
        """The index also knows an iteration that the writer has only begun."""
        return has(self.numbers, number) if self.selections else number in self.index

    def loader(self, number: int) -> Loader:
        return Loader(self.index.reference(number), self.log)

    def at(self, position: int) -> Iteration:
        position = _whole(position)
        if isinstance(position, int):
            known, skipped = self._readable(), position if position >= 0 else -1 - position
            if known.all is None and self.index.faulty() is not None:
                known.all = self._all_readable(known.numbers)
            if known.all is not None and skipped < len(known.all):
                return self[known.all[position]]
            # Files are looked at only as far as needed, and each only once.
            found = known.from_start if position >= 0 else known.from_end
            if known.all is None and skipped >= len(found):
                start = len(found)  # another thread may be adding the same ones
                further = self.readable(known.beyond(found[start - 1 : start], position >= 0))
                more = list(itertools.islice(further, min(skipped + 1 - start, 2**62)))
                found[start : start + len(more)] = more
            if skipped < len(found):
                return self[found[skipped]]
        raise PositionError(
            f"{self.label} has {len(self)} iterations, so none is at position {position!r}. "
            "To go by iteration number, use series[number]."
        )

    def select(
        self,
        *,
        start: int | None = None,
        stop: int | None = None,
        every: int = 1,
        indices: Iterable[int] | None = None,
    ) -> Self:
        known = None if indices is None else len(self.numbers)
        selection = Selection.checked(start, stop, every, indices, known)
        for number in selection.indices or ():
            if not has(self.numbers, number):
                raise unknown_iteration(self.label, number, self.numbers)
        added = () if selection == Selection() else (selection,)
        return replace(self, selections=self.selections + added)

    def whole(self) -> Self:
        """All iterations of the series, whatever this view selects."""
        return replace(self, selections=())

    def require_iterations(self) -> None:
        if next(iter(self), None) is not None:
            return
        known = self.index.numbers
        span = f"The series runs from {known[0]} to {known[-1]}." if known else ""
        cause = next(map(str, self.known_problems()), span)
        raise ArgumentError(f"{self.label} holds no readable iteration. {cause}")

    def known_problems(self) -> list[Problem]:
        """What has turned up so far, as far as it concerns the selected iterations."""
        found, listed = [], self.index.problems()
        # Reading an unfinished file logs what the index says of it too.
        said = {problem.message for problem in listed if problem.kind == "unfinished"}
        logged = [problem for problem in self.log.problems() if problem.message not in said]
        for problem in listed + logged:
            kept = problem.iterations
            if self.selections and problem.kind != "unfinished":
                kept = tuple(number for number in kept if self._may_mean(number))
            if kept or not problem.iterations:
                found.append(problem._replace(iterations=kept))
        return found

    def _may_mean(self, number: int) -> bool:
        ranges = (one._replace(every=1, indices=None) for one in self.selections)
        is_in_doubt = number in self.unplaced and all(one.apply([number]) for one in ranges)
        return is_in_doubt or has(self.numbers, number)

    def find_problems(self) -> list[Problem]:
        """The same, after a cheap look at each file and a close one at the first iteration."""
        for number in self.readable_numbers()[:1]:
            try:
                self.loader(number).inspect()
            except UNREADABLE:
                if self.log.strict:
                    raise
        return self.known_problems()

    def refresh(self) -> list[int]:
        before = self.readable_numbers()
        self.index.refresh()
        self.log.announce(self.index.problems())
        after = self.readable_numbers()
        # A loop may ask at each iteration, so the usual cases do not go through all numbers.
        if after is before or after[: len(before)] == before:
            return list(after[len(before) :])
        return sorted(set(after).difference(before))

    def close(self) -> None:
        self.index.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Face:
    """What a user holds in place of a view. It lets lower layers accept a `Series`."""

    def __init__(self, view: View) -> None:
        self._view = view


ViewSource = View | Face | Paths


def open_view(
    path: Paths,
    strict: bool = False,
    quiet: bool = False,
    index_cache: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> View:
    named = absolute_parts(path, storage_options)
    index = open_index(named, index_cache=index_cache)
    view = View(index, ProblemLog(index.path, strict, quiet), opened_as=named)
    view.log.announce(view.find_problems() if strict else index.problems())
    return view


def given_view(source: ViewSource) -> View | None:
    """The view behind what a user has passed. None for a path."""
    if isinstance(source, Face):
        return source._view  # noqa: SLF001 - the one way behind a Series
    return source if isinstance(source, View) else None


def as_view(source: ViewSource, quiet: bool = False) -> View:
    """The view behind a series, or that of the series at a path."""
    view = given_view(source)
    return open_view(path_of(source), quiet=quiet) if view is None else view


def path_of(source: ViewSource) -> str:
    return as_view(source).path if isinstance(source, View | Face) else absolute_parts(source)


def _whole(number: Any) -> Any:
    """NumPy's integers as int; anything else unchanged."""
    try:
        return operator.index(number)
    except TypeError:
        return number
