"""Process pools, other people's executors and Dask clients behind one interface.

The process pool is the standard library's. loky's workers start several times slower, take over
twice the memory, and outlive a killed parent.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any

from ..errors import WorkerError
from .workers import Workers

_SECONDS_WITHOUT_DASK_WORKERS = 120
_DEAD = (
    "A worker process died, most often because memory ran out or a job limit was reached. Try "
    "fewer workers. In a script, put the call under `if __name__ == '__main__':`."
)


class Pool:
    def __init__(self, executor: Any, width: int) -> None:
        self._executor, self.width = executor, width

    def submit(self, function: Callable[[Any], Any], item: Any) -> Any:
        try:
            return self._executor.submit(function, item)
        except futures.BrokenExecutor as error:
            raise WorkerError(_DEAD) from error

    def result(self, future: Any) -> Any:
        try:
            return future.result()
        except futures.BrokenExecutor as error:
            raise WorkerError(_DEAD) from error

    def abandon(self, running: Iterable[Any]) -> None:
        # What has started must end before the caller cleans up after it.
        futures.wait([future for future in running if not future.cancel()])


class _RecordingContext:
    """The default multiprocessing context, which also remembers the processes that it makes.

    A ProcessPoolExecutor does not show its workers, and before Python 3.14 cannot kill them.
    """

    def __init__(self) -> None:
        self._context = multiprocessing.get_context()
        self.processes: list[BaseProcess] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def Process(self, *arguments: Any, **named: Any) -> BaseProcess:
        process = self._context.Process(*arguments, **named)
        self.processes.append(process)
        return process


class _OwnPool(Pool):
    def __init__(self, executor: Any, width: int, context: _RecordingContext) -> None:
        super().__init__(executor, width)
        self._context = context

    def abandon(self, running: Iterable[Any]) -> None:
        if running:
            self.kill_workers()

    def kill_workers(self) -> None:
        for process in self._context.processes:
            was_started = process.pid is not None  # Ctrl-C may have come just before that
            if was_started:
                process.kill()


class _DaskPool(Pool):
    """Dask itself retries the tasks of a dead worker."""

    def submit(self, function: Callable[[Any], Any], item: Any) -> Any:
        # In one object, since Dask would search lists and tuples for tasks.
        return self._executor.submit(_Call(function, item), pure=False)

    def result(self, future: Any) -> Any:
        import distributed

        last_seen = time.monotonic()
        while not future.done():
            try:
                future.exception(timeout=2)
            except TimeoutError:
                threads = self._threads()
                if threads:
                    last_seen = time.monotonic()
                    self.width = threads
            except futures.CancelledError:
                break
            if time.monotonic() - last_seen > _SECONDS_WITHOUT_DASK_WORKERS:
                raise WorkerError(
                    f"The Dask cluster has had no workers for {_SECONDS_WITHOUT_DASK_WORKERS} s. "
                    "Start some, then try again."
                )
        try:
            return future.result()
        except (distributed.KilledWorker, futures.CancelledError) as error:
            raise WorkerError(
                f"Dask gave up on a task: {error} Look at the workers' logs and memory limits."
            ) from error

    def _threads(self) -> int:
        try:
            return int(sum(self._executor.nthreads().values()))
        except OSError as error:
            raise WorkerError(f"The Dask scheduler is gone ({error}). Start it again.") from error

    def abandon(self, running: Iterable[Any]) -> None:
        if running and self._executor.status == "running":
            self._executor.cancel(list(running))


class _Call:
    def __init__(self, function: Callable[[Any], Any], item: Any) -> None:
        self._function, self._item = function, item

    def __call__(self) -> Any:
        return self._function(self._item)


@contextmanager
def open_pool(workers: Workers) -> Iterator[Pool]:
    executor = workers.executor
    if executor is None:
        with _open_own_pool(workers.number) as pool:
            yield pool
    elif hasattr(executor, "scheduler_info"):
        threads = sum(executor.nthreads().values())
        yield _DaskPool(executor, max(workers.number, threads, 2))
    else:
        # Executors have no public way to tell their size. Without it, we would keep too few
        # tasks in flight for a large one, and too many results in memory for a small one.
        width = getattr(executor, "_max_workers", None) or os.cpu_count() or 1
        yield Pool(executor, max(workers.number, width))


@contextmanager
def _open_own_pool(width: int) -> Iterator[Pool]:
    context: Any = _RecordingContext()
    with futures.ProcessPoolExecutor(width, context, initializer=_follow_parent) as executor:
        pool = _OwnPool(executor, width, context)
        try:
            yield pool
        except KeyboardInterrupt:
            # In the first `submit`, workers exist before any task does. They would wait for
            # ever, and Python for them.
            pool.kill_workers()
            raise


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it: an orphan would go on writing."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def watch() -> None:
        parent = multiprocessing.parent_process()
        if parent is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
