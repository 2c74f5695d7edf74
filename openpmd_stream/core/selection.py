"""Which iterations a view keeps. `select`, `follow`, `watch`, `convert` and xarray all go by this.

A selection has no state. It is applied to the outputs that are known, and again when more come.
"""

import bisect
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ..arguments import whole_numbers
from ..errors import ArgumentError, UnknownKeyError
from ..index.base import has


class Selection(NamedTuple):
    start: int | None = None
    stop: int | None = None
    every: int = 1
    indices: tuple[int, ...] | None = None

    @staticmethod
    def checked(
        start: Any, stop: Any, every: Any, indices: Iterable[Any] | None, known: int | None = None
    ) -> "Selection":
        """Of more `indices` than there are `known` outputs, it keeps enough that one is unknown."""
        try:
            bounds = [None if bound is None else operator.index(bound) for bound in (start, stop)]
            listed = None if indices is None else _lowest(indices, known)
            low, high = bounds
            selection = Selection(low, high, operator.index(every), listed)
        except TypeError as error:
            raise ArgumentError(
                f"start, stop and every are whole numbers, and indices is a list of them: {error}."
            ) from error
        if selection.every < 1:
            raise ArgumentError(f"every must be 1 or more, not {every}.")
        if any(bound is not None and bound < 0 for bound in bounds):
            raise ArgumentError(
                "start and stop are iteration numbers, so they cannot be negative. "
                "For the last outputs use indices=series.indices[-10:]."
            )
        return selection

    def apply(self, numbers: Sequence[int], uncounted: Collection[int] = ()) -> Sequence[int]:
        """`every` passes over the `uncounted` numbers, which stay so that they are named."""
        if self.indices is not None:
            numbers = sorted(set(self.indices).intersection(numbers))
        if not uncounted:
            return numbers[self._positions(numbers)]
        counted = [number for number in numbers if number not in uncounted]
        in_range = self._replace(every=1, indices=None).apply(numbers)
        return sorted([*counted[self._positions(counted)], *set(in_range).intersection(uncounted)])

    def keeps(self, number: int, numbers: Sequence[int]) -> bool:
        """Whether `apply` would keep this one. Without `indices`, that makes no list."""
        if self.indices is not None:
            return has(self.apply(numbers), number)
        kept = range(len(numbers))[self._positions(numbers)]
        return has(numbers, number) and bisect.bisect_left(numbers, number) in kept

    def _positions(self, numbers: Sequence[int]) -> slice:
        low = 0 if self.start is None else bisect.bisect_left(numbers, self.start)
        high = len(numbers) if self.stop is None else bisect.bisect_left(numbers, self.stop)
        return slice(low, high, self.every)


def _lowest(indices: Iterable[Any], known: int | None) -> tuple[int, ...]:
    given = whole_numbers(indices, "The list of iterations", known or 0)
    if isinstance(given, range):
        ascending: Sequence[int] = given if given.step > 0 else given[::-1]
    else:
        ascending = sorted(set(given))
    return tuple(ascending if known is None else ascending[: known + 1])


def unknown_iteration(label: str, number: Any, numbers: Sequence[int]) -> UnknownKeyError:
    if not numbers:
        return UnknownKeyError(f"{label} has no iteration {number!r}: it has none at all.")
    if not isinstance(number, int):
        return UnknownKeyError(
            f"{label} is indexed by an iteration number, such as {numbers[0]}, not by {number!r}. "
            "For a range use select(start=, stop=, every=)."
        )
    at = bisect.bisect_left(numbers, number)
    near = ", ".join(map(str, numbers[max(at - 2, 0) : at + 2]))
    by_position = f" To go by position, use at({number})." if abs(number) < len(numbers) else ""
    return UnknownKeyError(
        f"{label} has no iteration {number}. The nearest are {near}; its {len(numbers)} run from "
        f"{numbers[0]} to {numbers[-1]}.{by_position}"
    )
