"""Work out which steps make up which iteration, one step at a time.

Steps are not iterations: one step may hold many, one iteration may span several, and a restart
may write an iteration again. A step that fits no iteration is counted as lost, never passed over.
docs/bp-layout.md has the evidence for each rule in the two kinds of scan.
"""

import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, MutableMapping, Sequence

from ..errors import UNREADABLE
from ..standard.root import Root
from ..storage.base import Step, Store, Tree
from ..storage.bp.step import BpStep
from .journal import Journal, Run

RUN_START = "openPMD"  # a run writes this root attribute in its first step only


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
            # looks the same, it is the writer's habit.
            is_habit = position > 0 and _ends_alike(store, position - 1, fault)
            return faults if is_habit else faults | {position: fault}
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
        self.steps: MutableMapping[int, tuple[int, ...]] = {}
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
    def take_usual(self, positions: range, is_slow: bool) -> int:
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
    def place(self, number: int) -> tuple[str, tuple[int, ...]]:
        """The iteration's group, and the earlier steps whose attributes it inherits."""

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
