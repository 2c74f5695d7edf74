"""The iterations that a stream has brought. Only those of its latest step can be read.

By default a step carries all attributes. A writer with UseOneTimeAttributes sends only those that
have changed, so there a step that is missed may take some with it.
"""

import bisect
from array import array

import numpy as np

from ..errors import DamagedError, ReplacedError, UnsupportedError
from ..problems import Problem, grouped
from ..standard.bookkeeping import BOOLEANS, GROUP_TABLE, SNAPSHOT, with_booleans
from ..standard.root import Root, outside_iterations
from ..storage.base import Attributes, Tree, is_number, within
from ..storage.memory import MemoryStep, children_of
from ..storage.sst.connection import Connection
from ..storage.sst.step import StreamStep
from .base import SeriesIndex, has
from .reference import StepReference

_SPREAD = "the writer spread it over several steps of the stream. Flush without `new_step`."
_OVERWRITTEN = "the writer gave several variable-based iterations one step."
_STALE = (
    "its attributes may have been set in a step that was missed. Do not combine the writer's "
    "UseOneTimeAttributes with QueueFullPolicy=Discard."
)
# Each group-based step describes the arrays of all steps so far. ADIOS2 keeps about 2.6 kB for each
# array in each description, so this is 2 GB.
_MOST_DESCRIBED_ARRAYS = 750_000


class StreamIndex(SeriesIndex):
    numbers: "array[int]"
    written: "array[int]"

    def __init__(self, connection: Connection) -> None:
        self.path, self._connection = connection.path, connection
        self.numbers, self.written = array("Q"), array("Q")
        self._has_closed = False
        # What the stream never brought, in the order in which that showed.
        self.gaps: list[Problem] = []
        self._root = Root({}, Tree({}, {}))
        self._position, self._described_arrays = -1, 0
        # The latest values, apart from those in the groups of single iterations.
        self._lasting: dict[str, Attributes] = {}
        self._current: dict[int, StepReference] = {}
        self._lost: dict[int, str] = {}
        self._has_arrays_without_number = self._has_missed_steps = False
        self._sends_only_changes = self._sends_lists = False
        self._empty_texts: dict[str, None] = {}
        self._left_out: dict[str, None] = {}

    def take(self, step: StreamStep) -> list[int]:
        """Returns the iterations that it completes."""
        self._sends_only_changes |= "openPMD" not in step.attrs.get("", {})
        self.changes += 1
        self._look_at_values(step)
        self._update_root(step)
        self._limit_growth(step)
        missed, self._position = range(self._position + 1, step.position), step.position
        numbers = self._numbers_in(step)
        if missed:
            self._note_gap(missed, numbers)
        self._current = {number: self._reference(number, step) for number in numbers}
        self._note_losses(numbers, step)
        for number in numbers:
            bisect.insort(self.numbers, number)
        self.written.extend(numbers)
        return numbers

    def note_close(self, last_position: int | None) -> None:
        """`last_position` is that of the writer's last step, if it is known."""
        self._has_closed = True
        if last_position is None:
            message = "ADIOS2 has not said whether the writer discarded steps at the stream's end."
            self.gaps.append(Problem("unreadable", message))
        elif last_position > self._position:
            self._note_gap(range(self._position + 1, last_position + 1), [])

    def _look_at_values(self, step: StreamStep) -> None:
        self._left_out |= dict.fromkeys(name.rpartition("/")[2] for name in step.left_out)
        for attrs in step.attrs.values():
            self._sends_lists |= any(isinstance(value, list) for value in attrs.values())
            empty = [name for name, value in attrs.items() if isinstance(value, str) and not value]
            self._empty_texts |= dict.fromkeys(empty)
            if "axisLabels" in empty:
                del attrs["axisLabels"]

    def _update_root(self, step: StreamStep) -> None:
        lasting = self._lasting
        stored = {**lasting.get("", {}), **step.attrs.get("", {})}
        if "openPMD" not in stored:
            raise UnsupportedError(
                f"{self.path} has brought no root attribute 'openPMD'. If its writer has "
                "UseOneTimeAttributes, start the reader before the first step. Otherwise it is no "
                "openPMD stream, or one in the variable-based schema of openpmd-api 0.15."
            )
        layout = Root(stored, Tree({}, {}))
        for path, attrs in step.attrs.items():
            is_own = layout.in_iteration(path.removeprefix(BOOLEANS)) and not layout.variable_based
            if not (is_own or within(path, GROUP_TABLE)):
                lasting[path] = {**lasting.get(path, {}), **attrs}
        outside = outside_iterations(Tree(lasting, step.arrays), layout)
        del outside.attrs[""]
        self._root = Root(with_booleans(stored, lasting.get(BOOLEANS)), outside)

    def _limit_growth(self, step: StreamStep) -> None:
        if not self._root.variable_based:
            self._described_arrays += step.position * len(step.arrays)
        if self._described_arrays > _MOST_DESCRIBED_ARRAYS:
            raise UnsupportedError(
                f"{self.path} is group-based, so ADIOS2's memory grows with the square of its "
                f"steps. Reading stops at step {step.position}, where that is about 2 GB. Have the "
                "run use variable-based encoding."
            )

    def _numbers_in(self, step: StreamStep) -> list[int]:
        """A step that completes no iteration still shows the snapshot of the one before."""
        root = self._root
        snapshot = self._lasting.get(root.base, {}).get(SNAPSHOT)
        if isinstance(snapshot, np.ndarray | np.integer):
            named = np.ravel(snapshot).tolist()
        elif GROUP_TABLE in step.attrs:  # its writer ends each iteration with a snapshot
            named = []
        elif root.variable_based:
            named = [step.position]
        else:
            named = self._groups_among([*step.attrs, *step.arrays])
        return [number for number in dict.fromkeys(named) if number not in self]

    def _groups_among(self, paths: list[str]) -> list[int]:
        return sorted(map(int, filter(is_number, children_of(self._root.base, paths))))

    def _note_gap(self, missed: range, numbers: list[int]) -> None:
        self._has_missed_steps = True
        steps = f"steps {missed[0]} to {missed[-1]}" if len(missed) > 1 else f"step {missed[0]}"
        before = f", before iteration {numbers[0]}" if numbers else ""
        cause = (
            "The writer discards steps when this reader is too slow."
            if missed.start
            else "This reader joined late."
        )
        self.gaps.append(
            Problem("unreadable", f"{steps} of the stream never came{before}. {cause}")
        )

    def _note_losses(self, numbers: list[int], step: StreamStep) -> None:
        if not self._root.variable_based:
            for number in set(self._groups_among(list(step.arrays))) - set(numbers):
                self._lost[number] = _SPREAD
            return
        if not numbers:
            self._has_arrays_without_number |= bool(step.arrays)
            return
        self._lost |= dict.fromkeys(numbers[:-1], _OVERWRITTEN)
        if self._has_arrays_without_number:
            self._lost[numbers[-1]], self._has_arrays_without_number = _SPREAD, False
        if self._has_missed_steps and self._sends_only_changes:
            self._lost[numbers[-1]] = _STALE

    def _reference(self, number: int, step: StreamStep) -> StepReference:
        root = self._root
        if not root.variable_based:
            own = MemoryStep(Tree(dict(step.attrs), step.arrays))
            return StepReference(self.path, number, root, f"{root.base}/{number}", (own,))
        # The attributes include those of groups that are gone, so the table alone says what exists.
        table = {path: attrs for path, attrs in step.attrs.items() if within(path, GROUP_TABLE)}
        own = MemoryStep(Tree(dict(table), step.arrays))
        history = MemoryStep(Tree(dict(self._lasting), {}))
        return StepReference(self.path, number, root, root.base, (own,), (history,))

    def __contains__(self, number: int) -> bool:
        return has(self.numbers, number)

    def fault(self, number: int) -> str | None:
        return self._lost.get(number)

    def may_heal(self, number: int) -> bool:
        return False

    def may_look_ahead(self, number: int) -> bool:
        return False

    def reference(self, number: int) -> StepReference:
        if fault := self.fault(number):
            raise DamagedError(f"Iteration {number} of {self.path} is unreadable: {fault}")
        if number not in self._current:
            raise ReplacedError(f"Iteration {number} of the stream {self.path} has passed by.")
        return self._current[number]

    def problems(self) -> list[Problem]:
        found = [*self.gaps, *grouped("unreadable", self._lost.items())]
        if self._has_arrays_without_number:
            found.append(Problem("unreadable", f"the last iteration is left out: {_SPREAD}"))
        if self._left_out:
            message = "long doubles cannot be read from a stream, so these attributes are left out"
            found.append(Problem("dropped", f"{message}: {', '.join(self._left_out)}."))
        if self._empty_texts and not (self._sends_lists or self._sends_only_changes):
            message = (
                f"{', '.join(self._empty_texts)} came as empty text, as every list of strings does "
                "unless the writer has the engine parameter UseOneTimeAttributes=on."
            )
            found.append(Problem("dropped", message))
        if not self._has_closed:
            message = "the writer has not closed the stream: it is still running, or was killed."
            found.append(Problem("unfinished", message))
        return found

    def require_current(self) -> None:
        pass  # a connection is to one run

    def refresh(self) -> None:
        pass  # only `take` brings news

    def root(self) -> Root:
        return self._root

    def files(self) -> list[str]:
        return [self.path]

    def sizes(self) -> tuple[int, None]:
        return 0, None

    def close(self) -> None:
        self._connection.close()

    @property
    def format(self) -> str:
        return "sst"

    @property
    def encoding(self) -> str:
        return "variable" if self._root.variable_based else "group"

    @property
    def writer_closed(self) -> bool:
        return self._has_closed
