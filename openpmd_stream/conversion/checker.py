"""Compare iterations of a copy with the source as it is now, wherever that work runs."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

from ..core.loader import Loader
from ..core.view import View
from ..errors import UNREADABLE, UnfinishedError
from ..index.recipe import Recipe
from ..parallel import Progress, Workers, ordered_map
from ..problems import ProblemLog
from ..sources.ahead import map_ahead
from . import writers
from .allowance import Allowance, most_at_once, room_for
from .compare import Difference, History, differences
from .draft import Draft
from .held import Held
from .options import Target
from .outcome import Outcome, not_read, problems_of
from .recipes import fetched_in_helper, portable_recipes
from .sinks import Sink
from .stored import Stored, was_unfinished


def check_iterations(
    sink: Sink, view: View, numbers: list[int], workers: Workers, progress: Progress | None
) -> Iterator[Outcome]:
    if not numbers:
        return
    checker = _Checker(
        sink.target, view.path, view.catalog.members is None, _history_of(view), sink.held()
    )
    pairs = _pairs(sink, view, numbers, workers)
    if workers.checked().inline:
        check = functools.partial(checker, allowance=Allowance(sink.target.memory))
        outcomes = map_ahead(check, pairs, most_at_once)
    else:
        outcomes = ordered_map(checker, pairs, workers)
    with closing(outcomes):
        for done, outcome in enumerate(outcomes, 1):
            view.log.merge(outcome.problems)
            if progress:
                progress(done, len(numbers))
            yield outcome


def _pairs(
    sink: Sink, view: View, numbers: Iterable[int], workers: Workers
) -> Iterator[tuple[Recipe, Stored]]:
    for recipe in portable_recipes(view, numbers, workers):
        stored = sink.read_back(recipe.number)
        yield recipe, stored if workers.inline else stored.portable()


def _history_of(view: View) -> History:
    catalog = view.catalog
    if catalog.store is None:
        return History()
    return History(catalog.root().rewritten, frozenset(catalog.earlier_dates()))


@dataclass
class _Checker:
    target: Target
    source: str
    is_source_one_file: bool
    history: History
    held: Held | None

    def __call__(self, pair: tuple[Recipe, Stored], allowance: Allowance | None = None) -> Outcome:
        recipe, stored = pair
        loader = Loader(recipe, ProblemLog(self.source, quiet=True))
        try:
            with fetched_in_helper(recipe):
                draft = self._draft(loader, "exact")
            with room_for(draft, allowance):
                draft, found = self._compare(loader, draft, stored)
            found = _beside_unfinished(found, loader, stored)
        except UNREADABLE as error:
            return not_read(recipe.number, error)
        return Outcome(recipe.number, True, problems_of(draft, loader.log), tuple(found))

    def _draft(self, loader: Loader, writer: str) -> Draft:
        draft = writers.prepare(loader, self.target, writer)
        if self.held is not None:
            self.held.fit(draft, self.is_source_one_file)
        return draft

    def _compare(
        self, loader: Loader, draft: Draft, stored: Stored
    ) -> tuple[Draft, list[Difference]]:
        """The draft that the copy was written from, and how the two differ."""
        found = differences(draft, stored, self.target, self.history)
        if not found or self.target.format == "hdf5":
            return draft, found
        # Which library wrote it is not recorded. What that one leaves out is reported.
        lesser = self._draft(loader, "api")
        has_losses = len(lesser.dropped + lesser.changed) > len(draft.dropped + draft.changed)
        may_be_lesser = has_losses and stored.may_be_by_api()
        if may_be_lesser and not differences(lesser, stored, self.target, self.history):
            return lesser, []
        return draft, found


def _beside_unfinished(found: list[Difference], loader: Loader, stored: Stored) -> list[Difference]:
    """What may be half-written gives way to a later version, and never replaces a whole one."""
    if all(one.kind == "broken" for one in found):
        return found
    if was_unfinished(stored, loader.number):
        return [one if one.kind == "date" else one._replace(kind="broken") for one in found]
    if loader.content().is_left_open:
        raise UnfinishedError(
            "the source has been written again and is not closed, so the copy keeps its earlier "
            "version. Resume once the run has closed it."
        )
    return found
