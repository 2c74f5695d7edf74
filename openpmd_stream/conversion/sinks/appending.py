"""Add iterations to an unfinished one-file copy: write some, read them back, note the place."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...errors import UNREADABLE, AccessError
from ...index.recipe import StepRecipe
from ...index.store_catalog import StoreCatalog
from ...standard.root import Root
from ...storage.base import Tree
from ...storage.detect import open_store, release
from .. import writers
from ..checksums import FileHash, Origin, values_digest
from ..compare import Difference, History, differences
from ..draft import Draft, stored_bytes
from ..held import Held
from ..options import Target
from ..outcome import Outcome, not_arrived, not_read, problems_of
from ..stored import ReadOnce, StoredIteration
from .base import Work
from .checkpoints import Checkpoint, Unfinished
from .preparing import Prepared

_LARGEST_BATCH = 128
# A checkpoint takes several syncs. A kill loses about this much work.
_SECONDS_BETWEEN_CHECKPOINTS = 0.5
_NOTHING = Tree({}, {})


class Appending:
    """`numbers` and `held` are of what precedes `start`."""

    def __init__(
        self, series: Unfinished, target: Target, start: Checkpoint, numbers: list[int], held: Held,
        work: Work,
    ) -> None:  # fmt: skip
        self._series, self._path, self._target, self._work = series, series.path, target, work
        self._numbers = list(numbers)
        # Those of the iterations since the last checkpoint.
        self._origins: dict[int, Origin] = {}
        # Nearly all of a BP5 copy is hashed as it grows, while the system still has it in memory.
        self.data_hashes = [FileHash(os.path.join(self._path, "data.0"))] if series.is_bp else []
        self.held = held
        # Up to where all is compared, and up to where the journal says so.
        self.latest = self._recorded = start
        self._recorded_at = time.monotonic()
        self._writer: writers.Appender | None = None
        self._catalog: StoreCatalog | None = None
        # Written, and not yet compared.
        self._batch: list[tuple[Draft, Outcome]] = []
        self._batch_bytes = 0

    def take(self, drafts: Iterable[Prepared], one_by_one: bool) -> Iterator[list[Outcome]]:
        """While a run is followed, its files may be deleted as soon as they are reported."""
        for outcome, draft, is_in_memory in drafts:
            if draft is not None and is_in_memory:
                self._append(draft, outcome)
                self.held.add_draft(draft)
                is_full = self._batch_bytes >= self._target.piece_cells(1) // 2
                if one_by_one or is_full or len(self._batch) >= _LARGEST_BATCH:
                    yield self._settle(is_urgent=one_by_one)
                continue
            yield self._settle()
            if draft is not None:
                outcome = self._stream(draft, outcome, one_by_one)
            yield [outcome]
            if outcome.failure is not None:  # what follows a gap would be written twice
                return
        yield self._settle()

    def _append(self, draft: Draft, outcome: Outcome) -> None:
        if self._writer is None:
            self._writer = writers.appender(self._path, self._target, self.latest.iterations)
        self.held.fit(draft)
        self._writer.append(draft)
        self._batch.append((draft, outcome))
        self._batch_bytes += stored_bytes(draft)

    def _stream(self, draft: Draft, outcome: Outcome, is_urgent: bool) -> Outcome:
        """On its own, so that it can be taken back if the source fails halfway."""
        try:
            self._append(draft, outcome)
            (outcome,) = self._settle(is_urgent)
        except (*UNREADABLE, AccessError) as error:
            self._take_back()
            return not_read(draft.number, error)
        self.held.add_draft(draft)
        return outcome

    def _take_back(self) -> None:
        self._close_writer()
        self._batch, self._batch_bytes, self._catalog = [], 0, None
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
        for data in self.data_hashes:
            data.read_up_to(self.latest.sizes[-1])
        # The first at once: a job that is killed again and again must still get on.
        is_due = time.monotonic() - self._recorded_at >= _SECONDS_BETWEEN_CHECKPOINTS
        if is_urgent or is_due or not self._recorded.iterations:
            self._work.state.require_owner(self._target.place)
            self._record()
        outcomes = [one._replace(problems=one.problems + problems_of(d)) for d, one in batch]
        growth = sum(self.latest.sizes) - sum(before.sizes)
        return [outcomes[0]._replace(bytes_written=growth), *outcomes[1:]]

    def _compare(self, drafts: list[Draft]) -> dict[int, str]:
        """Gives the `values_digest` of each."""
        destination, digests = self._target.place.path, {}
        try:
            recipes = self._recipes([draft.number for draft in drafts])
        except (*UNREADABLE, LookupError) as error:
            found = [Difference("broken", f"the copy is unreadable: {error}")]
            raise not_arrived(f"Iteration {drafts[0].number}", destination, found) from error
        for draft, recipe in zip(drafts, recipes, strict=True):
            own = draft.without_shared_part(self._target)
            stored = ReadOnce(StoredIteration(recipe, _NOTHING))
            found = differences(own, stored, self._target, History())
            if found:
                raise not_arrived(f"Iteration {draft.number}", destination, found)
            digests[draft.number] = values_digest(stored.tree(), draft.number)
        if not self._series.is_bp:
            release(self._path)
        return digests

    def _recipes(self, numbers: list[int]) -> Iterable[StepRecipe]:
        if not self._series.is_bp:  # listing all of an HDF5 file would take ever longer
            steps, root = (open_store(self._path).step(0),), Root({}, _NOTHING)
            return [StepRecipe(self._path, n, root, f"/data/{n}", steps) for n in numbers]
        if self._catalog is None:
            self._catalog = StoreCatalog(open_store(self._path))
        else:
            self._catalog.refresh()
        return list(map(self._catalog.recipe, numbers))

    def _record(self) -> None:
        if self.latest != self._recorded:
            self._series.add_checkpoint(self.latest, self._origins)
            self._origins = {}
        self._recorded, self._recorded_at = self.latest, time.monotonic()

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
