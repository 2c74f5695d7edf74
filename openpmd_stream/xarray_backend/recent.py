"""The iterations that the variables of a dataset have read lately."""

from typing import Any

from ..core.iteration import Iteration
from ..core.view import View
from ..sources.cache import Cache

_FIRST_ITERATIONS, _LATEST_ITERATIONS = 256, 8
# An iteration's metadata grows with its blocks, of which a large plasma run has thousands.
_MOST_BLOCKS = 100_000


class RecentIterations:
    """xarray loads one variable after the other, and each would decode every iteration again.

    The first iterations that were read stay. If they gave way to later ones, each would be gone
    just before the next variable of a long series came to it.
    """

    def __init__(self, view: View, keeps_any: bool) -> None:
        self.view, self._keeps_any = view, keeps_any
        self._first: dict[int, Iteration] = {}
        self._latest: Cache[int, Iteration] = Cache(_LATEST_ITERATIONS)
        self._blocks = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentIterations, (self.view, self._keeps_any)

    def get(self, number: int) -> Iteration:
        iteration = self._first.get(number) or self._latest.get(number)
        if iteration is not None:
            return iteration
        iteration = self.view[number]
        if self._keeps_any and len(self._first) < _FIRST_ITERATIONS:
            self._first[number] = iteration
        elif self._keeps_any:
            self._latest.put(number, iteration)
        return iteration

    def count_blocks(self, count: int) -> None:
        """Note how many further blocks a read has decoded. Once they are too many, start afresh."""
        self._blocks += count
        if self._blocks > _MOST_BLOCKS:
            self._forget()

    def close(self) -> None:
        self._forget()
        self.view.close()

    def _forget(self) -> None:
        self._blocks = 0
        self._first.clear()
        self._latest.clear()
