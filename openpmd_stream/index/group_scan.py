"""The scan for series in which each iteration has a group of its own."""

import re
from collections.abc import Callable, Sequence
from enum import Enum, auto

import numpy as np

from ..errors import UNREADABLE
from ..sources.cache import Cache
from ..standard.bookkeeping import GROUP_TABLE, SNAPSHOT
from ..standard.root import Root
from ..storage.base import Census, Step, Store, Tree, decode, encode, is_number, within
from .scan import RUN_START, Run, Scan, Written, arrays_in

_HALF_WRITTEN = "the run stopped while it was writing this iteration."
_REMEDY = (
    "The metadata may be damaged: restore a backup into another folder, or read the step with "
    "adios2."
)
# A step with more new iterations comes from `iterations[]`, and is too large to search for strays.
_FEW_ITERATIONS = 16
_GROUP_TABLE = encode(GROUP_TABLE)


class Role(Enum):
    """What the part of a step that bears an iteration's name is to that iteration."""

    ADDS = auto()
    # The run wrote the iteration a second time: over its arrays, or with ones that do not fit them.
    OVERWRITES = auto()
    REPLACES = auto()
    # Nothing shows that it belongs there.
    STRAY = auto()


class GroupScan(Scan):
    """For group-based series, and the members of file-based ones."""

    def __init__(self, root: Root, store: Store) -> None:
        super().__init__(root, store)
        self._numbered = root.numbered
        self._is_member = root.text("iterationEncoding") == "fileBased"
        self._numbered_name = re.compile(re.escape(encode(self._base)) + rb"/(\d{1,19})/")
        self._snapshot_name = encode(f"{self._base}/{SNAPSHOT}")
        self._padded_names: dict[int, str] = {}
        # The censuses of the batch of steps that is being taken, by position.
        self._counted: dict[int, Census | None] = {}
        self._latest_written: Cache[str, tuple[tuple[int, ...], Written]] = Cache(_FEW_ITERATIONS)
        self._run_start = 0
        self._last_snapshot = -1
        self._open: dict[int, None] = {}
        # Writers that keep a group table also end each iteration with a snapshot.
        self._has_table = self._spans_steps = False

    def take(self, position: int, step: Step, absorb: Callable[[Tree], None]) -> None:
        self._counted.pop(position, None)
        usual = self._usual_step(step.census()) if position else None
        if usual is not None:
            self._take_usual_step(position, *usual)
        elif step.is_whole_file:
            new = [name for name in self._names_in(step) if int(name) not in self.steps]
            self._touch(position, new, True)
        else:
            self._take_unusual(position, step, absorb)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_counted": {}}

    def _take_usual_step(self, position: int, name: str, has_snapshot: bool) -> None:
        self._touch(position, [name], has_snapshot)
        if self.journal is not None and name == str(int(name)):
            self.journal.add_step(position, has_snapshot, int(name))

    def take_usual(self, positions: range) -> int:
        if not positions.start:
            return 0  # the first step has the root's attributes
        if positions.start not in self._counted:
            self._counted = dict(enumerate(self._store.censuses(positions), positions.start))
        for taken, position in enumerate(positions):
            usual = self._usual_step(self._counted.get(position))
            if usual is None:
                return taken
            del self._counted[position]
            self._take_usual_step(position, *usual)
        return len(positions)

    def take_run(self, position: int, run: Run) -> int:
        """A run's kind is whether its steps have a snapshot."""
        for taken, number in enumerate(run.numbers):
            if number in self.steps and number not in self._open:
                return taken
            self._touch(position + taken, [str(number)], bool(run.kind))
        return len(run.numbers)

    def describe(self) -> list[object]:
        return [*super().describe(), self._numbered]

    def _usual_step(self, census: Census | None) -> tuple[str, bool] | None:
        """If counting shows all names to be one iteration's: it, and whether it ends here."""
        if census is None or not self._numbered:
            return None
        text = census.text
        match = self._numbered_name.search(text)
        if match is None:
            return None
        number = int(match[1])
        if number in self.steps and number not in self._open:
            return None
        others = census.names - text.count(match[0])
        snapshots = 0
        if others:
            snapshots = text.count(self._snapshot_name)
            others -= snapshots
        if others:
            others -= text.count(_GROUP_TABLE + b"/") - text.count(_GROUP_TABLE + match[0])
        return None if others else (decode(match[1]), bool(snapshots))

    def _names_in(self, step: Step) -> list[str]:
        return list(filter(is_number, step.children(self._base))) if self._numbered else ["0"]

    def _group(self, name: str) -> str:
        return f"{self._base}/{name}" if self._numbered else self._base

    def _take_unusual(self, position: int, step: Step, absorb: Callable[[Tree], None]) -> None:
        names, outside = self._names_in(step), step.read_except(self._base)
        snapshot = outside.attrs.get(self._base, {}).get(SNAPSHOT)
        named = [] if snapshot is None else np.ravel(snapshot).tolist()
        starts_run = RUN_START in outside.attrs.get("", {})
        run_start = position if starts_run else self._run_start
        verdicts = {
            name: self._judge(position, step, name, names, named, run_start) for name in names
        }
        earlier_faults = self._faults_before(position) if starts_run else {}

        absorb(outside)
        if starts_run:
            self._lose_iterations_in(earlier_faults)
            self._lose_open(_HALF_WRITTEN if self._has_table else None)
            self._run_start, self._has_table = position, False
        self._has_table |= GROUP_TABLE in outside.attrs
        if outside.arrays and not names:
            self._lose_step(f"{self._store.path} has arrays outside any iteration. {_REMEDY}")
        if Role.STRAY in verdicts.values():
            self._lose_step(
                f"{self._store.path} has arrays under the name of an iteration to which their "
                f"step does not belong, so they are not read. {_REMEDY}"
            )
        for name, verdict in verdicts.items():
            self._note_rewrite(int(name), verdict)
        kept = [name for name in names if verdicts[name] is not Role.STRAY]
        self._touch(position, kept, snapshot is not None or self._reopens(position, kept))

    def _reopens(self, position: int, names: Sequence[str]) -> bool:
        """A writer that reopens the iteration it has just closed leaves the snapshot as it is."""
        if len(names) != 1 or self._last_snapshot != position - 1:
            return False
        earlier = self.steps.of(int(names[0]))
        return position != self._run_start and position - 1 in earlier

    def _judge(
        self,
        position: int,
        step: Step,
        name: str,
        names: Sequence[str],
        named: Sequence[object],
        run_start: int,
    ) -> Role:
        """`names` are all iterations in the step, and `named` those that its snapshot lists."""
        number, group = int(name), self._group(name)
        if not self._numbered and named not in ([], [0]):
            return Role.STRAY  # a variable-based series whose encoding is damaged
        earlier = self.steps.of(number)
        if earlier and earlier[-1] < run_start:
            earlier = ()
        has_company = 1 < len(names) <= _FEW_ITERATIONS and number not in named
        is_settled = bool(earlier) and number not in self._open and number not in self.lost
        if not (has_company or is_settled):
            return Role.ADDS

        arrays = arrays_in(step, group)
        readable = () if number in self.lost else earlier
        written = self._written_in(readable, group)
        if has_company:
            new_arrays = [path for path in arrays if path not in written]
            if self._is_misnamed(step, name, names, new_arrays):
                return Role.STRAY
        if not (is_settled and written.is_rewritten_by(arrays)):
            return Role.ADDS
        second_version = Role.OVERWRITES if written.can_hold(arrays) else Role.REPLACES
        follows_directly = earlier[-1] == position - 1 and len(names) == 1
        if number not in named and not follows_directly:
            return Role.STRAY
        # Where no snapshot has closed the iteration, this may be a further flush of it.
        is_flush = follows_directly and earlier[-1] > self._last_snapshot
        if is_flush and (self._is_member or number in named) and written.can_hold(arrays):
            return Role.ADDS
        return second_version

    def _written_in(self, positions: tuple[int, ...], group: str) -> Written:
        """Many steps in a row may add to one iteration, so the latest result is built on."""
        known, written = self._latest_written.get(group) or ((), Written())
        self._latest_written.discard(group)  # a failed read would leave it half updated
        if positions[: len(known)] != known:
            known, written = (), Written()
        for position in positions[len(known) :]:
            written.add(arrays_in(self._store.step(position), group))
        self._latest_written.put(group, (positions, written))
        return written

    def _is_misnamed(
        self, step: Step, name: str, names: Sequence[str], new_arrays: Sequence[str]
    ) -> bool:
        """Whether an iteration has only arrays here, one of which another iteration lacks."""
        group = self._group(name)
        others = [self._group(other) for other in names if other != name]
        if not new_arrays:
            return False
        tree = step.read([group, *others])
        if any(within(path, group) for path in tree.attrs):
            return False
        twins = (other + path.removeprefix(group) for other in others for path in new_arrays)
        declared = (twin for twin in twins if twin in tree.attrs and twin not in tree.arrays)
        return any("value" not in tree.attrs[twin] for twin in declared)

    def _note_rewrite(self, number: int, verdict: Role) -> None:
        if verdict is Role.OVERWRITES:
            self.replaced.setdefault(number, ())
        elif verdict is Role.REPLACES:
            # Within a run, attributes that keep their values are not written again.
            self.steps.set_history(number, self.steps.history(number) + self.steps[number])
            self._replace(number)
            self.steps[number] = ()

    def _touch(self, position: int, names: Sequence[str], snapshot: bool) -> None:
        numbered = sorted([(int(name), name) for name in names])
        if len(numbered) > 1 and len(dict(numbered)) < len(numbered):
            self._lose_step("two groups have the same iteration number; one of them is read.")
        for number, name in numbered:
            earlier = self.steps.of(number)
            if earlier and earlier[-1] < self._run_start:
                self._replace(number)
                self.steps.set_history(number, ())
                earlier = ()
            if number > self.steps.highest:
                self.steps.add_run(position, (number,), ())
            elif earlier[-1:] != (position,):
                self.steps[number] = (*earlier, position)
            self._spans_steps |= bool(earlier)
            if name != str(number) or number in self._padded_names:
                self._padded_names[number] = name
            if self._spans_steps and not self._has_table and number not in self._open:
                self.finish()  # with no snapshots, the next iteration's start is the only sign
            self._open[number] = None
        if snapshot:
            self._last_snapshot = position
        if snapshot or not (self._has_table or self._spans_steps):
            self.finish()

    def take_damaged(self, position: int, step: Step | None, cause: str) -> None:
        try:
            paths = step.attribute_names() if step else ()
        except UNREADABLE:
            paths = ()
        matches = (self._numbered_name.match(path) for path in paths)
        names = {decode(match[1]) for match in matches if match}
        if encode(f"/{RUN_START}") in paths:
            self._run_start = position
        if not names and not self._open:
            self._lose_step(cause)
        self._lose_open(cause)
        self._touch(position, list(names), True)
        for name in names:
            self.lost.setdefault(int(name), cause)

    def _lose_open(self, cause: str | None) -> None:
        if cause:
            self.lost.update(dict.fromkeys(self._open, cause))
        self.finish()

    def finish(self) -> None:
        self.written.extend(self._open)
        self._open.clear()

    def harmless_zeros(self, last: int) -> str | None:
        number = self.written[-1] if self.written else 0
        if not last or not number or number in self.lost or self.steps[number][-1] != last:
            return None
        try:
            snapshot = self._store.step(last).attribute(self._base, SNAPSHOT)
        except UNREADABLE:
            return None  # the iteration will say so when it is read
        if np.ravel(snapshot).tolist() != [0] or last in self.steps.of(0):
            return None
        return (
            f"{self._store.path}/md.0 ends in zeros where the number of iteration {number} should "
            "be, as after a power cut. The number was taken from the iteration's name."
        )

    def open_iterations(self) -> list[int]:
        return list(self._open)

    def group(self, number: int) -> str:
        return self._group(self._padded_names.get(number) or str(number))
