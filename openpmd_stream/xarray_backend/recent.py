"""The iterations that the variables of a dataset have read lately."""

from typing import Any

from ..core.iteration import Iteration
from ..core.view import View
from ..sources.cache import Cache

_MOST_ITERATIONS = 256
# An iteration's metadata grows with its blocks, of which a large plasma run has thousands.
_MOST_BLOCKS = 100_000


class RecentIterations:
    """xarray loads one variable after the other, and each would decode every iteration again."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._iterations: Cache[int, Iteration] = Cache(_MOST_ITERATIONS)
        self._blocks = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentIterations, (self.view,)

    def get(self, number: int) -> Iteration:
        iteration = self._iterations.get(number)
        if iteration is None:
            iteration = self._iterations.put(number, self.view[number])
        return iteration

    def count_blocks(self, count: int) -> None:
        """Note how many further blocks a read has decoded. Once they are too many, start afresh."""
        self._blocks += count
        if self._blocks > _MOST_BLOCKS:
            self._blocks = 0
            self._iterations.clear()
