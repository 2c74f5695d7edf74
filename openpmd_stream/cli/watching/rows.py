"""From the outputs of a run to the rows of `watch`. An alarm sees them all, shown or not."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ...beam.expressions import Condition
from ...beam.summary import Reading, Summary
from ...codes.impactx import has_placeholders
from ...core.component import label_of, loader_of
from ...core.groups import Iteration
from ...errors import UNREADABLE
from ...live.unindexed import Unindexed
from ...problems import Problem
from ...ring.finding import find_ring
from ...ring.growing import GrowingRing
from ...ring.turns import PLACES, Passage, passage, passage_of
from ...storage.formats import is_stream
from .alarm import Alarm
from .choice import Choice, Row
from .columns import check_names, layout
from .follower import PipedFollower
from .notes import Notes
from .past import Past


class WatchOptions(NamedTuple):
    """What the user has asked for."""

    path: str
    columns: list[str]
    species: str | None
    recompute: bool
    monitor: int | None
    start: int | str | None
    every: int
    timeout: float | None
    until_timeout: bool
    conditions: list[Condition]
    pid: int | None


class _Postponed(NamedTuple):
    """An output that the alarm can judge only once its turn or monitor is known."""

    number: int
    passage: Passage | None
    values: Row
    row: Row


class Rows:
    def __init__(self, request: WatchOptions) -> None:
        self._request = request
        self.alarm = Alarm(request.conditions) if request.conditions else None
        self._judged = self.alarm.names if self.alarm else []
        self._summary = Summary(
            request.species, request.recompute, [*request.columns, *self._judged]
        )
        self._past = None if is_stream(request.path) else Past(request.path)
        self._ring = GrowingRing(request.path, may_join_late=self._past is None)
        self._unindexed = Unindexed(request.species)

        # The follower skips outputs without loading them, which is quicker. But an alarm and the
        # choice of a monitor need them all, and what a stream has skipped is gone.
        sees_all = self.alarm or request.monitor is not None or self._past is None
        own_every = request.every if sees_all else 1
        self._choice = Choice(request.path, self._ring, request.monitor, own_every)
        self._start = request.start if isinstance(request.start, int) else 0
        # What BP4 has not indexed is found from the output before it, which may be before --start.
        begins_early = self._start and (self.alarm or self._past is None)
        start = None if begins_early else request.start
        every = 1 if sees_all else request.every
        self._has_gaps = every > 1
        rings = self._rings if self.alarm else None
        self.follower = PipedFollower(
            request.path, request.timeout, start, every, request.until_timeout, rings, request.pid
        )

        self._columns: list[str] = []
        self._latest: int | None = None
        self._has_path_length = self._has_checked_names = False
        self._alarming_row: Row | None = None
        # The ring settles within a fixed number of outputs, which limits these.
        self._postponed: deque[_Postponed] = deque()
        self._rewritten_before: set[int] = set()
        self._notes = Notes()

    def __iter__(self) -> Iterator[Row]:
        for iteration in self.follower:
            if self._rings(is_waiting=False):
                break
            yield from self._take(iteration)
            self._notes.say()
            if self._alarming_row:
                break
        else:
            if not self._rings(is_waiting=False) and not self.follower.abandoned:
                self._ring.finish()
                yield from self._choice.release()
                self._judge_postponed()
        if self._alarming_row:
            yield self._alarming_row
        self._notes.say()

    def _take(self, iteration: Iteration) -> Iterator[Row]:
        one = passage(iteration)
        self._learn(iteration, one)
        if self.alarm:
            self._unindexed.look_behind(iteration)
        if iteration.index < self._start:
            return
        reading = Reading(self._summary, iteration)
        if not self._has_checked_names:
            self._check_names(iteration, reading, one)
        if not self._columns:
            self._choose_columns(reading, one)
        yield from self._choice.release()
        self._judge_postponed()
        if self.alarm and not self.alarm.reason:
            self._judge(iteration.index, reading, one)
        if not self._alarming_row:
            yield from self._choice.offer(one, lambda: self._row(iteration.index, reading, one))
        self._note_on(iteration, reading)

    # What a row depends on, beyond its own output

    def _learn(self, iteration: Iteration, one: Passage | None) -> None:
        is_first = self._latest is None
        if is_first:
            self._has_path_length = one is not None
            self._ask_series_for_ring()
            self._rewritten_before = self._numbers_with("replaced") if self.alarm else set()
        has_skipped = self._request.start is not None if is_first else self._has_gaps
        if has_skipped and self._past and self._is_learning():
            low = -1 if self._latest is None else self._latest
            for earlier in self._past.between(low, iteration.index):
                self._learn_from(earlier)
                if not self._is_learning():
                    break
        if not self._ring.is_settled and self.follower.skipped():
            self._ring.expect_gaps()
        self._learn_from(iteration)
        self._latest = iteration.index

    def _ask_series_for_ring(self) -> None:
        if not self._has_path_length:
            self._ring.settle(None)
        elif self._past and self._past.is_finished and not self._request.until_timeout:
            self._ring.settle(find_ring(self._past.view))
        elif self._past:
            self._ring.recorded_circumference = self._past.view.index.recorded_circumference()

    def _is_learning(self) -> bool:
        return not self._ring.is_settled or self._summary.lacks_start

    def _learn_from(self, iteration: Iteration) -> None:
        self._ring.see(passage(iteration))
        self._summary.choose_beam(iteration)
        with suppress(*UNREADABLE):  # survival is then NaN
            self._summary.note_start(iteration)

    # The columns

    def _check_names(self, iteration: Iteration, reading: Reading, one: Passage | None) -> None:
        request = self._request
        if (request.species or request.recompute) and not iteration.particles:
            if request.columns or self._judged:
                self._notes.add("There are no particles yet. The names are checked when some come.")
            return
        check_names(self._summary, iteration, one, request.columns, self._judged)
        if self.alarm:
            stored = [n for n in self._judged if n not in PLACES and not reading.needs_particles(n)]
            self.alarm.require_numbers({n: reading.value(n) for n in stored}, label_of(iteration))
        self._has_checked_names = True

    def _choose_columns(self, reading: Reading, one: Passage | None) -> None:
        named = self._request.columns
        values = [name for name in named if name not in (*PLACES, "count")]
        ring = self._ring
        has_turn = one is not None and (ring.ring is not None or not ring.is_settled)
        has_monitor = has_turn and (ring.monitor_count() != 1 or "monitor" in named)
        values = values or self._summary.usual_columns(reading)
        self._columns = layout(values, reading, has_turn, has_monitor)

    def _values(self, names: list[str], number: int, reading: Reading, one: Passage | None) -> Row:
        turn, monitor = self._ring.place(one)
        period = None if has_placeholders(reading.attrs) else reading.attrs.get("period")
        if turn is None and isinstance(period, float) and math.isfinite(period):
            turn = int(period)  # it is stored without a path length
        place = {"iteration": number, "turn": turn, "monitor": monitor}
        return {name: place[name] if name in place else reading.value(name) for name in names}

    def _row(self, number: int, reading: Reading, one: Passage | None) -> Row:
        return self._values(self._columns, number, reading, one)

    # The alarm

    def _judge(self, number: int, reading: Reading, one: Passage | None) -> None:
        assert self.alarm is not None
        values = self._values(self._judged, number, reading, one)
        if reading.fault and any(map(reading.needs_particles, self._judged)):
            # Damage must not pass for a beam that is gone.
            self.alarm.miss(number, "the particles cannot be measured")
        elif not self._ring.is_settled and self.alarm.needs_place(values):
            row = self._row(number, reading, one)
            self._postponed.append(_Postponed(number, one, values, row))
            self._notes.add("--stop-if judges some outputs once their turn and monitor are known.")
        else:
            self.alarm.judge(number, values)
            if self.alarm.reason:
                self._alarming_row = self._row(number, reading, one)

    def _judge_postponed(self) -> None:
        while self._postponed and self.alarm and not self.alarm.reason:
            number, one, values, row = self._postponed[0]
            for name, value in zip(("turn", "monitor"), self._ring.place(one), strict=True):
                for columns in values, row:
                    if name in columns and value is not None:
                        columns[name] = value
            if not self._ring.is_settled and self.alarm.needs_place(values):
                return
            self._postponed.popleft()
            self.alarm.judge(number, values)
            if self.alarm.reason:
                self._alarming_row = row

    def shortfalls(self) -> list[str]:
        """At the end: a line for each way in which the alarm has not judged the whole run."""
        alarm, run = self.alarm, self.follower
        if alarm is None:
            return []
        for number in sorted(self._numbers_with("replaced") - self._rewritten_before):
            if alarm.has_seen(number):
                alarm.miss(number, "written again by a restart while it was watched")
        for kind in "unreadable", "unfinished":
            alarm.miss_others((n for n in self._numbers_with(kind) if n >= self._start), kind)
        lines = alarm.shortfalls()
        if run.ended == "disconnected":
            lines.append("--stop-if could not judge what the writer had not sent.")
        elif run.may_go_on:
            lines.append(
                "--stop-if could not judge the rest of the run, which may still be going on. Give "
                "a longer --timeout, or the simulation's --pid."
            )
        return lines

    def _numbers_with(self, kind: str) -> set[int]:
        problems = (one for one in self.follower.problems if one.kind == kind)
        return {number for one in problems for number in one.iterations}

    def _rings(self, is_waiting: bool = True) -> bool:
        """Let the alarm see what the follower does not deliver."""
        if self.alarm and not self.alarm.reason:
            for number, attrs in self._unindexed.news():
                one = passage_of(number, attrs)
                if one is not None:
                    self._ring.see(one)
                self._judge_postponed()
                if number >= self._start and not self.alarm.reason:
                    self._judge(number, Reading(self._summary, None, attrs), one)
                if self.alarm.reason:
                    return True
            self.alarm.warn_of_damage(self._unjudged, is_waiting)
        return bool(self.alarm and self.alarm.reason)

    def _unjudged(self) -> list[Problem]:
        # The outputs that BP4 does not index are one problem, and the alarm has seen them.
        found = self._unindexed.first_found
        return [one for one in self.follower.problems if found not in one.iterations]

    # Notes

    def _note_on(self, iteration: Iteration, reading: Reading) -> None:
        request, names = self._request, list(dict.fromkeys([*self._columns, *self._judged]))
        self._notes.on_values(self._summary, reading, names)
        if self._has_path_length and self._ring.is_settled and "turn" in names:
            self._notes.on_turns(self._ring.ring)
        if self._choice.waiting:
            self._notes.add("The rows wait until the outputs show which monitor each is from.")
        if self._past is None and "survival" in names:
            self._notes.add("Note on survival: it is relative to the first output that came here.")
        # Moments that nobody has asked for are no reason to fail.
        if reading.fault and (request.columns or request.recompute or self.alarm):
            loader_of(iteration).log.skip(iteration.index, reading.fault)
