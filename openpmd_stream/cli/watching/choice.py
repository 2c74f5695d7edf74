"""Which rows `watch` shows: those of one monitor, and of these every Nth."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ...errors import ArgumentError
from ...ring.growing import GrowingRing
from ...ring.turns import Passage

Row = dict[str, Any]


class Choice:
    def __init__(self, path: str, ring: GrowingRing, monitor: int | None, every: int) -> None:
        self._path, self._ring, self._monitor, self._every = path, ring, monitor, every
        # Rows whose monitor is not known yet. The ring settles within a fixed number of outputs.
        self.waiting: deque[tuple[Row, Passage | None]] = deque()
        self._candidates = 0

    def offer(self, one: Passage | None, make_row: Callable[[], Row]) -> Iterator[Row]:
        """A row is made only if it may be shown, since that can take reading the particles."""
        is_chosen = None if self.waiting else self._is_chosen(one)
        if is_chosen is None:
            self.waiting.append((make_row(), one))
        elif is_chosen and self._is_due():
            yield make_row()

    def release(self) -> Iterator[Row]:
        """The rows that have waited, as far as their monitor is known by now."""
        while self.waiting and self._is_chosen(self.waiting[0][1]) is not None:
            row, one = self.waiting.popleft()
            if self._is_chosen(one) and self._is_due():
                place = zip(("turn", "monitor"), self._ring.place(one), strict=True)
                yield row | {name: value for name, value in place if name in row}

    def _is_chosen(self, one: Passage | None) -> bool | None:
        """None while that is unknown."""
        if self._monitor is None:
            return True
        count = self._ring.monitor_count()
        if count is not None and self._monitor >= count:
            raise ArgumentError(
                f"{self._path} has no monitor {self._monitor}. Choose from 0 to {count - 1}."
            )
        monitor = 0 if count == 1 else self._ring.place(one)[1]
        return None if monitor is None and not self._ring.is_settled else monitor == self._monitor

    def _is_due(self) -> bool:
        self._candidates += 1
        return (self._candidates - 1) % self._every == 0
