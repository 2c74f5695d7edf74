"""One view for each monitor that shares a series."""

from dataclasses import dataclass, replace

from ..core.iteration import Iteration
from ..core.view import as_view
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..ring.turns import Ring, passage
from ..series import Series
from .source import Source


def monitors(series: Source, circumference: float | None = None) -> list[Series]:
    """A view for each monitor, in the order in which the beam meets them.

    They are told apart by `period` and `s_ref`. Older ImpactX stores no `period`: then the
    repeating gaps of `s_ref` decide, or `circumference` (in metres) if it is given. A series that
    does not tell turns is one monitor.
    """
    view = as_view(series)
    ring = find_ring(view, circumference)
    if ring is None:
        return [series if isinstance(series, Series) else Series(view)]
    view = replace(view, circumference=circumference or view.circumference)
    if len(ring.monitors) == 1:
        return [Series(view)]
    return [Series(view.select(indices=numbers)) for numbers in run(view, _ByMonitor(ring))]


@dataclass
class _ByMonitor(Reducer[int | None, list[list[int]], list[list[int]]]):
    """The iteration numbers of each monitor that has any."""

    ring: Ring

    def start(self) -> list[list[int]]:
        return [[] for _ in self.ring.monitors]

    def measure(self, iteration: Iteration) -> int | None:
        one = passage(iteration)
        return None if one is None else self.ring.locate(one)[1]

    def merge(self, state: list[list[int]], number: int, part: int | None) -> list[list[int]]:
        if part is not None:
            state[part].append(number)
        return state

    def finish(self, state: list[list[int]]) -> list[list[int]]:
        return [numbers for numbers in state if numbers]
