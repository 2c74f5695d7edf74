"""Read picked cells of a C-ordered block with few requests and few wasted bytes."""

from collections.abc import Sequence

import numpy as np

from ...sources.files import File

_SCRATCH_BYTES = 4 << 20
# Skipping a gap costs a request, so gaps up to this size, or a run's own, are read through.
_SMALL_GAP_BYTES = 256


def read_picks(
    file: File, position: int, extent: Sequence[int], picks: Sequence[range], out: np.ndarray
) -> None:
    steps, stride = [], out.itemsize
    for length, pick in zip(reversed(extent), reversed(picks), strict=True):
        position += pick.start * stride
        steps.append(pick.step * stride if len(pick) > 1 else 0)
        stride *= length
    _fill(file, position, steps[::-1], out)


def _fill(file: File, position: int, steps: list[int], out: np.ndarray) -> None:
    span, dense = out.itemsize, True
    for length, step in zip(reversed(out.shape), reversed(steps), strict=True):
        if length > 1:
            dense = dense and step - span <= max(span, _SMALL_GAP_BYTES)
            span += (length - 1) * step
    if span == out.nbytes and out.flags.c_contiguous:
        file.read_into(position, out.reshape(-1).view(np.uint8).data)
    elif dense and span <= _SCRATCH_BYTES:
        out[...] = np.ndarray(out.shape, out.dtype, file.read(position, span), strides=steps)
    elif dense and len(out) > 1:
        half = len(out) // 2
        _fill(file, position, steps, out[:half])
        _fill(file, position + half * steps[0], steps, out[half:])
    else:
        for row in range(len(out)):
            _fill(file, position + row * steps[0], steps[1:], out[row, ...])
