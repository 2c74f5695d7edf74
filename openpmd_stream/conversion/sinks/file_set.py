"""A copy with a file for each iteration. A name that matches its pattern is always whole."""

import functools
import itertools
import os
import shutil
import tempfile
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field

from ...core.loader import Loader
from ...core.view import View
from ...errors import UNREADABLE, AccessError, Error
from ...index.member import require_whole_member
from ...index.pattern import Pattern
from ...index.recipe import Recipe
from ...index.removal import removable_members, require_member
from ...parallel import ordered_map
from ...parallel.request_cap import is_helper
from ...problems import ProblemLog, name_iterations
from ...sources.ahead import map_ahead
from ...sources.waiting import Pace
from ...storage.detect import release
from .. import durable, writers
from ..allowance import Allowance, most_at_once, room_for
from ..compare import History, differences
from ..options import Target
from ..outcome import Outcome, not_arrived, not_read, problems_of, write_error
from ..recipes import fetched_in_helper, portable_recipes
from ..state import State
from ..stored import StoredFile
from .base import Sink, Work

_BATCH_BYTES = 128 << 20
_LARGEST_BATCH = 32


class FileSet(Sink):
    def __init__(self, target: Target, pattern: Pattern, shard: tuple[int, int] | None) -> None:
        super().__init__(target, shard)
        self._pattern = pattern

    def paths(self) -> list[str]:
        return [os.path.join(self._pattern.folder, name) for name in self._pattern.existing()]

    def removable_paths(self) -> list[str]:
        return removable_members(self._pattern)

    def numbers(self) -> set[int]:
        return set(self._pattern.existing().values())

    def whole_numbers(self) -> set[int]:
        numbers = sorted(self.numbers())
        return set(itertools.compress(numbers, [*map_ahead(self._is_whole, numbers, most_at_once)]))

    def _is_whole(self, number: int) -> bool:
        path = self._pattern.member_path(number)
        try:
            require_whole_member(path, number)
        except UNREADABLE:
            return False
        finally:
            release(path)
        return True

    def misnamed(self) -> dict[int, str]:
        existing = self._pattern.existing().items()
        return {n: name for name, n in existing if name != self._pattern.member_name(n)}

    def clash(self, mine: set[int] | None) -> str | None:
        clashing = self.numbers() if mine is None else self.numbers() & mine
        return f"exists already, with {name_iterations(sorted(clashing))}" if clashing else None

    def make_way(self, view: View, numbers: list[int]) -> list[int]:
        for number in sorted(self.numbers().intersection(numbers)):
            require_member(self._pattern, self._pattern.member_name(number), number)
        return numbers

    def write(self, work: Work) -> Generator[list[Outcome], None, None]:
        # Enough batches for every worker, and for the progress to move.
        fitting = min(_BATCH_BYTES // max(work.typical_bytes, 1), _LARGEST_BATCH)
        size = max(1, min(fitting, (work.total or 0) // (8 * work.workers.number)))
        recipes = portable_recipes(work.view, work.numbers, work.workers)
        batches = iter(lambda: list(itertools.islice(recipes, size)), [])
        copier = _Copier(self.target, self._pattern, self.scratch_prefix, work.verify, work.state)
        return ordered_map(copier, batches, work.workers)

    def read_back(self, number: int) -> StoredFile:
        return StoredFile(self._pattern.member_path(number))

    def remedy_for_damage(self, number: int) -> str:
        return f"remove {self._pattern.member_name(number)} and resume"

    def _paths_to_write(self, view: View) -> Iterable[str]:
        return map(self._pattern.member_path, view.catalog.numbers)


@dataclass
class _Copier:
    """Writes in a hidden folder, verifies, syncs, and only then renames into place."""

    target: Target
    pattern: Pattern
    scratch_prefix: str
    verify: bool
    state: State
    pace: Pace = field(default_factory=Pace)

    def __call__(self, recipes: list[Recipe]) -> list[Outcome]:
        pattern, scratch = self.pattern, None
        try:
            scratch = tempfile.mkdtemp(prefix=self.scratch_prefix, dir=pattern.folder)
            write = functools.partial(self._write, scratch, Allowance(self.target.memory))
            written = map_ahead(write, recipes, most_at_once, writes=True, pace=self.pace)
            with closing(written):
                outcomes = list(written)
            # Syncing a batch takes one commit of the file system's journal, not one for each file.
            for outcome in outcomes:
                if outcome.read and not outcome.is_synced:
                    durable.sync_all(os.path.join(scratch, pattern.member_name(outcome.number)))
            names = [pattern.member_name(outcome.number) for outcome in outcomes if outcome.read]
            self.state.require_owner(pattern)
            durable.publish(scratch, names, pattern.folder, self.pace)
        except Error:
            raise
        except Exception as error:  # each library has its own kinds
            self.state.require_owner(pattern)  # another job would have removed our files
            raise write_error(pattern.path, error) from error
        finally:
            if scratch:
                release(scratch)
                shutil.rmtree(scratch, ignore_errors=True)
        return outcomes

    def _write(self, scratch: str, allowance: Allowance, recipe: Recipe) -> Outcome:
        path = os.path.join(scratch, self.pattern.member_name(recipe.number))
        log, writer = ProblemLog(self.state.source, quiet=True), writers.choose_writer(self.target)
        try:
            with fetched_in_helper(recipe):
                draft = writers.prepare(Loader(recipe, log), self.target, writer)
            for array in draft.arrays.values():
                array.require_bytes()
            with room_for(draft, allowance):
                writers.write(draft, path, self.target, writer)
                stored = StoredFile(path)
                found = differences(draft, stored, self.target, History()) if self.verify else []
        except (*UNREADABLE, AccessError) as error:
            durable.remove(path)
            return not_read(recipe.number, error)
        if found:
            raise not_arrived(f"Iteration {recipe.number}", self.pattern.path, found)
        syncs_now = is_helper()  # the other helpers go on meanwhile
        size = durable.sync_all(path) if syncs_now else durable.start_writeback(path)
        problems = problems_of(draft, log)
        return Outcome(recipe.number, True, problems, bytes_written=size, is_synced=syncs_now)
