"""How a long pass tells its caller how far it has got."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

# Called with the iterations done and their total. The total is None while a run is followed.
Progress = Callable[[int, int | None], None]

# Any function that takes a path may come to list a long series, so the command line sets this once.
# It is called with what is being counted.
listing_progress: ContextVar[Callable[[str], AbstractContextManager[Progress | None]]] = ContextVar(
    "listing_progress", default=lambda unit: nullcontext()
)


def part_of(progress: Progress | None, position: int, passes: int) -> Progress | None:
    """For one of several passes over the same items, which together count as one job."""
    if progress is None:
        return None

    def report(done: int, total: int | None) -> None:
        progress(position * (total or 0) + done, total and passes * total)

    return report
