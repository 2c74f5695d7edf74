"""Copy an SST stream. Each iteration is written and compared before the next is asked for."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from ..core.selection import has
from ..core.view import View
from ..errors import UNREADABLE, ArgumentError, DestinationError
from ..live.stream_arrivals import StreamArrivals
from ..parallel import Workers
from .job import Job
from .options import OneFile, Settings, Target
from .report import Report
from .sinks import sink_for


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
        if has(view.numbers, number) and view.catalog.fault(number) is None:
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
        whole, date = sink.whole_numbers(), self.view.catalog.root().text("date")
        is_further = max(sink.numbers()) < min(self.view.catalog.numbers, default=0)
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
