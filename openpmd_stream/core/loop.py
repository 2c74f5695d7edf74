"""A loop over iterations. On a slow file system, helpers load the next ones as the last were used.

A helper works on a loader of its own. If it meets any trouble, its work is thrown away, and the
loop's own thread meets that trouble at the line that it belongs to.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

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
# For the metadata of iterations that a loop has passed without looking into them.
_UNUSED_BYTES = 4 << 20


class _Turn(NamedTuple):
    """One iteration that the loop will come to."""

    log: ProblemLog
    # For a helper. None if it should leave this iteration alone.
    reference: Callable[[], Reference | None]
    # At its turn, given what a helper has loaded, if anything. None if it is to be skipped.
    loader: Callable[[Loader | None], Loader | None]


def loaders(
    index: SeriesIndex, log: ProblemLog, numbers: Iterable[int], attributes: bool = False
) -> Iterator[Loader]:
    """Of those that a cheap look finds whole. The others are announced.

    Give `attributes` if they will be needed. Otherwise the last iterations show whether they are.
    """
    recent, latency_monitor = _RecentAccesses(), LatencyMonitor()
    changes, usual = index.changes, recent.accesses()

    def match(batch: Sequence[int]) -> list[StepReference | None]:
        nonlocal changes, usual
        changes, usual = index.changes, recent.accesses()
        return index.match(batch, attributes or log.strict or usual.content, usual.found)

    def at_its_turn(
        number: int, matched: StepReference | None, since: int, loaded: Loader | None = None
    ) -> Loader | None:
        if since != index.changes:  # a refresh may have replaced it
            loaded = matched = None
        if loaded is None and matched is not None and index.confirm(matched):
            return Loader(matched, log, usual.whole)
        fault = index.fault(number)
        if fault is not None:
            log.skip(number, fault)
            return None
        return loaded or Loader(index.reference(number), log)

    def for_helper(number: int, matched: StepReference | None) -> Reference | None:
        if matched is not None and index.confirm(matched):
            return matched
        return index.reference(number) if index.may_look_ahead(number) else None

    rows = in_batches(match, numbers)
    for number, matched in rows:
        loader = at_its_turn(number, matched, changes)
        if loader is not None:
            yield loader
            recent.learn(loader)
        if latency_monitor.is_slow() and most_requests() > 1:
            turns = (
                _Turn(log, partial(for_helper, *row), partial(at_its_turn, *row, changes))
                for row in rows
            )
            yield from _loop_ahead(turns, recent, index.most_open_at_once)
            return


def in_turn(batch: Iterable[Loader]) -> Iterator[Loader]:
    """The same loop over a worker's batch. It may give other loaders of the same iterations."""

    def turn(given: Loader) -> _Turn:
        return _Turn(given.log, lambda: given.reference, lambda loaded: loaded or given)

    recent, latency_monitor, remaining = _RecentAccesses(), LatencyMonitor(), iter(batch)
    for loader in remaining:
        yield loader
        recent.learn(loader)
        if latency_monitor.is_slow() and most_requests() > 1:
            yield from _loop_ahead(map(turn, remaining), recent, most_requests)
            return


def _loop_ahead(
    turns: Iterator[_Turn], recent: "_RecentAccesses", most_at_once: Callable[[], int]
) -> Iterator[Loader]:
    def longest_lead() -> int:
        return min(recent.longest_lead(), most_at_once(), most_requests())

    calls = (
        partial(_load_ahead, turn, recent.accesses(), AHEAD_BYTES // longest_lead())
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
    """What the loop read in each of the last two iterations. We prefetch that for the next ones."""

    def __init__(self) -> None:
        self._last: AccessPattern | None = None
        self._before: AccessPattern | None = None
        self._nodes = self._unused_bytes = 0

    def learn(self, loader: Loader) -> None:
        self._before, self._last = self._last, loader.accesses
        self._nodes = loader.leave()
        # As in `list(series)`, whose iterations may all be kept.
        if not self._nodes and (unused := loader.unused_bytes()):
            self._unused_bytes += unused
            if self._unused_bytes > _UNUSED_BYTES:
                loader.drop_metadata()

    def accesses(self) -> AccessPattern:
        if self._last is None:
            return AccessPattern()
        return self._last.shared_with(self._before or self._last)

    def longest_lead(self) -> int:
        size = self.accesses().bytes(largest=AHEAD_BYTES) + _NODE_BYTES * self._nodes
        # With room to spare, since the next iterations may be larger.
        return max(1, AHEAD_BYTES // max(size + size // 4, 1))
