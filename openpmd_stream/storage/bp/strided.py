"""Read picked cells of a C-ordered block with few requests and few wasted bytes."""

from collections.abc import Sequence

import numpy as np

from ...sources.source import Request, Source

# A batch is bounded by these two, so that memory does not grow with the number of rows.
_SCRATCH_BYTES = 4 << 20
_MOST_REQUESTS = 256
# Skipping a gap costs a request, so gaps up to this size, or a run's own, are read through.
_SMALL_GAP_BYTES = 256


def read_picks(
    file: Source, position: int, extent: Sequence[int], picks: Sequence[range], out: np.ndarray
) -> None:
    """Fill `out` with the cells `picks` of the block that starts at byte `position`."""
    # For each axis, the bytes from one picked cell to the next.
    steps = []
    stride = out.itemsize
    for length, pick in zip(reversed(extent), reversed(picks), strict=True):
        position += pick.start * stride
        steps.append(pick.step * stride if len(pick) > 1 else 0)
        stride *= length
    batch = _Batch(file)
    _plan(batch, position, steps[::-1], out)
    batch.fetch()


class _Batch:
    """Ranges that wait to be fetched together. It fetches by itself when it is full."""

    def __init__(self, file: Source) -> None:
        self._file = file
        self._requests: list[Request] = []
        # Where cells belong, and a view of them in the scratch memory that they are read into.
        self._copies: list[tuple[np.ndarray, np.ndarray]] = []
        self._scratch_bytes = 0

    def add_exact(self, position: int, out: np.ndarray) -> None:
        """Cells that lie in the file as they do in `out`."""
        if len(self._requests) >= _MOST_REQUESTS:
            self.fetch()
        self._requests.append((position, out.reshape(-1).view(np.uint8).data))

    def add_with_gaps(self, position: int, span: int, steps: list[int], out: np.ndarray) -> None:
        """Cells that are picked out of the `span` bytes from `position` on."""
        scratch_is_full = self._scratch_bytes + span > _SCRATCH_BYTES
        if scratch_is_full or len(self._requests) >= _MOST_REQUESTS:
            self.fetch()
        scratch = np.empty(span, np.uint8)
        self._scratch_bytes += span
        self._requests.append((position, scratch.data))
        self._copies.append((out, np.ndarray(out.shape, out.dtype, scratch, strides=steps)))

    def fetch(self) -> None:
        self._file.read_many(self._requests)
        for out, cells in self._copies:
            out[...] = cells
        self._requests, self._copies, self._scratch_bytes = [], [], 0


def _plan(batch: _Batch, position: int, steps: list[int], out: np.ndarray) -> None:
    # The bytes from the first picked cell to the end of the last, and whether all gaps are small.
    span, dense = out.itemsize, True
    for length, step in zip(reversed(out.shape), reversed(steps), strict=True):
        if length > 1:
            gap = step - span
            dense = dense and gap <= max(span, _SMALL_GAP_BYTES)
            span += (length - 1) * step
    if span == out.nbytes and out.flags.c_contiguous:
        batch.add_exact(position, out)
    elif dense and span <= _SCRATCH_BYTES:
        batch.add_with_gaps(position, span, steps, out)
    elif dense and len(out) > 1:
        half = len(out) // 2
        _plan(batch, position, steps, out[:half])
        _plan(batch, position + half * steps[0], steps, out[half:])
    else:
        for row in range(len(out)):
            _plan(batch, position + row * steps[0], steps[1:], out[row, ...])
