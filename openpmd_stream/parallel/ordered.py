"""Results in order, with a fixed number of tasks in flight."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, TypeVar

from ..errors import ArgumentError
from .workers import Workers, capped_at, share_of

Item = TypeVar("Item")
Result = TypeVar("Result")

# Quick items travel in batches, which grow until one takes about this long.
_BATCH_SECONDS = 0.1
_LARGEST_BATCH = 256


# On a worker, a batch's items pass through this, which can fetch ahead what the later ones need.
Feed = Callable[[list[Any]], Iterable[Any]]


class _Task(Generic[Item, Result]):
    def __init__(self, function: Callable[[Item], Result], feed: Feed, most_requests: int) -> None:
        self._function, self._feed, self._most_requests = function, feed, most_requests

    def __call__(self, items: list[Item]) -> tuple[list[Result], float]:
        """The results, and the seconds of work. Waiting for the feed's reads is none."""
        results, seconds, busy = [], [], time.thread_time()
        with capped_at(self._most_requests):
            for item in self._feed(items):
                start = time.perf_counter()
                results.append(self._function(item))
                seconds.append(time.perf_counter() - start)
        return results, max(sum(seconds), time.thread_time() - busy)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # unlike pickle, it sends lambdas and a notebook's functions

        try:
            function = cloudpickle.dumps(self._function)
        except Exception as error:
            raise ArgumentError(
                f"The function cannot be sent to other processes ({error}). Do not let it refer "
                "to open files or locks, or use workers=1."
            ) from error
        return _unpickle_task, (function, self._feed, self._most_requests)


def _unpickle_task(function: bytes, feed: Feed, most_requests: int) -> _Task[Any, Any]:
    import pickle

    return _Task(pickle.loads(function), feed, most_requests)


def _next_batch_size(size: int, items_done: int, seconds: float) -> int:
    """As many items as fit into the time for a batch, but at most twice as many as before."""
    fitting = int(items_done * _BATCH_SECONDS / max(seconds, 1e-6))
    return max(1, min(fitting, 2 * size, _LARGEST_BATCH))


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: Workers, feed: Feed = iter
) -> Generator[Result, None, None]:
    """Close the generator to stop early: that cancels what is left."""
    if workers.checked().inline:
        yield from map(function, items)
        return
    from .pools import open_pool  # here, so that work without a pool never loads multiprocessing

    remaining = iter(items)
    batch_size = 1
    running: deque[Any] = deque()
    with open_pool(workers) as pool:
        try:
            while True:
                while len(running) < 2 * pool.width:
                    batch = list(itertools.islice(remaining, batch_size))
                    if not batch:
                        break
                    share = share_of(pool.width + 1)  # this process makes requests too
                    running.append(pool.submit(_Task(function, feed, share), batch))
                if not running:
                    return
                results, seconds = pool.result(running[0])
                running.popleft()
                batch_size = _next_batch_size(batch_size, len(results), seconds)
                yield from results
        finally:
            pool.abandon(running)
