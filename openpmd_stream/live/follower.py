"""Follow a series while a simulation writes it."""

from collections.abc import Callable
from typing import Literal, Self

from ..core.iteration import Iteration
from ..core.selection import Selection
from ..errors import ArgumentError, DamagedError
from ..index.locate import PathLike
from ..problems import Problem
from .arrivals import Arrivals


def follow(
    path: PathLike,
    timeout: float | None = None,
    *,
    start: int | Literal["newest"] | None = None,
    every: int = 1,
) -> "Follower":
    """Yield each iteration once, in the order written, as soon as it is complete.

    The series need not exist yet. The loop ends when the writer closes, or when nothing new has
    come for `timeout` seconds; `ended` then says which. `start` is an iteration number or "newest".
    """
    return Follower(path, timeout, start, every)


class Follower:
    """An iterator over a running series. After an AccessError it can be asked again."""

    def __init__(
        self,
        path: PathLike,
        timeout: float | None,
        start: int | str | None = None,
        every: int = 1,
        quiet: bool = False,
        gives_up: Callable[[], bool] = lambda: False,
    ) -> None:
        if isinstance(start, str) and start not in ("newest", "latest"):
            raise ArgumentError(f"start is an iteration number or 'newest', not {start!r}.")
        from_newest = isinstance(start, str)
        self._selection = Selection.checked(None if from_newest else start, None, every, None)
        self._arrivals = Arrivals(path, timeout, from_newest, quiet, gives_up)
        self._seen: set[int] = set()
        self._is_closed = False

    @property
    def ended(self) -> Literal["closed", "timeout"] | None:
        """Why the loop has ended, or None while it goes on."""
        return self._arrivals.ended

    @property
    def problems(self) -> list[Problem]:
        """What was skipped or repaired so far."""
        view = self._arrivals.view
        return view.known_problems() if view is not None else []

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Iteration:
        while not self._is_closed:
            number = self._arrivals.wait()
            if number is None:
                break
            iteration = self._load(number) if self._is_wanted(number) else None
            # Only now, so that an iteration whose read has failed comes again.
            self._arrivals.take()
            if number >= (self._selection.start or 0):
                self._seen.add(number)
            if iteration is not None:
                return iteration
        raise StopIteration

    def _is_wanted(self, number: int) -> bool:
        if number in self._seen or number < (self._selection.start or 0):
            return False
        return len(self._seen) % self._selection.every == 0

    def _load(self, number: int) -> Iteration | None:
        view = self._arrivals.wait_for_series()
        try:
            return view[number]
        except DamagedError as error:
            view.catalog.require_current()  # if a new run is the cause, this says so
            view.log.skip(number, error)
            return None

    def close(self) -> None:
        self._is_closed = True
        if self._arrivals.view is not None:
            self._arrivals.view.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
