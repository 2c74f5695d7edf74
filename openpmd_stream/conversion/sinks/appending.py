"""Add iterations to an unfinished one-file copy: read some, write them, read them back."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...core.loader import Loader
from ...errors import UNREADABLE, AccessError
from ...index.base import in_batches
from ...index.reference import Reference, StepReference
from ...index.store_index import StoreIndex
from ...parallel import Workers, ordered_map
from ...parallel.threads import Background
from ...problems import ProblemLog
from ...sources.ahead import map_ahead
from ...standard.root import Root
from ...storage.base import Step, Tree
from ...storage.detect import open_store, release
from .. import writers
from ..checksums import FileHash, Origin, values_digest
from ..compare import Difference, History, differences
from ..draft import Draft, in_memory, most_at_once, portable_references, stored_bytes
from ..options import Target
from ..outcome import Outcome, not_arrived, not_read, origin_of, problems_of
from ..salvage import with_second_try
from ..shared import Shared
from ..stored import ReadOnce, StoredIteration
from .base import Work
from .contents import Checkpoint, Contents, Unfinished

_LARGEST_BATCH = 128
# A checkpoint takes several syncs. A kill loses about this much work.
_SECONDS_BETWEEN_CHECKPOINTS = 0.5
_NOTHING = Tree({}, {})


class Prepared(NamedTuple):
    # With the problems that reading it has shown.
    outcome: Outcome
    # None if it is unreadable.
    draft: Draft | None = None
    # If not, the source is read while the draft is written, and may yet turn out damaged.
    is_in_memory: bool = False
    # Prepares it once more, after a look at all of its values.
    again: "Callable[[], Prepared] | None" = None


def prepared_drafts(work: Work, target: Target) -> Generator[Prepared, None, None]:
    view, workers = work.view, work.workers
    is_light = target.keeps_everything and work.typical_bytes <= target.small_bytes
    if is_light and workers.executor is None:  # sending values costs more than reading them
        workers = Workers()
    references = portable_references(view, work.numbers, workers, work.total is None)
    here = _Preparer(target, view.path, target.small_bytes, is_sent=False)
    with closing(references):
        if work.total is None:  # looking ahead would wait for the simulation
            yield from map(here, references)
        elif workers.inline:
            yield from map_ahead(here, references, most_at_once)
        else:
            there = _Preparer(target, view.path, target.piece_cells(1) // 2, is_sent=True)
            with closing(ordered_map(there, references, workers)) as results:
                for one in results:
                    was_too_large = one.outcome.read and one.draft is None
                    number = one.outcome.number
                    yield here(view.index.reference(number)) if was_too_large else one


def redrafted(earlier: Contents, number: int, target: Target, origin: Origin | None) -> Prepared:
    """An iteration of an earlier copy, as it is. Without an `origin`, nothing vouches for it."""
    assert earlier.index is not None
    prepare = _Preparer(target.for_earlier_copy(), earlier.path, target.small_bytes, is_sent=False)
    try:
        prepared = prepare(earlier.index.reference(number)._replace(is_left_open=False))
    except UNREADABLE as error:
        return Prepared(not_read(number, error))
    return prepared._replace(outcome=prepared.outcome._replace(origin=origin))


@dataclass
class _Preparer:
    target: Target
    source: str
    # The largest draft that is read into memory.
    most_bytes: int
    is_sent: bool

    def __call__(self, reference: Reference) -> Prepared:
        try:
            return with_second_try(partial(self._prepare, reference))
        except (*UNREADABLE, AccessError) as error:
            return Prepared(not_read(reference.number, error))

    def _prepare(self, reference: Reference, is_thorough: bool) -> Prepared:
        loader = Loader(reference, ProblemLog(self.source, quiet=True))
        draft = writers.prepare(
            loader, self.target, writers.choose_writer(self.target), is_thorough
        )
        held = in_memory(draft.arrays, self.most_bytes)
        is_in_memory = held is not None
        draft.arrays.update(held or {})
        outcome = Outcome(
            reference.number, True, loader.log.problems(), origin=origin_of(loader, draft)
        )
        if is_in_memory or self.is_sent:
            return Prepared(outcome, draft if is_in_memory else None, is_in_memory)
        return Prepared(outcome, draft, False, partial(self._prepare, reference, True))


class Appending:
    """`numbers` and `shared` are of what precedes `start`."""

    def __init__(
        self, series: Unfinished, target: Target, start: Checkpoint, numbers: list[int],
        shared: Shared, work: Work,
    ) -> None:  # fmt: skip
        self._series, self._path, self._target, self._work = series, series.path, target, work
        self._numbers = list(numbers)
        # Those of the iterations since the last checkpoint.
        self._origins: dict[int, Origin] = {}
        # Nearly all of a BP5 copy is hashed as it grows, while the system still has it in memory.
        self.data_hashes = [FileHash(os.path.join(self._path, "data.0"))] if series.is_bp else []
        self.shared = shared
        # Up to where all is compared, and up to where a checkpoint records that.
        self.latest = self._recorded = start
        self._recorded_at = time.monotonic()
        self._writer: writers.Appender | None = None
        self._index: StoreIndex | None = None
        # Written, and not yet compared.
        self._batch: list[tuple[Draft, Outcome]] = []
        self._batch_bytes = 0
        self._background = Background()

    def take(self, drafts: Iterable[Prepared], one_by_one: bool) -> Iterator[list[Outcome]]:
        """While a run is followed, its files may be deleted as soon as they are reported."""
        for outcome, draft, is_in_memory, again in drafts:
            if draft is not None and is_in_memory:
                self._append(draft, outcome)
                self.shared.add_draft(draft)
                is_full = self._batch_bytes >= self._target.piece_cells(1) // 2
                if one_by_one or is_full or len(self._batch) >= _LARGEST_BATCH:
                    yield self._settle(is_urgent=one_by_one)
                continue
            yield self._settle()
            if draft is not None:
                outcome = self._stream(Prepared(outcome, draft, False, again), one_by_one)
            yield [outcome]
            if outcome.failure is not None:  # what follows a gap would be written twice
                return
        yield self._settle()

    def _append(self, draft: Draft, outcome: Outcome) -> None:
        if self._writer is None:
            self._writer = writers.appender(self._path, self._target, self.latest.iterations)
        self.shared.coerce(draft)
        self._writer.append(draft)
        self._batch.append((draft, outcome))
        self._batch_bytes += stored_bytes(draft)

    def _stream(self, prepared: Prepared, is_urgent: bool) -> Outcome:
        """On its own, so that it can be taken back if the source fails halfway."""

        def write(is_thorough: bool) -> Outcome:
            outcome, draft, *_ = prepared.again() if is_thorough and prepared.again else prepared
            assert draft is not None
            try:
                self._append(draft, outcome)
                (outcome,) = self._settle(is_urgent)
            except (*UNREADABLE, AccessError):
                self._take_back()
                raise
            self.shared.add_draft(draft)
            return outcome

        try:
            return with_second_try(write)
        except (*UNREADABLE, AccessError) as error:
            return not_read(prepared.outcome.number, error)

    def _take_back(self) -> None:
        self._background.wait()
        self._close_writer()
        self._batch, self._batch_bytes, self._index = [], 0, None
        self._series.cut(self.latest, self._numbers)

    def _settle(self, is_urgent: bool = False) -> list[Outcome]:
        if not self._batch or self._writer is None:
            return []
        self._writer.flush()
        digests = self._compare([draft for draft, _ in self._batch]) if self._work.verify else {}
        for _, outcome in self._batch:
            self._numbers.append(outcome.number)
            if outcome.origin is not None:
                values = digests.get(outcome.number, outcome.origin.values)
                self._origins[outcome.number] = outcome.origin._replace(values=values)
        before, batch = self.latest, self._batch
        self.latest = Checkpoint.of(self._path, before.iterations + len(batch))
        self._batch, self._batch_bytes = [], 0
        # The first at once: a job that is killed again and again must still get on.
        is_urgent = is_urgent or not self._recorded.iterations
        origins = None
        if is_urgent or time.monotonic() - self._recorded_at >= _SECONDS_BETWEEN_CHECKPOINTS:
            self._work.state.require_owner(self._target.place)
            origins = self._due_origins()
        self._background.start(partial(self._secure, self.latest, origins))
        if is_urgent or not self._series.is_bp:  # the next batch would change an HDF5 file
            self._background.wait()
        outcomes = [one._replace(problems=one.problems + problems_of(d)) for d, one in batch]
        growth = sum(self.latest.sizes) - sum(before.sizes)
        return [outcomes[0]._replace(bytes_written=growth), *outcomes[1:]]

    def _compare(self, drafts: list[Draft]) -> dict[int, str]:
        """Gives the `values_digest` of each."""
        destination, digests = self._target.place.path, {}
        try:
            references = self._references([draft.number for draft in drafts])
        except (*UNREADABLE, LookupError) as error:
            found = [Difference("broken", f"the copy is unreadable: {error}")]
            raise not_arrived(f"Iteration {drafts[0].number}", destination, found) from error
        for draft, reference in zip(drafts, references, strict=True):
            own = draft.without_shared_part(self._target)
            stored = ReadOnce(StoredIteration(reference, _NOTHING), self._target.small_bytes)
            found = differences(own, stored, self._target, History())
            if found:
                raise not_arrived(f"Iteration {draft.number}", destination, found)
            digests[draft.number] = values_digest(stored.tree(), draft.number)
        if not self._series.is_bp:
            release(self._path)
        return digests

    def _references(self, numbers: list[int]) -> Iterable[StepReference]:
        if not self._series.is_bp:  # listing all of an HDF5 file would take ever longer
            store, root = open_store(self._path), Root({}, _NOTHING)
            groups = [f"/data/{number}" for number in numbers]
            steps: list[Step | None] = []
            while len(steps) < len(groups):
                steps += store.match_groups(groups[len(steps) :], None)
            return [
                StepReference(self._path, number, root, group, (step or store.step(0),))
                for number, group, step in zip(numbers, groups, steps, strict=True)
            ]
        if self._index is None:
            self._index = StoreIndex(open_store(self._path))
        else:
            self._index.refresh()
        index = self._index
        rows = in_batches(partial(index.match, attributes=True), numbers, len(numbers))
        return [matched or index.reference(number) for number, matched in rows]

    def _secure(self, latest: Checkpoint, origins: dict[int, Origin] | None) -> None:
        """Hash what is written, and record a checkpoint if it comes with its `origins`."""
        for data in self.data_hashes:
            data.read_up_to(latest.sizes[-1])
        if origins is not None:
            self._series.add_checkpoint(latest, origins)

    def _due_origins(self) -> dict[int, Origin] | None:
        """Those for a checkpoint at `latest`, unless that has one."""
        origins = self._origins if self.latest != self._recorded else None
        self._origins, self._recorded, self._recorded_at = {}, self.latest, time.monotonic()
        return origins

    def _record(self) -> None:
        self._background.wait()
        if (origins := self._due_origins()) is not None:
            self._series.add_checkpoint(self.latest, origins)

    def _close_writer(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()

    def close(self) -> None:
        """Also after an error or Ctrl-C, what was compared is kept."""
        try:
            self._close_writer()
        except BaseException:
            with suppress(OSError):
                self._record()
            raise
        self._record()
