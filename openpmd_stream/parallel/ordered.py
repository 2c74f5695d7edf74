"""Results in order, with a fixed number of tasks in flight."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from ..errors import ArgumentError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Quick items travel in batches, which grow until one takes about this long.
_BATCH_SECONDS = 0.05
_LARGEST_BATCH = 64


class Workers(NamedTuple):
    """Who does the work: this many processes of our own, or the caller's executor."""

    number: int = 1
    executor: Any = None

    @property
    def inline(self) -> bool:
        return self.executor is None and self.number == 1

    def checked(self) -> "Workers":
        if not isinstance(self.number, int) or self.number < 1:
            raise ArgumentError(f"workers must be a whole number from 1 up, not {self.number!r}.")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise ArgumentError(
                f"executor must be a concurrent.futures executor or a Dask client, not "
                f"{self.executor!r}."
            )
        return self


class _Batch(Generic[Item, Result]):
    def __init__(self, function: Callable[[Item], Result]) -> None:
        self._function = function

    def __call__(self, items: list[Item]) -> tuple[list[Result], float]:
        start = time.perf_counter()
        return [self._function(item) for item in items], time.perf_counter() - start

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # unlike pickle, it sends lambdas and a notebook's functions

        try:
            return _unpack_batch, (cloudpickle.dumps(self._function),)
        except Exception as error:
            raise ArgumentError(
                f"The function cannot be sent to other processes ({error}). Do not let it refer "
                "to open files or locks, or use workers=1."
            ) from error


def _unpack_batch(function: bytes) -> _Batch[Any, Any]:
    import pickle

    return _Batch(pickle.loads(function))


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: Workers
) -> Generator[Result, None, None]:
    """Close the generator to stop early: that cancels what is left."""
    if workers.checked().inline:
        yield from map(function, items)
        return
    from .pools import open_pool

    source, batch, size = iter(items), _Batch(function), 1
    running: deque[Any] = deque()
    with open_pool(workers) as pool:
        try:
            while True:
                while len(running) < 2 * pool.width and (
                    group := list(itertools.islice(source, size))
                ):
                    running.append(pool.submit(batch, group))
                if not running:
                    return
                results, seconds = pool.result(running[0])
                running.popleft()
                fitting = int(len(results) * _BATCH_SECONDS / max(seconds, 1e-6))
                size = max(1, min(fitting, 2 * size, _LARGEST_BATCH))
                yield from results
        finally:
            pool.abandon(running)
