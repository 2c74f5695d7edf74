"""How the source's iterations reach the threads and workers that copy or compare them."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

from ..core.view import View
from ..errors import UNREADABLE
from ..index.recipe import Recipe
from ..parallel import Workers
from ..parallel.request_cap import is_helper


def portable_recipes(view: View, numbers: Iterable[int], workers: Workers) -> Iterator[Recipe]:
    for number in numbers:
        try:
            recipe = view.catalog.recipe(number)
            yield recipe if workers.inline else recipe.portable()
        except UNREADABLE as error:
            view.log.add("unreadable", str(error), number)


def fetched_in_helper(recipe: Recipe) -> AbstractContextManager[None]:
    return recipe.fetched_ahead() if is_helper() else nullcontext()
