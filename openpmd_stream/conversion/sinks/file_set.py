"""A copy with a file for each iteration. A name that matches its pattern is always whole."""

import functools
import hashlib
import itertools
import os
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...core.loader import Loader
from ...core.view import View
from ...errors import UNREADABLE, AccessError, Error
from ...index.member import MemberLayouts, require_whole_member
from ...index.pattern import Pattern
from ...index.reference import Reference
from ...index.removal import removable_members, require_member
from ...parallel import ordered_map
from ...parallel.threads import Background
from ...parallel.workers import is_helper
from ...problems import ProblemLog, name_iterations
from ...sources.ahead import map_ahead
from ...sources.latency import LatencyMonitor
from ...sources.paths import files_of, names_in
from ...storage.detect import release
from .. import durable, writers
from ..checksums import ChecksumFiles, Hashes, agree
from ..compare import History, differences
from ..draft import (
    Draft,
    MemoryBudget,
    in_memory,
    most_at_once,
    portable_references,
    room_for,
    stored_bytes,
)
from ..options import Target
from ..outcome import Outcome, checksums_of, not_arrived, not_read, origin_of, problems_of
from ..salvage import with_second_try
from ..state import State
from ..stored import ReadOnce, StoredFile, files_with_layouts
from .base import Sink, Work, writing

_BATCH_BYTES = 128 << 20
_LARGEST_BATCH = 128
_LEAST_LOCAL_BYTES = 1 << 30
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
        references = portable_references(work.view, work.numbers, work.workers, work.total is None)
        batches = iter(lambda: list(itertools.islice(references, size)), [])
        files = self.checksum_files
        layouts = MemberLayouts(self.target.format == "hdf5")
        copier = _Copier(
            self.target, self._pattern, self.scratch_prefix, files, work.verify, work.state, layouts
        )
        if work.workers.inline and work.total is not None:
            results = copier.overlapping(batches)
        else:
            results = ordered_map(copier, batches, work.workers)
        due = time.monotonic()
        try:
            with closing(references), closing(results):
                for outcomes in results:
                    if (started := time.monotonic()) >= due:
                        files.merge(is_writing=True)
                        pause = _PAUSE_TO_MERGE * (time.monotonic() - started)
                        due = started + max(_SECONDS_BETWEEN_MERGES, pause)
                    yield outcomes
        finally:
            self._forget()
            copier.remove_local_leftovers()

    def read_back(self, number: int) -> StoredFile:
        return StoredFile(self._pattern.member_path(number))

    def has_changed(self, number: int, hashes: Hashes, values: str) -> bool | None:
        known = self.checksums().members.get(self._pattern.member_name(number))
        return None if known is None else not agree(known, hashes)

    def listed_numbers(self) -> set[int]:
        numbers = map(self._pattern.number_in, self.listed_members())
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


class _Batch(ExitStack):
    """Files that lie in a hidden folder, which is removed on leaving."""

    def __init__(self, pattern: Pattern, scratch_prefix: str, are_folders: bool) -> None:
        super().__init__()
        self._are_folders, self._unsynced = are_folders, list[tuple[str, bool]]()
        self.folder = self.enter_context(durable.scratch_folder(pattern.folder, scratch_prefix))
        self._pattern, self.outcomes = pattern, list[Outcome]()

    def path_of(self, number: int) -> str:
        return os.path.join(self.folder, self._pattern.member_name(number))

    def hashed(self, outcome: Outcome, syncs_now: bool) -> Outcome:
        """Each file is opened once for its hash, and for sending it to the disk."""
        name, hashes, size = self._pattern.member_name(outcome.number), {}, 0
        inside = sorted(names_in(self.path_of(outcome.number))) if self._are_folders else []
        for file in [f"{name}/{one}" for one in inside] or [name]:
            path, digest = os.path.join(self.folder, file), hashlib.sha256()
            size += durable.read_and_flush(path, digest.update, syncs_now)
            hashes[file] = digest.hexdigest()
            self._unsynced += [] if syncs_now else [(path, False)]
        if inside and syncs_now:
            durable.sync(self.path_of(outcome.number), is_folder=True)
        elif inside:
            self._unsynced.append((self.path_of(outcome.number), True))
        return outcome._replace(hashes=hashes, bytes_written=size)

    def sync(self) -> None:
        """Hash and sync those for which that is not done yet."""
        self.outcomes = [
            self.hashed(one, syncs_now=False) if one.read and one.hashes is None else one
            for one in self.outcomes
        ]
        # Syncing a batch takes one commit of the file system's journal, not one for each file.
        for path, is_folder in self._unsynced:
            durable.sync(path, is_folder)


@dataclass
class _Copier:
    """Writes in a hidden folder, verifies, syncs, and only then renames into place."""

    target: Target
    pattern: Pattern
    scratch_prefix: str
    checksum_files: ChecksumFiles
    verify: bool
    state: State
    layouts: MemberLayouts
    latency_monitor: LatencyMonitor = field(default_factory=LatencyMonitor)

    def __call__(self, references: list[Reference]) -> list[Outcome]:
        with self._writing(), self._write_all(references) as batch:
            batch.sync()
            return self._publish(batch)

    def overlapping(
        self, batches: Iterable[list[Reference]]
    ) -> Generator[list[Outcome], None, None]:
        """The same for each. A helper hashes and syncs one batch while the next is written."""
        background, waiting = Background(), deque[_Batch]()

        def publish_oldest() -> list[Outcome]:
            with self._writing(), waiting.popleft() as batch:
                background.wait()
                if waiting:
                    background.start(waiting[0].sync)
                return self._publish(batch)

        try:
            for references in batches:
                try:
                    with self._writing():
                        waiting.append(self._write_all(references))
                except BaseException:
                    with suppress(Error):  # the first error says more
                        if waiting:
                            publish_oldest()
                    raise
                if len(waiting) > 1:
                    yield publish_oldest()
                else:
                    with self._writing():
                        background.start(waiting[0].sync)
            while waiting:
                yield publish_oldest()
        finally:
            with ExitStack() as stack, suppress(Error, OSError):
                for batch in waiting:
                    stack.enter_context(batch)
                background.wait()

    def _write_all(self, references: list[Reference]) -> _Batch:
        with ExitStack() as stack:
            are_folders = self.target.format != "hdf5"
            batch = stack.enter_context(_Batch(self.pattern, self.scratch_prefix, are_folders))
            write = functools.partial(self._write, batch, MemoryBudget(self.target.memory))
            ahead = map_ahead(write, references, most_at_once, True, self.latency_monitor)
            waiting, size = list[Draft](), 0
            with closing(ahead):
                for outcome, unverified in ahead:
                    batch.outcomes.append(outcome)
                    waiting += unverified
                    size += sum(map(stored_bytes, unverified))
                    if size > self.target.small_bytes:
                        self._verify(batch, waiting)
                        waiting, size = [], 0
            self._verify(batch, waiting)
            stack.pop_all()
        return batch

    def _writing(self) -> AbstractContextManager[None]:
        return writing(self.state, self.pattern)

    def _publish(self, batch: _Batch) -> list[Outcome]:
        pattern, written = self.pattern, [one for one in batch.outcomes if one.read]
        self.state.require_owner(pattern)
        if written:
            note = self.checksum_files.write_note(batch.folder, checksums_of(written))
            names = [pattern.member_name(one.number) for one in written]
            durable.publish(batch.folder, names, pattern.folder, self.latency_monitor)
            self.checksum_files.confirm(note)
        return batch.outcomes

    def _write(
        self, batch: _Batch, budget: MemoryBudget, reference: Reference
    ) -> tuple[Outcome, list[Draft]]:
        """With its draft, if that is held in memory to be read back together with others."""
        path = batch.path_of(reference.number)
        log, writer = ProblemLog(self.state.source, quiet=True), writers.choose_writer(self.target)
        loader, waiting = Loader(reference, log), list[Draft]()

        def write(is_thorough: bool) -> Draft:
            if is_thorough:
                durable.remove(path)
            draft = writers.prepare(loader, self.target, writer, is_thorough)
            with room_for(draft, budget):
                held = in_memory(draft.arrays, self.target.small_bytes)
                draft.arrays.update(held or {})
                if held is not None and is_helper() and _has_local_room():
                    self._write_by_way_of_local_disk(draft, path)
                else:
                    writers.write(draft, path, self.target)
                if held is None or is_helper():
                    self._verify(batch, [draft])
                else:
                    waiting.append(draft)
            return draft

        try:
            draft = with_second_try(write)
        except (*UNREADABLE, AccessError) as error:
            durable.remove(path)
            return not_read(reference.number, error), []
        outcome = Outcome(
            reference.number, True, problems_of(draft, log), origin=origin_of(loader, draft)
        )
        # On a slow file system, the other helpers go on meanwhile.
        return batch.hashed(outcome, syncs_now=True) if is_helper() else outcome, waiting

    @property
    def _local_prefix(self) -> str:
        """Of this job's temporary folders, and of those of a killed one that it goes on with."""
        return f"openpmd-stream-{self.state.token}{self.scratch_prefix}"

    def _write_by_way_of_local_disk(self, draft: Draft, path: str) -> None:
        """The libraries hold Python's lock while they wait, so helpers could overlap nothing."""
        with tempfile.TemporaryDirectory(prefix=self._local_prefix) as folder:
            local = os.path.join(folder, os.path.basename(path))
            writers.write(draft, local, self.target)
            if self.target.format != "hdf5":
                os.mkdir(path)
            for file in files_of(local):
                Path(path + file.removeprefix(local)).write_bytes(Path(file).read_bytes())

    def remove_local_leftovers(self) -> None:
        with suppress(Error, OSError):
            for name in names_in(folder := tempfile.gettempdir()):
                if name.startswith(self._local_prefix):
                    durable.remove(os.path.join(folder, name))

    def _verify(self, batch: _Batch, drafts: list[Draft]) -> None:
        if not self.verify:
            return
        paths = {draft.number: batch.path_of(draft.number) for draft in drafts}
        for draft, file in zip(drafts, files_with_layouts(paths, self.layouts), strict=True):
            stored = ReadOnce(file, self.target.small_bytes)
            if found := differences(draft, stored, self.target, History()):
                raise not_arrived(f"Iteration {draft.number}", self.pattern.path, found)


@functools.cache
def _has_local_room() -> bool:
    with suppress(OSError):
        return shutil.disk_usage(tempfile.gettempdir()).free > _LEAST_LOCAL_BYTES
    return False
