"""What a scan has found in its usual steps, so that another can do without reading them."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_UNUSUAL = 0
_LONGEST_RUN = 1 << 16


class Run(NamedTuple):
    """Neighbouring steps of which each is one iteration's, and which differ only in its number."""

    # Group-based: 1 if they have a snapshot. Variable-based: a bit for each attribute that they
    # write, in the order of the scan's `names`.
    kind: int
    numbers: Sequence[int]


class Journal:
    def __init__(self) -> None:
        # By the step's position: the number, and a code that stands for the kind.
        self.numbers, self.codes = array("Q"), array("I")
        self.kinds: list[int] = []
        self._code_of: dict[int, int] = {}

    @staticmethod
    def of(numbers: np.ndarray, codes: np.ndarray, kinds: list[int]) -> "Journal":
        """Raises ValueError unless the three fit together."""
        if numbers.shape != codes.shape or codes.max(initial=0) > len(kinds):
            raise ValueError("its parts do not fit together")
        journal = Journal()
        journal.numbers.frombytes(np.ascontiguousarray(numbers, np.uint64).data.cast("B"))
        journal.codes.frombytes(np.ascontiguousarray(codes, np.uint32).data.cast("B"))
        journal.kinds = kinds
        journal._code_of = {kind: code for code, kind in enumerate(kinds, 1)}
        return journal

    def __len__(self) -> int:
        return len(self.codes)

    def add_step(self, position: int, kind: int, number: int) -> None:
        """A step that it has already stays as it is."""
        if position < len(self.codes):
            return
        while len(self.codes) < position:
            self.numbers.append(0)
            self.codes.append(_UNUSUAL)
        if kind not in self._code_of:
            self.kinds.append(kind)
            self._code_of[kind] = len(self.kinds)
        self.numbers.append(number)
        self.codes.append(self._code_of[kind])

    def add_run(self, position: int, run: Run) -> None:
        self.add_step(position, run.kind, run.numbers[0])
        rest = run.numbers[len(self) - position :]
        if rest:
            self.numbers.extend(rest)
            self.codes.extend(array("I", [self._code_of[run.kind]]) * len(rest))

    def run_at(self, position: int, stop: int) -> Run | None:
        """None if the step at `position` has to be read."""
        stop = min(stop, len(self), position + _LONGEST_RUN)
        if position >= stop or self.codes[position] == _UNUSUAL:
            return None
        code, end = self.codes[position], position + 1
        # Doubling, so that a short run does not pay for a look at many steps.
        while end < stop:
            more = self.codes[end : min(stop, 2 * end - position)]
            if more.count(code) < len(more):
                end += next(at for at, other in enumerate(more) if other != code)
                break
            end += len(more)
        return Run(self.kinds[code - 1], self.numbers[position:end])
