"""One view for each monitor that shares a series."""

from ..errors import DamagedError
from ..problems import Problem
from ..ring.turns import find_ring, passage
from ..series import Series
from .source import Source, as_series


def monitors(series: Source, circumference: float | None = None) -> list[Series]:
    """A view for each monitor, in the order in which the beam meets them.

    They are told apart by `period` and `s_ref`. Older ImpactX stores no `period`: then the
    repeating gaps of `s_ref` decide, or `circumference` (in metres) if it is given. A series that
    does not tell turns is one monitor.
    """
    view = as_series(series)
    ring = find_ring(view, circumference)
    if ring is None:
        return [view]
    views = [view.select()]
    if len(ring.monitors) > 1:
        numbers: list[list[int]] = [[] for _ in ring.monitors]
        for iteration in view:
            try:
                if (one := passage(iteration)) is not None:
                    numbers[ring.locate(one)[1]].append(one.number)
            except DamagedError as error:
                view._log.announce([Problem("unreadable", str(error), (iteration.index,))])
        views = [view.select(indices=found) for found in numbers if found]
    for one_monitor in views:
        one_monitor._circumference = circumference or view._circumference
    return views
