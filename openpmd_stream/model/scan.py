"""Work out which steps make up which iteration, one step at a time.

Steps are not iterations: one step may hold many, one iteration may span several, and a restart
may write an iteration again. docs/bp-layout.md has the evidence for each rule here.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from ..errors import UNREADABLE
from ..storage.base import Census, Step, Tree, decode, encode, is_number
from ..storage.cache import Cache
from .bookkeeping import GROUP_TABLE, SNAPSHOT
from .root import Root

_RUN_START = "openPMD"  # a run writes this root attribute in its first step only
_HALF_WRITTEN = "the run stopped while it was writing this iteration."
_OVERWRITTEN = (
    "the writer gave several variable-based iterations one step, so only the last is left."
)


class Scan(ABC):
    def __init__(self, root: Root) -> None:
        self._base = root.base
        self.steps: dict[int, tuple[int, ...]] = {}
        self.lost: dict[int, str] = {}
        # The steps of each iteration's earlier versions, which a restart has replaced.
        self.replaced: dict[int, tuple[int, ...]] = {}
        # Finished or lost iterations in the order written; a replaced one appears again.
        self.written: list[int] = []
        # Steps that are unreadable and cannot be tied to an iteration, by cause.
        self.lost_steps: dict[str, int] = {}

    @abstractmethod
    def take(self, position: int, step: Step, absorb: Callable[[Tree], None]) -> None:
        """Account for one step. `absorb` gets what it holds outside iterations, if anything."""

    @abstractmethod
    def take_damaged(self, position: int, step: Step | None, cause: str) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """The writer has closed, so nothing is left open."""

    @abstractmethod
    def open_iterations(self) -> list[int]:
        """Those that the writer has begun and not finished."""

    @abstractmethod
    def place(self, number: int) -> tuple[str, tuple[int, ...]]:
        """The iteration's group, and the earlier steps whose attributes it inherits."""

    def _replace(self, number: int) -> None:
        readable = () if self.lost.pop(number, None) else self.steps[number]
        self.replaced[number] = self.replaced.get(number, ()) + readable

    def _lose_step(self, cause: str) -> None:
        cause = re.sub(r", step \d+,", "", cause)
        self.lost_steps[cause] = self.lost_steps.get(cause, 0) + 1


class GroupScan(Scan):
    """Each iteration has a group of its own, as in group-based series and members of file-based."""

    def __init__(self, root: Root) -> None:
        super().__init__(root)
        self._numbered = root.numbered
        self._numbered_name = re.compile(re.escape(encode(self._base)) + rb"/(\d{1,19})/")
        self._padded_names: dict[int, str] = {}
        self._run_start = 0
        self._open: dict[int, None] = {}
        # Writers that keep a group table also end each iteration with a snapshot.
        self._has_table = self._spans_steps = False

    def take(self, position: int, step: Step, absorb: Callable[[Tree], None]) -> None:
        if position and (census := step.census()) and (usual := self._usual_step(census)):
            self._touch(position, [usual[0]], usual[1])
            return
        names = step.children(self._base) if self._numbered else ["0"]
        if step.is_whole_file:
            new = [name for name in names if is_number(name) and int(name) not in self.steps]
            self._touch(position, new, True)
            return
        outside = step.read_except(self._base)
        if _RUN_START in outside.attrs.get("", {}):
            self._lose_open(_HALF_WRITTEN if self._has_table else None)
            self._run_start, self._has_table = position, False
        absorb(outside)
        self._has_table |= GROUP_TABLE in outside.attrs
        self._touch(position, names, SNAPSHOT in outside.attrs.get(self._base, {}))

    def _usual_step(self, census: Census) -> tuple[str, bool] | None:
        """If counting shows all names to be one iteration's: it, and whether it ends here."""
        text = census.text
        if (match := self._numbered_name.search(text)) is None:
            return None
        others = census.names - text.count(match[0])
        snapshots = 0
        if others:
            table = encode(GROUP_TABLE)
            snapshots = text.count(encode(f"{self._base}/{SNAPSHOT}"))
            others -= snapshots + text.count(table + b"/") - text.count(table + match[0])
        return None if others else (decode(match[1]), bool(snapshots))

    def _touch(self, position: int, names: Sequence[str], snapshot: bool) -> None:
        numbered = sorted((int(name), name) for name in names if is_number(name))
        if len({number for number, _ in numbered}) < len(numbered):
            self._lose_step("two groups have the same iteration number; one of them is read.")
        for number, name in numbered:
            earlier = self.steps.get(number, ())
            if earlier and earlier[-1] < self._run_start:
                self._replace(number)
                earlier = ()
            if earlier[-1:] != (position,):
                self.steps[number] = (*earlier, position)
            self._spans_steps |= bool(earlier)
            if name != str(number) or number in self._padded_names:
                self._padded_names[number] = name
            if self._spans_steps and not self._has_table and number not in self._open:
                self.finish()  # with no snapshots, the next iteration's start is the only sign
            self._open[number] = None
        if snapshot or not (self._has_table or self._spans_steps):
            self.finish()

    def take_damaged(self, position: int, step: Step | None, cause: str) -> None:
        try:
            paths = step.attribute_names() if step else ()
        except UNREADABLE:
            paths = ()
        matches = (self._numbered_name.match(path) for path in paths)
        names = {decode(match[1]) for match in matches if match}
        if encode(f"/{_RUN_START}") in paths:
            self._run_start = position
        if not names and not self._open:
            self._lose_step(cause)
        self._lose_open(cause)
        self._touch(position, list(names), True)
        self.lost.update(dict.fromkeys(map(int, names), cause))

    def _lose_open(self, cause: str | None) -> None:
        if cause:
            self.lost.update(dict.fromkeys(self._open, cause))
        self.finish()

    def finish(self) -> None:
        self.written += self._open
        self._open.clear()

    def open_iterations(self) -> list[int]:
        return list(self._open)

    def place(self, number: int) -> tuple[str, tuple[int, ...]]:
        if not self._numbered:
            return self._base, ()
        return f"{self._base}/{self._padded_names.get(number, number)}", ()


class VariableScan(Scan):
    """All iterations share their names. Attributes are written only when they change.

    Each name gets a bit, and each step the mask of those that it wrote. An iteration's history is
    the few earlier steps that still hold the latest value of some attribute.
    """

    def __init__(self, root: Root) -> None:
        super().__init__(root)
        self._bits: dict[bytes, int] = {}
        self._masks: Cache[tuple[bytes, ...], int] = Cache(32)
        self._outside_bits = 0
        self._run_start_bit = self._mask([encode(f"/{_RUN_START}")])
        self._snapshot_bit = self._mask([encode(f"{self._base}/{SNAPSHOT}")])
        self._latest: list[tuple[int, int]] = []
        self._history: dict[int, tuple[int, ...]] = {}
        # Steps since the last snapshot, each with its history, and why they are of no use.
        self._open: list[tuple[int, tuple[int, ...]]] = []
        self._open_has_arrays = False
        self._open_fault: str | None = None
        self._stale: str | None = None

    def _mask(self, names: Sequence[bytes]) -> int:
        key = tuple(names)
        if (mask := self._masks.get(key)) is None:
            mask, inside = 0, encode(self._base + "/")
            for name in key:
                if name not in self._bits:
                    self._bits[name] = 1 << len(self._bits)
                    if name.startswith(b"/") and not name.startswith(inside):
                        self._outside_bits |= self._bits[name]
                mask |= self._bits[name]
            self._masks.put(key, mask)
        return mask

    def take(self, position: int, step: Step, absorb: Callable[[Tree], None]) -> None:
        mask = self._mask(step.attribute_names())
        has_arrays = step.has_arrays()
        if mask & self._outside_bits and not step.is_whole_file:
            absorb(step.read([""]))
        self._advance(position, step, mask, has_arrays, None)

    def _advance(
        self, position: int, step: Step, mask: int, has_arrays: bool, fault: str | None
    ) -> None:
        snapshot = step.attribute(self._base, SNAPSHOT) if mask & self._snapshot_bit else None
        if mask & self._run_start_bit:
            self.finish()
            self._latest, self._stale = [], None
        self._latest = [(at, left) for at, bits in self._latest if (left := bits & ~mask)]
        self._open.append((position, tuple([at for at, _ in self._latest])))
        self._latest.append((position, mask))
        self._open_has_arrays |= has_arrays
        self._open_fault = self._open_fault or fault
        if isinstance(snapshot, np.ndarray):
            for number in snapshot.tolist()[:-1] if snapshot.dtype.kind == "u" else ():
                if number not in self.steps:
                    self._complete(number, self._open)
                    self.lost[number] = _OVERWRITTEN
            snapshot = snapshot[-1] if snapshot.size else None
        if isinstance(snapshot, np.integer) and snapshot >= 0:
            self._complete(int(snapshot), self._open)
            self._open, self._open_has_arrays, self._open_fault = [], False, None

    def _complete(self, number: int, steps: Sequence[tuple[int, tuple[int, ...]]]) -> None:
        if number in self.steps:
            self._replace(number)
        self.steps[number], self._history[number] = tuple([at for at, _ in steps]), steps[0][1]
        self.written.append(number)
        if cause := self._open_fault or self._stale:
            self.lost[number] = cause

    def take_damaged(self, position: int, step: Step | None, cause: str) -> None:
        try:
            if step is not None:
                self._advance(position, step, self._mask(step.attribute_names()), True, cause)
                return
        except UNREADABLE:
            pass
        self._lose_step(cause)
        self._open, self._open_has_arrays, self._open_fault = [], False, None
        self._stale = f"its attributes may have been set in a step that is unreadable: {cause}"

    def finish(self) -> None:
        if self._open and not self.steps and not (self._open_fault or self.lost_steps):
            for step in self._open:  # early writers stored no snapshot: steps are iterations
                self._complete(step[0], [step])
        elif self._open_has_arrays:
            self._lose_step(self._open_fault or "a run stopped while it was writing an iteration.")
        self._open, self._open_has_arrays, self._open_fault = [], False, None

    def open_iterations(self) -> list[int]:
        return []  # their numbers come last

    def place(self, number: int) -> tuple[str, tuple[int, ...]]:
        return self._base, self._history[number]
