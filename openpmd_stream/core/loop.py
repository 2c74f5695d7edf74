"""A loop over iterations. On a slow file system, helpers load the next ones as the last were used.

A helper works on a loader of its own. If it meets any trouble, its work is thrown away, and the
loop's own thread meets that trouble at the line that it belongs to.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

from ..index.base import SeriesIndex, in_batches
from ..index.reference import Reference, StepReference
from ..parallel.workers import most_requests
from ..problems import ProblemLog
from ..sources.ahead import run_ahead
from ..sources.latency import LatencyMonitor
from .loader import Loader
from .prefetch import AccessPattern

# For the values of all iterations that wait for their turn.
AHEAD_BYTES = 24 << 20
# What a loaded iteration takes beside its values, for each of its nodes.
_NODE_BYTES = 4 << 10


class _Turn:
    """One iteration that the loop will come to. `extent` is the index's when it was matched."""

    def __init__(
        self, index: SeriesIndex, log: ProblemLog, number: int, matched: StepReference | None,
        extent: tuple[int, ...],
    ) -> None:  # fmt: skip
        self._index, self.log, self._number = index, log, number
        self._matched, self._extent = matched, extent

    def reference(self) -> Reference | None:
        """For a helper. None if it should leave this iteration alone."""
        index = self._index
        if self._matched is not None and index.confirm(self._matched):
            return self._matched
        return index.reference(self._number) if index.may_look_ahead(self._number) else None

    def loader(self, loaded: Loader | None) -> Loader | None:
        """At its turn, given what a helper has loaded, if anything. None if it is to be skipped."""
        index, matched = self._index, self._matched
        if self._extent != index.extent():  # a refresh may have replaced it
            loaded = matched = None
        if loaded is None and matched is not None and index.confirm(matched):
            return Loader(matched, self.log)
        fault = index.fault(self._number)
        if fault is not None:
            self.log.skip(self._number, fault)
            return None
        return loaded or Loader(index.reference(self._number), self.log)


class _GivenTurn(_Turn):
    def __init__(self, given: Loader) -> None:
        self._given, self.log = given, given.log

    def reference(self) -> Reference:
        return self._given.reference

    def loader(self, loaded: Loader | None) -> Loader:
        return loaded or self._given


def loaders(
    index: SeriesIndex, log: ProblemLog, numbers: Iterable[int], attributes: bool = False
) -> Iterator[Loader]:
    """Of those that a cheap look finds whole. The others are announced.

    Give `attributes` if they will be needed. Otherwise the last iterations show whether they are.
    """
    recent, extent = _RecentAccesses(), index.extent()

    def match(batch: Sequence[int]) -> list[StepReference | None]:
        nonlocal extent
        extent = index.extent()
        return index.match(batch, attributes or log.strict or recent.accesses().content)

    turns = (_Turn(index, log, *row, extent) for row in in_batches(match, numbers))
    return _loop(turns, recent, index.most_open_at_once)


def in_turn(batch: Iterable[Loader]) -> Iterator[Loader]:
    """The same loop over a worker's batch. It may give other loaders of the same iterations."""
    return _loop(map(_GivenTurn, batch), _RecentAccesses(), most_requests)


def _loop(
    turns: Iterator[_Turn], recent: "_RecentAccesses", most_at_once: Callable[[], int]
) -> Iterator[Loader]:
    latency_monitor = LatencyMonitor()
    for turn in turns:
        loader = turn.loader(None)
        if loader is not None:
            yield loader
            recent.learn(loader)
        if latency_monitor.is_slow() and most_requests() > 1:
            yield from _loop_ahead(turns, recent, most_at_once)
            return


def _loop_ahead(
    turns: Iterator[_Turn], recent: "_RecentAccesses", most_at_once: Callable[[], int]
) -> Iterator[Loader]:
    def longest_lead() -> int:
        return min(recent.longest_lead(), most_at_once(), most_requests())

    calls = (
        functools.partial(_load_ahead, turn, recent.accesses(), AHEAD_BYTES // longest_lead())
        for turn in turns
    )
    with closing(run_ahead(calls, longest_lead)) as results:
        for turn, loaded in results:
            loader = turn.loader(loaded)
            if loader is None:
                continue
            try:
                yield loader
            finally:
                loader.drop_fetched()
            recent.learn(loader)


def _load_ahead(turn: _Turn, accesses: AccessPattern, budget: int) -> tuple[_Turn, Loader | None]:
    private = ProblemLog(turn.log.path, turn.log.strict, quiet=True)
    try:
        reference = turn.reference()
        if reference is None:
            return turn, None
        loader = Loader(reference, private)
        loader.fetch(accesses, budget)
    except Exception:
        return turn, None
    loader.report_to(turn.log)
    return turn, loader


class _RecentAccesses:
    """What the body has done with the last two iterations."""

    def __init__(self) -> None:
        self._last: AccessPattern | None = None
        self._before: AccessPattern | None = None
        self._nodes = 0

    def learn(self, loader: Loader) -> None:
        self._before, self._last = self._last, loader.accesses
        self._nodes = loader.count_nodes()

    def accesses(self) -> AccessPattern:
        if self._last is None:
            return AccessPattern()
        return self._last.shared_with(self._before or self._last)

    def longest_lead(self) -> int:
        size = self.accesses().bytes(largest=AHEAD_BYTES) + _NODE_BYTES * self._nodes
        # With room to spare, since the next iterations may be larger.
        return max(1, AHEAD_BYTES // max(size + size // 4, 1))
