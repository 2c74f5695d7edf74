"""Attributes, lengths and small arrays of many iterations that share an outline."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..codes import impactx
from ..core.view import View
from ..errors import UNREADABLE
from ..index.base import LARGEST_BATCH, in_batches
from ..index.reference import StepReference
from ..parallel import Progress
from ..problems import ProblemLog
from ..ring.turns import Ring
from ..sources.ahead import map_ahead
from ..sources.source import Request, Source
from ..standard.bookkeeping import MARKS
from ..standard.content import Content, Outline, is_in_record
from ..storage.layout import WORD, MatchedStep, numbers_at

# Iterations wait for others of their kind until their metadata takes so much.
WAITING_BYTES = 4 << 20

# By name: an array with a value for each iteration, or else one value that all of them have.
Columns = dict[str, Any]
# The path lengths of some outputs, and their periods and places if they have any.
Paths = tuple[np.ndarray, np.ndarray | None, np.ndarray | None] | tuple[()]


class Alike:
    """Some iterations with one outline, in ascending order."""

    def __init__(self, outline: Outline, references: Sequence[StepReference]) -> None:
        self.outline, self.references = outline, references
        self.numbers = np.array([one.number for one in references], np.uint64)
        self._stored: dict[str, dict[str, np.ndarray]] = {}

    def _step_of_each(self, k: int) -> list[Any]:
        """Their steps count from the first that they inherit from."""
        if k in (-1, len(self.references[0].history)):
            return [one.steps[0] for one in self.references]
        return [one.history[k] for one in self.references]

    @functools.cached_property
    def first(self) -> Content:
        """It keeps what it repairs to itself."""
        reference = self.references[0]
        return reference.load(ProblemLog(reference.path, quiet=True))

    @property
    def needs_no_repair(self) -> bool:
        """Above its records, where a repair depends on types and texts, which they all share."""
        if self.outline.needs_no_repair is None:
            for node in self.outline.children:
                if not is_in_record(node):
                    self.first.attrs(node)
            is_marked = not self.outline.attrs[""].keys().isdisjoint(MARKS)
            self.outline.needs_no_repair = not (is_marked or self.first.log.problems())
        return self.outline.needs_no_repair

    def stored(self, node: str) -> dict[str, np.ndarray]:
        """The attributes that may differ, before any repair. A list has a row for each."""
        if node not in self._stored:
            columns = self._stored[node] = self.outline.fields(node).columns(self._step_of_each)
            periods = columns.get(impactx.PERIOD) if node.startswith("particles/") else None
            if periods is not None and periods.ndim == 1:
                earlier = [one.in_part.periods if one.in_part else 0 for one in self.references]
                columns[impactx.PERIOD] = periods + np.array(earlier, periods.dtype)
        return self._stored[node]

    def scalars(self, node: str) -> Columns:
        """As `scalars_of` has them. The node is no record, and lies in none."""
        free, found = self.stored(node), Columns()
        for name, value in self.outline.attrs.get(node, {}).items():
            column = free.get(name)
            if column is None:
                found |= scalars_of({name: value})
            elif value.items is None:
                found[name] = column
            elif value.items == 1:
                found[name] = column[:, 0]
        return found

    def lengths(self, node: str) -> np.ndarray:
        """Of a stored array's first axis."""
        field: Any = self.outline.arrays[node]
        return numbers_at(self._step_of_each(-1), np.array([field.length_at]), WORD)[:, 0].astype(
            np.int64
        )

    def some(self, rows: np.ndarray) -> "Alike":
        return Alike(self.outline, [self.references[row] for row in rows.tolist()])

    def joined(self, nodes: Sequence[str], counts: Sequence[int]) -> dict[str, np.ndarray] | None:
        """The values of stored arrays, with the iterations end to end.

        None unless each is uncompressed, has no gaps, and has the length that `counts` gives.
        """
        fields: list[Any] = [self.outline.arrays[node] for node in nodes]
        arrays = [np.empty(sum(counts), field.dtype) for field in fields]
        requests: dict[Source, list[Request]] = {}
        start = 0
        for step, count in zip(self._step_of_each(-1), counts, strict=True):
            for field, values in zip(fields, arrays, strict=True):
                found = field.pieces(step)
                if not found or found[1] != (count,):
                    return None
                own, at = requests.setdefault(found[0], []), start
                for position, length in found[2]:
                    own.append((position, values[at : (at := at + length)]))
            start += count
        for file, own in requests.items():
            file.read_many(sorted(own, key=operator.itemgetter(0)))
        return dict(zip(nodes, arrays, strict=True))

    def paths(self) -> Paths | None:
        """Empty if they have no path length. None unless all of them tell it in the same way."""
        for name in self.outline.children.get("particles", ()):
            fixed = self.outline.attrs.get(f"particles/{name}", {})
            if impactx.PATH_LENGTH in fixed:
                columns = {**fixed, **self.stored(f"particles/{name}")}
                found = impactx.paths_and_periods(columns)
                return found and (*found, impactx.places(columns))
        return ()


def turns_of(ring: Ring | None, numbers: np.ndarray, paths: Paths | None) -> Columns | None:
    """As `turn_columns` has them. None if it takes a look at each."""
    if ring is None or (paths is not None and not paths):
        return {}
    return ring.columns(numbers, paths[0], paths[1]) if paths else None


def scalars_of(attrs: Columns) -> Columns:
    """Those that are one value, or a list of one number."""
    found = {}
    for name, value in attrs.items():
        if type(value) is np.ndarray:
            if value.size == 1:
                found[name] = value.flat[0]
        elif type(value) is not list:
            found[name] = value
    return found


def take_alike(
    view: View, take: Callable[[Alike], np.ndarray | None], progress: Progress | None = None
) -> list[int]:
    """Show `take` the iterations that share outlines. Returns all that are left to do one by one.

    `take` gives the numbers that it leaves, or None for all of them.
    """
    index, numbers = view.index, view.numbers
    if view.log.strict:  # every node of every iteration is looked at
        return list(numbers)
    left: list[int] = []
    waiting: dict[Outline, list[StepReference]] = {}

    def hand_over() -> None:
        for outline, references in waiting.items():
            alike = Alike(outline, references)
            rest = take(alike) if alike.needs_no_repair else None
            left.extend((alike.numbers if rest is None else rest).tolist())
        waiting.clear()

    size = 0
    rows = in_batches(functools.partial(index.match, attributes=True), numbers, LARGEST_BATCH)
    has_files = any(part.members for part in index.parts)
    for done, (number, reference) in enumerate(
        (map_ahead if has_files else map)(index.confirmed, rows), 1
    ):
        try:
            shared = reference and reference.shared_outline()
        except UNREADABLE:
            shared = None
        if reference is None or shared is None:
            left.append(number)
            continue
        waiting.setdefault(shared[0], []).append(reference)
        last: MatchedStep = shared[1][-1]
        size += len(last.data)
        if size > WAITING_BYTES:
            hand_over()
            size = 0
            if progress:
                progress(done - len(left), len(numbers))
    hand_over()
    return sorted(left)
