"""How the source's iterations reach the threads and workers that copy or compare them."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

from ..core.loader import Loader
from ..core.view import View
from ..errors import UNREADABLE
from ..index.recipe import Recipe
from ..parallel import Workers
from ..parallel.request_cap import is_helper
from ..problems import ProblemLog
from .draft import for_one_pass, make_draft, pieces
from .options import Target


def portable_recipes(view: View, numbers: Iterable[int], workers: Workers) -> Iterator[Recipe]:
    for number in numbers:
        try:
            recipe = view.catalog.recipe(number)
            yield recipe if workers.inline else recipe.portable()
        except UNREADABLE as error:
            view.log.add("unreadable", str(error), number)


def fetched_in_helper(recipe: Recipe) -> AbstractContextManager[None]:
    return recipe.fetched_ahead() if is_helper() else nullcontext()


def can_read(view: View, target: Target, number: int) -> bool:
    """It reads every value. If one is damaged, that joins the view's problems."""
    try:
        loader = Loader(view.catalog.recipe(number), ProblemLog(view.path, quiet=True))
        for array in make_draft(loader.content(), target).arrays.values():
            source = for_one_pass(array, target)
            for box in () if array.fault else pieces(array, target):
                source.read(box.ranges)
    except UNREADABLE as error:
        view.log.add("unreadable", str(error), number)
        return False
    return True
