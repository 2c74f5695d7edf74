"""A copy with a file for each iteration. A name that matches its pattern is always whole."""

import functools
import itertools
import os
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field

from ...core.loader import Loader
from ...core.view import View
from ...errors import UNREADABLE, AccessError, Error
from ...index.member import require_whole_member
from ...index.pattern import Pattern
from ...index.reference import Reference
from ...index.removal import removable_members, require_member
from ...parallel import ordered_map
from ...parallel.workers import is_helper
from ...problems import ProblemLog, name_iterations
from ...sources.ahead import map_ahead
from ...sources.latency import LatencyMonitor
from ...storage.detect import release
from .. import durable, writers
from ..checksums import ChecksumFiles, Hashes, agree, hashes_of
from ..compare import Difference, History, differences
from ..draft import Draft, MemoryBudget, most_at_once, portable_references, room_for
from ..options import Target
from ..outcome import (
    Outcome,
    checksums_of,
    not_arrived,
    not_read,
    origin_of,
    problems_of,
    write_error,
)
from ..salvage import with_second_try
from ..state import State
from ..stored import StoredFile
from .base import Sink, Work

_BATCH_BYTES = 128 << 20
_LARGEST_BATCH = 32
# The checksum file is written whole, so a long one waits for this many times what that takes.
_SECONDS_BETWEEN_MERGES, _PAUSE_TO_MERGE = 2.0, 50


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
        references = portable_references(work.view, work.numbers, work.workers)
        batches = iter(lambda: list(itertools.islice(references, size)), [])
        files = self.checksum_files
        copier = _Copier(
            self.target, self._pattern, self.scratch_prefix, files, work.verify, work.state
        )
        due = time.monotonic()
        try:
            with closing(ordered_map(copier, batches, work.workers)) as results:
                for outcomes in results:
                    if (started := time.monotonic()) >= due:
                        files.merge(is_writing=True)
                        pause = _PAUSE_TO_MERGE * (time.monotonic() - started)
                        due = started + max(_SECONDS_BETWEEN_MERGES, pause)
                    yield outcomes
        finally:
            self._forget()

    def read_back(self, number: int) -> StoredFile:
        return StoredFile(self._pattern.member_path(number))

    def has_changed(self, number: int, hashes: Hashes, values: str) -> bool | None:
        known = self.checksums().members.get(self._pattern.member_name(number))
        return None if known is None else not agree(known, hashes)

    def listed_numbers(self) -> set[int]:
        numbers = map(self._pattern.number_in, self.checksums().members)
        return {number for number in numbers if number is not None}

    def unproven(self) -> set[int]:
        return self.numbers() - (self.listed_numbers() & self.checksums().origins.keys())

    def vouch_for(self, equal: Iterable[Outcome]) -> None:
        known, unproven = self.checksums().origins, self.unproven()
        new = [
            one for one in equal if one.number in unproven or one.origin != known.get(one.number)
        ]
        if new:
            self.checksum_files.add(checksums_of(new))
            self._forget()

    def remedy_for_difference(self, number: int) -> str:
        name = self._pattern.member_name(number)
        return f" Or move {name} to a safe place, and resume to copy what the source has now."

    def _paths_to_write(self, view: View) -> Iterable[str]:
        return map(self._pattern.member_path, view.index.numbers)


@dataclass
class _Copier:
    """Writes in a hidden folder, verifies, syncs, and only then renames into place."""

    target: Target
    pattern: Pattern
    scratch_prefix: str
    checksum_files: ChecksumFiles
    verify: bool
    state: State
    latency_monitor: LatencyMonitor = field(default_factory=LatencyMonitor)

    def __call__(self, references: list[Reference]) -> list[Outcome]:
        try:
            with durable.scratch_folder(self.pattern.folder, self.scratch_prefix) as scratch:
                return self._copy(references, scratch)
        except Error:
            raise
        except Exception as error:  # each library has its own kinds
            self.state.require_owner(self.pattern)  # another job would have removed our files
            raise write_error(self.pattern.path, error) from error

    def _copy(self, references: list[Reference], scratch: str) -> list[Outcome]:
        pattern = self.pattern
        write = functools.partial(self._write, scratch, MemoryBudget(self.target.memory))
        with closing(
            map_ahead(write, references, most_at_once, True, self.latency_monitor)
        ) as results:
            outcomes = list(results)
        written = {pattern.member_name(one.number): one for one in outcomes if one.read}
        # Syncing a batch takes one commit of the file system's journal, not one for each file.
        for name, outcome in written.items():
            if not outcome.is_synced:
                durable.sync_all(os.path.join(scratch, name))
        self.state.require_owner(pattern)
        if written:
            note = self.checksum_files.write_note(scratch, checksums_of(written.values()))
            durable.publish(scratch, written, pattern.folder, self.latency_monitor)
            self.checksum_files.confirm(note)
        return outcomes

    def _write(self, scratch: str, budget: MemoryBudget, reference: Reference) -> Outcome:
        path = os.path.join(scratch, self.pattern.member_name(reference.number))
        log, writer = ProblemLog(self.state.source, quiet=True), writers.choose_writer(self.target)
        loader = Loader(reference, log)

        def write(is_thorough: bool) -> tuple[Draft, list[Difference]]:
            if is_thorough:
                durable.remove(path)
            draft = writers.prepare(loader, self.target, writer, is_thorough)
            with room_for(draft, budget):
                writers.write(draft, path, self.target)
                stored = StoredFile(path)
                return draft, differences(
                    draft, stored, self.target, History()
                ) if self.verify else []

        try:
            draft, found = with_second_try(write)
        except (*UNREADABLE, AccessError) as error:
            durable.remove(path)
            return not_read(reference.number, error)
        if found:
            raise not_arrived(f"Iteration {reference.number}", self.pattern.path, found)
        hashes = hashes_of(path)
        syncs_now = is_helper()  # the other helpers go on meanwhile
        size = durable.sync_all(path) if syncs_now else durable.start_writeback(path)
        return Outcome(
            reference.number,
            True,
            problems_of(draft, log),
            bytes_written=size,
            is_synced=syncs_now,
            origin=origin_of(loader),
            hashes=hashes,
        )
