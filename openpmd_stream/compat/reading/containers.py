"""The iterations of a series, by number."""

import bisect
import operator
from collections.abc import Iterator
from numbers import Real
from typing import Any

from .attributable import Attributable, Origin
from .handover import Handover
from .iteration import IndexedIteration, Iteration
from .linear import ReadIterations
from .node import describe_container
from .source import Source


class Iteration_Container(Attributable):
    """It keeps no iteration, so memory stays flat whether or not a script closes them."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return Iteration_Container, (self._source,)

    @property
    def _origin(self) -> Origin:  # type: ignore[override]
        return self._source.origin

    @property
    def _handover(self) -> Handover:
        return self._source.handover

    def _real_in(self, series: Any) -> Any:
        return series.iterations

    @property
    def _group(self) -> list[str]:
        return ["data"]

    def __getitem__(self, number: int) -> Iteration:
        if operator.index(number) < 0:
            raise TypeError(f"{number} is no iteration number. These are not positions.")
        return self._source.get(operator.index(number))

    def __contains__(self, number: object) -> bool:
        numbers = self._source.numbers
        at = bisect.bisect_left(numbers, number) if isinstance(number, Real) else len(numbers)
        return at < len(numbers) and bool(numbers[at] == number)

    def __iter__(self) -> Iterator[int]:
        return iter(self._source.numbers)

    def __len__(self) -> int:
        return len(self._source.numbers)

    def items(self) -> Iterator[tuple[int, Iteration]]:
        return self._source.items(Iteration)

    def _ipython_key_completions_(self) -> list[int]:
        return list(self)

    def __repr__(self) -> str:
        return describe_container(type(self).__name__, len(self), len(self._attrs))


class Snapshots(Iteration_Container):
    """In linear reading, its loops share their position with `read_iterations`."""

    def __init__(self, source: Source, linear: ReadIterations) -> None:
        super().__init__(source)
        self._linear = linear

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshots, (self._source, self._linear)

    def _real_in(self, series: Any) -> Any:
        return series.snapshots()

    def __iter__(self) -> Iterator[int]:
        if not self._source.is_linear:
            return super().__iter__()
        return (iteration.iteration_index for iteration in self._linear)

    def items(self) -> Iterator[tuple[int, Iteration]]:
        if not self._source.is_linear:
            return super().items()
        return ((iteration.iteration_index, iteration) for iteration in self._linear)

    def current_iteration(self) -> IndexedIteration | None:
        source = self._source
        if source.is_linear:
            return self._linear.current()
        return source.face(IndexedIteration, source.series.at(-1)) if source.numbers else None
