"""The polling loop behind `follow`, `watch` and `convert --follow`, for files and streams alike."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, Self

from ..arguments import checked_timeout
from ..core.groups import Iteration
from ..core.selection import Selection
from ..core.view import View
from ..errors import DamagedError, NotFoundError, ReplacedError
from ..index.base import has
from ..problems import Problem

Ending = Literal["closed", "timeout", "disconnected"]

# File-change events do not cross cluster file systems, so we poll: quickly at first, and more
# gently the longer nothing has come.
QUICKEST_POLL, _SLOWEST_POLL = 0.02, 1.0
_POLL_SHARE_OF_SILENCE = 0.01


class TimeLimit:
    """`gives_up` is asked at each poll, and ends the wait as the timeout does."""

    def __init__(self, timeout: float | None, gives_up: Callable[[], bool] = lambda: False) -> None:
        self.timeout, self._gives_up = checked_timeout(timeout), gives_up
        self.renew()

    def renew(self) -> None:
        """There is news, so the silence starts again."""
        self._last_news = time.monotonic()

    def next_pause(self) -> float | None:
        """The seconds until the next poll. None if the time is up."""
        silence = time.monotonic() - self._last_news
        if self._gives_up() or (self.timeout is not None and silence >= self.timeout):
            return None
        pause = min(max(QUICKEST_POLL, silence * _POLL_SHARE_OF_SILENCE), _SLOWEST_POLL)
        return pause if self.timeout is None else min(pause, self.timeout - silence)


class Arrivals(ABC):
    """The iterations of a running series, as they are completed or lost.

    A subclass says how to look for them. Its `_try_to_open` and `_poll` get the seconds that they
    may wait before they look, which are 0 the first time.
    """

    # Whether outputs come only long after they are written.
    lags = False

    def __init__(
        self, path: str, time_limit: TimeLimit, selection: Selection, from_newest: bool, quiet: bool
    ) -> None:
        """The wait ends once the run has come to the selection's `stop`."""
        self.path, self._time_limit, self._quiet = path, time_limit, quiet
        self.selection, self._from_newest = selection, from_newest
        # The whole series, once it has appeared.
        self.view: View | None = None
        self.ended: Ending | None = None
        self._ready: deque[int] = deque()
        self._delivered: set[int] = set()
        # What the selection keeps of the series. None if that has changed since.
        self._selected: Sequence[int] | None = None

    @abstractmethod
    def _try_to_open(self, seconds: float) -> View | None:
        """None while the series is not there."""

    @abstractmethod
    def _why_absent(self) -> str: ...

    @abstractmethod
    def _poll(self, view: View, seconds: float) -> None:
        """Add what has come to `_ready`, or set `ended`."""

    @abstractmethod
    def _time_out(self, view: View) -> None:
        """Set `ended`, unless there is something left to try."""

    def _resume(self, view: View) -> None:
        """The caller has come back for more. The time that it took is no silence."""
        self._time_limit.renew()

    def _has_come_to_stop(self, view: View) -> bool:
        stop = self.selection.stop
        return stop is not None and bool(self._ready) and self._ready[0] >= stop

    def _poll_until(self, attempt: Callable[[float], bool]) -> bool:
        """False if the time is up first."""
        seconds: float | None = 0
        while seconds is not None and not attempt(seconds):
            seconds = self._time_limit.next_pause()
        return seconds is not None

    def wait_for_series(self) -> View:
        def has_appeared(seconds: float) -> bool:
            self.view = self._try_to_open(seconds)
            return self.view is not None

        if self.view is None:
            self._time_limit.renew()
            try:
                self._poll_until(has_appeared)
            finally:
                if self.view is None:
                    self.close()
        if self.view is None:
            raise NotFoundError(
                f"No series appeared at {self.path} within {self._time_limit.timeout:g} s: "
                f"{self._why_absent()}"
            )
        return self.view

    def wait(self) -> int | None:
        """The next number, selected or not. It stays the next until it is taken.

        A restart may repeat some. None at the end.
        """
        view = self.wait_for_series()

        def is_decided() -> bool:
            return bool(self._ready or self.ended)

        def has_news(seconds: float) -> bool:
            self._poll(view, seconds)
            return is_decided() or self._has_come_to_stop(view)

        self._resume(view)
        while not is_decided() and not self._poll_until(has_news):
            self._time_out(view)
        return self._ready[0] if self._ready and not self._has_come_to_stop(view) else None

    def take(self) -> None:
        self._ready.popleft()

    def numbers(self) -> Iterator[int]:
        """Each is taken when the caller asks for more, so one whose read fails comes again."""
        while (number := self.wait()) is not None:
            yield number
            self.take()

    def is_selected(self, number: int) -> bool:
        """Whether `select` would keep it, of the series as it is now."""
        view, selection = self.wait_for_series(), self.selection
        if selection.every == 1:
            return selection.keeps(number, [number])
        if self._from_newest and selection.start is None:
            selection = self.selection = selection._replace(start=number)
        if self._selected is None:
            self._selected = replace(view, selections=(selection,)).numbers
        return has(self._selected, number)

    def next_iteration(self, is_wanted: Callable[[int], bool]) -> Iteration | None:
        """The next that is wanted, is new and can be read. None at the end."""
        for number in self.numbers():
            if number not in self._delivered and is_wanted(number):
                iteration = self.load(number)
                self._delivered.add(number)
                if iteration is not None:
                    self.take()
                    return iteration
        return None

    def load(self, number: int) -> Iteration | None:
        """None if it is unreadable, which is logged."""
        view = self.wait_for_series()
        try:
            return view[number]
        except DamagedError as error:
            view.index.require_current()  # if a new run is the cause, this says so
            view.log.skip(number, error)
        except ReplacedError:
            part, own = view.index.locate(number)
            if part.members is None or not part.members.is_removed(own):
                raise
            view.index.require_current()
            cause = f"{part.members.path(own)} was removed before it was read. Restore it."
            view.log.add("unreadable", cause, number)
            view.log.skip(number, cause)
        return None

    @property
    def problems(self) -> list[Problem]:
        return [] if self.view is None else self.view.known_problems()

    def close(self) -> None:
        if self.view is not None:
            self.view.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
