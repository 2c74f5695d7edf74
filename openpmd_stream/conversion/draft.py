"""What the copy is to hold of one iteration, under the paths that a file of its own would have."""

import math
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from ..core.loader import Loader
from ..core.view import View
from ..errors import UNREADABLE
from ..index.base import in_batches
from ..index.reference import Reference, StepReference
from ..parallel import Workers
from ..parallel.workers import is_helper
from ..problems import ProblemLog
from ..sources.ahead import map_ahead
from ..sources.descriptors import our_share
from ..sources.latency import LatencyMonitor
from ..standard.bookkeeping import (
    NEW_IDS,
    RENUMBERED,
    TURNS,
    UNFINISHED,
    is_marked,
    mark_for,
    new_ids_mark,
    numbering_mark,
)
from ..standard.content import Constant, Content
from ..storage.base import Array, Attributes, Value, within
from ..storage.boxes import Box, coarse_tiles, merge_neighbours, split, whole, without_overlap
from ..storage.bp.array import Stacked, as_block_array, corners_of, read_together
from ..storage.chunk_cache import with_chunk_cache
from ..storage.memory import MemoryArray
from .options import PathFilter, Target

# So many files at once keep one core busy when a request takes a few milliseconds.
_MOST_AT_ONCE = 16
# Of a BP5 folder that is being written.
_OPEN_FILES = 4
# What a writer takes for the smallest file, with room to spare.
_LEAST_BYTES = 16_000_000
# See `Target.piece_cells`.
_COPIES = 8
# An array keeps so many blocks however small they are, or one for each so many of its bytes.
_BLOCKS_ALWAYS_KEPT = 256
_BYTES_PER_BLOCK = 256 << 10


class Draft(NamedTuple):
    number: int
    attrs: dict[str, dict[str, Value]]
    arrays: dict[str, Array]
    # What the target holds in another form than the source, and what it cannot hold at all.
    changed: list[str]
    dropped: list[str]
    # Attributes, by path and name, that the writer adds of its own accord.
    added: set[tuple[str, str]]
    # Drafts that have the same one differ only in their numbers and in the lengths of arrays.
    plan_id: bytes | None = None

    @property
    def group(self) -> str:
        return f"/data/{self.number}"

    def short(self, path: str) -> str:
        """A path for messages, the same in every iteration."""
        return path.removeprefix(self.group + "/") if path != self.group else "the iteration"

    @property
    def is_marked(self) -> bool:
        return is_marked(self.attrs[self.group], self.number)

    def path_of(self, node: str) -> str:
        """Of one of the content's nodes, such as "meshes/E"."""
        top, slash, rest = node.partition("/")
        if top in ("meshes", "particles"):
            top = self.attrs[""].get(f"{top}Path", top).rstrip("/")
        return f"{self.group}/{top}{slash}{rest}".rstrip("/")

    def nodes(self) -> list[str]:
        """Those in the iteration that hold anything, or lie above one that does."""
        filled = [*(path for path, attrs in self.attrs.items() if attrs), *self.arrays]
        return sorted(path for path in with_parents(filled) if within(path, self.group))

    def move(self, old: str, new: str) -> None:
        """A group, with all below it."""
        for nodes in self.attrs, self.arrays:
            for path in [path for path in nodes if within(path, old)]:
                nodes[new + path.removeprefix(old)] = nodes.pop(path)  # type: ignore[assignment]

    def without_shared_part(self, target: Target) -> "Draft":
        """That is what one file has only once for all of its iterations."""
        attrs = {path: one for path, one in self.attrs.items() if within(path, self.group)}
        arrays = {path: one for path, one in self.arrays.items() if within(path, self.group)}
        return self._replace(
            attrs=attrs, arrays=self.arrays if target.is_variable_based else arrays
        )


def make_draft(content: Content, target: Target) -> Draft:
    content.inspect()
    root = content.root.repaired[0] | target.encoding_attributes()
    for kind in content.unannounced_folders():
        root[f"{kind}Path"] = f"{kind}/"
    if target.turns:
        root[TURNS] = target.turns.as_text()
    draft = Draft(content.number, {"": root}, {}, [], [], set())
    extras = content.extras()
    for path, stored in extras.attrs.items():
        _place_attributes(draft, "/" + path.lstrip("/"), stored)
    draft.arrays.update({"/" + path.lstrip("/"): array for path, array in extras.arrays.items()})
    for node in _kept_nodes(content, target.paths):
        path = draft.path_of(node)
        _place_attributes(draft, path, content.attrs(node))
        array = content.array(node)
        if array is not None and not isinstance(array, Constant):
            draft.arrays[path] = array
    if content.is_left_open:
        draft.attrs[draft.group][UNFINISHED] = mark_for(content.number)
    if content.numbering:
        draft.attrs[draft.group][RENUMBERED] = numbering_mark(content.number, content.numbering)
    if restarts := [number for number in target.new_ids if number <= content.number]:
        draft.attrs[draft.group][NEW_IDS] = new_ids_mark(restarts)
    return draft


def _place_attributes(draft: Draft, path: str, attrs: Attributes) -> None:
    if draft.attrs.get(path):
        draft.dropped.append(f"the attributes of a second group named {path} are left out.")
    draft.attrs[path] = dict(attrs.items())


def without_number(path: str, group: str) -> str:
    """Where a variable-based series keeps `path`, which may lie in the iteration at `group`."""
    return "/data" + path.removeprefix(group) if within(path, group) else path


def with_parents(paths: Iterable[str]) -> set[str]:
    """The paths, and those of all groups above them."""
    found = {""}
    for path in paths:
        while path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def _kept_nodes(content: Content, paths: PathFilter) -> list[str]:
    if paths == PathFilter():
        return list(content.children)
    chosen = []
    for node, children in content.children.items():
        # A record counts only through its components: one without any would make openpmd-api
        # drop its species.
        record_depth = 2 if node.startswith("particles") else 1
        is_above_records = node.count("/") < record_depth
        if (is_above_records or not children) and paths.keeps(node):
            chosen.append(node)
    kept = with_parents(chosen)
    return [node for node in content.children if node in kept]


def pieces(array: Array, target: Target) -> Iterator[Box]:
    """Boxes that cover what was written, each small enough for the memory budget."""
    most_cells = target.piece_cells(array.dtype.itemsize)
    for box in _regions(array, target):
        yield from split(box, most_cells)


def _regions(array: Array, target: Target) -> Iterable[Box]:
    # HDF5 is written row by row. BP takes any boxes, so there the source's blocks can stay.
    if array.has_holes():
        return kept_blocks(array)
    everything = whole(array.shape)
    if target.format == "hdf5":
        return [everything]
    blocks = kept_blocks(array)
    if len(blocks) > 1 or not array.compressed or as_block_array(array) is not None:
        return blocks
    # Compressed HDF5 chunks: rows will do if one piece holds a whole row of chunks.
    first = next(array.parts(everything.ranges)).box
    cells_in_its_rows = math.prod((*first.extent[:1], *array.shape[1:]))
    if cells_in_its_rows <= target.piece_cells(array.dtype.itemsize):
        return [everything]
    return (part.box for part in array.parts(everything.ranges))


def kept_blocks(array: Array) -> list[Box]:
    """The blocks that a copy has, unless memory cuts them further. docs/convert.md has the rule."""
    if not all(array.shape):
        return []
    if type(array) is HeldArray:
        return array.blocks()
    blocked = as_block_array(array)
    is_columns = blocked is not None and not isinstance(blocked, Stacked)
    if not is_columns and len(boxes := array.blocks()) <= 1:  # the usual case, without NumPy
        return boxes
    blocks, written = corners_of(array), array.written_cells()
    count, cells, size = len(blocks.starts), blocks.cells(), math.prod(array.shape)
    overlaps = written is not None and written < cells
    most = max(_BLOCKS_ALWAYS_KEPT, min(cells, size) * array.dtype.itemsize // _BYTES_PER_BLOCK)
    if written == size and (overlaps or count > most):
        return list(coarse_tiles(blocks, min(count, most)))
    if overlaps:
        return list(without_overlap(blocks))
    return (merge_neighbours(blocks, most) if count > most else blocks).boxes()


def for_one_pass(array: Array, target: Target) -> Array:
    """`array` for reading each cell once, within the memory budget."""
    return with_chunk_cache(array, target.piece_cells(1))


class HeldArray(MemoryArray):
    """Whoever reads it whole gets its own values, and must not change them."""

    def read_all(self) -> np.ndarray:
        return self._values


def in_memory(arrays: Mapping[str, Array], most_bytes: int) -> dict[str, Array] | None:
    """The same arrays, read with few requests. None if they are larger, or have holes."""
    size = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays.values())
    if size > most_bytes or any(one.has_holes() or one.nan_is_unwritten for one in arrays.values()):
        return None
    stacked = ((path, one) for path, one in arrays.items() if type(one) is Stacked)
    values = read_together((p, one.dtype, (one.file, one.shape, one.pieces)) for p, one in stacked)
    held: dict[str, Array] = {}
    for path, array in arrays.items():
        is_one_block = type(array) is Stacked and len(array.pieces) == 1
        blocks = None if is_one_block else kept_blocks(array)
        held[path] = HeldArray(values[path] if path in values else array.read_all(), blocks)
    return held


def stored_bytes(draft: Draft) -> int:
    """About what the file will take, uncompressed."""
    data = 0
    for array in draft.arrays.values():
        cells = array.written_cells()
        if cells is None:
            cells = min(corners_of(array).cells(), math.prod(array.shape))
        data += cells * array.dtype.itemsize
    return data + sum(100 * len(attrs) for attrs in draft.attrs.values())


def most_at_once() -> int:
    return max(1, min(_MOST_AT_ONCE, our_share() // _OPEN_FILES))


class MemoryBudget:
    """Small iterations share it. A large one waits until it has all of it."""

    def __init__(self, memory: int) -> None:
        self._total = self._free = memory
        self._changed = threading.Condition()

    @contextmanager
    def for_file(self, size: int) -> Iterator[None]:
        needed = min(max(_COPIES * size, _LEAST_BYTES), self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= needed)
            self._free -= needed
        try:
            yield
        finally:
            with self._changed:
                self._free += needed
                self._changed.notify_all()


def room_for(draft: Draft, budget: MemoryBudget | None) -> AbstractContextManager[None]:
    if budget is None or not is_helper():
        return nullcontext()
    return budget.for_file(stored_bytes(draft))


def portable_references(
    view: View, numbers: Iterable[int], workers: Workers, may_wait: bool = False
) -> Generator[Reference, None, None]:
    """Through layouts where they have one. If `numbers` `may_wait`, none is asked for early."""
    index, latency_monitor = view.index, LatencyMonitor()

    def match(batch: Sequence[int]) -> list[StepReference | None]:
        # Learning a layout of HDF5 takes a hundred requests in turn, which helpers would overlap.
        store = index.locate(batch[0])[0].store
        if store is not None and store.format == "hdf5" and latency_monitor.is_slow():
            return [None] * len(batch)
        return index.match(batch, attributes=True)

    if may_wait:
        rows: Generator[Any, None, None] = ((number, None) for number in numbers)
    else:
        rows = map_ahead(index.confirmed, in_batches(match, numbers), index.most_open_at_once)
    with closing(rows):
        for number, matched in rows:
            try:
                if matched is not None:
                    yield matched if workers.inline else matched.with_layouts()
                    continue
                reference = index.reference(number)
                yield reference if workers.inline else reference.portable()
            except UNREADABLE as error:
                view.log.add("unreadable", str(error), number)


def can_read(view: View, target: Target, number: int) -> bool:
    """It reads every value. If one is damaged, that joins the view's problems."""
    try:
        loader = Loader(view.index.reference(number), ProblemLog(view.path, quiet=True))
        for array in make_draft(loader.content(), target).arrays.values():
            source = for_one_pass(array, target)
            for box in () if array.fault else pieces(array, target):
                source.read(box.ranges)
    except UNREADABLE as error:
        view.log.add("unreadable", str(error), number)
        return False
    return True
