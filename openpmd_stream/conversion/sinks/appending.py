"""Add iterations to an unfinished one-file copy: write some, read them back, note the place."""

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
from ..compare import Difference, History, differences
from ..draft import Draft, stored_bytes
from ..held import Held
from ..options import Target
from ..outcome import Outcome, not_arrived, not_read, problems_of
from ..stored import StoredIteration
from .base import Work
from .checkpoints import Checkpoint, add_checkpoint, cut_back
from .preparing import Prepared

_LARGEST_BATCH = 128
# A checkpoint takes several syncs. A kill loses about this much work.
_SECONDS_BETWEEN_CHECKPOINTS = 0.5
_NOTHING = Tree({}, {})


class Appending:
    """`journal` is None for HDF5, which has no checkpoints. `held` is of what precedes `start`."""

    def __init__(
        self, path: str, journal: str | None, target: Target, start: Checkpoint, held: Held,
        work: Work,
    ) -> None:  # fmt: skip
        self._path, self._journal, self._target, self._work = path, journal, target, work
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
        for outcome, draft, is_in_memory in drafts:
            if draft is not None and is_in_memory:
                self._append(draft, outcome)
                self.held.add_draft(draft)
                is_full = self._batch_bytes >= self._target.piece_cells(1) // 2
                if one_by_one or is_full or len(self._batch) >= _LARGEST_BATCH:
                    yield self._settle()
                continue
            yield self._settle()
            if draft is not None:
                outcome = self._stream(draft, outcome)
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

    def _stream(self, draft: Draft, outcome: Outcome) -> Outcome:
        """On its own, so that it can be taken back if the source fails halfway."""
        try:
            self._append(draft, outcome)
            (outcome,) = self._settle()
        except (*UNREADABLE, AccessError) as error:
            self._take_back(draft.number)
            return not_read(draft.number, error)
        self.held.add_draft(draft)
        return outcome

    def _take_back(self, number: int) -> None:
        self._close_writer()
        self._batch, self._batch_bytes, self._catalog = [], 0, None
        if self._journal is not None or not self.latest.iterations:
            cut_back(self._path, self.latest)
        else:
            from ..writers.hdf5_groups import remove_iteration

            release(self._path)
            remove_iteration(self._path, number)

    def _settle(self) -> list[Outcome]:
        if not self._batch or self._writer is None:
            return []
        self._writer.flush()
        if self._work.verify:
            self._compare([draft for draft, _ in self._batch])
        before, batch = self.latest, self._batch
        self.latest = Checkpoint.of(self._path, before.iterations + len(batch))
        self._batch, self._batch_bytes = [], 0
        # The first at once: a job that is killed again and again must still get on.
        is_due = time.monotonic() - self._recorded_at >= _SECONDS_BETWEEN_CHECKPOINTS
        if is_due or not self._recorded.iterations:
            self._work.state.require_owner(self._target.place)
            self._record()
        outcomes = [one._replace(problems=one.problems + problems_of(d)) for d, one in batch]
        growth = sum(self.latest.sizes) - sum(before.sizes)
        return [outcomes[0]._replace(bytes_written=growth), *outcomes[1:]]

    def _compare(self, drafts: list[Draft]) -> None:
        destination = self._target.place.path
        try:
            recipes = self._recipes([draft.number for draft in drafts])
        except (*UNREADABLE, LookupError) as error:
            found = [Difference("broken", f"the copy is unreadable: {error}")]
            raise not_arrived(f"Iteration {drafts[0].number}", destination, found) from error
        for draft, recipe in zip(drafts, recipes, strict=True):
            own = draft.without_shared_part(self._target)
            found = differences(own, StoredIteration(recipe, _NOTHING), self._target, History())
            if found:
                raise not_arrived(f"Iteration {draft.number}", destination, found)
        if self._journal is None:
            release(self._path)

    def _recipes(self, numbers: list[int]) -> Iterable[StepRecipe]:
        if self._journal is None:  # listing all of an HDF5 file would take ever longer
            steps, root = (open_store(self._path).step(0),), Root({}, _NOTHING)
            return [StepRecipe(self._path, n, root, f"/data/{n}", steps) for n in numbers]
        if self._catalog is None:
            self._catalog = StoreCatalog(open_store(self._path))
        else:
            self._catalog.refresh()
        return list(map(self._catalog.recipe, numbers))

    def _record(self) -> None:
        if self._journal is not None and self.latest != self._recorded:
            add_checkpoint(self._journal, self._path, self.latest)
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
