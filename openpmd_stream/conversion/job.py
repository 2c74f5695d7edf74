"""One run of the converter, from its checks to its report."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Self

from ..core.view import View
from ..errors import AccessError, ArgumentError, DestinationError, Error, ReplacedError, WriteError
from ..index.recipe import Recipe
from ..parallel import Progress, Workers, ordered_map
from ..problems import name_iterations
from ..sizes import format_size
from ..sources.ahead import map_ahead
from ..sources.paths import files_of
from . import lock, plan
from .accounting import account_for
from .destination import Destination
from .failed_reads import FailedReads
from .member import Copier, Outcome, portable_recipes, write_error
from .options import PathFilter, Settings, Target
from .report import Report
from .resume import EarlierFiles, whole_members
from .state import SourceFiles, State
from .survey import Survey

_BATCH_BYTES = 128 << 20
_LARGEST_BATCH = 32


class Job:
    """A context, within which the job holds its destination."""

    def __init__(self, view: View, target: Target, settings: Settings) -> None:
        self.view, self.target, self._settings = view, target, settings
        self._destination = Destination(target.pattern, settings.shard)
        self._state = State.of(view, target)
        self._started = time.monotonic()
        self._held = ExitStack()
        self._wipe, self._batch = False, 1
        self._pending: list[int] = []
        self._failed_reads = FailedReads(target.pattern.path)
        # The iterations that have a file, that have a good one, and that this job has compared.
        self._existing: set[int] = set()
        self.done: set[int] = set()
        self._compared: set[int] = set()
        self.report = Report(view.path, target.pattern.path)

    def __enter__(self) -> Self:
        settings = self._settings
        if settings.overwrite and (settings.resume or settings.shard):
            raise ArgumentError(
                "--overwrite cannot go with --resume or --shard, since it removes what those rely "
                "on. Remove the old copy first, or choose another destination."
            )
        self.view.catalog.look_closer()
        self._destination.refuse_if_source(self.view, removing=settings.overwrite)
        plan.require_matching_globs(self.view, self.target)
        if self._may_be_complete() and not settings.following:
            self.view = replace(self.view, catalog=self.view.catalog.from_source_alone())
        self._survey = Survey(self.view.catalog, thorough=self._may_be_complete())
        if not settings.dry_run:
            try:
                self._held.enter_context(lock.claim(self.target.pattern, settings.shard))
            except Error:
                raise
            except OSError as error:
                raise write_error(self.report.destination, error) from error
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def prepare(self) -> None:
        """Raise unless the job may go ahead. Then clear and mark the destination."""
        settings = self._settings
        self._check_destination()
        numbers = self._readable(n for n in self._mine() if n not in self.done)
        if not (numbers or self.done or settings.shard or settings.following):
            self.view.require_iterations()
        self._measure(numbers)
        if settings.dry_run:
            self.report.dry_run, self.report.converted = True, numbers
            self.report.rewritten = sorted(self._existing.intersection(numbers))
        else:
            self._begin()
            self._pending = numbers

    def copy_pending(self) -> None:
        """Copy what the source held when the job was prepared."""
        settings = self._settings
        self.copy(self._pending, len(self._pending), settings.workers, settings.progress)
        # Only then may this job call the source fully copied, and so invite deleting it.
        if self._may_be_complete() and not settings.following:
            self._rewrite_outdated(self.done - self._compared)

    def compare_again(self) -> None:
        """At the end of a run that was followed: its writer may have gone back to earlier files."""
        self._survey = Survey(self.view.catalog, thorough=self._may_be_complete())
        self._rewrite_outdated(self.done)

    def _may_be_complete(self) -> bool:
        settings = self._settings
        partial = settings.shard or self.view.selections or self.target.paths != PathFilter()
        if partial or settings.dry_run or not settings.verify:
            return False
        catalog = self.view.catalog
        return catalog.encoding == "file" or catalog.writer_closed

    def _mine(self) -> list[int]:
        part, parts = self._settings.shard or (0, 1)
        # Shard 1 starts with the first output.
        return list(self.view.numbers[(part - 1) % parts :: parts])

    def _readable(self, numbers: Iterable[int]) -> list[int]:
        def attempt(number: int) -> int:
            if self.view.catalog.may_look_ahead(number):
                with suppress(AccessError):  # it is tried again below
                    self.view.catalog.fault(number)
            return number

        readable: list[int] = []
        with closing(map_ahead(attempt, numbers, self.view.catalog.most_open_at_once)) as looked_at:
            for number in looked_at:
                try:
                    readable += self.view.readable([number])
                except AccessError as error:
                    self._failed_reads.note(number, error)
        return readable

    def _check_destination(self) -> None:
        destination, settings = self._destination, self._settings
        existing = set(destination.members().values())
        if settings.overwrite:
            self._wipe = bool(destination.removable_members())
            return
        clashing = existing.intersection(self._mine()) if settings.shard else existing
        if clashing and not settings.resume:
            raise destination.refusal(
                f"exists already, with {name_iterations(sorted(clashing))}. "
                "Use --resume (resume=True) to continue it."
            )
        whole = whole_members(self.view, destination, self._state)
        stored = destination.state() if existing else None
        if stored is not None and stored.overwriting:
            if settings.shard:
                raise DestinationError(
                    f"{self.report.destination} was being overwritten. Resume it without --shard."
                )
            self._wipe = bool(destination.removable_members())
        elif stored is not None:
            earlier = self._earlier_files(stored)
            outdated = earlier.outdated_at_start(self._readable(sorted(whole)), set(self._mine()))
            self._existing, self.done, self._compared = existing, whole - outdated, earlier.equal
            destination.require_replaceable(existing.intersection(self._mine()) - self.done)
            self._state = self._state.continuing(stored)

    def _earlier_files(self, state: State) -> EarlierFiles:
        settings = self._settings
        return EarlierFiles(
            self.view, self.target, state, settings.workers, settings.progress, settings.following
        )

    def _rewrite_outdated(self, numbers: set[int]) -> None:
        earlier = self._earlier_files(self._state)
        outdated = sorted(earlier.outdated(self._readable(sorted(numbers))))
        self._compared = (self._compared - numbers) | earlier.equal
        if outdated:
            self._destination.require_replaceable(set(outdated))
            self.copy(outdated, len(outdated), self._settings.workers, self._settings.progress)

    def _measure(self, numbers: list[int]) -> None:
        sizes, report = plan.estimate(self.view, numbers, self.target), self.report
        report.expected_bytes = sizes.typical * len(numbers)
        report.free_bytes = self._destination.free_bytes()
        self._batch = max(1, min(_BATCH_BYTES // max(sizes.typical, 1), _LARGEST_BATCH))
        old = self._destination.member_paths() if self._wipe else []
        freed = sum(os.lstat(file).st_size for path in old for file in files_of(path))
        added = len(set(numbers) - self._existing)
        if sizes.least * added > report.free_bytes + freed and not self._settings.dry_run:
            raise WriteError(
                f"{report.destination} needs about {format_size(report.expected_bytes)}, and its "
                f"disk has {format_size(report.free_bytes)} free. Make room, choose another disk, "
                "or copy less with --every, --exclude or --compress."
            )

    def _begin(self) -> None:
        destination = self._destination
        earlier = destination.state_if_readable()
        try:
            destination.remove_leftovers()
            if self._wipe:
                destination.save(self._state._replace(overwriting=True))
                destination.remove_members()
            if self._settings.shard:
                self._join_other_shards()
            if destination.state_if_readable() != self._state:
                destination.save(self._state)
            destination.announce_to_paraview(earlier)
        except Error:
            raise
        except OSError as error:
            raise write_error(self.report.destination, error) from error

    def _join_other_shards(self) -> None:
        """They may have started without having finished a file yet."""
        self._destination.save(self._state, replace=False)
        stored = self._destination.state() or self._state
        if conflict := stored.conflict(self._state):
            raise DestinationError(
                f"{self.report.destination} {conflict}. Give every shard the same command, or "
                "choose another destination."
            )
        self._state = self._state.continuing(stored)

    def copy(
        self, numbers: Iterable[int], total: int | None, workers: Workers, progress: Progress | None
    ) -> None:
        # Enough batches for every worker, and for the progress to move.
        size = 1 if total is None else max(1, min(self._batch, total // (8 * workers.number)))
        scratch_prefix = self._destination.scratch_prefix
        copier = Copier(self.target, scratch_prefix, self._settings.verify, self._state)
        batches = self._batches(numbers, size, workers)
        handled = 0
        if progress:
            progress(0, total)
        try:
            with closing(ordered_map(copier, batches, workers)) as results:
                for outcomes in results:
                    for outcome in outcomes:
                        self._note(outcome)
                    handled += len(outcomes)
                    if progress:
                        progress(handled, total)
        finally:
            self._destination.remove_leftovers()

    def _batches(
        self, numbers: Iterable[int], size: int, workers: Workers
    ) -> Iterator[list[Recipe]]:
        recipes = portable_recipes(self.view, numbers, workers)
        while batch := list(itertools.islice(recipes, size)):
            yield batch

    def _note(self, outcome: Outcome) -> None:
        number = outcome.number
        self.view.log.merge(outcome.problems)
        if outcome.failure is not None:
            self._failed_reads.note(number, outcome.failure)
        if not outcome.read:
            return
        if number in self._existing:
            self.report.rewritten.append(number)
        self._existing.add(number)
        self.done.add(number)
        self._compared.add(number)
        self.report.converted.append(number)
        self.report.bytes_written += outcome.bytes_written

    def update_state(self) -> None:
        """A run that is followed shows its first file and its circumference only with time."""
        self._state.require_owner(self.target.pattern)
        state = self._state._replace(
            source_files=self._state.source_files or SourceFiles.of(self.view, self.done)
        )
        with suppress(ReplacedError):
            state = state._replace(circumference=State.of(self.view, self.target).circumference)
        if state != self._state:
            self._state = state
            self._destination.save(state)

    def finish(self) -> Report:
        report, view = self.report, self.view
        self._failed_reads.raise_if_any()
        report.converted = list(dict.fromkeys(report.converted))
        report.rewritten = sorted(set(report.rewritten))
        report.present = sorted(self.done.intersection(self._mine()) - set(report.converted))
        there = set(self._destination.members().values())
        readable = list(view.readable(n for n in view.numbers if n not in there))
        account_for(report, view, self.target)
        if not report.dry_run:
            self._state.require_owner(self.target.pattern)
            report.missing = sorted(set(readable) - set(report.unreadable))
            report.verified = self._settings.verify and there <= self._compared
            self._survey.note_changes(report)
        report.seconds = time.monotonic() - self._started
        return report
