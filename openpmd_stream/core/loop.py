"""A loop over iterations. On a slow file system, helpers load the next ones as the last were used.

A helper works on a loader of its own. If it meets any trouble, its work is thrown away, and the
loop's own thread meets that trouble at the line that it belongs to.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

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


def loaders(catalog: Catalog, log: ProblemLog, numbers: Iterable[int]) -> Iterator[Loader]:
    """Of those that a cheap look finds whole. The others are announced."""
    remaining, pace, habit = iter(numbers), Pace(), _Habit()
    for number in remaining:
        if _is_readable(catalog, log, number):
            loader = Loader(catalog.recipe(number), log)
            yield loader
            habit.learn(loader)
        if pace.is_slow() and most_requests() > 1:
            yield from _loaded_ahead(catalog, log, remaining, habit)
            return


def _is_readable(catalog: Catalog, log: ProblemLog, number: int) -> bool:
    fault = catalog.fault(number)
    if fault is not None:
        log.skip(number, fault)
    return fault is None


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


_Scouted = tuple[int, tuple[int, ...], Loader | None]


def _loaded_ahead(
    catalog: Catalog, log: ProblemLog, numbers: Iterator[int], habit: _Habit
) -> Iterator[Loader]:
    def longest_lead() -> int:
        return min(habit.longest_lead(), catalog.most_open_at_once(), most_requests())

    def calls() -> Iterator[Callable[[], _Scouted]]:
        for number in numbers:
            allowance = AHEAD_BYTES // longest_lead()
            order = number, catalog.extent(), log, habit.wants(), allowance
            yield functools.partial(_scout, catalog, *order)

    with closing(run_ahead(calls(), longest_lead)) as scouted:
        for number, extent, loader in scouted:
            if not _is_readable(catalog, log, number):
                continue
            if loader is None or extent != catalog.extent():  # a refresh may have replaced it
                loader = Loader(catalog.recipe(number), log)
            else:
                loader.report_to(log)
            yield loader
            habit.learn(loader)


def _scout(
    catalog: Catalog,
    number: int,
    extent: tuple[int, ...],
    log: ProblemLog,
    wants: Wants,
    allowance: int,
) -> _Scouted:
    if not catalog.may_look_ahead(number):
        return number, extent, None
    return number, extent, _loaded(lambda: catalog.recipe(number), log, wants, allowance)


def _loaded(
    recipe: Callable[[], Recipe], log: ProblemLog, wants: Wants, allowance: int
) -> Loader | None:
    """None after any trouble. `log` is the one that it is to report to later."""
    private = ProblemLog(log.path, log.strict, quiet=True)
    try:
        loader = Loader(recipe(), private)
        loader.fetch(wants, allowance)
    except Exception:
        return None
    has_met_damage = any(problem.kind == "unreadable" for problem in private.problems())
    return None if has_met_damage else loader


def in_turn(batch: Iterable[Loader]) -> Iterator[Loader]:
    """The same loop over a worker's batch. It may give other loaders of the same iterations."""
    remaining, pace, habit = iter(batch), Pace(), _Habit()

    def longest_lead() -> int:
        return min(habit.longest_lead(), most_requests())

    def scout(given: Loader, wants: Wants, allowance: int) -> tuple[Loader, Loader | None]:
        return given, _loaded(lambda: given.recipe, given.log, wants, allowance)

    for loader in remaining:
        yield loader
        habit.learn(loader)
        if pace.is_slow() and most_requests() > 1:
            break
    else:
        return
    calls = (
        functools.partial(scout, given, habit.wants(), AHEAD_BYTES // longest_lead())
        for given in remaining
    )
    with closing(run_ahead(calls, longest_lead)) as scouted:
        for given, loaded in scouted:
            if loaded is not None:
                loaded.report_to(given.log)
            yield loaded or given
            habit.learn(loaded or given)
