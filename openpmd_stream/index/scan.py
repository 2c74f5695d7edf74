"""Work out which steps make up which iteration, one step at a time.

Steps are not iterations: one step may hold many, one iteration may span several, and a restart
may write an iteration again. A step that fits no iteration is counted as lost, never passed over.
docs/bp-layout.md has the evidence for each rule in the two kinds of scan.
"""

import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UNREADABLE
from ..standard.root import Root
from ..storage.base import Array, Step, Store, Tree, within
from ..storage.boxes import Box, BoxIndex, overlap
from ..storage.bp.array import as_block_array
from ..storage.bp.step import BpStep
from .table import IterationTable

_UNUSUAL = 0
_LONGEST_RUN = 1 << 16

_FEW_BOXES = 16

# An iteration of one step: its position, its group, and the steps whose attributes it inherits.
Row = tuple[int, str, tuple[int, ...]]

RUN_START = "openPMD"  # a run writes this root attribute in its first step only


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


def arrays_in(step: Step, group: str) -> dict[str, Array]:
    arrays = step.read([group]).arrays
    return {path: array for path, array in arrays.items() if within(path, group)}


class _Filled:
    """Boxes that are added and searched in turn, without indexing them all again each time."""

    def __init__(self) -> None:
        self._recent: list[Box] = []
        # Each is more than twice as long as the next, so they are few.
        self._indexed: list[tuple[list[Box], BoxIndex]] = []

    def add(self, boxes: list[Box]) -> None:
        self._recent += boxes

    def touches(self, boxes: list[Box]) -> bool:
        if len(self._recent) > _FEW_BOXES:
            merged, self._recent = self._recent, []
            while self._indexed and len(self._indexed[-1][0]) <= 2 * len(merged):
                merged += self._indexed.pop()[0]
            self._indexed.append((merged, BoxIndex(merged)))
        return any(self._touches(box.ranges) for box in boxes)

    def _touches(self, cells: list[range]) -> bool:
        if any(overlap(cells, box) for box in self._recent):
            return True
        return any(len(index.near(cells)) for _, index in self._indexed)


class Written:
    """The cells that some steps have filled."""

    def __init__(self) -> None:
        self._latest: dict[str, Array] = {}
        self._boxes: dict[str, _Filled] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._latest

    def add(self, arrays: Mapping[str, Array]) -> None:
        for path, one in arrays.items():
            if path not in self or not self._is_extended_by(path, one):
                self._boxes[path] = _Filled()
            self._latest[path] = one
            self._boxes[path].add(_placed_boxes(one))

    def can_hold(self, arrays: Mapping[str, Array]) -> bool:
        """Whether each array that comes again has its old type, and has not shrunk."""
        return all(self._is_extended_by(path, arrays[path]) for path in arrays if path in self)

    def is_rewritten_by(self, arrays: Mapping[str, Array]) -> bool:
        if not self.can_hold(arrays):
            return True
        again = (path for path in arrays if path in self)
        return any(self._boxes[path].touches(_placed_boxes(arrays[path])) for path in again)

    def _is_extended_by(self, path: str, array: Array) -> bool:
        old = self._latest[path]
        if old.dtype != array.dtype or len(old.shape) != len(array.shape):
            return False
        if _is_joined(array):
            return True
        return all(before <= now for before, now in zip(old.shape, array.shape, strict=True))


def _is_joined(array: Array) -> bool:
    blocked = as_block_array(array)
    return blocked is not None and blocked.is_joined


def _placed_boxes(array: Array) -> list[Box]:
    """The blocks of a joined array are stacked, so they never fill a cell twice."""
    return [] if _is_joined(array) else array.blocks()


def end_fault(store: Store, position: int) -> str | None:
    """Why a step after which the power may have been cut cannot be trusted."""
    try:
        step = store.step(position)
        if isinstance(step, BpStep):
            step.has_arrays()
            step.require_whole_end()
            step.census()
    except UNREADABLE as error:
        return str(error)
    return None


def faults_at_end(store: Store, positions: range) -> dict[int, str]:
    """Cuts and zeros take a file's end, so the search goes back to the last whole step."""
    faults: dict[int, str] = {}
    for position in reversed(positions):
        fault = end_fault(store, position)
        if fault is not None and _begins_whole(store, position):
            # Zeros would have taken all of this step, had they begun in the one before. If that
            # looks the same, the writer ends all of its steps so.
            is_usual = position > 0 and _ends_alike(store, position - 1, fault)
            return faults if is_usual else faults | {position: fault}
        if fault is not None:
            faults[position] = fault
        elif store.step(position).fault is None:
            break
    return faults


def _begins_whole(store: Store, position: int) -> bool:
    """Whether only the look at its end finds fault with a step."""
    try:
        step = store.step(position)
        step.has_arrays()
        step.census()
    except UNREADABLE:
        return False
    return step.fault is None


def _ends_alike(store: Store, position: int, fault: str) -> bool:
    other = end_fault(store, position)
    return other is not None and _without_step(other) == _without_step(fault)


def _without_step(cause: str) -> str:
    return re.sub(r", step \d+,", "", cause)


class Scan(ABC):
    """`take` reads all that it needs before it changes anything, so it can be tried again."""

    def __init__(self, root: Root, store: Store) -> None:
        self._base, self._store = root.base, store
        self.steps = IterationTable()
        self.lost: dict[int, str] = {}
        # The steps of each iteration's earlier versions, which a later one has replaced.
        self.replaced: dict[int, tuple[int, ...]] = {}
        # Finished or lost iterations in the order written; a replaced one appears again.
        self.written = array("Q")
        # Steps that are unreadable or cannot be tied to an iteration, by cause.
        self.lost_steps: dict[str, int] = {}
        self._last_damaged = -1
        # While there is one, the usual steps are noted in it.
        self.journal: Journal | None = None

    @abstractmethod
    def take(self, position: int, step: Step, absorb: Callable[[Tree], None]) -> None:
        """Account for one step. `absorb` gets what it holds outside iterations, if anything."""

    @abstractmethod
    def take_damaged(self, position: int, step: Step | None, cause: str) -> None: ...

    @abstractmethod
    def take_run(self, position: int, run: Run) -> int:
        """Account for usual steps without reading them. Returns how many of them it could take."""

    @abstractmethod
    def take_usual(self, positions: range) -> int:
        """Account for the first of these steps in bulk, if they are usual. Returns how many."""

    def describe(self) -> list[object]:
        """All that a journal's meaning depends on, beside `names`."""
        return [type(self).__name__, self._base]

    def names(self) -> list[bytes]:
        """The attributes that the kinds of its runs refer to."""
        return []

    def adopt_names(self, names: Sequence[bytes]) -> bool:
        """Take on another scan's `names`. False if they contradict its own."""
        return not names

    @abstractmethod
    def finish(self) -> None:
        """The writer has closed, so nothing is left open."""

    @abstractmethod
    def open_iterations(self) -> list[int]:
        """Those that the writer has begun and not finished."""

    @abstractmethod
    def group(self, number: int) -> str:
        """The iteration's path in its steps."""

    def rows(self, numbers: Sequence[int]) -> list[Row | None]:
        """None for each that is not one whole step, written once."""
        lost, replaced, group = self.lost, self.replaced, self.group
        return [
            (row[0], group(number), row[1])
            if row and number not in lost and number not in replaced
            else None
            for number, row in zip(numbers, map(self.steps.single_step, numbers), strict=True)
        ]

    def doubt(self) -> str | None:
        """Why the last step is left out, unless its writer goes on."""
        return None

    def harmless_zeros(self, last: int) -> str | None:
        """What to tell of zeros in the step at `last` that took nothing which is needed."""
        return None

    def distrust_steps_before(self, damaged: int) -> None:
        """The zeros that spoil a step may have begun in the one before, which is taken already."""
        if damaged - 1 != self._last_damaged:
            self._lose_iterations_in(self._faults_before(damaged))
        self._last_damaged = damaged

    def _replace(self, number: int) -> None:
        readable = () if self.lost.pop(number, None) else self.steps[number]
        self.replaced[number] = self.replaced.get(number, ()) + readable

    def _lose_step(self, cause: str, count: int = 1) -> None:
        cause = _without_step(cause)
        if count:
            self.lost_steps[cause] = self.lost_steps.get(cause, 0) + count

    def _faults_before(self, position: int) -> dict[int, str]:
        """Zeros may end at a damaged step, or at a run that was appended after a power cut."""
        return faults_at_end(self._store, range(position))

    def _lose_iterations_in(self, faults: dict[int, str]) -> None:
        if not faults:
            return
        for number, steps in self.steps.items():
            if steps[-1] in faults:
                self.lost.setdefault(number, faults[steps[-1]])
