"""What a one-file copy holds, finished or not."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

from ...errors import UNREADABLE
from ...index.store_catalog import StoreCatalog
from ...storage.base import Tree
from ...storage.bp5.step import Bp5Step
from ...storage.detect import open_store
from ..checksums import values_digest
from ..held import Held
from ..options import Target
from ..stored import StoredIteration, outside_of


class Contents:
    """It has no iterations if there is nothing readable at `path`, and else at `most` so many."""

    def __init__(self, path: str, target: Target, most: int | None = None) -> None:
        self.path, self._target = path, target
        self.catalog: StoreCatalog | None = None
        self.numbers: list[int] = []
        try:
            catalog = self.catalog = StoreCatalog(open_store(path), may_grow=False)
            self.numbers = list(catalog.numbers[:most])
            found = catalog.problems()
            self.faults = [p.message for p in found if p.kind in ("unreadable", "unfinished")]
        except UNREADABLE as error:
            self.faults = [str(error)]

    def faulty(self) -> Collection[int]:
        return self.catalog.faulty() if self.catalog else ()

    def count_whole(self) -> int:
        faulty = self.faulty()
        return next((at for at, n in enumerate(self.numbers) if n in faulty), len(self.numbers))

    @cached_property
    def outside(self) -> Tree:
        with suppress(*UNREADABLE):
            if self.catalog is not None:
                return outside_of(self.catalog.root())
        return Tree({}, {})

    @cached_property
    def outside_digest(self) -> str:
        with suppress(*UNREADABLE):
            return values_digest(self.outside)
        return "unreadable"

    def read_back(self, number: int) -> StoredIteration:
        assert self.catalog is not None
        try:
            return StoredIteration(self.catalog.recipe(number), self.outside)
        except UNREADABLE as error:
            return StoredIteration(str(error), self.outside)

    def held(self) -> Held:
        held, numbers = Held(self._target), self.numbers
        # In HDF5 they share only what lies outside them.
        for number in (
            self._with_new_names(numbers) if self._target.is_variable_based else numbers[:1]
        ):
            with suppress(*UNREADABLE):  # comparing it will say so
                attrs, arrays, _ = self.read_back(number).tree()
                held.add(number, attrs, arrays)
        return held

    def _with_new_names(self, numbers: list[int]) -> Iterator[int]:
        """Most iterations have none, which is quicker to tell than to read them."""
        seen: set[bytes] = set()
        for number in numbers:
            with suppress(*UNREADABLE):
                assert self.catalog is not None
                step = self.catalog.recipe(number).steps[0]
                if isinstance(step, Bp5Step):
                    names = {*step.attribute_names(), *step.format_ids()}  # a new array, a new id
                    if names <= seen:
                        continue
                    seen |= names
            yield number
