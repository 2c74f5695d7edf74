"""Which steps make up each iteration of a store, in 8 bytes for a usual one."""

import bisect
import itertools
from array import array
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

Positions = tuple[int, ...]


class IterationTable(MutableMapping[int, Positions]):
    """From an iteration's number to the positions of its steps."""

    def __init__(self) -> None:
        # The iterations of one step each, ascending. They come in runs of neighbouring steps.
        self._numbers = array("Q")
        self._run_starts: list[int] = []
        # The position of each run's first step, and the history that all of its steps have.
        self._runs: list[tuple[int, Positions]] = []
        # All others. One that is also in a run has replaced it.
        self._steps: dict[int, Positions] = {}
        self._histories: dict[int, Positions] = {}
        self.highest = -1

    def add_run(self, position: int, numbers: Sequence[int], history: Positions) -> None:
        """The numbers rise, from above `highest`."""
        length = len(self._numbers) - self._run_starts[-1] if self._runs else 0
        if self._runs[-1:] != [(position - length, history)]:
            self._run_starts.append(len(self._numbers))
            self._runs.append((position, history))
        self._numbers.extend(numbers)
        self.highest = numbers[-1]

    def _in_runs(self, number: int) -> tuple[int, Positions] | None:
        if number > self.highest:
            return None
        at = bisect.bisect_left(self._numbers, number)
        if at == len(self._numbers) or self._numbers[at] != number:
            return None
        run = bisect.bisect_right(self._run_starts, at) - 1
        first, history = self._runs[run]
        return first + at - self._run_starts[run], history

    def single_step(self, number: int) -> tuple[int, Positions] | None:
        """The position and the history of an iteration that is one step."""
        steps = self._steps.get(number)
        if steps is None:
            return self._in_runs(number)
        return (steps[0], self._histories.get(number, ())) if len(steps) == 1 else None

    def of(self, number: int) -> Positions:
        """Empty for an unknown one."""
        steps = self._steps.get(number)
        if steps is None:
            found = self._in_runs(number)
            return () if found is None else found[:1]
        return steps

    def __contains__(self, number: Any) -> bool:
        return number in self._steps or self._in_runs(number) is not None

    def __getitem__(self, number: int) -> Positions:
        if number not in self:
            raise KeyError(number)
        return self.of(number)

    def __setitem__(self, number: int, steps: Positions) -> None:
        self._steps[number] = steps
        self.highest = max(self.highest, number)

    def __delitem__(self, number: int) -> None:
        raise TypeError("an iteration that was found stays")

    def history(self, number: int) -> Positions:
        """The earlier steps whose attributes it inherits."""
        found = None if number in self._steps else self._in_runs(number)
        return self._histories.get(number, ()) if found is None else found[1]

    def set_history(self, number: int, history: Positions) -> None:
        self._histories[number] = history

    def __iter__(self) -> Iterator[int]:
        in_runs = (number for number in self._numbers if number not in self._steps)
        return itertools.chain(self._steps, in_runs)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return self.highest >= 0
