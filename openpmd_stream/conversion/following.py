"""Keep a copy up to date while a simulation writes its source."""

import time
from collections.abc import Callable, Iterator

from ..core.selection import has
from ..core.view import View
from ..errors import DestinationError, NotFoundError, ReplacedError
from ..index.locate import open_catalog
from ..live.arrivals import Arrivals
from ..live.waiting import Patience
from ..parallel import Workers
from ..storage.detect import store_stamp
from .job import Job
from .options import Settings, Target
from .report import Report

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
        patience: Patience,
        stop: int | None,
        until_timeout: bool,
    ) -> None:
        self._path, self._select, self._target, self._settings = path, select, target, settings
        self._patience, self._stop, self._until_timeout = patience, stop, until_timeout
        self._job: Job | None = None
        # Why the job before this one had to stop, until this one has accepted the source.
        self._replaced: ReplacedError | None = None

    def convert(self) -> Report:
        """If files that were copied are written again, this goes on as --resume would."""
        started, stamps = time.monotonic(), None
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
                if self._job is None or self._job.view.catalog.members is None:
                    raise
                self._replaced = error
            self._settings = self._settings._replace(resume=True, overwrite=False)
            time.sleep(_SECONDS_BEFORE_RESUMING)
            try:
                stamps_before, stamps = (
                    stamps,
                    list(map(store_stamp, open_catalog(self._path).files())),
                )
            except NotFoundError:  # it was wiped, and what comes next is a new run
                raise self._replaced from None
            if stamps == stamps_before:  # another try would end the same way
                raise self._replaced

    def _follow(self) -> Report:
        # The copy may end up being called complete, which never rests on the index cache.
        arrivals = Arrivals(
            self._path,
            self._patience,
            stop=self._stop,
            index_cache=False,
            until_timeout=self._until_timeout,
        )
        with arrivals.wait_for_series() as whole:
            arrivals.wait()  # the checks need an iteration to look at
            # In order, whatever is selected: each file's date is compared with those before it.
            for number in whole.catalog.numbers:
                whole.catalog.fault(number)
            with Job(self._select(whole), self._target, self._settings) as job:
                self._start(job)
                self._keep_up(job, arrivals)
                job.compare_again()
                if arrivals.ended == "timeout" and whole.catalog.writer_closed:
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
        view, members = job.view, job.view.catalog.members
        while (number := arrivals.wait()) is not None:
            arrivals.take()
            if has(view.numbers, number) and view.catalog.fault(number) is None:
                # A file that had been deleted, so its return went unnoticed. It must be compared.
                if members is not None and number in job.done:
                    raise ReplacedError(f"{members.path(number)} was written again.")
                yield number
