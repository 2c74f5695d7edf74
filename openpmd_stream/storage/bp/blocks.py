"""Read picked cells of C-ordered blocks, weighing each request against the bytes that it skips."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ...sources.ahead import do_for_each
from ...sources.source import Request, Source
from ..boxes import Box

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


class Block(NamedTuple):
    box: Box
    file: Source
    position: int
    # Of a compressed block only.
    stored_bytes: int | None = None
    operator: str | None = None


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
            self._add_exact(file, position, out)
            return
        is_few = math.prod(out.shape[:outer_axes]) <= self._few_requests
        self._plan(file, position, steps, out, _TINY_GAP_BYTES if is_few else _REQUEST_BYTES)

    def _plan(
        self, file: ByteRanges, position: int, steps: list[int], out: np.ndarray, small_gap: int
    ) -> None:
        span, outer_axes = _layout(steps, out, small_gap)
        if span == out.nbytes and out.flags.c_contiguous:
            self._add_exact(file, position, out)
        elif not outer_axes and (span <= _LONGEST_SCRATCH_REQUEST or not out.ndim):
            self._add_with_gaps(file, position, span, steps, out)
        elif not outer_axes and len(out) > 1:
            half = len(out) // 2
            self._plan(file, position, steps, out[:half], small_gap)
            self._plan(file, position + half * steps[0], steps, out[half:], small_gap)
        else:
            for row in range(len(out)):
                self._plan(file, position + row * steps[0], steps[1:], out[row, ...], small_gap)

    def _add_exact(self, file: ByteRanges, position: int, out: np.ndarray) -> None:
        """Cells that lie in the file as they do in `out`."""
        if self._request_count >= _MOST_REQUESTS:
            self.fetch()
        self._request(file, position, out.reshape(-1).view(np.uint8))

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
