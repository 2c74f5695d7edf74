"""Some iterations of an index: what every layer above this one works on.

`Series` is the face that users get, and a `View` is what stands behind it. A function that takes
a series or a path from a user begins with `view = as_view(source)`.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ..errors import UNREADABLE, ArgumentError, PositionError
from ..index.base import SeriesIndex
from ..index.locate import PathLike, absolute, open_index
from ..parallel.workers import listing_progress
from ..problems import Problem, ProblemLog
from .component import Attrs
from .groups import Iteration
from .loader import Loader
from .loop import loaders
from .selection import Selection, has, unknown_iteration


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
    # The selected numbers, by the counts of outputs and leftovers when they were worked out.
    _selected: dict[tuple[int, int], Sequence[int]] = field(
        default_factory=dict, init=False, repr=False
    )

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

    def readable_numbers(self) -> Sequence[int]:
        self.index.look_closer()
        numbers, faulty = self.numbers, self.index.faulty()
        if faulty is not None:
            lost = sorted(number for number in faulty if has(numbers, number))
            for number in lost:
                self.log.skip(number, self.index.fault(number))
            return [number for number in numbers if number not in faulty] if lost else numbers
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
        loader = self.loader(number)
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
            numbers = self.numbers if position >= 0 else reversed(self.numbers)
            skipped = position if position >= 0 else -1 - position
            for number in itertools.islice(self.readable(numbers), min(skipped, 2**62), None):
                return self[number]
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
        selection = Selection.checked(start, stop, every, indices)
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
                kept = tuple(number for number in kept if has(self.numbers, number))
            if kept or not problem.iterations:
                found.append(problem._replace(iterations=kept))
        return found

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
        before = set(self.indices)
        self.index.refresh()
        self.log.announce(self.index.problems())
        return [number for number in self.indices if number not in before]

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


ViewSource = View | Face | PathLike


def open_view(
    path: PathLike,
    strict: bool = False,
    quiet: bool = False,
    index_cache: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> View:
    index = open_index(absolute(path, storage_options), index_cache=index_cache)
    view = View(index, ProblemLog(index.path, strict, quiet))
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


def path_of(source: ViewSource) -> PathLike:
    return as_view(source).path if isinstance(source, View | Face) else source


def _whole(number: Any) -> Any:
    """NumPy's integers as int; anything else unchanged."""
    try:
        return operator.index(number)
    except TypeError:
        return number
