"""Decompress one block. Its first byte names the operator (core/Operator.h in ADIOS2)."""

import math
import struct
from collections.abc import Hashable

import numpy as np

from ...errors import DamagedError, MissingPackageError, UnsupportedError
from ...sources.cache import Cache
from .. import limits
from .blocks import Block

_OPERATORS = {
    0: "blosc", 1: "bzip2", 2: "libpressio", 3: "mgard", 4: "png", 5: "sirius", 6: "sz", 7: "zfp",
    8: "mgardplus", 9: "bigwhoop", 10: "mgardcomplex", 11: "sz3", 127: "null",
}  # fmt: skip
_BLOSC_HEADER, _OLD_BLOSC_HEADER = 23, 8
# Reading a few arrays piece by piece must not unpack their blocks each time. Beyond this many
# bytes, only the latest block is kept.
_KEPT_BYTES = 64 << 20
_recent: Cache[Hashable, np.ndarray] = Cache(16)


def decompress_or_recall(label: str, block: Block, dtype: np.dtype, key: Hashable) -> np.ndarray:
    """`key` tells the block from all others, also from those of other arrays."""
    kept = _recent.get(key)
    if kept is not None:
        return kept
    others = map(_recent.get, _recent.keys())
    if sum(values.nbytes for values in others if values is not None) > _KEPT_BYTES:
        _recent.clear()
    return _recent.put(key, decompress(label, block, dtype))


def decompress(label: str, block: Block, dtype: np.dtype) -> np.ndarray:
    assert block.stored_bytes is not None
    block.file.require(block.position, block.stored_bytes)
    stored = limits.allocate([block.stored_bytes], np.dtype(np.uint8), label)
    block.file.read_into(block.position, stored.data)
    try:
        raw = _undo(
            label, stored.data, math.prod(block.box.extent) * dtype.itemsize, block.operator
        )
    except (struct.error, IndexError, RuntimeError) as error:
        raise _damaged(label, str(error)) from error
    return raw.view(dtype).reshape(block.box.extent)


def _undo(label: str, stored: memoryview, size: int, named: str | None) -> np.ndarray:
    if named == "blosc" and not any(stored[:2]):  # ADIOS2 2.7 wrote no operator header
        return _blosc(label, stored, _OLD_BLOSC_HEADER, size)
    name = _OPERATORS.get(stored[0])
    if name is None or named not in (None, name):
        raise UnsupportedError(
            f"{label} is compressed with an unknown operator ({named or stored[0]}). Rewrite the "
            "series without it, using the ADIOS2 that wrote it."
        )
    if name == "blosc" and stored[1] == 1:
        if struct.unpack_from("<Q", stored, 4)[0] != size:
            raise _damaged(label, "its size differs from the metadata's")
        return _blosc(label, stored, _BLOSC_HEADER, size)
    from .codec_client import decompress_elsewhere

    return decompress_elsewhere(label, name, stored, size)


def _blosc(label: str, stored: memoryview, at: int, size: int) -> np.ndarray:
    if not struct.unpack_from("<I", stored, at - 4)[0]:  # no chunks: stored as it is
        if len(stored) - at != size:
            raise _damaged(label, "its size differs from the metadata's")
        return np.frombuffer(stored[at:], np.uint8)
    try:
        import blosc2
    except ImportError as error:
        raise MissingPackageError(
            f"{label} is compressed with blosc. Install it with `pip install blosc2`."
        ) from error
    out, done = limits.allocate([size], np.dtype(np.uint8), label), 0
    while done < size:
        raw_bytes, _, stored_bytes = struct.unpack_from("<III", stored, at + 4)
        if not (0 < raw_bytes <= size - done and 16 <= stored_bytes <= len(stored) - at):
            raise _damaged(label, "a chunk does not fit in it")
        try:
            blosc2.decompress2(
                stored[at : at + stored_bytes], out[done : done + raw_bytes], nthreads=1
            )
        except ValueError as error:
            raise _damaged(label, str(error)) from error
        at, done = at + stored_bytes, done + raw_bytes
    return out


def _damaged(label: str, cause: str) -> DamagedError:
    return DamagedError(
        f"{label} has a compressed block that cannot be unpacked: {cause}. "
        "Restore a backup into another folder."
    )
