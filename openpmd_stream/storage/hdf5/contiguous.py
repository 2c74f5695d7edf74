"""Datasets that lie in the file as they do in memory, and so are read without HDF5.

HDF5 serves one thread at a time, and takes longer over a small dataset than the read does.
"""

from typing import Any

import numpy as np
from h5py import h5t

from ...sources.cache import Cache
from ...sources.source import Source
from ..boxes import Box
from ..bp.array import BlockArray
from ..bp.block import Block
from ..sampling import middle

_PLAIN = [np.dtype(code) for code in ("f8", "f4", "u8", "i8", "u4", "i4", "u2", "i2", "u1", "i1")]
# By HDF5's own encoding of a type: the dtype with the same bytes, if there is one.
_dtypes: Cache[bytes, list[np.dtype]] = Cache(32)


class ContiguousArray(BlockArray):
    def sample(self) -> bytes:
        ((file, start, size),) = self.stored_ranges()
        return file.read(*middle(start, size))


def contiguous_array(file: Source, node: str, dataset: Any) -> ContiguousArray | None:
    """None unless the dataset is one stretch of plain numbers in `file`."""
    start = dataset.get_offset()
    if start is None:
        return None
    dtypes, shape = _plain_dtypes(dataset.get_type()), dataset.shape
    # With a user block, HDF5 gives an offset even for values that were never written.
    if not (dtypes and shape and all(shape) and dataset.get_storage_size()):
        return None
    block = Block(Box((0,) * len(shape), shape), file, start)
    return ContiguousArray(f"{file.path}: {node}", dtypes[0], shape, [block])


def _plain_dtypes(stored: Any) -> list[np.dtype]:
    key = stored.encode()
    found = _dtypes.get(key)
    if found is None:
        found = _dtypes.put(key, [one for one in _PLAIN if stored.equal(h5t.py_create(one))])
    return found
