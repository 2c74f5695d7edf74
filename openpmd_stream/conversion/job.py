"""One run of the converter, from its checks to its report."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import Context
from dataclasses import replace
from typing import Self

from ..core.view import View
from ..errors import (
    UNREADABLE,
    AccessError,
    ArgumentError,
    DestinationError,
    Error,
    ReplacedError,
    WriteError,
    add_to_message,
)
from ..parallel import Progress, Workers
from ..sizes import format_size
from ..sources.ahead import map_ahead
from ..sources.paths import files_of
from . import lock, plan
from .accounting import FailedReads, SourceCheck, account_for, account_for_deleted, deleted_from
from .options import FieldChoice, Settings, Target
from .outcome import Outcome, write_error
from .report import Report
from .resume import EarlierFiles, require_continuation
from .sinks import sink_for
from .sinks.base import Work
from .source_audit import SourceAudit, audit_source
from .state import SourceFiles, State, as_begun, new_ids_to_record, turns_to_record


class Job:
    """A context, within which the job holds its destination."""

    def __init__(self, view: View, target: Target, settings: Settings) -> None:
        if settings.resume or settings.shard:
            target = as_begun(target)
        target = target._replace(turns=turns_to_record(view), new_ids=new_ids_to_record(view))
        self.view, self.target, self._settings = view, target, settings
        self._sink = sink_for(target, settings.shard)
        self._state = State.of(view, target)
        self._started = time.monotonic()
        self._held = ExitStack()
        self._wipe, self._has_begun, self._typical_bytes = False, False, 0
        self._pending: list[int] = []
        self._source_audit: SourceAudit | None = None
        self._failed_reads = FailedReads(target.place.path)
        # The iterations that are there, that are good, and that this job has compared.
        self._existing: set[int] = set()
        self.done: set[int] = set()
        self._compared: set[int] = set()
        self.report = Report(view.path, target.place.path)

    def __enter__(self) -> Self:
        settings = self._settings
        if settings.overwrite and (settings.resume or settings.shard):
            raise ArgumentError(
                "--overwrite cannot go with --resume or --shard, since it removes what those rely "
                "on. Remove the old copy first, or choose another destination."
            )
        self.view.index.look_closer()
        self._sink.refuse_if_source(self.view, removing=settings.overwrite)
        plan.require_matching_globs(self.view, self.target)
        plan.require_particles(self.view, self.target.particles)
        self._require_fields()
        if self._may_be_complete() and not settings.following:
            self.view = replace(self.view, index=self.view.index.from_source_alone())
        self._source_check = SourceCheck(self.view.index, thorough=self._may_be_complete())
        if not settings.dry_run:
            with self._writing():
                self._held.enter_context(lock.claim(self.target.place, settings.shard))
        return self

    def _require_fields(self) -> None:
        if self.target.fields == FieldChoice():
            return
        # The iterations that the box has met may have been copied and deleted.
        stored = self._sink.state_if_readable() if self._settings.resume else None
        if not (stored and stored.fields == self.target.fields and self._sink.paths()):
            plan.require_fields(self.view, self.target, may_grow=self._settings.following)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._held, closing(self._sink):
            if error is None:
                return
            try:
                if self._has_begun:
                    # A new context has no progress bar, which would raise an interrupt again.
                    Context().run(self._stop)
            finally:
                self._say_where_the_copy_is(error)

    def _stop(self) -> None:
        with suppress(Error, OSError):  # the first error says more
            self._sink.stop(self._state, self._settings.verify, self._settings.following)

    def _say_where_the_copy_is(self, error: BaseException) -> None:
        with suppress(Error, OSError):
            if hidden := self._sink.hidden_path():
                add_to_message(error, f"What is copied so far is in {hidden}")

    def prepare(self) -> None:
        """Raise unless the job may go ahead. Then clear and mark the destination."""
        settings = self._settings
        with self._writing():
            if not settings.dry_run:
                self._sink.recover()
            self._check_destination()
        numbers = self._readable(n for n in self._mine() if n not in self.done)
        if not (numbers or self.done or settings.shard or settings.following):
            self.view.require_iterations()
        if not self._wipe:
            numbers = self._sink.make_way(self.view, numbers)
            self.done -= set(numbers)
        self._measure(numbers)
        if settings.dry_run:
            self.report.dry_run, self.report.converted = True, numbers
            self.report.rewritten = sorted(self._existing.intersection(numbers))
        else:
            self._audit_source()
            self._begin()
            self._pending = [number for number in numbers if number not in self._failed_reads]

    def _audit_source(self, always: bool = False) -> None:
        """Once, after the quick refusals, and before an iteration is compared or written."""
        settings = self._settings
        is_due = always or (settings.verify and not settings.dry_run)
        if is_due and self._source_audit is None:
            found = self._source_audit = audit_source(
                self.view,
                self._mine(),
                settings.workers,
                settings.progress,
                self._failed_reads.note,
            )
            self.target = self._sink.target = self.target._replace(
                damage=found.damage_in(self.view)
            )

    def copy_pending(self) -> None:
        """Copy what the source held when the job was prepared."""
        settings = self._settings
        self.copy(self._pending, len(self._pending), settings.workers, settings.progress)
        # Only then may this job call the source fully copied, and so invite deleting it.
        if self._may_be_complete() and not settings.following:
            self._rewrite_outdated(self.done - self._compared)
        elif not settings.following:
            earlier = self._comparable(self.done.intersection(self._mine()) - self._compared)
            changes = self._sink.changes(earlier, settings.workers)
            self._rewrite_outdated({number for number, has_changed in changes if has_changed})

    def compare_again(self) -> None:
        """At the end of a run that was followed: its writer may have gone back to earlier files."""
        if any(part.members for part in self.view.index.parts):
            # Files that a new run has removed are still open here, and would compare as equal.
            self.view.index.require_current()
        self._source_check = SourceCheck(self.view.index, thorough=self._may_be_complete())
        self._rewrite_outdated(self.done)
        if self._source_audit is not None:
            self._mark_late_damage()

    def _mark_late_damage(self) -> None:
        """What arrived after the audit was copied unchecked. It equals the source, as compared."""
        before, self._source_audit = self.target, None
        self._audit_source(always=True)
        own = self._compared.intersection(self.report.converted)
        if late := sorted(n for n in own if self.target.damage_in(n) and not before.damage_in(n)):
            self._write_again(late)

    def _may_be_complete(self) -> bool:
        settings = self._settings
        partial = settings.shard or self.view.selections or not self.target.keeps_everything
        if partial or settings.dry_run or not settings.verify:
            return False
        return all(part.encoding == "file" or part.writer_closed for part in self.view.index.parts)

    def _mine(self) -> list[int]:
        part, parts = self._settings.shard or (0, 1)
        # Shard 1 starts with the first output.
        numbers = self.view.numbers
        if parts > 1 and self.view.index.members is not None:
            # Files that were copied and deleted keep their places, or the shares would shift.
            numbers = sorted(self._sink.numbers().union(numbers))
        return [n for n in numbers[(part - 1) % parts :: parts] if n in self.view.index]

    def _readable(self, numbers: Iterable[int]) -> list[int]:
        def attempt(number: int) -> int:
            if self.view.index.may_look_ahead(number):
                with suppress(AccessError):  # it is tried again below
                    self.view.index.fault(number)
            return number

        readable: list[int] = []
        numbers = (number for number in numbers if number not in self._failed_reads)
        with closing(map_ahead(attempt, numbers, self.view.index.most_open_at_once)) as looked_at:
            for number in looked_at:
                try:
                    readable += self.view.readable([number])
                except AccessError as error:
                    self._failed_reads.note(number, error)
        return readable

    def _check_destination(self) -> None:
        sink, settings = self._sink, self._settings
        if settings.overwrite:
            self._wipe = bool(sink.removable_paths())
            return
        if not settings.resume:
            sink.refuse_clash(set(self._mine()) if settings.shard else None)
        if not sink.paths():
            return
        if not (settings.resume or settings.shard):  # what is there holds no iteration
            self._wipe = True
            return
        stored = sink.state()
        if stored is None:
            raise sink.refusal(
                "has files, but no record of what they were made from. Restore the hidden file "
                f"{os.path.basename(sink.place.state_path)} beside them."
            )
        if not stored.overwriting:
            self._continue(stored)
        elif settings.shard:
            raise DestinationError(
                f"{self.report.destination} was being overwritten. Resume it without --shard."
            )
        else:
            self._wipe = bool(sink.removable_paths())

    def _continue(self, stored: State) -> None:
        sink = self._sink
        self.view = stored.applied_to(self.view, sink.numbers())
        wanted = self._state._replace(selections=self.view.selections).with_outputs_of(self.view)
        require_continuation(self.view, sink, stored, wanted)
        # Without the audit, a marked iteration would be written again as a sound one.
        self._audit_source(always=bool(sink.checksums().marked()))
        whole, earlier = sink.whole_numbers(), EarlierFiles(self.view, sink, stored, self._settings)
        outdated = earlier.outdated_at_start(self._comparable(whole), set(self._mine()))
        self._existing, self.done = sink.numbers(), whole - outdated
        self._compared = earlier.equal
        self._state = wanted.continuing(stored)

    def _comparable(self, numbers: set[int]) -> list[int]:
        return self._readable(sorted(numbers - deleted_from(self.view, numbers)))

    def _rewrite_outdated(self, numbers: set[int]) -> None:
        outdated = self._sink.passed_over - self.done
        if numbers:
            earlier = EarlierFiles(self.view, self._sink, self._state, self._settings)
            outdated |= earlier.outdated(self._comparable(numbers))
            self._compared = (self._compared - numbers) | earlier.equal
        if outdated:
            self._write_again(sorted(outdated))

    def _write_again(self, numbers: list[int]) -> None:
        again = self._sink.make_way(self.view, numbers)
        self.copy(again, len(again), self._settings.workers, self._settings.progress)

    def _measure(self, numbers: list[int]) -> None:
        sizes, report = plan.estimate(self.view, numbers, self.target), self.report
        report.expected_bytes = sizes.typical * len(numbers)
        report.free_bytes = self._sink.free_bytes()
        self._typical_bytes = sizes.typical
        old = self._sink.paths() if self._wipe else []
        freed = sum(os.lstat(file).st_size for path in old for file in files_of(path))
        added = len(set(numbers) - self._existing)
        if sizes.least * added > report.free_bytes + freed and not self._settings.dry_run:
            raise WriteError(
                f"{report.destination} needs about {format_size(report.expected_bytes)}, and its "
                f"disk has {format_size(report.free_bytes)} free. Make room, choose another disk, "
                "or copy less with --every, --exclude, --box or --compress."
            )

    def _begin(self) -> None:
        sink = self._sink
        earlier = sink.state_if_readable()
        with self._writing():
            sink.remove_leftovers()
            if self._wipe:
                sink.save(self._state._replace(overwriting=True))
                sink.remove_all()
            elif not (sink.paths() or self._settings.shard or self._has_lost_files()):
                sink.remove_checksums()
            if self._settings.shard:
                self._join_other_shards()
            if sink.state_if_readable() != self._state:
                sink.save(self._state)
            sink.announce_to_paraview(earlier)
            self._has_begun = True
            sink.checksum_files.merge()  # what a killed job has left

    def _has_lost_files(self) -> bool:
        """Whether the checksums list what neither side has. It may have been moved to a tape."""
        resumes = self._settings.resume and self.view.index.members is not None
        return resumes and bool(deleted_from(self.view, self._sink.listed_numbers()))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except OSError as error:
            raise write_error(self.report.destination, error) from error

    def _join_other_shards(self) -> None:
        """They may have started without having finished a file yet."""
        self._sink.save(self._state, replace=False)
        stored = self._sink.state() or self._state
        if conflict := stored.conflict(self._state):
            raise DestinationError(
                f"{self.report.destination} {conflict}. Give every shard the same command, or "
                "choose another destination."
            )
        self._state = self._state.continuing(stored)

    def copy(
        self, numbers: Iterable[int], total: int | None, workers: Workers, progress: Progress | None
    ) -> None:
        verify = self._settings.verify
        work = Work(self.view, numbers, total, self._typical_bytes, workers, verify, self._state)
        handled = 0
        if progress:
            progress(0, total)
        try:
            with self._writing(), closing(self._sink.write(work)) as results:
                for outcomes in results:
                    for outcome in outcomes:
                        self._note(outcome)
                    handled += len(outcomes)
                    if progress:
                        progress(handled, total)
        finally:
            self._sink.remove_leftovers()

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

    def update_state(self, is_last: bool) -> None:
        """A run that is followed shows its outputs and its circumference only with time."""
        self._state.require_owner(self.target.place)
        state = self._state._replace(selections=self.view.selections).with_outputs_of(self.view)
        if state.source_files is None:
            state = state._replace(source_files=SourceFiles.of(self.view, self.done))
        if is_last:
            with suppress(ReplacedError, *UNREADABLE):
                found = State.of(self.view, self.target._replace(turns=None)).circumference
                state = state._replace(circumference=found or state.circumference)
        if state != self._state:
            self._state = state
            self._sink.save(state)

    def finish(self) -> Report:
        audited = self._source_audit or SourceAudit()
        report, view = self.report, audited.logged_in(self.view)
        self._failed_reads.raise_if_any()
        sink, settings = self._sink, self._settings
        if not report.dry_run:
            with self._writing():
                sink.commit(self._state, settings.verify)
        report.notes = [*sink.notes, *audited.notes]
        report.converted = list(dict.fromkeys(report.converted))
        report.rewritten = sorted(set(report.rewritten))
        report.present = sorted(self.done.intersection(self._mine()) - set(report.converted))
        there = set() if self._wipe and report.dry_run else sink.numbers()
        readable = list(view.readable(n for n in view.numbers if n not in there))
        if there:
            thorough = self._may_be_complete()
            account_for_deleted(report, view, sink, settings.workers, thorough)
        account_for(report, view, sink)
        if not report.dry_run:
            self._state.require_owner(self.target.place)
            report.missing = sorted({*readable, *report.missing} - set(report.unreadable))
            checked = self._compared.union(report.only_in_copy if self._may_be_complete() else ())
            report.verified = settings.verify and there <= checked
            self._source_check.note_changes(report)
        report.seconds = time.monotonic() - self._started
        return report
