"""How long a follower waits, and why it stops."""

import time
from collections.abc import Callable
from typing import Literal

from ..arguments import checked_timeout

Ending = Literal["closed", "timeout", "disconnected"]

# File-change events do not cross cluster file systems, so we poll: quickly at first, and more
# gently the longer nothing has come.
QUICKEST_POLL, _SLOWEST_POLL = 0.02, 1.0
_POLL_SHARE_OF_SILENCE = 0.01


class Patience:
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

    def pause(self) -> bool:
        """Sleep until the next poll. False if the time is up."""
        seconds = self.next_pause()
        time.sleep(seconds or 0)
        return seconds is not None
