"""A loop over iterations. On a slow file system, helpers load the next ones as the last were used.

A helper works on a loader of its own. If it meets any trouble, its work is thrown away, and the
loop's own thread meets that trouble at the line that it belongs to.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from ..index.catalog import Catalog
from ..index.recipe import Recipe
from ..parallel.request_cap import most_requests
from ..problems import ProblemLog
from ..sources.ahead import run_ahead
from ..sources.waiting import Pace
from .loader import Loader
from .wants import Wants

# For the values of all iterations that wait for their turn.
AHEAD_BYTES = 24 << 20
# What a loaded iteration takes beside its values, for each of its nodes.
_NODE_BYTES = 4 << 10


class _Turn(NamedTuple):
    """One iteration that the loop will come to."""

    log: ProblemLog
    # For a helper. None if it should leave this iteration alone.
    recipe: Callable[[], Recipe | None]
    # At its turn, given what a helper has loaded, if anything. None if it is to be skipped.
    loader: Callable[[Loader | None], Loader | None]


def loaders(catalog: Catalog, log: ProblemLog, numbers: Iterable[int]) -> Iterator[Loader]:
    """Of those that a cheap look finds whole. The others are announced."""

    def turn(number: int) -> _Turn:
        extent = catalog.extent()

        def recipe() -> Recipe | None:
            return catalog.recipe(number) if catalog.may_look_ahead(number) else None

        def loader(loaded: Loader | None) -> Loader | None:
            fault = catalog.fault(number)
            if fault is not None:
                log.skip(number, fault)
                return None
            if loaded is None or extent != catalog.extent():  # a refresh may have replaced it
                return Loader(catalog.recipe(number), log)
            return loaded

        return _Turn(log, recipe, loader)

    return _loop(map(turn, numbers), catalog.most_open_at_once)


def in_turn(batch: Iterable[Loader]) -> Iterator[Loader]:
    """The same loop over a worker's batch. It may give other loaders of the same iterations."""

    def turn(given: Loader) -> _Turn:
        return _Turn(given.log, lambda: given.recipe, lambda loaded: loaded or given)

    return _loop(map(turn, batch), most_requests)


def _loop(turns: Iterator[_Turn], most_at_once: Callable[[], int]) -> Iterator[Loader]:
    pace, habit = Pace(), _Habit()
    for turn in turns:
        loader = turn.loader(None)
        if loader is not None:
            yield loader
            habit.learn(loader)
        if pace.is_slow() and most_requests() > 1:
            yield from _loop_ahead(turns, habit, most_at_once)
            return


def _loop_ahead(
    turns: Iterator[_Turn], habit: "_Habit", most_at_once: Callable[[], int]
) -> Iterator[Loader]:
    def longest_lead() -> int:
        return min(habit.longest_lead(), most_at_once(), most_requests())

    calls = (
        functools.partial(_load_ahead, turn, habit.wants(), AHEAD_BYTES // longest_lead())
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
            habit.learn(loader)


def _load_ahead(turn: _Turn, wants: Wants, allowance: int) -> tuple[_Turn, Loader | None]:
    private = ProblemLog(turn.log.path, turn.log.strict, quiet=True)
    try:
        recipe = turn.recipe()
        if recipe is None:
            return turn, None
        loader = Loader(recipe, private)
        loader.fetch(wants, allowance)
    except Exception:
        return turn, None
    loader.report_to(turn.log)
    return turn, loader


class _Habit:
    """What the body has done with the last two iterations."""

    def __init__(self) -> None:
        self._last: Wants | None = None
        self._before: Wants | None = None
        self._nodes = 0

    def learn(self, loader: Loader) -> None:
        self._before, self._last = self._last, loader.wants
        self._nodes = loader.count_nodes()

    def wants(self) -> Wants:
        if self._last is None:
            return Wants()
        return self._last.shared_with(self._before or self._last)

    def longest_lead(self) -> int:
        size = self.wants().bytes(largest=AHEAD_BYTES) + _NODE_BYTES * self._nodes
        # With room to spare, since the next iterations may be larger.
        return max(1, AHEAD_BYTES // max(size + size // 4, 1))
