"""An array's blocks as columns, and reading picked cells of them in few requests."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ...sources.ahead import do_for_each
from ...sources.source import Request, Source
from ..boxes import Box, Corners
from ..layout import at_every_byte

# A batch is bounded by these two, so that memory does not grow with the number of rows.
_SCRATCH_BYTES = 4 << 20
_FEW_FILES = 4
_MOST_REQUESTS = 256
# Several requests share the scratch memory, so that a slow file system can serve them at once.
_LONGEST_SCRATCH_REQUEST = 1 << 20
# A request costs about as much as this many bytes on a local disk, and more on a network.
_REQUEST_BYTES = 32 << 10
# So few requests go out together and cost little. For them, only tiny gaps are read through.
_FEW_REQUESTS = 64
_TINY_GAP_BYTES = 256
# Blocks of which so little is needed are read side by side, and NumPy puts their rows in place.
_SMALL_BLOCK_BYTES = 64 << 10
_SMALL_GAP_BYTES = 4 << 10
_ROWS_AT_ONCE = 1 << 16

# No file is this long. Larger positions and sizes are cut to it, so that their sums fit 63 bits.
FAR = 1 << 61
# The stored size of a block that is not compressed.
PLAIN = 2**64 - 1


class Block(NamedTuple):
    """One row of `Blocks`, for a block that is handled by itself."""

    box: Box
    file: Source
    position: int
    # Of a compressed block only.
    stored_bytes: int | None = None
    operator: str | None = None


class Blocks:
    """A table with a row of 64-bit words for each block, in the order in which they were written.

    A row has the offset and the extent, each with a word for an axis, then the position, the
    stored size or `PLAIN`, and which of the `files` the block is in. Each of those comes with the
    operator that the metadata names.
    """

    def __init__(self, table: np.ndarray, files: Sequence[tuple[Source, str | None]]) -> None:
        # Column by column in memory, since NumPy is slow along short rows.
        self.table, self.files = np.asfortranarray(table), files
        self.rank = (table.shape[1] - 3) // 2

    @staticmethod
    def of(rank: int, blocks: Sequence[Block]) -> "Blocks":
        files: dict[tuple[Source, str | None], int] = {}
        rows = [
            (
                *box.offset,
                *box.extent,
                min(position, FAR),
                PLAIN if size is None else min(size, FAR),
                files.setdefault((file, operator), len(files)),
            )
            for box, file, position, size, operator in blocks
        ]
        return Blocks(np.array(rows, np.uint64).reshape(-1, 2 * rank + 3), list(files))

    @staticmethod
    def join(parts: Sequence["Blocks"]) -> "Blocks":
        files: dict[tuple[str, str | None], tuple[int, tuple[Source, str | None]]] = {}
        numbers = [
            files.setdefault((file.path, operator), (len(files), (file, operator)))[0]
            for part in parts
            for file, operator in part.files
        ]
        firsts = np.cumsum([0, *(len(part.files) for part in parts[:-1])])
        table = np.concatenate([part.table for part in parts])
        places = np.repeat(firsts, list(map(len, parts))) + table[:, -1].astype(np.intp)
        table[:, -1] = np.array(numbers, np.uint64)[places]
        return Blocks(table, [file for _, file in files.values()])

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: np.ndarray | slice) -> "Blocks":
        """`rows` are numbers, or a slice."""
        columns = self.table.T
        taken = columns[:, rows] if isinstance(rows, slice) else columns.take(rows, axis=1)
        return Blocks(taken.T, self.files)

    @property
    def offsets(self) -> np.ndarray:
        return self.table[:, : self.rank]

    @property
    def extents(self) -> np.ndarray:
        return self.table[:, self.rank : -3]

    @property
    def are_packed(self) -> np.ndarray:
        return np.asarray(self.table[:, -2] != np.uint64(PLAIN))

    # The rest is for blocks that are known to lie within their array.

    def corners(self) -> Corners:
        starts = self.offsets.view(np.int64)
        return Corners(starts, starts + self.extents.view(np.int64))

    def ranges(self, item_bytes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The number of each block's file, and its start and size there."""
        positions, stored, files = self.table[:, -3:].view(np.int64).T
        cells = np.minimum(self.extents.view(np.int64).prod(axis=1), FAR // item_bytes)
        return files, positions, np.where(stored > 0, stored, cells * item_bytes)

    def __iter__(self) -> Iterator[Block]:
        rank = self.rank
        for first in range(0, len(self.table), _MOST_REQUESTS):
            for *box, position, size, number in self.table[first : first + _MOST_REQUESTS].tolist():
                file, operator = self.files[number]
                stored_bytes = None if size == PLAIN else size
                place = Box(tuple(box[:rank]), tuple(box[rank:]))
                yield Block(place, file, position, stored_bytes, operator)


class ByteRanges(Protocol):
    def read_many(self, requests: Sequence[Request]) -> None: ...


class StridedReads:
    """Ranges that wait to be fetched together. It fetches by itself when it is full.

    They arrive in any order, so call `fetch` between two blocks that fill the same cells.
    """

    def __init__(self, blocks: int = 1) -> None:
        self._few_requests = _FEW_REQUESTS // max(blocks, 1)
        self._requests: dict[ByteRanges, list[Request]] = {}
        self._request_count = 0
        # Where cells belong, and a view of them in the scratch memory that they are read into.
        self._copies: list[tuple[np.ndarray, np.ndarray]] = []
        self._scratch: np.ndarray | None = None
        self._scratch_used = 0

    def add(
        self,
        file: ByteRanges,
        position: int,
        extent: Sequence[int],
        picks: Sequence[range],
        out: np.ndarray,
    ) -> None:
        """Have `out` filled with the cells `picks` of the block that starts at byte `position`."""
        # For each axis, the bytes from one picked cell to the next.
        steps: list[int] = []
        stride = out.itemsize
        for length, pick in zip(reversed(extent), reversed(picks), strict=True):
            position += pick.start * stride
            steps.insert(0, pick.step * stride if len(pick) > 1 else 0)
            stride *= length
        span, outer_axes = _layout(steps, out, _TINY_GAP_BYTES)
        if span == out.nbytes and out.flags.c_contiguous:  # the usual case needs no plan
            self.add_range(file, position, out)
            return
        is_few = math.prod(out.shape[:outer_axes]) <= self._few_requests
        self._plan(file, position, steps, out, _TINY_GAP_BYTES if is_few else _REQUEST_BYTES)

    def add_range(self, file: ByteRanges, position: int, out: np.ndarray) -> None:
        """Cells that lie in the file as they do in `out`."""
        if self._request_count >= _MOST_REQUESTS:
            self.fetch()
        self._request(file, position, out.reshape(-1).view(np.uint8))

    def _plan(
        self, file: ByteRanges, position: int, steps: list[int], out: np.ndarray, small_gap: int
    ) -> None:
        span, outer_axes = _layout(steps, out, small_gap)
        if span == out.nbytes and out.flags.c_contiguous:
            self.add_range(file, position, out)
        elif not outer_axes and (span <= _LONGEST_SCRATCH_REQUEST or not out.ndim):
            self._add_with_gaps(file, position, span, steps, out)
        elif not outer_axes and len(out) > 1:
            half = len(out) // 2
            self._plan(file, position, steps, out[:half], small_gap)
            self._plan(file, position + half * steps[0], steps, out[half:], small_gap)
        else:
            for row in range(len(out)):
                self._plan(file, position + row * steps[0], steps[1:], out[row, ...], small_gap)

    def _add_with_gaps(
        self, file: ByteRanges, position: int, span: int, steps: list[int], out: np.ndarray
    ) -> None:
        """Cells that are picked out of the `span` bytes from `position` on."""
        if self._scratch_used + span > _SCRATCH_BYTES or self._request_count >= _MOST_REQUESTS:
            self.fetch()
        if self._scratch is None or self._scratch_used + span > len(self._scratch):
            # It grows to its limit and is then used again, since fresh memory is slow to touch.
            size = 0 if self._scratch is None else min(4 * len(self._scratch), _SCRATCH_BYTES)
            self._scratch = np.empty(max(size, self._scratch_used + span), np.uint8)
        scratch = self._scratch[self._scratch_used : self._scratch_used + span]
        self._scratch_used += span
        self._request(file, position, scratch)
        self._copies.append((out, np.ndarray(out.shape, out.dtype, scratch, strides=steps)))

    def _request(self, file: ByteRanges, position: int, target: np.ndarray) -> None:
        self._requests.setdefault(file, []).append((position, target.data))
        self._request_count += 1

    def fetch(self) -> None:
        if len(self._requests) > _FEW_FILES:
            do_for_each(self._fetch_from, self._requests, writes=True)
        else:
            for file in self._requests:
                self._fetch_from(file)
        for out, cells in self._copies:
            out[...] = cells
        self._requests, self._copies = {}, []
        self._request_count = self._scratch_used = 0

    def _fetch_from(self, file: ByteRanges) -> None:
        file.read_many(self._requests[file])


def _layout(steps: list[int], out: np.ndarray, small_gap: int) -> tuple[int, int]:
    """The bytes from the first picked cell to the end of the last, and a number of leading axes.

    Along the other axes, every gap is worth reading through: it is small, or no larger than a run.
    """
    span, outer_axes = out.itemsize, 0
    for axis in reversed(range(out.ndim)):
        if out.shape[axis] > 1:
            if not outer_axes and steps[axis] - span > max(span, small_gap):
                outer_axes = axis + 1
            span += (out.shape[axis] - 1) * steps[axis]
    return span, outer_axes


def read_small_blocks(
    blocks: Blocks, picks: Sequence[range], out: np.ndarray, may_overlap: bool
) -> np.ndarray:
    """Fill a C-ordered `out` from the blocks of which little is picked. Gives the others' rows."""
    # From here on there is a row for each axis.
    starts, ends = (corner.T for corner in blocks.corners())
    origin, step, length = np.array(
        [(pick.start, pick.step if len(pick) > 1 else 1, len(pick)) for pick in picks], np.int64
    ).T[..., None]
    firsts = np.maximum(-((origin - starts) // step), 0)
    counts = np.minimum(-((origin - ends) // step), length) - firsts
    is_hit = (counts > 0).all(axis=0)
    # The bytes from one cell of a block to the next, along each axis.
    strides = np.full_like(starts, out.itemsize)
    for axis in reversed(range(out.ndim - 1)):
        strides[axis] = strides[axis + 1] * (ends[axis + 1] - starts[axis + 1])
    files, positions, sizes = blocks.ranges(out.itemsize)
    positions = positions + ((origin + firsts * step - starts) * strides).sum(axis=0)
    strides *= step
    spans = ((counts - 1) * strides).sum(axis=0) + out.itemsize
    is_small = (spans <= _SMALL_BLOCK_BYTES) & (sizes <= FAR // 2) & ~blocks.are_packed
    small = np.flatnonzero(is_hit & is_small)
    if may_overlap and len(small) < np.count_nonzero(is_hit):
        return np.flatnonzero(is_hit)
    out_strides = np.array(out.strides, np.int64)
    targets = (firsts * out_strides[:, None]).sum(axis=0)
    out_bytes, picked = out.reshape(-1).view(np.uint8), counts.prod(axis=0) * out.itemsize
    if not may_overlap:
        small = small[np.lexsort([positions[small], files[small]])]
    out_spans = ((counts - 1) * out_strides[:, None]).sum(axis=0) + out.itemsize
    is_dense = (spans == picked) & (out_spans == picked)
    if not may_overlap and is_dense.any():
        columns = (column[small] for column in (files, positions, targets, picked * is_dense))
        small = small[_read_long_runs(blocks, out_bytes, *columns)]
    # Neighbours along the last axis are copied as one row, unless the picks skip cells there.
    # Where blocks overlap, each cell is a row, since only rows of one size are copied in order.
    outer_axes = out.ndim - 1 if step[-1, 0] == 1 and not may_overlap else out.ndim
    row_bytes = counts[outer_axes:].prod(axis=0) * out.itemsize
    reader = _NeighbourReads(blocks, files[small], positions[small], spans[small])
    for batch in reader.batches(picked[small] // row_bytes[small]):
        scratch, sources = reader.read(batch)
        own = small[batch]
        outer, steps = counts[:outer_axes].take(own, axis=1), strides[:outer_axes].take(own, axis=1)
        if not may_overlap and all(map(_is_constant, (outer, steps, row_bytes[None, own]))):
            shape, row = outer[:, 0].tolist(), np.dtype(f"V{row_bytes[own[0]]}")
            boxes = _boxes_at_every_byte(scratch, shape, steps[:, 0].tolist(), row)[sources]
            _boxes_at_every_byte(out_bytes, shape, out.strides[:outer_axes], row)[targets[own]] = (
                boxes
            )
            continue
        sources = _row_starts(sources, outer, steps)
        places = _row_starts(targets[own], outer, out_strides[:outer_axes, None])
        _copy_rows(scratch, sources, out_bytes, places, row_bytes[own].repeat(outer.prod(axis=0)))
    return np.flatnonzero(is_hit & ~is_small)


def _read_long_runs(
    blocks: Blocks, out: np.ndarray,
    files: np.ndarray, starts: np.ndarray, places: np.ndarray, sizes: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Read ranges that follow each other both in a file and in `out`. Gives a mask of the others.

    A size of 0 stands for cells that are no range.
    """
    is_apart = (files[1:] != files[:-1]) | (sizes[1:] == 0) | (sizes[:-1] == 0)
    is_apart |= (np.diff(starts) != sizes[:-1]) | (np.diff(places) != sizes[:-1])
    firsts = np.flatnonzero(np.append(True, is_apart)[: len(files)])
    totals = np.add.reduceat(sizes, firsts)
    is_long, reads = totals > _REQUEST_BYTES, StridedReads()
    runs = np.transpose([files[firsts], starts[firsts], places[firsts], totals])
    for file, start, at, size in runs[is_long].tolist():
        reads.add_range(blocks.files[file][0], start, out[at : at + size])
    reads.fetch()
    return np.repeat(~is_long, np.diff(firsts, append=len(files)))


def _is_constant(rows: np.ndarray) -> bool:
    return bool((rows == rows[:, :1]).all())


def _boxes_at_every_byte(
    data: np.ndarray, shape: Sequence[int], strides: Sequence[int], row: np.dtype
) -> np.ndarray:
    """A view whose item `k` is the box that starts at byte `k`. Like boxes need one index each."""
    span = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    count = len(data) + 1 - span - row.itemsize
    return np.ndarray((count, *shape), row, data, strides=(1, *strides))


def _row_starts(starts: np.ndarray, counts: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """For boxes with these starts, the start of each row. The others have a row for each axis."""
    boxes = np.arange(len(starts))
    for count, stride in zip(counts, np.broadcast_to(strides, counts.shape), strict=True):
        repeats = count[boxes]
        boxes = boxes.repeat(repeats)
        within = np.arange(len(boxes)) - (repeats.cumsum() - repeats).repeat(repeats)
        starts = starts.repeat(repeats) + within * stride[boxes]
    return starts


class _NeighbourReads:
    """Short ranges in files. Those that follow each other closely share a request."""

    def __init__(
        self, blocks: Blocks, files: np.ndarray, starts: np.ndarray, sizes: np.ndarray
    ) -> None:
        self._sources, self._files, self._starts, self._sizes = blocks.files, files, starts, sizes
        gaps = np.append(-1, starts[1:] - (starts + sizes)[:-1])[: len(starts)]
        self._is_apart = (gaps < 0) | (gaps > _SMALL_GAP_BYTES)
        self._is_apart[1:] |= files[1:] != files[:-1]
        # Where each would end if all requests lay end to end.
        self._ends = (sizes + np.where(self._is_apart, 0, gaps)).cumsum()
        self._is_apart[1:] |= np.diff(self._ends // _LONGEST_SCRATCH_REQUEST) > 0
        self._scratch = np.empty(0, np.uint8)

    def batches(self, rows: np.ndarray) -> Iterator[slice]:
        """Each is bounded in bytes, and in the `rows` that its ranges are cut into."""
        numbers = self._ends // _SCRATCH_BYTES + rows.cumsum() // _ROWS_AT_ONCE
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
        return itertools.starmap(slice, itertools.pairwise([*firsts, len(rows)]))

    def read(self, batch: slice) -> tuple[np.ndarray, np.ndarray]:
        """Memory that holds these ranges until the next call, and where each starts in it."""
        sizes = self._sizes[batch]
        ends = self._ends[batch] - (self._ends[batch.start] - sizes[0])
        places = ends - sizes
        if len(self._scratch) < ends[-1]:
            self._scratch = np.empty(ends[-1], np.uint8)
        firsts = np.flatnonzero(np.append(True, self._is_apart[batch][1:]))
        lasts = np.append(firsts[1:], len(sizes)) - 1
        columns = self._files[batch][firsts], self._starts[batch][firsts], places[firsts]
        reads = StridedReads()
        for file, start, at, end in np.transpose([*columns, ends[lasts]]).tolist():
            reads.add_range(self._sources[file][0], start, self._scratch[at:end])
        reads.fetch()
        return self._scratch, places


def _copy_rows(
    source: np.ndarray, starts: np.ndarray, out: np.ndarray, places: np.ndarray, sizes: np.ndarray
) -> None:
    """Copy `sizes` bytes from each start to each place.

    NumPy moves items of one size. The head and the tail of a row cover it if each is at least half
    of it, so a few sizes do for all rows.
    """
    while len(sizes):
        size, longest = int(sizes.min()), int(sizes.max())
        items, targets = (at_every_byte(one, np.dtype(f"V{size}")) for one in (source, out))
        if size == longest:
            targets[places] = items[starts]
            return
        now = sizes <= 2 * size
        for shift in 0, sizes[now] - size:
            targets[places[now] + shift] = items[starts[now] + shift]
        starts, places, sizes = starts[~now], places[~now], sizes[~now]
