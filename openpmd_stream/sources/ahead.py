"""Work on the next items while the file system answers, but only if it is slow."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, TypeVar

from ..parallel.workers import most_requests
from .latency import LatencyMonitor, totals

Item = TypeVar("Item")
Result = TypeVar("Result")

# The lead grows by this with each item that is taken, so a loop that ends early wastes little.
_LEAD_GROWTH = 4


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    longest_lead: Callable[[], int] = most_requests,
    writes: bool = False,
    latency_monitor: LatencyMonitor | None = None,
) -> Generator[Result, None, None]:
    """Like `map`, and an error is raised at its item's turn. Close it to stop early.

    If `function` `writes`, closing waits for the calls that have begun, however long they take.
    Give a `latency_monitor` if earlier work may have shown the file system to be slow.
    """
    remaining, latency_monitor = iter(items), latency_monitor or LatencyMonitor()
    for item in remaining:
        if latency_monitor.is_slow() and most_requests() > 1:
            rest = itertools.chain([item], remaining)
            calls = (functools.partial(function, one) for one in rest)
            yield from run_ahead(calls, longest_lead, writes)
            return
        yield function(item)


def do_for_each(
    function: Callable[[Item], object],
    items: Iterable[Item],
    writes: bool = False,
    latency_monitor: LatencyMonitor | None = None,
) -> None:
    """`map_ahead`, for the effects alone."""
    with closing(
        map_ahead(function, items, writes=writes, latency_monitor=latency_monitor)
    ) as results:
        for _ in results:
            pass


def run_ahead(
    calls: Iterator[Callable[[], Result]],
    longest_lead: Callable[[], int] = most_requests,
    writes: bool = False,
) -> Generator[Result, None, None]:
    """The results in order. Helpers make the calls, at most `longest_lead()` ahead of the taker."""
    from ..parallel.threads import Task, helpers  # here, since a fast disk never needs them

    tasks: deque[Any] = deque()
    lead, cap = 0, most_requests()
    with helpers(tasks, must_end=writes):
        while True:
            lead = max(1, min(lead + _LEAD_GROWTH, longest_lead(), cap))
            tasks.extend(map(Task, itertools.islice(calls, max(0, lead - len(tasks)))))
            if not tasks:
                return
            result = tasks[0].result()
            tasks.popleft()  # only now, so that it is waited for after a Ctrl-C
            yield result


def kept_helpers() -> AbstractContextManager[None]:
    """Within this, the threads of one round stay for the next. Starting them takes a while."""
    from ..parallel.threads import helpers

    return helpers()


def map_together(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """One round of requests, for a caller who knows that they are slow. Any error raises."""
    width = min(most_requests(), len(items))
    if width <= 1:
        return [function(item) for item in items]
    from ..parallel.threads import Task, helpers

    results: list[Any] = [None] * len(items)
    waiting = deque(enumerate(items))

    def work() -> None:
        while True:
            try:
                position, item = waiting.popleft()
            except IndexError:
                return
            results[position] = function(item)

    totals.rounds += 1
    tasks: list[Task] = []
    with helpers(tasks):
        try:
            tasks.extend(Task(work) for _ in range(width))
            for task in tasks:
                task.result()
        finally:
            waiting.clear()
    return results
