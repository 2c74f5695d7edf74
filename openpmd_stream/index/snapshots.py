"""Whether the snapshot that ends a run can be believed.

It is often the very last value in md.0. Zeros take a number's high bytes first, so they turn it
into a smaller one, and the step's values would be given to another iteration.
"""

from collections import deque
from collections.abc import Container, Sequence

_RECENT = 16


class Snapshots:
    """How the iteration numbers have advanced so far."""

    def __init__(self) -> None:
        self._last_in_run: int | None = None
        # A restart mostly keeps its output interval, so these outlast a run.
        self._gaps: deque[int] = deque(maxlen=_RECENT)

    def start_run(self) -> None:
        self._last_in_run = None

    def add(self, number: int) -> None:
        if self._last_in_run is not None and number > self._last_in_run:
            self._gaps.append(number - self._last_in_run)
        self._last_in_run = number

    def extend(self, numbers: Sequence[int]) -> None:
        for number in numbers[-_RECENT - 1 :]:  # the gaps before these would be forgotten
            self.add(number)

    def falls(self, number: int) -> bool:
        return self._last_in_run is not None and number <= self._last_in_run

    def may_be_zeroed(self, number: int, known: Container[int], ends_step: bool) -> bool:
        """For a number that falls. Writing out of order is allowed, so that alone is no evidence.

        `ends_step` says that no other value follows it, by which zeros would show.
        """
        last = self._last_in_run or 0
        if number == 0 or number in known:
            return True
        if not ends_step:
            return False
        # It may be the low bytes of a number that would have continued the run.
        modulus = 256 ** ((number.bit_length() + 7) // 8)
        return any((last + gap) % modulus == number for gap in self._gaps)
