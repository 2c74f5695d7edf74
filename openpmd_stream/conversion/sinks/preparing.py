"""The part of a one-file copy that can go on side by side: reading and thinning the iterations."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from ...core.loader import Loader
from ...errors import UNREADABLE, AccessError
from ...index.recipe import Recipe
from ...parallel import ordered_map
from ...problems import ProblemLog
from ...sources.ahead import map_ahead
from ...storage.memory import MemoryArray
from .. import writers
from ..allowance import most_at_once
from ..checksums import Origin
from ..draft import Draft, stored_bytes
from ..options import ParticleChoice, PathFilter, Target
from ..outcome import Outcome, not_read, origin_of
from ..recipes import fetched_in_helper, portable_recipes
from .base import Work
from .contents import Contents


class Prepared(NamedTuple):
    # With the problems that reading it has shown.
    outcome: Outcome
    # None if it is unreadable.
    draft: Draft | None = None
    # If not, the source is read while the draft is written, and may yet turn out damaged.
    is_in_memory: bool = False


def prepared_drafts(work: Work, target: Target) -> Generator[Prepared, None, None]:
    view, workers = work.view, work.workers
    recipes = portable_recipes(view, work.numbers, workers)
    here = _Preparer(target, view.path, target.piece_cells(1) // 8, is_sent=False)
    if work.total is None:  # looking ahead would wait for the simulation
        yield from map(here, recipes)
    elif workers.inline:
        yield from map_ahead(here, recipes, most_at_once)
    else:
        there = _Preparer(target, view.path, target.piece_cells(1) // 2, is_sent=True)
        with closing(ordered_map(there, recipes, workers)) as results:
            for one in results:
                was_too_large = one.outcome.read and one.draft is None
                yield here(view.catalog.recipe(one.outcome.number)) if was_too_large else one


def redrafted(earlier: Contents, number: int, target: Target, origin: Origin | None) -> Prepared:
    """An iteration of an earlier copy, as it is. Without an `origin`, nothing vouches for it."""
    assert earlier.catalog is not None
    whole = target._replace(paths=PathFilter(), particles=ParticleChoice())
    prepare = _Preparer(whole, earlier.path, target.piece_cells(1) // 8, is_sent=False)
    try:
        prepared = prepare(earlier.catalog.recipe(number)._replace(is_left_open=False))
    except UNREADABLE as error:
        return Prepared(not_read(number, error))
    return prepared._replace(outcome=prepared.outcome._replace(origin=origin))


@dataclass
class _Preparer:
    target: Target
    source: str
    # The largest draft that is read into memory.
    most_bytes: int
    is_sent: bool

    def __call__(self, recipe: Recipe) -> Prepared:
        loader = Loader(recipe, ProblemLog(self.source, quiet=True))
        try:
            with fetched_in_helper(recipe):
                draft = writers.prepare(loader, self.target, writers.choose_writer(self.target))
            arrays = draft.arrays
            for array in arrays.values():
                array.require_bytes()
            is_small = stored_bytes(draft) <= self.most_bytes
            is_in_memory = is_small and not any(array.has_holes() for array in arrays.values())
            if is_in_memory:
                arrays.update({path: MemoryArray(one.read_all()) for path, one in arrays.items()})
        except (*UNREADABLE, AccessError) as error:
            return Prepared(not_read(recipe.number, error))
        outcome = Outcome(recipe.number, True, loader.log.problems(), origin=origin_of(loader))
        return Prepared(outcome, draft if is_in_memory or not self.is_sent else None, is_in_memory)
