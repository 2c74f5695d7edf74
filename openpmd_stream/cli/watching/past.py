"""Looking into a series for what its follower has skipped. A stream does not allow that."""

import bisect
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from ...core.groups import Iteration
from ...core.view import View, open_view
from ...errors import UNREADABLE


class Past:
    def __init__(self, path: str) -> None:
        self._path = path

    @cached_property
    def view(self) -> View:
        """It is opened only if it is needed, since that lists the series once more."""
        return open_view(self._path, quiet=True)

    @property
    def is_finished(self) -> bool:
        """A file-based series has no end mark."""
        index = self.view.index
        return index.members is None and index.writer_closed

    def between(self, low: int, high: int) -> Iterator[Iteration]:
        """The readable outputs above `low` and below `high`."""
        index = self.view.index
        if high not in index:
            index.refresh()
        numbers = index.numbers
        for at in range(bisect.bisect_right(numbers, low), bisect.bisect_left(numbers, high)):
            with suppress(*UNREADABLE):
                yield self.view[numbers[at]]
