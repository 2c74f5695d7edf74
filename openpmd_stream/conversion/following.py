"""Keep a copy up to date while a simulation writes its source, to files or to an SST stream."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from ..core.selection import has
from ..core.view import View
from ..errors import UNREADABLE, ArgumentError, DestinationError, NotFoundError, ReplacedError
from ..index.locate import open_index
from ..live.arrivals import Arrivals, TimeLimit
from ..live.stream_arrivals import StreamArrivals
from ..parallel import Workers
from ..storage.detect import store_stat
from .job import Job
from .options import OneFile, Settings, Target
from .report import Report
from .sinks import sink_for

# A writer that has gone back to one file is likely to go back to the next.
_SECONDS_BEFORE_RESUMING = 0.5
_SECONDS_BETWEEN_STATES = 1.0


class Following:
    """`select` makes the view that is to be copied from the whole series."""

    def __init__(
        self,
        path: str,
        select: Callable[[View], View],
        target: Target,
        settings: Settings,
        time_limit: TimeLimit,
        stop: int | None,
        until_timeout: bool,
    ) -> None:
        self._path, self._select, self._target, self._settings = path, select, target, settings
        self._time_limit, self._stop, self._until_timeout = time_limit, stop, until_timeout
        self._job: Job | None = None
        # Why the job before this one had to stop, until this one has accepted the source.
        self._replaced: ReplacedError | None = None

    def convert(self) -> Report:
        """If files that were copied are written again, this goes on as --resume would."""
        started, stats = time.monotonic(), None
        while True:
            try:
                report = self._follow()
                report.seconds = time.monotonic() - started
                return report
            except DestinationError as refusal:
                if self._replaced is None:
                    raise
                raise ReplacedError(f"{self._replaced} {refusal}") from None
            except ReplacedError as error:
                if self._job is None or self._job.view.index.members is None:
                    raise
                self._replaced = error
            self._settings = self._settings._replace(resume=True, overwrite=False)
            time.sleep(_SECONDS_BEFORE_RESUMING)
            try:
                stats_before, stats = (
                    stats,
                    list(map(store_stat, open_index(self._path).files())),
                )
            except NotFoundError:  # it was wiped, and what comes next is a new run
                raise self._replaced from None
            if stats == stats_before:  # another try would end the same way
                raise self._replaced

    def _follow(self) -> Report:
        # The copy may end up being called complete, which never rests on the index cache.
        arrivals = Arrivals(
            self._path,
            self._time_limit,
            stop=self._stop,
            index_cache=False,
            until_timeout=self._until_timeout,
        )
        with arrivals.wait_for_series() as whole:
            arrivals.wait()  # the checks need an iteration to look at
            # In order, whatever is selected: each file's date is compared with those before it.
            for number in whole.index.numbers:
                whole.index.fault(number)
            with Job(self._select(whole), self._target, self._settings) as job:
                self._start(job)
                self._keep_up(job, arrivals)
                job.compare_again()
                if arrivals.ended == "timeout" and whole.index.writer_closed:
                    job.view.log.add("unfinished", "the wait has timed out, so more may come.")
                return job.finish()

    def _start(self, job: Job) -> None:
        if self._job is not None:
            job.report = self._job.report
        job.prepare()
        self._job, self._replaced = job, None
        job.copy_pending()

    def _keep_up(self, job: Job, arrivals: Arrivals) -> None:
        """In one folder, a number that comes again was rewritten after a restart."""
        arrivals.skip(job.done)
        earlier, progress = len(job.report.converted), self._settings.progress
        due = time.monotonic()

        def advance(done: int, _: int | None) -> None:
            nonlocal due
            if time.monotonic() >= due:
                job.update_state(is_last=False)
                due = time.monotonic() + _SECONDS_BETWEEN_STATES
            if progress:
                progress(earlier + done, None)

        try:
            job.copy(self._selected(job, arrivals), None, Workers(), advance)
        finally:
            job.update_state(is_last=True)

    def _selected(self, job: Job, arrivals: Arrivals) -> Iterator[int]:
        view, members = job.view, job.view.index.members
        while (number := arrivals.wait()) is not None:
            arrivals.take()
            if has(view.numbers, number) and view.index.fault(number) is None:
                # A file that had been deleted, so its return went unnoticed. It must be compared.
                if members is not None and number in job.done:
                    raise ReplacedError(f"{members.path(number)} was written again.")
                yield number


def copy_stream(
    arrivals: StreamArrivals,
    select: Callable[[View], View],
    target: Target,
    settings: Settings,
    stop: int | None,
) -> Report:
    """`select` makes the view that is to be copied from the whole series."""
    if isinstance(target.place, OneFile) and not target.is_variable_based:
        raise ArgumentError(
            f"A stream cannot go into {target.place.path}: a kill would destroy an open HDF5 file, "
            "and a stream cannot be read again. Use a name with %T, or one .bp5."
        )
    # Before connecting: that sets the simulation going, and what it then sends would be lost.
    with closing(sink_for(target)) as sink:
        if not (settings.resume or settings.overwrite):
            sink.refuse_clash()
    with arrivals.wait_for_series() as whole:
        view = select(whole)
        next(_selected(view, arrivals, stop), None)  # the checks need an iteration to look at
        with _StreamJob(view, target, settings) as job:
            job.prepare()
            job.copy(_selected(view, arrivals, stop), None, Workers(), settings.progress)
            return job.finish()


def _selected(view: View, arrivals: StreamArrivals, stop: int | None) -> Iterator[int]:
    """A number stays the next one until the caller has come back for more."""
    while (number := arrivals.wait()) is not None and (stop is None or number < stop):
        if has(view.numbers, number) and view.index.fault(number) is None:
            yield number
        arrivals.take()


class _StreamJob(Job):
    def _check_destination(self) -> None:
        """Earlier iterations cannot be compared, so the date has to show that the run is theirs."""
        sink = self._sink
        stored = sink.state() if self._settings.resume else None
        if stored is None or stored.overwriting or not sink.numbers():
            super()._check_destination()
            return
        if conflict := stored.conflict(self._state):
            raise sink.refusal(f"{conflict}. Repeat that command to continue it.")
        whole, date = sink.whole_numbers(), self.view.index.root().text("date")
        is_further = max(sink.numbers()) < min(self.view.index.numbers, default=0)
        if not (is_further and date and date == self._date_of(max(whole, default=None))):
            raise DestinationError(
                f"{sink.place.path} holds another run than the stream brings. Keep it, and choose "
                "another destination."
            )
        self._existing, self.done = sink.numbers(), whole
        self._state = self._state.continuing(stored)
        sink.notes.append(f"The {len(whole)} iterations of an earlier job stay in the copy.")

    def _date_of(self, number: int | None) -> object:
        if number is not None:
            with suppress(*UNREADABLE):
                return self._sink.read_back(number).tree().attrs[""].get("date")
        return None

    def finish(self) -> Report:
        for number in self._sink.passed_over:
            self.view.log.add("dropped", "it came out of order. A copy with %T holds it.", number)
        return super().finish()
