"""One run of the converter, from its checks to its report."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from ..errors import ArgumentError, DestinationError, Error, WriteError
from ..model.recipe import Recipe
from ..model.series import Series
from ..parallel import Workers, ordered_map
from ..sizes import format_size
from . import durable, plan
from .accounting import account_for, note_growth
from .destination import Destination
from .member import Checker, Copier, Progress, check_members, portable_recipes, write_error
from .options import PathFilter, Target
from .report import Report
from .state import State

_BATCH_BYTES = 128 << 20
_LARGEST_BATCH = 32


class Job:
    def __init__(
        self, series: Series, target: Target, verify: bool, shard: tuple[int, int] | None
    ) -> None:
        self.series, self.target, self._verify, self._shard = series, target, verify, shard
        self._destination = Destination(target.pattern, shard)
        self._state = State.of(series, target)
        self._started = time.monotonic()
        self._wipe, self._rechecked, self._batch = False, False, 1
        self.done: set[int] = set()
        self.report = Report(series.path, target.pattern.path)

    def _mine(self) -> list[int]:
        part, parts = self._shard or (0, 1)
        # Shard 1 starts with the first output.
        return list(self.series._numbers[(part - 1) % parts :: parts])

    def check(self, resume: bool, overwrite: bool) -> None:
        """Raise unless the run may go ahead. Nothing is written yet."""
        destination = self._destination
        if overwrite and (resume or self._shard):
            raise ArgumentError(
                "--overwrite cannot go with --resume or --shard, since it removes what those rely "
                "on. Remove the old copy first, or choose another destination."
            )
        destination.refuse_if_source(self.series, removing=overwrite)
        plan.require_matching_globs(self.series, self.target)
        existing = set(destination.members().values())
        if overwrite:
            self._wipe = bool(existing)
            return
        if not resume and (
            clashing := existing.intersection(self._mine()) if self._shard else existing
        ):
            raise plan.refuse_existing(destination, list(clashing))
        self.done = plan.reusable_members(self.series, self.target, destination, self._state)
        if existing and (stored := destination.state()) is not None:
            self._wipe = stored.overwriting
            if self._wipe and self._shard:
                raise DestinationError(
                    f"{self.report.destination} was being overwritten. Resume it without --shard."
                )
            if not self._wipe:
                self._state = self._state._replace(token=stored.token)
        self.report.present = sorted(self.done.intersection(self._mine()))

    def pending(self) -> list[int]:
        return list(self.series._readable(n for n in self._mine() if n not in self.done))

    def measure(self, numbers: list[int], dry_run: bool) -> None:
        sizes, report = plan.estimate(self.series, numbers, self.target), self.report
        report.expected_bytes = sizes.typical * len(numbers)
        report.free_bytes = self._destination.free_bytes()
        self._batch = max(1, min(_BATCH_BYTES // max(sizes.typical, 1), _LARGEST_BATCH))
        old = self._destination.member_paths() if self._wipe else []
        freed = sum(os.lstat(file).st_size for path in old for file in durable.files_of(path))
        if sizes.least * len(numbers) > report.free_bytes + freed and not dry_run:
            raise WriteError(
                f"{report.destination} needs about {format_size(report.expected_bytes)}, and its "
                f"disk has {format_size(report.free_bytes)} free. Make room, choose another disk, "
                "or copy less with --every, --exclude or --compress."
            )

    def begin(self) -> None:
        destination = self._destination
        earlier = destination.state_if_readable()
        try:
            os.makedirs(self.target.pattern.folder, exist_ok=True)
            destination.remove_leftovers()
            if self._wipe:
                destination.save(self._state._replace(overwriting=True))
                destination.remove_members()
            if self._shard:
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
        self._state = self._state._replace(token=stored.token)

    def copy(
        self, numbers: Iterable[int], total: int | None, workers: Workers, progress: Progress | None
    ) -> None:
        # Enough batches for every worker, and for the progress to move.
        size = 1 if total is None else max(1, min(self._batch, total // (8 * workers.number)))
        copier = Copier(self.target, self._destination.scratch_prefix, self._verify, self._state)
        handled = 0
        if progress:
            progress(0, total)
        try:
            with closing(
                ordered_map(copier, self._batches(numbers, size, workers), workers)
            ) as results:
                for outcomes in results:
                    for outcome in outcomes:
                        self.series._log.merge(outcome.problems)
                        if outcome.read:
                            self.done.add(outcome.number)
                            self.report.converted.append(outcome.number)
                            self.report.bytes_written += outcome.bytes_written
                    handled += len(outcomes)
                    if progress:
                        progress(handled, total)
        finally:
            self._destination.remove_leftovers()

    def _batches(
        self, numbers: Iterable[int], size: int, workers: Workers
    ) -> Iterator[list[Recipe]]:
        recipes = portable_recipes(self.series, numbers, workers)
        while batch := list(itertools.islice(recipes, size)):
            yield batch

    def recheck_earlier_files(self, workers: Workers, progress: Progress | None) -> None:
        """Only if this run may yet call the source fully copied, and so invite deleting it."""
        series, catalog = self.series, self.series._catalog
        partial = self._shard or series._selections or self.target.paths != PathFilter()
        if partial or not self._verify or not catalog.writer_closed:
            return
        numbers = list(series._readable(self.report.present))
        checker = Checker(self.target, catalog.unsettled_root_attributes())
        outcomes = check_members(checker, series, numbers, workers, progress)
        if faulty := [outcome.number for outcome in outcomes if outcome.differences]:
            self.copy(faulty, len(faulty), workers, progress)
        self.report.present = sorted(set(self.report.present) - set(faulty))
        self._rechecked = True

    def note_circumference(self) -> None:
        """A run that is followed shows it only after some turns."""
        self._state.require_owner(self.target.pattern)
        length = State.of(self.series, self.target).circumference
        if length != self._state.circumference:
            self._state = self._state._replace(circumference=length)
            self._destination.save(self._state)

    def finish(self) -> Report:
        report, series = self.report, self.series
        there = set(self._destination.members().values())
        readable = list(series._readable(n for n in series._numbers if n not in there))
        account_for(report, series, self.target)
        if not report.dry_run:
            self._state.require_owner(self.target.pattern)
            report.missing = sorted(set(readable) - set(report.unreadable))
            compared = {*report.converted, *(report.present if self._rechecked else ())}
            report.verified = self._verify and there <= compared
            note_growth(report, series)
        report.seconds = time.monotonic() - self._started
        return report
