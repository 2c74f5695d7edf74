"""From the outputs of a run to the rows of `watch`. An alarm sees them all, shown or not."""

import bisect
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Self

from ..beam.expressions import Condition
from ..beam.summary import OutputRow, Summary
from ..codes.base import Convention
from ..codes.impactx import period
from ..core.component import label_of, loader_of
from ..core.groups import Iteration
from ..core.view import View, open_view
from ..errors import UNREADABLE, DamagedError, NotFoundError
from ..guarding.inspection import find_damage
from ..index.locate import open_index
from ..live.arrivals import Ending, TimeLimit
from ..live.follower import Follower, arrivals_at
from ..live.unindexed import Unindexed
from ..problems import Problem
from ..ring.finding import TurnFinder
from ..ring.selecting import is_from_monitor
from ..ring.turns import PLACES, Passage, passage, passage_of
from ..standard.names import species_name
from ..storage.formats import is_stream
from .alarm import Alarm
from .columns import Notes, check_names, column_order

Row = dict[str, Any]

_LAG = (
    "The view lags: HDF5 keeps the metadata of the latest 100 to 600 outputs in memory, and some "
    "writers keep all iteration numbers there. The rest comes when the writer closes the file."
)


class WatchOptions(NamedTuple):
    """What the user has asked for."""

    path: str
    columns: Sequence[str] = ()
    species: str | None = None
    recompute: bool = False
    monitor: int | None = None
    start: int | str | None = None
    every: int = 1
    timeout: float | None = None
    until_timeout: bool = False
    conditions: Sequence[Condition] = ()
    pid: int | None = None
    where: str | None = None
    convention: Convention | None = None
    axis: str | None = None
    fraction: float | None = None


class Listener(NamedTuple):
    """Whoever gets the rows."""

    # For a note on the columns, and for a warning of the alarm's.
    note: Callable[[str], None]
    warn: Callable[[str], None]
    # Whether a row could not be written. And whether none would be read, which is asked while the
    # run is silent, since there is then no write that could fail.
    has_failed: Callable[[], bool] = lambda: False
    has_left: Callable[[], bool] = lambda: False


class _Waiting(NamedTuple):
    """A row that can be shown only once its monitor is known."""

    row: Row
    passage: Passage | None
    # Whether it is to be shown if the series turns out to have just one monitor.
    is_selected: bool


class _Postponed(NamedTuple):
    """An output that the alarm can judge only once its turn or monitor is known."""

    number: int
    passage: Passage | None
    values: Row
    row: Row


class Watch:
    """Iterating waits for the rows. Afterwards its attributes say how the watching has ended."""

    def __init__(self, request: WatchOptions, listener: Listener) -> None:
        request = request._replace(species=request.species and species_name(request.species))
        self._request, self._listener = request, listener
        self.alarm = Alarm(request.conditions, listener.warn) if request.conditions else None
        self._judged = self.alarm.names if self.alarm else []
        self._summary = Summary(
            request.path,
            request.species,
            request.recompute,
            [*request.columns, *self._judged],
            where=request.where,
            convention=request.convention,
            axis=request.axis,
            fraction=request.fraction,
        )
        self._is_stream = is_stream(request.path)
        self._unindexed = Unindexed(request.species)
        self._arrivals = arrivals_at(
            request.path,
            TimeLimit(request.timeout, self._gives_up),
            request.start,
            request.every,
            quiet=True,
            until_timeout=request.until_timeout,
        )
        self._start = request.start if isinstance(request.start, int) else 0

        # Whether it stopped for want of a listener. With an alarm it goes on, whoever listens.
        self.abandoned = False
        self.has_ended_with_writer = False
        self._writer_is_gone = request.pid is not None and not _is_running(request.pid)

        self._columns: list[str] = []
        # The latest output that was taken, and the latest that has arrived.
        self._latest: int | None = None
        self._furthest = 0
        self._has_path_length = self._has_checked_names = False
        self._alarming_row: Row | None = None
        # The turn finder settles within a fixed number of outputs, which limits these two.
        self._postponed: deque[_Postponed] = deque()
        self._waiting: deque[_Waiting] = deque()
        self._monitor_outputs: list[int] = []
        self._rewritten_before: set[int] = set()
        self._notes = Notes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._arrivals.close()

    def __iter__(self) -> Iterator[Row]:
        while not self._alarming_row and (iteration := self._next_iteration()) is not None:
            self._furthest = iteration.index
            if self._arrivals.lags:
                self._notes.add(_LAG)
            if not self._has_alarm_tripped(is_waiting=False):
                yield from self._take(iteration)
                self._say_notes()
        has_seen_any = self._latest is not None
        if has_seen_any and not (self._has_alarm_tripped(is_waiting=False) or self.abandoned):
            self._finder.finish()
            yield from self._release_waiting()
            self._judge_postponed()
        if self._alarming_row:
            yield self._alarming_row
        self._say_notes()

    def _next_iteration(self) -> Iteration | None:
        if self.alarm is None and self._listener.has_failed():
            self.abandoned = True
            return None
        while (iteration := self._arrivals.next_iteration(self._needs)) is not None:
            loader, name = loader_of(iteration), self._request.species
            names = [name] if name else loader.content().children.get("particles")
            try:
                for one in names or [""]:
                    loader.require(f"particles/{one}")
            except DamagedError as error:  # it must not pass for a beam that is gone
                loader.log.skip(iteration.index, error)
            else:
                return iteration
        return None

    def _needs(self, number: int) -> bool:
        """Whether an output must be loaded, although the selection may not keep it."""
        # What a stream has skipped is gone. And what BP4 has not indexed is found from the output
        # before it, which may be before the start.
        if self._is_stream or self.alarm:
            return True
        if self._request.monitor is not None:
            return number >= self._start
        return self._arrivals.is_selected(number)

    def _take(self, iteration: Iteration) -> Iterator[Row]:
        one = passage(iteration)
        self._learn(iteration, one)
        if self.alarm:
            self._unindexed.look_behind(iteration)
        if iteration.index < self._start:
            return
        output = OutputRow(self._summary, iteration)
        if not self._has_checked_names:
            self._check_names(iteration, output, one)
        if not self._columns:
            self._choose_columns(output, one)
        yield from self._release_waiting()
        self._judge_postponed()
        if self.alarm and not self.alarm.reason:
            self._judge(iteration.index, output, one)
        if not self._alarming_row:
            yield from self._offer(iteration.index, output, one)
        self._note_on(iteration, output)

    # Which rows are shown

    def _offer(self, number: int, output: OutputRow, one: Passage | None) -> Iterator[Row]:
        """A row is made only if it may be shown, since that can take a pass over the particles."""
        is_selected = self._arrivals.is_selected(number)
        is_shown = None if self._waiting else self._is_shown(number, one, is_selected)
        if is_shown is None:
            self._waiting.append(_Waiting(self._row(number, output, one), one, is_selected))
        elif is_shown:
            yield self._row(number, output, one)

    def _release_waiting(self) -> Iterator[Row]:
        while self._waiting:
            row, one, is_selected = self._waiting[0]
            is_shown = self._is_shown(row["iteration"], one, is_selected)
            if is_shown is None:
                return
            self._waiting.popleft()
            if is_shown:
                place = zip(("turn", "monitor"), self._finder.place(one), strict=True)
                yield row | {name: value for name, value in place if name in row}

    def _is_shown(self, number: int, one: Passage | None, is_selected: bool) -> bool | None:
        """None while its monitor is unknown. Of several monitors, `every` counts the chosen one."""
        if self._request.monitor is None:
            return is_selected
        is_own = is_from_monitor(self._finder, one, self._request.monitor)
        if not is_own:
            return is_own
        bisect.insort(self._monitor_outputs, number)
        if self._finder.monitor_count() == 1:
            return is_selected
        return self._arrivals.selection.keeps(number, self._monitor_outputs)

    # What a row depends on, beyond its own output

    @cached_property
    def _finder(self) -> TurnFinder:
        return TurnFinder.of(self._arrivals.wait_for_series(), may_join_late=self._is_stream)

    @cached_property
    def _second_view(self) -> View:
        """For outputs that were skipped. Damage in those is not among the run's problems."""
        return open_view(self._request.path, quiet=True)

    def _learn(self, iteration: Iteration, one: Passage | None) -> None:
        if self._latest is None:
            self._begin(one)
        request = self._request
        skips = request.every > 1 and not self.alarm and request.monitor is None
        may_have_skipped = request.start if self._latest is None else skips
        if may_have_skipped and not self._is_stream and self._is_learning():
            for earlier in self._skipped_before(iteration.index):
                self._learn_from(earlier)
                if not self._is_learning():
                    break
        if not self._finder.is_settled and self._unreadable_before(iteration.index):
            self._finder.expect_gaps()
        self._learn_from(iteration)
        self._latest = iteration.index

    def _begin(self, first: Passage | None) -> None:
        view = self._arrivals.wait_for_series()
        self._has_path_length = first is not None
        self._rewritten_before = self._written_again() if self.alarm else set()
        # A file-based series has no end mark.
        is_finished = view.index.parts[-1].store is not None and view.index.writer_closed
        if first is None:
            self._finder.finish()
        elif is_finished and not self._request.until_timeout:
            self._finder.read(view)

    def _skipped_before(self, number: int) -> Iterator[Iteration]:
        """The readable outputs between the latest one and this."""
        numbers, latest = self._arrivals.wait_for_series().index.numbers, self._latest
        low = 0 if latest is None else bisect.bisect_right(numbers, latest)
        for at in range(low, bisect.bisect_left(numbers, number)):
            view = self._second_view
            if number not in view.index:
                view.index.refresh()
            if numbers[at] in view.index:
                with suppress(*UNREADABLE):
                    iteration = view[numbers[at]]
                    passage(iteration)  # raises if its species are lost
                    yield iteration

    def _is_learning(self) -> bool:
        return not self._finder.is_settled or self._summary.lacks_start

    def _learn_from(self, iteration: Iteration) -> None:
        self._finder.see(passage(iteration))
        self._summary.choose_beam(iteration)
        with suppress(*UNREADABLE):  # survival is then NaN
            self._summary.note_start(iteration)

    # The columns

    def _check_names(self, iteration: Iteration, output: OutputRow, one: Passage | None) -> None:
        request = self._request
        if (request.species or self._summary.recompute) and not iteration.particles:
            if request.columns or self._judged:
                self._notes.add("There are no particles yet. The names are checked when some come.")
            return
        check_names(self._summary, iteration, one, list(request.columns), self._judged)
        if self.alarm:
            stored = [n for n in self._judged if n not in PLACES and not output.needs_particles(n)]
            self.alarm.require_numbers({n: output.value(n) for n in stored}, label_of(iteration))
        self._has_checked_names = True

    def _choose_columns(self, output: OutputRow, one: Passage | None) -> None:
        named = self._request.columns
        values = [name for name in named if name not in (*PLACES, "count")]
        finder = self._finder
        has_turn = one is not None and (finder.ring is not None or not finder.is_settled)
        has_monitor = has_turn and (finder.monitor_count() != 1 or "monitor" in named)
        values = values or self._summary.usual_columns(output)
        self._columns = column_order(values, output, has_turn, has_monitor)

    def _values(self, names: list[str], number: int, output: OutputRow, one: Passage | None) -> Row:
        turn, monitor = self._finder.place(one)
        if one is None:
            turn = period(output.attrs)  # it may be stored without a path length
        place = {"iteration": number, "turn": turn, "monitor": monitor}
        return {name: place[name] if name in place else output.value(name) for name in names}

    def _row(self, number: int, output: OutputRow, one: Passage | None) -> Row:
        return self._values(self._columns, number, output, one)

    # The alarm

    def _judge(self, number: int, output: OutputRow, one: Passage | None) -> None:
        assert self.alarm is not None
        values = self._values(self._judged, number, output, one)
        if output.fault and any(map(output.needs_particles, self._judged)):
            # Damage must not pass for a beam that is gone.
            self.alarm.miss(number, "the particles cannot be measured")
        elif not self._finder.is_settled and self.alarm.needs_place(values):
            row = self._row(number, output, one)
            self._postponed.append(_Postponed(number, one, values, row))
            self._notes.add("--stop-if judges some outputs once their turn and monitor are known.")
        else:
            self.alarm.judge(number, values)
            if self.alarm.reason:
                self._alarming_row = self._row(number, output, one)

    def _judge_postponed(self) -> None:
        while self._postponed and self.alarm and not self.alarm.reason:
            number, one, values, row = self._postponed[0]
            for name, value in zip(("turn", "monitor"), self._finder.place(one), strict=True):
                for columns in values, row:
                    if name in columns and value is not None:
                        columns[name] = value
            if not self._finder.is_settled and self.alarm.needs_place(values):
                return
            self._postponed.popleft()
            self.alarm.judge(number, values)
            if self.alarm.reason:
                self._alarming_row = row

    def shortfalls(self) -> list[str]:
        """At the end: a line for each way in which the alarm has not judged the whole run."""
        alarm = self.alarm
        if alarm is None:
            return []
        for number in sorted(self._written_again() - self._rewritten_before):
            if alarm.has_seen(number):
                alarm.miss(number, "written again by a restart while it was watched")
        for kind in "unreadable", "unfinished":
            alarm.miss_others((n for n in self._numbers_with(kind) if n >= self._start), kind)
        lines = alarm.shortfalls()
        if self.ended == "disconnected":
            lines.append("--stop-if could not judge what the writer had not sent.")
        elif self._arrivals.lags and self._request.pid is not None:
            lines.append("--stop-if could not judge the latest outputs, which HDF5 has held back.")
        elif self._may_go_on():
            lines.append(
                "--stop-if could not judge the rest of the run, which may still be going on. Give "
                "a longer --timeout, or the simulation's --pid."
            )
        return lines

    def _written_again(self) -> set[int]:
        """Within one part. Where parts overlap, the follower waits for the later one."""
        if self._arrivals.view is None:
            return set()
        index = self._arrivals.view.index
        problems = (one for part in index.parts for one in index.as_joined(part, part.problems()))
        return {number for one in problems if one.kind == "replaced" for number in one.iterations}

    def _numbers_with(self, kind: str) -> set[int]:
        problems = (one for one in self.problems if one.kind == kind)
        return {number for one in problems for number in one.iterations}

    def _has_alarm_tripped(self, is_waiting: bool) -> bool:
        """Let the alarm see what the follower does not deliver."""
        if self.alarm and not self.alarm.reason:
            for number, attrs in self._unindexed.news():
                one = passage_of(number, attrs)
                if one is not None:
                    self._finder.see(one)
                self._judge_postponed()
                if number >= self._start and not self.alarm.reason:
                    self._judge(number, OutputRow(self._summary, None, attrs), one)
                if self.alarm.reason:
                    return True
            self.alarm.warn_of_damage(self._unjudged, is_waiting)
        return bool(self.alarm and self.alarm.reason)

    def _unjudged(self) -> list[Problem]:
        # The outputs that BP4 does not index are one problem, and the alarm has seen them.
        found = self._unindexed.first_found
        return [one for one in self.problems if found not in one.iterations]

    # How it ends

    def _gives_up(self) -> bool:
        """Asked at each poll."""
        if self._arrivals.lags:
            self._notes.add(_LAG)
            self._say_notes()
        if self.alarm:
            return self._has_alarm_tripped(is_waiting=True) or self._has_outlived_writer()
        # Not before the first iteration, since the command could still fail.
        self.abandoned = self._latest is not None and self._listener.has_left()
        return self.abandoned or self._has_outlived_writer()

    def _has_outlived_writer(self) -> bool:
        """True only from the poll after the one that finds it gone: it may just have written."""
        pid, has_series = self._request.pid, self._arrivals.view is not None
        if pid is None or (has_series and self._is_stream):  # a stream tells its end
            return False
        if not self._writer_is_gone:
            self._writer_is_gone = not _is_running(pid)
            return False
        if not has_series:
            raise NotFoundError(
                f"{self._request.path} never appeared, or holds no output, and process {pid} has "
                "ended. Check the path."
            )
        self.has_ended_with_writer = True
        return True

    @property
    def ended(self) -> Ending | None:
        return self._arrivals.ended

    @property
    def problems(self) -> list[Problem]:
        return self._arrivals.problems

    def _may_go_on(self) -> bool:
        """Whether the timeout has ended the wait, and the writer is not known to have finished."""
        if self.ended != "timeout":
            return False
        if self._request.pid is not None:
            return not self.has_ended_with_writer
        return any(one.kind == "unfinished" and not one.iterations for one in self.problems)

    def damage(self) -> list[Problem]:
        """Once abandoned: what is unreadable, also in the part that was not reached."""
        if self._is_stream:
            return self.skipped()
        path, timeout = self._request.path, self._request.timeout
        index = open_index(path)
        found = [one for part in index.parts for one in index.as_joined(part, find_damage(part))]
        found = found or self.skipped()
        newest_file_is_open = index.encoding == "file" and not index.writer_closed
        if found or not newest_file_is_open or timeout is None:
            return found
        # Only the timeout tells a killed writer from a running one.
        with Follower(path, timeout, index.numbers[-1], quiet=True) as rest:
            was_finished = next(rest, None) is not None
            return [] if was_finished else rest.problems

    def skipped(self) -> list[Problem]:
        """What was unreadable before the output at which the watching has stopped."""
        return self._unreadable_before(self._furthest)

    def _unreadable_before(self, number: int) -> list[Problem]:
        unreadable = (problem for problem in self.problems if problem.kind == "unreadable")
        return [one for one in unreadable if any(lost < number for lost in one.iterations)]

    # Notes

    def _say_notes(self) -> None:
        for text in self._notes.take():
            self._listener.note(text)

    def _note_on(self, iteration: Iteration, output: OutputRow) -> None:
        request, names = self._request, list(dict.fromkeys([*self._columns, *self._judged]))
        self._notes.on_values(self._summary, output, names)
        if self._has_path_length and self._finder.is_settled and "turn" in names:
            self._notes.on_turns(self._finder.ring)
        if self._waiting:
            self._notes.add("The rows wait until the outputs show which monitor each is from.")
        if self._is_stream and "survival" in names:
            self._notes.add("Note on survival: it is relative to the first output that came here.")
        # Moments that nobody has asked for are no reason to fail.
        if output.fault and (request.columns or self._summary.recompute or self.alarm):
            loader_of(iteration).log.skip(iteration.index, output.fault)


def _is_running(pid: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
