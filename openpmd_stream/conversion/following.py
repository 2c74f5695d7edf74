"""Keep a copy up to date while a simulation writes its source, to files or to an SST stream."""

import bisect
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace

from ..core.selection import Selection
from ..core.view import View
from ..errors import UNREADABLE, ArgumentError, DestinationError, NotFoundError, ReplacedError
from ..index.base import has
from ..index.locate import open_index
from ..live.arrivals import Arrivals, TimeLimit
from ..live.files import FileArrivals
from ..live.stream import StreamArrivals
from ..parallel import Workers
from ..ring.finding import TurnFinder
from ..ring.selecting import is_from_monitor
from ..ring.turns import Passage, passage
from ..storage.detect import store_stat
from .job import Job
from .options import OneFile, Settings, Target
from .report import Report
from .sinks import sink_for

# A writer that has gone back to one file is likely to go back to the next.
_SECONDS_BEFORE_RESUMING = 0.5
_SECONDS_BETWEEN_STATES = 1.0


class Following:
    """`prepare` makes the caller's view of the whole series. The `monitor` is chosen from that,
    and then the `selection`.
    """

    def __init__(
        self,
        path: str,
        prepare: Callable[[View], View],
        monitor: int | None,
        selection: Selection,
        target: Target,
        settings: Settings,
        time_limit: TimeLimit,
        until_timeout: bool,
    ) -> None:
        self._path, self._prepare, self._target, self._settings = path, prepare, target, settings
        self._monitor, self._selection = monitor, selection
        self._time_limit, self._until_timeout = time_limit, until_timeout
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
                if self._job is None or self._job.view.index.parts[-1].members is None:
                    raise
                self._replaced = error
            self._settings = self._settings._replace(resume=True, overwrite=False)
            time.sleep(_SECONDS_BEFORE_RESUMING)
            try:
                stats_before, stats = stats, list(map(store_stat, open_index(self._path).files()))
            except NotFoundError:  # it was wiped, and what comes next is a new run
                raise self._replaced from None
            if stats == stats_before:  # another try would end the same way
                raise self._replaced

    def _follow(self) -> Report:
        # The copy may end up being called complete, which never rests on the index cache.
        arrivals = FileArrivals(
            self._path,
            self._time_limit,
            self._selection,
            until_timeout=self._until_timeout,
            index_cache=False,
        )
        with arrivals.wait_for_series() as whole:
            arrivals.wait()  # the checks need an iteration to look at
            # In order, whatever is selected: each file's date is compared with those before it.
            for number in whole.index.numbers:
                whole.index.fault(number)
            view, outputs = self._prepare(whole), None
            if self._monitor is not None:
                _refuse_clash(self._target, self._settings)  # the wait may be long
                outputs = _MonitorOutputs(arrivals, view, self._monitor)
                view = outputs.wait_until_known(may_be_reopened=self._until_timeout)
            with Job(view.select(**self._selection._asdict()), self._target, self._settings) as job:
                self._start(job)
                self._keep_up(job, arrivals, outputs)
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

    def _keep_up(self, job: Job, arrivals: FileArrivals, outputs: "_MonitorOutputs | None") -> None:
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
            job.copy(_to_copy(job, arrivals, outputs), None, Workers(), advance)
        finally:
            job.update_state(is_last=True)
        if outputs is not None:
            outputs.finish()


class _MonitorOutputs:
    """The list of one monitor's outputs, which grows with the run.

    A copy records it as a copy of the finished run would, so either can resume the other.
    """

    def __init__(self, arrivals: Arrivals, view: View, monitor: int) -> None:
        self._arrivals, self._view, self._monitor = arrivals, view, monitor
        self._finder = TurnFinder.of(view)
        self._seen: set[int] = set()
        # Those that came before the finder had settled, and what was concluded for each.
        self._early: dict[int, tuple[Passage | None, bool | None]] = {}
        self._listed: list[int] = []
        self._is_only_monitor = False

    def wait_until_known(self, may_be_reopened: bool) -> View:
        """The monitor's outputs so far, once each output's monitor is known."""
        view, finder = self._view, self._finder
        if (
            view.index.parts[-1].members is None
            and view.index.writer_closed
            and not may_be_reopened
        ):
            finder.read(view)
        for number in list(view.index.numbers):
            self._see(number)
        coming = self._arrivals.numbers()
        while finder.monitor_count() is None or None in self._verdicts().values():
            if (following := next(coming, None)) is None:
                finder.finish()
            else:
                self._see(following)
        verdicts = self._verdicts()
        self._early = {n: (one, verdicts[n]) for n, (one, _) in self._early.items()}
        self._is_only_monitor = finder.monitor_count() == 1
        if self._is_only_monitor:
            return view
        own, known = [*self._listed, *filter(verdicts.get, verdicts)], view.numbers
        return view.select(indices=[number for number in own if has(known, number)])

    def add_to(self, view: View, number: int) -> View:
        """`view` with this output, if it is the monitor's. It is made from `wait_until_known`'s."""
        is_own = self._see(number)
        if self._finder.is_settled and self._early:
            self._require_same_verdicts()
        if not is_own or self._is_only_monitor or not has(self._view.numbers, number):
            return view
        selections, at = list(view.selections), len(self._view.selections)
        listed = tuple(sorted({*(selections[at].indices or ()), number}))
        selections[at] = selections[at]._replace(indices=listed)
        return replace(view, selections=tuple(selections))

    def _see(self, number: int) -> bool | None:
        """Whether it is a new output of the monitor. None while that is unknown."""
        index, finder = self._view.index, self._finder
        if number in self._seen or index.fault(number) is not None:
            return False
        iteration = self._arrivals.load(number)
        if iteration is None:
            return False
        try:
            one = passage(iteration)
        except UNREADABLE as error:
            self._view.log.skip(number, error)
            return False
        if bisect.bisect_left(index.numbers, number) > len(self._seen):
            finder.expect_gaps()
        self._seen.add(number)
        finder.see(one)
        is_own = is_from_monitor(finder, one, self._monitor)
        if not finder.is_settled:
            self._early[number] = one, is_own
        elif is_own:
            self._listed.append(number)
        return is_own

    def _verdicts(self) -> dict[int, bool | None]:
        finder, monitor = self._finder, self._monitor
        return {n: is_from_monitor(finder, one, monitor) for n, (one, _) in self._early.items()}

    def _require_same_verdicts(self) -> None:
        """The first period misleads if a monitor does not write in every turn."""
        before = {number: is_own for number, (_, is_own) in self._early.items()}
        is_only_monitor = self._finder.monitor_count() == 1
        if self._verdicts() != before or is_only_monitor != self._is_only_monitor:
            raise ArgumentError(
                f"{self._view.path} has other monitors than its first turn showed, so the copy "
                f"may hold outputs that are not monitor {self._monitor}'s. Repeat the command "
                "with another destination: the monitors are known now."
            )
        self._early = {}

    def finish(self) -> None:
        self._finder.finish()
        if self._early:
            self._require_same_verdicts()


def _to_copy(job: Job, arrivals: Arrivals, outputs: _MonitorOutputs | None = None) -> Iterator[int]:
    index = job.view.index
    for number in arrivals.numbers():
        if outputs is not None:
            job.view = outputs.add_to(job.view, number)
        if _is_wanted(job.view, number):
            # A file that had been deleted, so its return went unnoticed. It must be compared.
            if index.members is not None and number in job.done:
                raise ReplacedError(f"{index.members.path(number)} was written again.")
            yield number


def _is_wanted(view: View, number: int) -> bool:
    return has(view.numbers, number) and view.index.fault(number) is None


def _refuse_clash(target: Target, settings: Settings) -> None:
    if not (settings.resume or settings.overwrite):
        with closing(sink_for(target)) as sink:
            sink.refuse_clash()


def copy_stream(arrivals: StreamArrivals, target: Target, settings: Settings) -> Report:
    if isinstance(target.place, OneFile) and not target.is_variable_based:
        raise ArgumentError(
            f"A stream cannot go into {target.place.path}: a kill would destroy an open HDF5 file, "
            "and a stream cannot be read again. Use a name with %T, or one .bp5."
        )
    # Before connecting: that sets the simulation going, and what it then sends would be lost.
    _refuse_clash(target, settings)
    with arrivals.wait_for_series() as whole:
        view = whole.select(**arrivals.selection._asdict())
        # The checks need an iteration to look at. It is not taken, and so comes again.
        next((number for number in arrivals.numbers() if _is_wanted(view, number)), None)
        with _StreamJob(view, target, settings) as job:
            job.prepare()
            job.copy(_to_copy(job, arrivals), None, Workers(), settings.progress)
            return job.finish()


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
