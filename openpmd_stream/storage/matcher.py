"""Find which layout each step of a batch has, and learn new layouts for as long as that pays."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..errors import UNREADABLE
from ..sources.ahead import map_together
from .base import BAD_BYTES
from .layout import Layout, MatchedStep, Owner

Item = TypeVar("Item")
Result = TypeVar("Result")

# For the metadata of one batch, unless a single step has more.
BATCH_BYTES = 1 << 20
# That are learned side by side, on slow storage.
MOST_SAMPLES = 4
_MOST_LAYOUTS, _MOST_LAYOUT_BYTES = 64, 4 << 20
# Learning costs about three full decodings. It takes credit, which matches earn, and misses slowly.
_FIRST_CREDIT, _MOST_CREDIT, _CREDIT_FOR_A_MATCH, _CREDIT_FOR_A_MISS = 8, 16, 1 / 4, 1 / 32
# After so many misses that matches have not made up for, only a few steps now and then are tried.
_MOST_MISSES, _MISSES_FOR_A_MATCH, _PAUSE_STEPS = 32, 3, 1024


class Matches(NamedTuple):
    """The metadata of some steps, and which layout each has."""

    data: Any
    starts: np.ndarray
    layouts: list[Layout]
    # For each step, its layout's place in `layouts`, or -1.
    kinds: np.ndarray

    def steps(self, owner: Owner, positions: Sequence[int]) -> dict[int, MatchedStep | None]:
        """By position, for as many of them as were looked at."""
        found: dict[int, MatchedStep | None] = {}
        data = memoryview(self.data)
        for start, kind, at in zip(
            self.starts.tolist(), self.kinds.tolist(), positions, strict=False
        ):
            if kind < 0:
                found[at] = None
            else:
                layout = self.layouts[kind]
                # With bytes of its own, a step that is kept does not keep the whole batch.
                own = data[start : start + layout.size].tobytes()
                found[at] = MatchedStep(layout, own, owner, at)
        return found


def no_matches(count: int) -> Matches:
    return Matches(b"", np.zeros(count, np.intp), [], np.full(count, -1))


# The latest first. All series of a process share them, as the runs of a scan have the same ones.
_known: list[Layout] = []


def knows_layouts() -> bool:
    return bool(_known)


def _remember(layout: Layout) -> None:
    global _known
    kept, size = [layout], layout.size
    for other in _known[: _MOST_LAYOUTS - 1]:
        size += other.size
        if size > _MOST_LAYOUT_BYTES:
            break
        kept.append(other)
    _known = kept


class Matcher:
    """Each series has its own, which goes by how often its steps have matched."""

    def __init__(self) -> None:
        self._credit: float = _FIRST_CREDIT
        self._misses = self._paused_for = 0
        # The serials of the layouts that its last batch had.
        self._own: set[bytes] = set()

    def pauses(self, count: int) -> bool:
        """Whether so many steps are better left to the full decoder, as layouts do not repeat."""
        is_paused, self._paused_for = self._paused_for > 0, max(0, self._paused_for - count)
        return is_paused

    def match(
        self,
        context: Hashable,
        data: Any,
        sizes: Sequence[int] | np.ndarray,
        learn: Callable[[int], Layout],
    ) -> Matches:
        """The steps follow each other in `data`. One of size 0 is a miss.

        `learn` makes the layout of the step at that place in `sizes`, or raises.
        """
        lengths = np.asarray(sizes, np.intp)
        starts = np.cumsum(lengths) - lengths
        layouts, kinds = self.classify(
            context, lengths, lambda layout, rows: layout.matching(data, starts[rows]), learn
        )
        return Matches(data, starts, layouts, kinds)

    def classify(
        self,
        context: Hashable,
        keys: np.ndarray,
        matching: Callable[[Any, np.ndarray], np.ndarray],
        learn: Callable[[int], Layout],
    ) -> tuple[list[Layout], np.ndarray]:
        """The layouts that were found, and each step's place among them, or -1.

        `matching` tells which of some steps have a layout. A step whose key is 0 is a miss.
        """
        layouts: list[Layout] = []
        kinds, learned = np.full(len(keys), -1), 0

        def take(layout: Layout, left: np.ndarray) -> np.ndarray:
            """Returns the steps that do not match."""
            is_match = matching(layout, left)
            layout.latest_matches = int(np.count_nonzero(is_match))
            if is_match.any():
                kinds[left[is_match]] = len(layouts)
                layouts.append(layout)
            return np.compress(~is_match, left)

        for key in sorted(set(keys.tolist()) - {0}):
            left = np.flatnonzero(keys == key)
            known = [one for one in _known if one.key == key and one.context == context]
            # In HDF5 each try reads the steps again, so the likeliest layout comes first.
            known.sort(key=lambda one: (one.serial not in self._own, -one.latest_matches))
            for layout in known:
                if len(left):
                    left = take(layout, left)
            while len(left) and self._credit >= 1:
                self._credit -= 1
                tried = left[0]
                try:
                    layout = learn(int(tried))
                except (*UNREADABLE, *BAD_BYTES):  # the full decoder will say why, if it is damage
                    left = left[1:]
                    continue
                rest = take(layout, left)
                if len(rest) < len(left):
                    _remember(layout)
                    learned += 1
                left = rest[rest != tried]
        self._own = {layout.serial for layout in layouts}
        # A step that matches the layout made from it has gained nothing.
        hits = int(np.count_nonzero(kinds >= 0)) - learned
        misses = len(keys) - hits
        self._credit += hits * _CREDIT_FOR_A_MATCH + misses * _CREDIT_FOR_A_MISS
        self._credit = min(self._credit, _MOST_CREDIT)
        self._misses = max(0, min(self._misses + misses - _MISSES_FOR_A_MATCH * hits, _MOST_MISSES))
        self._paused_for = _PAUSE_STEPS if self._misses == _MOST_MISSES else 0
        if self._paused_for:  # the next try may have to learn before it can match
            self._misses -= _FIRST_CREDIT
        return layouts, kinds

    def likely_samples(self, context: Hashable, sizes: Sequence[int]) -> list[int]:
        """The first step of each size that no layout has, as far as `match` would learn them."""
        known = {0, *(layout.key for layout in _known if layout.context == context)}
        return [sizes.index(size) for size in sorted(set(sizes) - known)[: int(self._credit)]]


def with_early_results(
    function: Callable[[int], Result], rows: Sequence[int]
) -> Callable[[int], Result]:
    """`function`, which is called now for all `rows` side by side, since storage is slow."""
    early: dict[int, Result] = {}

    def call_early(row: int) -> None:
        with suppress(Exception):  # it is raised again at the row's turn
            early[row] = function(row)

    map_together(call_early, rows)
    return lambda row: early.pop(row) if row in early else function(row)


def for_each_step(
    function: Callable[[Item], Result], items: Iterable[Item | None]
) -> list[Result | None]:
    """None for each step that has been given up on, or whose bytes are impossible."""
    results: list[Result | None] = []
    for item in items:
        try:
            results.append(None if item is None else function(item))
        except (*UNREADABLE, *BAD_BYTES):
            results.append(None)
    return results
