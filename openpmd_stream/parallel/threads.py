"""The helper threads that wait for a slow file system side by side.

All of a process's helpers are one pool, so that its size caps the requests in flight. The pool
exists only while something uses it.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress

from .workers import HELPER_NAME, is_helper, mark_as_helper, most_requests, standing_in_for_helper

# A loop may be dropped by the garbage collector, while its thread holds a lock that a helper needs.
_PATIENCE_SECONDS = 2


class _ThreadPool:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pool: futures.ThreadPoolExecutor | None = None
        self._users = self._forks = 0

    def join(self) -> None:
        with self._lock:
            self._users += 1

    def leave(self, wait: bool) -> None:
        with self._lock:
            self._users -= 1
            pool = None if self._users else self._take_pool()
        if pool is not None:
            pool.shutdown(wait, cancel_futures=True)

    def submit(self, task: Callable[[], None]) -> None:
        """It may never be run."""
        # The error says that no more threads are allowed, as on a login node.
        with self._lock, suppress(RuntimeError):
            if self._forks:
                return
            if self._pool is None:
                size = max(1, most_requests() - 1)  # the caller makes requests too
                self._pool = futures.ThreadPoolExecutor(size, HELPER_NAME, mark_as_helper)
            self._pool.submit(task)

    def _take_pool(self) -> futures.ThreadPoolExecutor | None:
        pool, self._pool = self._pool, None
        return pool

    def before_fork(self) -> None:
        with self._lock:
            self._forks += 1
            pool = self._take_pool()
        if pool is not None:
            pool.shutdown(wait=True, cancel_futures=True)

    def after_fork_in_parent(self) -> None:
        with self._lock:
            self._forks -= 1

    def after_fork_in_child(self) -> None:
        self._lock, self._forks = threading.RLock(), 0


_thread_pool = _ThreadPool()


class Task:
    """A call that a helper makes, or else the thread that asks for its result."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._call = call
        self.future: futures.Future[object] = futures.Future()
        _end_helpers_before_forks("h5py" in sys.modules)
        _thread_pool.submit(self._run)

    def _run(self) -> None:
        if not self.future.set_running_or_notify_cancel():
            return
        try:
            self.future.set_result(self._call())
        except BaseException as error:
            self.future.set_exception(error)

    def result(self) -> object:
        """Raises what the call raised."""
        if not self.future.cancel():
            return self.future.result()
        with standing_in_for_helper():
            return self._call()


@contextmanager
def helpers(unfinished: Iterable[Task] = (), must_end: bool = False) -> Iterator[None]:
    """Tasks are made within this. On leaving, those still in `unfinished` are called off.

    With `must_end`, it waits however long they take, as for tasks that write.
    """
    _thread_pool.join()
    have_ended = False
    try:
        yield
    finally:
        try:
            running = [task.future for task in unfinished if not task.future.cancel()]
            if not is_helper():
                late = futures.wait(running, None if must_end else _PATIENCE_SECONDS).not_done
                have_ended = not late
        finally:
            _thread_pool.leave(wait=have_ended)


class Background:
    """One call at a time on a helper, while the caller goes on. It has to `wait` for the last."""

    def __init__(self) -> None:
        self._running: list[Task] = []
        self._pool = ExitStack()

    def start(self, call: Callable[[], object]) -> None:
        """Once the one before has ended, whose error it raises."""
        self.wait()
        if most_requests() == 1:
            call()
            return
        self._pool.enter_context(helpers(self._running, must_end=True))
        self._running.append(Task(call))

    def wait(self) -> None:
        try:
            with self._pool:
                for task in self._running:
                    task.result()
        finally:
            self._running.clear()


@functools.cache
def _end_helpers_before_forks(has_h5py: bool) -> None:
    """A child must not inherit a lock that a helper holds, so the helpers end first.

    h5py's own hook takes a lock that helpers need in order to end. The hook that was registered
    last runs first, so ours is registered again once h5py has been imported.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_thread_pool.before_fork,
            after_in_parent=_thread_pool.after_fork_in_parent,
            after_in_child=_thread_pool.after_fork_in_child,
        )
