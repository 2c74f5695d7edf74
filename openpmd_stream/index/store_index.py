"""The iterations in one file or BP folder."""

import bisect
import itertools
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress

import numpy as np

from ..errors import UNREADABLE, DamagedError, UnfinishedError, UnsupportedError
from ..parallel import Progress
from ..parallel.workers import listing_progress
from ..problems import Problem
from ..sources.ahead import do_for_each, kept_helpers
from ..sources.latency import LatencyMonitor
from ..sources.paths import look_afresh, split
from ..sources.source import Source
from ..sources.url import Url
from ..standard.bookkeeping import BOOLEANS, with_booleans
from ..standard.root import Root, outside_iterations
from ..storage.base import Array, Attributes, Step, Store, Tree, within
from ..storage.bp.array import as_block_array
from ..storage.bp.folder import FEW_DATA_FILES
from ..storage.bp.step import BpStep
from ..storage.bp.store import BpStore
from ..storage.detect import open_store, release
from ..storage.layout import MatchedStep
from ..storage.memory import MemoryStep, spread
from .base import SeriesIndex, insert_once
from .cache import ScanMemory, is_of_use, rescue_of
from .group_scan import GroupScan
from .pattern import recorded_circumference, state_path_of
from .reference import StepReference
from .scan import Scan, end_fault, faults_at_end
from .store_problems import STILL_OPEN, Findings, partial_losses
from .variable_scan import VariableScan

# Fewer steps are read one by one.
FEW_STEPS = 8


# Files are cut from their end, so the search for missing data goes backwards, and stops after
# this many whole iterations. What it misses raises when it is read.
_WHOLE_IN_A_ROW = 3
_KEPT_STEPS = 4


def walk(
    store: Store,
    scan: Scan,
    positions: range,
    faults: Mapping[int, str],
    take: Callable[[int, str | None], None],
    latency_monitor: LatencyMonitor,
    memory: ScanMemory | None = None,
) -> Iterator[int]:
    """Yields how far it has come. `take` reads one step, and is given its fault if one is known."""
    # These are read on their own, whatever else is known of them.
    barriers = sorted({*faults, *store.doubtful_steps(positions), positions.stop})
    position, has_helpers = positions.start, False
    with ExitStack() as stack:
        while position < positions.stop:
            stretch = range(position, barriers[bisect.bisect_left(barriers, position)])
            taken = 0 if memory is None else memory.replay(stretch)
            is_recalled = memory is not None and position < memory.recalled
            if not is_recalled and len(stretch) > FEW_STEPS:
                if not has_helpers and latency_monitor.is_slow():
                    has_helpers = True
                    stack.enter_context(kept_helpers())
                taken = scan.take_usual(stretch)
            if not taken:
                take(position, faults.get(position))
            position += taken or 1
            yield position


def require_data(arrays: Iterable[Array], thorough: bool) -> bool:
    """Raise if a file is too short. False if only some files were looked at, as `thorough` allows.

    A large run has a thousand of them, and reading one value should not cost a request for each.
    """
    ends: dict[str, tuple[Source, int]] = {}
    for stored in arrays:
        blocked = as_block_array(stored)
        if blocked is None:
            stored.require_bytes()
            continue
        for file, end in blocked.ends():
            if file.path not in ends or end > ends[file.path][1]:
                ends[file.path] = file, end
    chosen = list(ends.values()) if thorough else spread(list(ends.values()), FEW_DATA_FILES)
    do_for_each(lambda one: one[0].require(0, one[1]), chosen)
    return len(chosen) == len(ends)


def _has_some_data(array: Array) -> bool:
    with suppress(*UNREADABLE):
        blocked = as_block_array(array)
        ranges = blocked.stored_ranges() if blocked else ()
        return any(file.size(start + size) >= start + size for file, start, size in ranges)
    return False


class StoreIndex(SeriesIndex):
    """Unless it `may_grow`, any change to the store counts as a replacement.

    Unless it is `thorough`, it looks at only a few of many data files until `look_closer`.
    """

    store: Store
    numbers: "array[int]"
    written: "array[int]"

    def __init__(
        self,
        store: Store,
        may_grow: bool = True,
        index_cache: bool = False,
        thorough: bool = True,
    ) -> None:
        self.path, self.store, self._may_grow = store.path, store, may_grow
        self.numbers = array("Q")
        self._steps_from_cache = 0
        self._is_thorough, self.has_skipped_files = thorough, False
        self._dates: set[str] = set()
        self._without_data: dict[int, str] = {}
        # These are listed, since a part of their values is there.
        self.with_some_data: dict[int, str] = {}
        self._is_followed = thorough and may_grow
        self._scanned = self._listed = self._data_checked = 0
        self._held_back: str | None = None
        self._harmless_zeros: str | None = None
        self._appends_scanned = 0
        # In a file without steps, the iteration that its writer may have been in the middle of.
        self._left_open: int | None = None
        self._guessed = frozenset(store.rescued.guessed if store.rescued else ())
        self._inherited: dict[int, MatchedStep | None] = {}
        try:
            memory = self._scan_first_steps(index_cache)
        except UNREADABLE:
            if store.writer_closed:
                store.identity.seal()  # a rerun that has just begun looks like damage
            raise
        self._seal()
        if memory is not None:
            self._steps_from_cache = memory.recalled
            memory.finish(self._scanned)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_inherited": {}}

    def _seal(self) -> None:
        """A member's caller compares it with the listing, which shows if it was moved aside."""
        identity = self.store.identity
        files = [] if self._may_grow else self.store.open_files()
        identity.seal({one.path: one.stat() for one in files if identity.known_stat(one.path)})

    def _scan_first_steps(self, index_cache: bool) -> ScanMemory | None:
        store, latency_monitor = self.store, LatencyMonitor()
        if not len(store):
            fault = next(store.faults(), None)
            if fault:
                raise DamagedError(fault)
            kind_of_error = DamagedError if store.writer_closed else UnfinishedError
            raise kind_of_error(
                f"{self.path} holds no finished step: its writer is just starting, or wrote "
                "nothing. Wait for the run, or repeat it in another folder."
            )
        self._root = self._first_root()
        if isinstance(store, BpStore):
            store.is_numbered = not self._root.variable_based
        kind_of_scan = VariableScan if self._root.variable_based else GroupScan
        self._scan: Scan = kind_of_scan(self._root, store)
        self.written = self._scan.written
        memory = (
            ScanMemory(store, self._scan, latency_monitor)
            if index_cache and is_of_use(store)
            else None
        )
        with listing_progress.get()("steps") if len(store) > 1 else nullcontext() as progress:
            self._scan_new_steps(latency_monitor, memory, progress)
        return memory

    def from_source_alone(self) -> SeriesIndex:
        if self.store.is_recalled:
            rescue = rescue_of(self.path, is_following=False, index_cache=False)
            return StoreIndex(open_store(self.path, self.store.identity.first_stat, rescue))
        return StoreIndex(self.store, self._may_grow) if self._steps_from_cache else self

    def _remember(self) -> None:
        if not self._may_grow:
            return
        numbers = self.numbers if self.store.step(0).is_whole_file else []
        self.store.remember([self._scan.group(number) for number in numbers])

    def _first_root(self) -> Root:
        try:
            step = self.store.step(0)
            if isinstance(step, BpStep):
                step.require_whole_end()  # or else zeros may pass for missing attributes
            stored = step.attributes("")
        except DamagedError:
            # Later iterations can still be read if the layout is the standard one.
            if len(self.store) == 1 or end_fault(self.store, len(self.store) - 1):
                raise
            return Root({}, Tree({}, {}))
        if "openPMD" in stored:
            marks = None if step.is_whole_file else step.attributes(BOOLEANS)
            return Root(with_booleans(stored, marks), step if step.is_whole_file else Tree({}, {}))
        raise UnsupportedError(
            f"{self.path} is a {self.store.format.upper()} file, but not an openPMD series: it has "
            "no root attribute 'openPMD'. Give the path of a series."
        )

    def _absorb(self, tree: Tree) -> None:
        """Later steps may add to the root and to other nodes outside the iterations."""
        new = outside_iterations(tree, self._root)
        stored, extras = self._root.stored, self._root.extras
        known = {"": stored, **extras.attrs}
        for path, attrs in new.attrs.items():  # a bool is marked only when it is first written
            bools = {n: v for n, v in known.get(path, {}).items() if isinstance(v, np.bool_)}
            new.attrs[path] = with_booleans(attrs, bools)
        rewritten = {
            f"{path}/{name}"
            for path, attrs in new.attrs.items()
            for name in attrs.keys() & known.get(path, {}).keys()
            if repr(attrs[name]) != repr(known[path][name])
        }
        changes = new.attrs.pop("", {})
        self._dates |= _date_in(stored) | _date_in(changes)
        attrs = {path: {**extras.attrs.get(path, {}), **new.attrs[path]} for path in new.attrs}
        outside = Tree(extras.attrs | attrs, new.arrays | extras.arrays)
        self._root = Root({**stored, **changes}, outside, self._root.rewritten | rewritten)

    def _scan_new_steps(
        self,
        latency_monitor: LatencyMonitor,
        memory: ScanMemory | None = None,
        progress: Progress | None = None,
    ) -> None:
        has_steps = not self.store.step(0).is_whole_file
        if has_steps and self._may_grow:
            self.store.remember_ends()  # first, so that a rerun during a long scan is noticed
        end, self._held_back = len(self.store), None
        faults = faults_at_end(self.store, range(self._scanned, end)) if has_steps else {}
        # A network file system may show a running writer's index before its metadata.
        while not self.writer_closed and end - 1 in faults:
            end, self._held_back = end - 1, faults[end - 1]
        positions = range(self._scanned, end)
        for scanned in walk(
            self.store, self._scan, positions, faults, self._take, latency_monitor, memory
        ):
            self._scanned = scanned
            if progress:
                progress(scanned, end)
        if self.writer_closed:
            self._left_open = None
            fault = next(self.store.faults(), None)
            if fault:
                for number in self._scan.open_iterations():
                    self._scan.lost[number] = fault
            self._scan.finish()
        elif not has_steps and self.written and not self.store.rescued:
            self._left_open = self.written[-1]
        self.changes += 1
        self._list_new_iterations()
        if has_steps:
            self._harmless_zeros = self._scan.harmless_zeros(self._scanned - 1)
            self._find_missing_data(self._data_checked)
        self._remember()

    def _take(self, position: int, known_fault: str | None) -> None:
        step: Step | None = None
        try:
            step = self.store.step(position)
            cause = known_fault or step.fault
            if cause is None or self._only_adds_to_root(step):
                self._scan.take(position, step, self._absorb)
                return
        except UNREADABLE as error:
            if len(self.store) == 1:
                raise
            cause = str(error)
            self._scan.distrust_steps_before(position)
        self._scan.take_damaged(position, step, cause)

    def _only_adds_to_root(self, step: Step) -> bool:
        """BP4 does not index a step without arrays. That loses nothing if it has no iteration."""
        if not isinstance(step, MemoryStep):
            return False
        return not any(within(node, self._root.base) for node in step.read([""]).attrs)

    def _list_new_iterations(self) -> None:
        new, self._listed = self.written[self._listed :], len(self.written)
        if len(new) > 64:
            self.numbers = _ascending(self.numbers + new)
            return
        for number in new:
            insert_once(self.numbers, number)

    def _find_missing_data(self, first: int) -> None:
        without_data, with_some_data, whole = {}, {}, 0
        first_unchecked, last = len(self.written), self._last_steps()
        for at in reversed(range(first, len(self.written))):
            number = self.written[at]
            if number in self._scan.lost:
                continue
            arrays: Iterable[Array] = ()
            try:
                step = (
                    last.get(self._scan.steps[number][-1]) if self._scan.rows([number])[0] else None
                )
                arrays = (
                    step.arrays() if step else self._reference(number).stored_arrays()
                ).values()
                if not require_data(arrays, self._is_thorough):
                    self.has_skipped_files = True
                whole += bool(arrays)
            except UNREADABLE as error:
                without_data[number], whole, first_unchecked = str(error), 0, at
                if any(map(_has_some_data, arrays)):
                    with_some_data[number] = str(error)
            if whole >= _WHOLE_IN_A_ROW:
                break
        if not self.writer_closed:
            # Its last outputs may be unfinished, unless a bad file has spoiled every one.
            is_all = len(without_data) == len(self.written) and not self._is_followed
            earlier = self.written[:-1] if is_all else ()
            with_some_data = {n: with_some_data[n] for n in earlier if n in with_some_data}
        self.changes += 1
        self._without_data = {n: c for n, c in without_data.items() if n not in with_some_data}
        self.with_some_data, self._data_checked = with_some_data, first_unchecked

    def _last_steps(self) -> dict[int, MatchedStep | None]:
        """Of a long series, whose layouts will be needed anyway."""
        store, positions = self.store, range(self._scanned)[-_WHOLE_IN_A_ROW:]
        is_long = len(self.written) - self._data_checked > FEW_STEPS
        return (
            store.match(positions).steps(store, positions)
            if is_long and isinstance(store, BpStore)
            else {}
        )

    def look_closer(self) -> None:
        self._is_thorough = True
        if self.has_skipped_files:
            self._find_missing_data(0)
            self.has_skipped_files = False

    def __contains__(self, number: int) -> bool:
        return number in self._scan.steps

    def fault(self, number: int) -> str | None:
        if number in self._scan.open_iterations():
            return STILL_OPEN
        return self._scan.lost.get(number) or self._without_data.get(number)

    def faulty(self) -> Collection[int]:
        return {*self._scan.open_iterations(), *self._scan.lost, *self._without_data}

    def may_heal(self, number: int) -> bool:
        return not self.writer_closed and number not in self._scan.lost

    def _reference(self, number: int) -> StepReference:
        group, history = self._scan.group(number), self._scan.steps.history(number)
        steps = tuple(map(self.store.step, self._scan.steps[number]))
        earlier = tuple(self.store.step(position).inherited() for position in history)
        superseded = tuple(map(self.store.step, self._scan.replaced.get(number, ())))
        rescued = self.store.rescued
        are_doubtful = self.store.was_reopened or bool(rescued and rescued.are_doubtful)
        return StepReference(
            self.path,
            number,
            self._root,
            group,
            steps,
            history=earlier,
            superseded=superseded,
            is_recalled=self._steps_from_cache > 0,
            is_left_open=number == self._left_open or are_doubtful,
            numbering=rescued.numbering if rescued and number in self._guessed else "",
        )

    def reference(self, number: int) -> StepReference:
        fault = self.fault(number)
        if fault:
            raise DamagedError(f"Iteration {number} of {self.path} is unreadable: {fault}")
        return self._reference(number)

    def _match_groups(
        self, numbers: Sequence[int], attributes: bool, paths: Collection[str]
    ) -> list[StepReference | None]:
        root, groups = self._root, list(map(self._scan.group, numbers))
        wanted = None if attributes else tuple(filter(None, map(root.stored_path, sorted(paths))))
        is_in_doubt = self._left_open is not None or self.store.was_reopened
        if wanted == () or root.variable_based or root.field_path or is_in_doubt:
            return [None] * len(numbers)
        steps = self.store.match_groups(groups, wanted)
        return [
            step and StepReference(self.path, number, root, group, (step,))
            for number, group, step in zip(numbers, groups, steps, strict=False)
        ]

    def match(
        self, numbers: Sequence[int], attributes: bool, paths: Collection[str] = ()
    ) -> list[StepReference | None]:
        store, scan = self.store, self._scan
        if not isinstance(store, BpStore):
            return self._match_groups(numbers, attributes, paths)
        if store.matcher.pauses(len(numbers)):
            return [None] * len(numbers)
        root, is_numbered = self._root, not self._root.variable_based
        first = min(scan.steps.of(numbers[0]), default=0)
        numbers = numbers[: store.batch_steps(first)]
        faulty = self._without_data.keys() | scan.open_iterations()
        rows = scan.rows(numbers)
        if faulty:
            rows = [None if n in faulty else row for n, row in zip(numbers, rows, strict=True)]
        positions = [row[0] for row in rows if row]
        if not positions:
            return [None] * len(numbers)
        wanted = sorted(set(positions))
        steps = store.match(wanted, attributes).steps(store, wanted)
        if len(steps) < len(wanted) and positions[0] in steps:  # the others begin the next batch
            rows = list(itertools.takewhile(lambda row: row is None or row[0] in steps, rows))
        inherited = {at for row in rows if row and steps.get(row[0]) for at in row[2]}
        earlier = self._inherited_steps(store, inherited, steps, attributes)
        found: list[StepReference | None] = []
        for number, row in zip(numbers, rows, strict=False):
            step = steps.get(row[0]) if row else None
            if row is None or step is None or (is_numbered and step.group != row[1]):
                found.append(None)
                continue
            history = tuple([earlier[at] for at in row[2]]) if row[2] else ()
            found.append(StepReference(self.path, number, root, row[1], (step,), history))
        return found

    def _inherited_steps(
        self,
        store: BpStore,
        positions: set[int],
        known: Mapping[int, MatchedStep | None],
        are_needed: bool,
    ) -> dict[int, Step]:
        """Through layouts where they have one, as far as they are `known` or needed."""
        matched = {at: known.get(at) or self._inherited.get(at) for at in positions}
        if are_needed and self._root.variable_based:
            missing = sorted(at for at in positions if matched[at] is None and at not in known)
            if missing:
                matched |= store.match(missing).steps(store, missing)
            # A run's first step is inherited by all that follow, so the next batch needs it too.
            self._inherited = {at: matched[at] for at in sorted(positions)[:_KEPT_STEPS]}
        return {at: matched.get(at) or store.step(at).inherited() for at in positions}

    def _findings(self) -> Findings:
        return Findings(
            store=self.store,
            scan=self._scan,
            numbers=self.numbers,
            base=self._root.base,
            may_grow=self._may_grow,
            without_data=self._without_data,
            with_some_data=self.with_some_data,
            scanned=self._scanned,
            held_back=self._held_back,
            left_open=self._left_open,
            harmless_zeros=self._harmless_zeros,
        )

    def problems(self) -> list[Problem]:
        return self._findings().problems()

    def partial_losses(self) -> list[Problem]:
        return partial_losses(self.with_some_data)

    def unfinished_output(self) -> list[Problem]:
        return [] if self.writer_closed else self._findings().unfinished_output()

    def require_current(self) -> None:
        look_afresh(self.path)
        self.store.identity.require_current()

    def refresh(self) -> None:
        look_afresh(self.path)
        rescued = self.store.rescued
        self.store.refresh()
        if not self.store.step(0).is_whole_file:
            self._scan_new_steps(LatencyMonitor())
            return
        appends = self.store.identity.appends
        # Its one step has grown. What an append adds is whole only once the writer has closed.
        has_appended = appends != self._appends_scanned and self.writer_closed
        if has_appended or self.store.rescued is not rescued:
            self._root, self._scanned = self._first_root(), 0
            self._scan_new_steps(LatencyMonitor())
            self._appends_scanned = appends

    def root(self) -> Root:
        return self._root

    def extent(self) -> tuple[int, ...]:
        return len(self.written), len(self.store), self._appends_scanned

    def earlier_dates(self) -> set[str]:
        """Every text that the root attribute `date` has had, the present one included."""
        return self._dates | _date_in(self._root.stored)

    def recorded_circumference(self) -> float | None:
        may_be_a_copy = (self.format, self.encoding) in (("bp5", "variable"), ("hdf5", "group"))
        if not may_be_a_copy or isinstance(self.path, Url):  # a server is asked for nothing else
            return None
        return recorded_circumference(state_path_of(*split(self.path)))

    def files(self) -> list[str]:
        return [self.path]

    def sizes(self) -> tuple[int, int | None]:
        return self.store.sizes()

    def close(self) -> None:
        release(self.path)

    @property
    def format(self) -> str:
        return self.store.format

    @property
    def encoding(self) -> str:
        if self._root.variable_based:
            return "variable"
        return "file" if self._root.text("iterationEncoding") == "fileBased" else "group"

    @property
    def writer_closed(self) -> bool:
        return self.store.writer_closed


def _ascending(numbers: "array[int]") -> "array[int]":
    """Each number once."""
    values = np.frombuffer(numbers, np.uint64)
    is_so_already = (values[1:] > values[:-1]).all()
    return numbers if is_so_already else array("Q", np.unique(values).tobytes())


def _date_in(attributes: Attributes) -> set[str]:
    date = attributes.get("date")
    texts = date if isinstance(date, list) else [date]
    return {text for text in texts if isinstance(text, str)}
