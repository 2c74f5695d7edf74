"""Outputs without particles, which BP4 leaves out of its index.

To a follower, a BP4 run whose beam is gone looks like a slow one. The attributes of those outputs
still reach the data file, so an alarm looks for them there, behind the latest array.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..codes.impactx import with_periods
from ..core.component import loader_of
from ..core.groups import Iteration
from ..errors import UNREADABLE
from ..index.reference import StepReference
from ..sources.source import Source
from ..standard.bookkeeping import SNAPSHOT
from ..standard.root import Root
from ..storage.base import BAD_BYTES, Tree, is_number
from ..storage.bp.array import BlockArray
from ..storage.bp4.step import Bp4Step
from ..storage.bp4.store import Bp4Store
from ..storage.bp4.unindexed import attribute_sets
from ..storage.layout import MatchedStep

_NO_STEP = -1


class Unindexed:
    def __init__(self, species: str | None) -> None:
        self._species = species
        self._root: Root | None = None
        self._data: Source | None = None
        self._at = self._size_seen = self._latest = 0
        # What a restart adds to the numbers and the periods in the file.
        self._added = self._periods = 0
        self.first_found: int | None = None

    def look_behind(self, iteration: Iteration) -> None:
        """It does nothing for other formats."""
        reference, self._latest = loader_of(iteration).reference, iteration.index
        if not isinstance(reference, StepReference):
            return
        self._latest, self._periods = reference.in_part or (iteration.index, 0)
        step, self._added = reference.steps[-1], iteration.index - self._latest
        if not isinstance(
            step.owner if isinstance(step, MatchedStep) else step, Bp4Store | Bp4Step
        ):
            return
        arrays = [one for one in reference.stored_arrays().values() if isinstance(one, BlockArray)]
        blocks = (block for array in arrays for block in array.stored_ranges())
        last = max(blocks, key=lambda block: (block[0].path, block[1]), default=None)
        if last is not None:
            self._data, start, size = last
            self._root, self._at, self._size_seen = reference.root, start + size, 0

    def news(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The number and the attributes of each such output that has come since."""
        data, root = self._data, self._root
        if data is None or root is None:
            return
        with suppress(*UNREADABLE, *BAD_BYTES):  # the writer may be in the middle of a set
            size = data.size()
            if size == self._size_seen:
                return
            self._size_seen = size
            for at, tree in attribute_sets(data, self._at, _NO_STEP):
                self._at, number = at, _number_of(tree, root)
                # The indexed step has a set too, and each rank writes one of its own.
                if number is not None and number > self._latest:
                    self._latest, joined = number, number + self._added
                    self.first_found = self.first_found or joined
                    yield joined, with_periods(self._attributes(tree, root, number), self._periods)

    def _attributes(self, tree: Tree, root: Root, number: int) -> dict[str, Any]:
        group = root.base if root.variable_based else f"{root.base}/{number}"
        found = dict(tree.attrs.get(group, {}))
        for path, attrs in tree.attrs.items():
            parent, _, name = path.rpartition("/")
            if parent == f"{group}/{root.folders['particles']}" and self._species in (None, name):
                found.update(attrs)
        return found


def _number_of(tree: Tree, root: Root) -> int | None:
    if root.variable_based:
        snapshot = tree.attrs.get(root.base, {}).get(SNAPSHOT)
        return None if snapshot is None else int(snapshot)
    names = (path.removeprefix(f"{root.base}/").partition("/")[0] for path in tree.attrs)
    return max((int(name) for name in names if is_number(name)), default=None)
