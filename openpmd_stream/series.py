"""A series, or a view of some of its iterations."""

import itertools
import operator
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .core.iteration import Iteration
from .core.node import Attrs
from .core.selection import Selection, has, unknown_iteration
from .errors import UNREADABLE, ArgumentError, Error, PositionError
from .index.catalog import Catalog
from .index.locate import PathLike, open_catalog
from .parallel import Workers, ordered_map
from .problems import Problem, ProblemLog

if TYPE_CHECKING:
    import pandas
    import xarray

Result = TypeVar("Result")


def open(path: PathLike, *, strict: bool = False) -> "Series":
    """Open a series for reading. It is never changed or locked.

    `path` is a file, a BP folder, a pattern such as "monitor_%T.h5", or a folder with one series.
    With `strict`, anything that would join `problems` raises instead.
    """
    return open_series(path, strict=strict)


def open_series(path: PathLike, strict: bool = False, quiet: bool = False) -> "Series":
    catalog = open_catalog(path)
    series = Series(catalog, ProblemLog(catalog.path, strict, quiet))
    series._log.announce(series.problems if strict else catalog.problems())
    return series


class Series:
    """Iterations by number. Iterating yields those that can be read, in ascending order."""

    def __init__(
        self, catalog: Catalog, log: ProblemLog, selections: tuple[Selection, ...] = ()
    ) -> None:
        self._catalog, self._log, self._selections = catalog, log, selections
        # Given by the user, where the series does not tell turns by itself.
        self._circumference: float | None = None
        self._selected: tuple[int, Sequence[int]] | None = None

    @property
    def path(self) -> str:
        return self._catalog.path

    @property
    def format(self) -> str:
        """One of "bp5", "bp4", "hdf5", "json" and "toml", as the bytes say."""
        return self._catalog.format

    @property
    def encoding(self) -> str:
        """One of "file", "group" and "variable"."""
        return self._catalog.encoding

    @property
    def attrs(self) -> Attrs:
        """The root attributes as stored; in a file-based series, those of its first file."""
        return Attrs(dict(self._catalog.root().stored.items()), self.path)

    @property
    def _numbers(self) -> Sequence[int]:
        """The selected outputs, readable or not, so that a broken one does not shift `every`."""
        numbers: Sequence[int] = self._catalog.numbers
        if self._selected is None or self._selected[0] != len(numbers):
            known = len(numbers)
            for selection in self._selections:
                numbers = selection.apply(numbers)
            self._selected = known, list(numbers)
        return self._selected[1]

    def _readable(self, numbers: Iterable[int]) -> Iterator[int]:
        for number in numbers:
            if (fault := self._catalog.fault(number)) is None:
                yield number
            else:
                self._log.announce([Problem("unreadable", fault, (number,))])

    @property
    def indices(self) -> list[int]:
        """The numbers of the iterations that can be read, ascending."""
        return list(self._readable(self._numbers))

    @property
    def problems(self) -> list[Problem]:
        """What was skipped or repaired, and why. Reading further iterations may add to it."""
        if indices := self.indices:
            first = self._iteration(indices[0])
            try:
                first._watched(first._content.inspect)
            except UNREADABLE:
                if self._log.strict:
                    raise
        return self._known_problems()

    def _known_problems(self) -> list[Problem]:
        found = []
        for problem in self._catalog.problems() + self._log.problems():
            kept = problem.iterations
            if self._selections and problem.kind != "unfinished":
                kept = tuple(number for number in kept if has(self._numbers, number))
            if kept or not problem.iterations:
                found.append(problem._replace(iterations=kept))
        return found

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Iteration]:
        return map(self._iteration, self._readable(self._numbers))

    def __reversed__(self) -> Iterator[Iteration]:
        return map(self._iteration, self._readable(reversed(self._numbers)))

    def __contains__(self, number: object) -> bool:
        number = _whole(number)
        return (
            isinstance(number, int)
            and has(self._numbers, number)
            and self._catalog.fault(number) is None
        )

    def __getitem__(self, number: int) -> Iteration:
        number = _whole(number)
        begun = not self._selections and isinstance(number, int) and number in self._catalog
        if not begun and not (isinstance(number, int) and has(self._numbers, number)):
            raise unknown_iteration(self._label, number, self._numbers)
        iteration = self._iteration(number)
        iteration._content  # noqa: B018 - damage should show here, not at some later line
        return iteration

    def _iteration(self, number: int) -> Iteration:
        return Iteration(self._catalog.recipe(number), self._log)

    @property
    def _label(self) -> str:
        return f"The selection of {self.path}" if self._selections else self.path

    def _require_iterations(self) -> None:
        if next(iter(self), None) is None:
            known = self._catalog.numbers
            span = f"The series runs from {known[0]} to {known[-1]}." if known else ""
            cause = next(map(str, self._known_problems()), span)
            raise ArgumentError(f"{self._label} holds no readable iteration. {cause}")

    def at(self, position: int) -> Iteration:
        """The iteration at a position in `indices`; negative ones count from the end."""
        position = _whole(position)
        if isinstance(position, int):
            numbers = self._numbers if position >= 0 else reversed(self._numbers)
            skipped = position if position >= 0 else -1 - position
            for number in itertools.islice(self._readable(numbers), min(skipped, 2**62), None):
                return self[number]
        raise PositionError(
            f"{self._label} has {len(self)} iterations, so none is at position {position!r}. "
            "To go by iteration number, use series[number]."
        )

    def select(
        self,
        *,
        start: int | None = None,
        stop: int | None = None,
        every: int = 1,
        indices: Iterable[int] | None = None,
    ) -> "Series":
        """A lazy view with the same interface.

        It keeps the iteration numbers from `start` up to but not including `stop`, of those the
        ones in `indices`, and of those every `every`th output, beginning with the first.
        """
        selection = Selection.checked(start, stop, every, indices)
        for number in selection.indices or ():
            if not has(self._numbers, number):
                raise unknown_iteration(self._label, number, self._numbers)
        added = () if selection == Selection() else (selection,)
        return self._view(self._selections + added, self._log)

    def _view(self, selections: tuple[Selection, ...], log: ProblemLog) -> "Series":
        view = Series(self._catalog, log, selections)
        view._circumference = self._circumference
        return view

    def refresh(self) -> list[int]:
        """Pick up what a running writer has finished since. Returns the new iteration numbers."""
        before = set(self.indices)
        self._catalog.refresh()
        self._log.announce(self._catalog.problems())
        return [number for number in self.indices if number not in before]

    def map(
        self, function: Callable[[Iteration], Result], *, workers: int = 1, executor: Any = None
    ) -> list[Result]:
        """`function` of each iteration, in order.

        It runs in `workers` processes, or on a `concurrent.futures` executor or Dask client.
        """
        return list(self._stream(function, Workers(workers, executor)))

    def _stream(
        self, function: Callable[[Iteration], Result], workers: Workers
    ) -> Generator[Result, None, None]:
        for result, problems in ordered_map(_WithProblems(function, self._log), self, workers):
            self._log.merge(problems)
            yield result

    def table(self, path: str = "", columns: Sequence[str] | None = None) -> "pandas.DataFrame":
        """The scalar attributes of the node at `path`, by iteration number. No array is read.

        It also has each iteration's `time`, a species' particle `count`, and in a ring the `turn`.
        """
        from .reduce.tables import attribute_table

        return attribute_table(self, path, columns)

    def to_xarray(self, group: str | None = None, **options: Any) -> "xarray.Dataset":
        """One species or mesh as a lazy Dataset. Takes the options of `xarray.open_dataset`."""
        from .xarray_backend import from_series

        return from_series(self, group, **options)

    def close(self) -> None:
        """Close the open files. Anything that is read afterwards opens what it needs again."""
        self._catalog.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        from .core.summary import as_text

        with suppress(Error):
            return as_text(self)
        return f"<Series {self.path}: unreadable>"

    def _repr_html_(self) -> str | None:
        from .core.summary import as_html

        with suppress(Error):
            return as_html(self)
        return None


class _WithProblems:
    """Brings back what a worker found while it read."""

    def __init__(self, function: Callable[[Iteration], Any], log: ProblemLog | None) -> None:
        self._function, self._home = function, log

    def __reduce__(self) -> tuple[Any, ...]:
        return _WithProblems, (self._function, None)

    def __call__(self, iteration: Iteration) -> tuple[Any, list[Problem]]:
        result = self._function(iteration)
        return result, [] if iteration._log is self._home else iteration._log.problems()


def _whole(number: Any) -> Any:
    """NumPy's integers as int; anything else unchanged."""
    try:
        return operator.index(number)
    except TypeError:
        return number
