"""One view for each monitor that shares a series."""

from dataclasses import dataclass, replace

from ..core.iteration import Iteration
from ..core.view import as_view
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..ring.turns import Ring, passage, turn_columns
from ..series import Series
from .source import Source


def monitors(series: Source, circumference: float | None = None) -> list[Series]:
    """Split a series into one view for each monitor that writes to it.

    In ImpactX, monitors with the same name share a series. They are told apart by the attributes
    `period` and `s_ref`. Older ImpactX stores no `period`, so one repeat of the gaps in `s_ref`
    is taken for one turn.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    circumference : float, optional
        The length of the ring in metres. It counts more than `period`. Give it for a lattice that
        is written out turn after turn, and for older output if the monitors are evenly spaced or
        only some turns were written.

    Returns
    -------
    list of Series
        The views, in the order in which the beam meets the monitors. A series that does not tell
        its turns counts as one monitor.

    Raises
    ------
    ValueError
        If `circumference` is not a positive length.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> first, second, third = beam.monitors("sample_data/ring_three_monitors/monitor.bp4")
    >>> second.table("particles/beam")["turn"].tolist()
    [0, 1, 2, 3, 4, 5]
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
        place = turn_columns(self.ring, passage(iteration))
        return place.get("monitor")

    def merge(self, state: list[list[int]], number: int, part: int | None) -> list[list[int]]:
        if part is not None:
            state[part].append(number)
        return state

    def finish(self, state: list[list[int]]) -> list[list[int]]:
        return [numbers for numbers in state if numbers]
