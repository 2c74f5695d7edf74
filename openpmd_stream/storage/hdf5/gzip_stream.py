"""Unpack a gzip chunk a little at a time. HDF5 itself can only unpack it whole."""

import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from h5py import h5t, h5z

from ...errors import DamagedError
from ...sources.opening import source_at
from ...sources.source import Source
from ..parts import Stream
from .chunks import chunk_at
from .location import Location

_PIECE_BYTES = 1 << 20


def stream_chunk(place: Location, corner: tuple[int, ...], dtype: np.dtype) -> Stream | None:
    """None unless the chunk is plain gzip, shuffled or not, of values that need no conversion."""
    if place.by_name or dtype.kind not in "iufc":
        return None
    with place.opened() as dataset:
        properties = dataset.get_create_plist()
        filters = [properties.get_filter(k) for k in range(properties.get_nfilters())]
        codes = [code for code, _, _, _ in filters]
        is_shuffled = codes == [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE]
        if is_shuffled and filters[0][2] != (dtype.itemsize,):
            return None
        if not (is_shuffled or codes == [h5z.FILTER_DEFLATE]):
            return None
        if dataset.get_type() != h5t.py_create(dtype):
            return None
        stored = chunk_at(dataset, corner)
        if stored is None or stored.filter_mask:
            return None
        extent = properties.get_chunk()
    file = source_at(place.path, place.identity)
    size = math.prod(extent) * dtype.itemsize
    if stored.size == size:  # HDF5 can be told to store the chunks at the edges unfiltered
        return None
    if file.read_start(4) != b"\x89HDF":  # some versions leave a user block out of the offset
        return None
    return Stream(_inflate(place, file, stored, size), extent, is_shuffled)


def _inflate(place: Location, file: Source, stored: Any, size: int) -> Iterator[bytes]:
    inflater, done = zlib.decompressobj(), 0
    position, end = stored.byte_offset, stored.byte_offset + stored.size
    while not inflater.eof:
        packed = inflater.unconsumed_tail
        if not packed:
            packed = file.read(position, min(_PIECE_BYTES, end - position))
            position += len(packed)
        try:
            piece = inflater.decompress(packed, _PIECE_BYTES)
        except zlib.error as error:
            raise _damaged(place, str(error)) from error
        done += len(piece)
        if done > size or not (packed or piece):
            break
        yield piece
    if done != size or not inflater.eof:
        raise _damaged(place, "its size differs from the metadata's")


def _damaged(place: Location, cause: str) -> DamagedError:
    return DamagedError(
        f"{place.path}: {place.node} has a compressed chunk that cannot be unpacked: {cause}. "
        "Restore a backup into another folder."
    )
