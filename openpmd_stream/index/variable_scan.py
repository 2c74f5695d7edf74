"""The scan for series whose iterations all share their names.

A step's iteration number, its snapshot, is often the very last value in md.0. Zeros take its high
bytes first, so they turn it into a smaller one, and the step would be given to another iteration.
"""

import itertools
from array import array
from collections import deque
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UNREADABLE
from ..sources.cache import Cache
from ..standard.bookkeeping import GROUP_TABLE, SNAPSHOT, is_bookkeeping
from ..standard.root import Root
from ..storage.base import Step, Store, Tree, Value, decode, encode
from ..storage.bp.store import BpStore
from ..storage.bp5.records import leading
from ..storage.layout import WORD, AttributeField, at_every_byte
from .scan import RUN_START, Run, Scan, Written, arrays_in

_RECENT = 16

_OVERWRITTEN = (
    "the writer gave several variable-based iterations one step, so only the last is left."
)
_UNNUMBERED = (
    "nothing in {path} says which iteration they belong to. The run stopped in the middle of one, "
    "BP4's FlushStepsCount was above 1, or the metadata is damaged. Read the steps with adios2."
)
_ZEROED = (
    "the iteration number at the end of a run in {path} falls to {number}, as it does when md.0 "
    "ends in zeros after a power cut. Restore a backup into another folder, or read the step with "
    "adios2."
)
_LONGEST_BATCH = 4096


class SnapshotOrder:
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


class OpenStep(NamedTuple):
    """A step that no snapshot has yet given to an iteration."""

    position: int
    # The earlier steps that hold the latest values of the attributes that it does not write.
    history: tuple[int, ...]
    # A bit for each attribute that it writes.
    mask: int
    has_arrays: bool
    fault: str | None


class VariableScan(Scan):
    """Attributes are written only when they change.

    Each name gets a bit, and each step the mask of those that it wrote. An iteration's history is
    the few earlier steps that still hold the latest value of some attribute.
    """

    def __init__(self, root: Root, store: Store) -> None:
        super().__init__(root, store)
        # The usual steps of the latest batch: where each run of one layout ends, its mask, and the
        # iteration numbers of the batch.
        self._batch, self._runs, self._numbers = range(0), dict[int, tuple[int, int]](), array("Q")
        self._bits: dict[bytes, int] = {}
        self._masks: Cache[tuple[bytes, ...], int] = Cache(32)
        self._snapshot_name = encode(f"{self._base}/{SNAPSHOT}")
        self._inside = encode(self._base + "/")
        self._inside_bits = self._outside_bits = 0
        # The snapshot, and names that a flipped bit has made of it.
        self._ending_bits = 0
        self._run_start_bit = self._mask([encode(f"/{RUN_START}")])
        self._snapshot_bit = self._mask([self._snapshot_name])
        # A writer with a group table enters the base path once, in each iteration's first step.
        self._beginning_bit = self._mask([encode(GROUP_TABLE + self._base)])
        self._latest: list[tuple[int, int]] = []
        self._open: list[OpenStep] = []
        self._stale: str | None = None
        self._snapshots = SnapshotOrder()
        # A number that counts only if its run goes on, and the steps that it would get.
        self._doubtful: tuple[int, list[OpenStep]] | None = None

    def _mask(self, names: Sequence[bytes]) -> int:
        key = tuple(names)
        mask = self._masks.get(key)
        if mask is None:
            mask = 0
            for name in key:
                mask |= self._bits.get(name) or self._new_bit(name)
            self._masks.put(key, mask)
        return mask

    def _new_bit(self, name: bytes) -> int:
        bit = self._bits[name] = 1 << len(self._bits)
        if _differ_by_one_bit_at_most(name, self._snapshot_name):
            self._ending_bits |= bit
        if name.startswith(self._inside):
            self._inside_bits |= bit
        elif not is_bookkeeping(decode(name)):
            self._outside_bits |= bit
        return bit

    def take(self, position: int, step: Step, absorb: Callable[[Tree], None]) -> None:
        mask = self._mask(step.attribute_names())
        has_arrays = step.has_arrays()
        if mask & self._outside_bits and not step.is_whole_file:
            absorb(step.read([""]))
        elif self._may_be_usual(mask) and not step.is_whole_file:
            numbers = _numbers_in(step.attribute(self._base, SNAPSHOT))
            if len(numbers) == 1 and self.take_run(position, Run(mask, numbers)):
                return
        self._advance(position, step, mask, has_arrays, None)

    def _may_be_usual(self, mask: int) -> bool:
        """Whether such a step would be a whole iteration, if its number is a new highest."""
        is_settled = not (self._open or self._doubtful or self._stale)
        return is_settled and bool(mask & self._snapshot_bit) and not mask & self._outside_bits

    def take_run(self, position: int, run: Run) -> int:
        """A run's kind is its steps' mask."""
        mask, numbers = run
        numbers = numbers[: _count_rising(numbers, self.steps.highest)]
        if not (numbers and self._may_be_usual(mask)):
            return 0
        # Each step overwrites all that the one before it wrote, so they have the same history.
        self.steps.add_run(position, numbers, self._note_latest(position + len(numbers) - 1, mask))
        self.written.extend(numbers)
        self._snapshots.extend(numbers)
        if self.journal is not None:
            self.journal.add_run(position, Run(mask, numbers))
        return len(numbers)

    def take_usual(self, positions: range) -> int:
        """Those that match a layout with a snapshot."""
        position = positions.start
        if position not in self._batch and position and isinstance(self._store, BpStore):
            self._match(self._store, positions[:_LONGEST_BATCH])
        while position in self._runs:
            end, mask = self._runs.pop(position)
            first = position - self._batch.start
            position += self.take_run(
                position, Run(mask, self._numbers[first : first + end - position])
            )
            if position < end:  # that one is taken on its own
                self._runs[position + 1] = end, mask
                break
        return position - positions.start

    def _match(self, store: BpStore, positions: range) -> None:
        data, starts, layouts, kinds = store.match(positions)
        self._batch, self._runs = positions[: len(kinds)], {}
        numbers, masks = np.zeros(len(kinds), np.uint64), {}
        for kind, layout in enumerate(layouts):
            field = layout.attrs.get(self._base, {}).get(SNAPSHOT)
            if (
                isinstance(field, AttributeField)
                and field.dtype == WORD
                and field.items in (None, 1)
            ):
                rows = kinds == kind
                numbers[rows] = at_every_byte(data, WORD)[starts[rows] + field.offset]
                masks[kind] = self._mask(layout.names)
        self._numbers = array("Q", numbers.tobytes())
        edges = [0, *(np.flatnonzero(np.diff(kinds)) + 1).tolist(), len(kinds)]
        for (first, end), kind in zip(
            itertools.pairwise(edges), kinds[edges[:-1]].tolist(), strict=True
        ):
            if kind in masks:
                self._runs[positions.start + first] = positions.start + end, masks[kind]

    def names(self) -> list[bytes]:
        return list(self._bits)

    def adopt_names(self, names: Sequence[bytes]) -> bool:
        shared = min(len(names), len(self._bits))
        if list(names[:shared]) != self.names()[:shared] or len(set(names)) < len(names):
            return False
        for name in names[shared:]:
            self._new_bit(name)
        return True

    def _note_latest(self, position: int, mask: int) -> tuple[int, ...]:
        """Returns the earlier steps that still hold the latest value of some attribute."""
        self._latest = [(at, left) for at, bits in self._latest if (left := bits & ~mask)]
        history = tuple([at for at, _ in self._latest])
        self._latest.append((position, mask))
        return history

    def take_damaged(self, position: int, step: Step | None, cause: str) -> None:
        try:
            if step is not None:
                self._advance(position, step, self._mask(step.attribute_names()), True, cause)
                return
        except UNREADABLE:
            pass
        self._drop_doubtful()
        self._lose_step(cause, 1 + sum(map(self._has_content, self._open)))
        self._open = []
        self._stale = f"its attributes may have been set in a step that is unreadable: {cause}"

    def _advance(
        self, position: int, step: Step, mask: int, has_arrays: bool, fault: str | None
    ) -> None:
        snapshot = step.attribute(self._base, SNAPSHOT) if mask & self._snapshot_bit else None
        numbers = _numbers_in(snapshot)
        starts_run = bool(mask & self._run_start_bit)
        earlier_faults = self._faults_before(position) if starts_run else {}
        unrelated = 0
        if numbers and self._open and not starts_run:
            unrelated = self._count_unrelated(step, mask, fault)
        ends_step = bool(numbers) and self._ends_with_snapshot(step)

        if starts_run:
            self._start_run(earlier_faults)
        elif self._doubtful is not None:
            self._complete(*self._doubtful)
            self._doubtful = None
        history = self._note_latest(position, mask)
        self._open.append(OpenStep(position, history, mask, has_arrays, fault))
        if numbers:
            self._lose(self._open[:unrelated])
            parts, self._open = self._open[unrelated:], []
            self._give_numbers(numbers, parts, ends_step)

    def _ends_with_snapshot(self, step: Step) -> bool:
        """In BP4, offsets follow each value."""
        return self._store.format == "bp5" and step.attribute_names()[-1] == self._snapshot_name

    def _start_run(self, earlier_faults: dict[int, str]) -> None:
        self.finish()
        self._lose_iterations_in(earlier_faults)
        self._latest, self._stale = [], None
        self._snapshots.start_run()

    def _count_unrelated(self, step: Step, mask: int, fault: str | None) -> int:
        """How many of the open steps are no part of the iteration that `step` ends."""
        masks = [*(part.mask for part in self._open), mask]
        first = 0
        for at in reversed(range(len(masks))):
            if masks[at] & self._beginning_bit:
                return 0 if self._only_prepare_the_run(self._open[:at]) else at
            if at and masks[at - 1] & self._ending_bits:
                first = at
                break
        parts = self._open[first:]
        is_lost_anyway = fault or any(part.fault for part in parts)
        return first if is_lost_anyway or self._look_like_one(parts, step) else len(self._open)

    def _only_prepare_the_run(self, parts: Sequence[OpenStep]) -> bool:
        """If a run's first step has no array yet, its iteration enters the base path twice."""
        if not (parts and parts[0].mask & self._run_start_bit):
            return False
        return not any(part.has_arrays or part.mask & self._ending_bits for part in parts)

    def _look_like_one(self, parts: Sequence[OpenStep], last: Step) -> bool:
        """Without a group table, only the arrays tell whether steps belong together."""
        written = Written()
        for part in parts:
            arrays = arrays_in(self._store.step(part.position), self._base)
            if written.is_rewritten_by(arrays):
                return False
            written.add(arrays)
        arrays = arrays_in(last, self._base)
        if written.is_rewritten_by(arrays):
            return False
        # BP5 stores every snapshot. BP4 may skip some, so there it takes evidence to join steps.
        is_continued = not arrays or any(path in written for path in arrays)
        return is_continued or self._store.format != "bp4"

    def _give_numbers(self, numbers: Sequence[int], parts: list[OpenStep], ends_step: bool) -> None:
        *overwritten, number = numbers
        for other in overwritten:
            if other not in self.steps:
                self._complete(other, parts)
                self.lost[other] = _OVERWRITTEN
        snapshots = self._snapshots
        if snapshots.falls(number) and snapshots.may_be_zeroed(number, self.steps, ends_step):
            self._doubtful = number, parts
        else:
            self._complete(number, parts)

    def _complete(self, number: int, parts: Sequence[OpenStep]) -> None:
        if number in self.steps:
            self._replace(number)
        self.steps[number] = tuple([part.position for part in parts])
        self.steps.set_history(number, parts[0].history)
        self.written.append(number)
        self._snapshots.add(number)
        cause = _first_fault(parts) or self._stale
        if cause:
            self.lost[number] = cause

    def _has_content(self, part: OpenStep) -> bool:
        return part.has_arrays or bool(part.mask & self._inside_bits)

    def _lose(self, parts: Sequence[OpenStep]) -> None:
        for part in parts:
            if self._has_content(part):
                self._lose_step(part.fault or _UNNUMBERED.format(path=self._store.path))

    def doubt(self) -> str | None:
        if self._doubtful is None:
            return None
        number, parts = self._doubtful
        return _first_fault(parts) or _ZEROED.format(path=self._store.path, number=number)

    def _drop_doubtful(self) -> None:
        cause = self.doubt()
        if cause and self._doubtful:
            self._lose_step(cause, len(self._doubtful[1]))
        self._doubtful = None

    def finish(self) -> None:
        self._drop_doubtful()
        parts, self._open = self._open, []
        # Early writers stored no snapshot, and no group table: their steps are iterations.
        has_signs = any(part.mask & (self._beginning_bit | self._ending_bits) for part in parts)
        if self.steps or self.lost_steps or has_signs or _first_fault(parts):
            self._lose(parts)
            return
        for part in parts:
            self._complete(part.position, [part])

    def open_iterations(self) -> list[int]:
        return []  # their numbers come last

    def group(self, number: int) -> str:
        return self._base


def _numbers_in(snapshot: Value) -> list[int]:
    """The iterations that a snapshot names; none if it is missing or is no such list."""
    if isinstance(snapshot, np.ndarray) and snapshot.dtype.kind == "u":
        return list(snapshot.tolist())
    if isinstance(snapshot, np.ndarray) and snapshot.size:
        snapshot = snapshot[-1]
    return [int(snapshot)] if isinstance(snapshot, np.integer) and snapshot >= 0 else []


def _count_rising(numbers: Sequence[int], above: int) -> int:
    """How many of the first numbers rise, from above `above` on."""
    if not numbers or numbers[0] <= above:
        return 0
    if len(numbers) == 1:
        return 1
    values = np.array(numbers, np.uint64)
    return 1 + leading(values[1:] > values[:-1])


def _first_fault(parts: Sequence[OpenStep]) -> str | None:
    for part in parts:
        if part.fault:
            return part.fault
    return None


def _differ_by_one_bit_at_most(name: bytes, other: bytes) -> bool:
    if len(name) != len(other):
        return False
    return (int.from_bytes(name, "big") ^ int.from_bytes(other, "big")).bit_count() <= 1
