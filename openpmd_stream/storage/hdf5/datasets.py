"""What a dataset's header says of its values, and where its chunks lie."""

import math
import struct
from typing import NamedTuple

import numpy as np

from .. import limits
from . import messages
from .btrees import CHUNK_TREE, v1_leaves
from .metadata import MOST_ADDRESS, UNDEFINED, Declined, Metadata, two_words_at, word_at
from .objects import DATASPACE, DATATYPE, FILL, FILTERS, STORAGE, Node

DEFLATE, SHUFFLE = 1, 2
_COMPACT, _CONTIGUOUS, _CHUNKED = range(3)
_NEVER = 1
NOT_ALL_WRITTEN = "an array of which a part was never written"


class Dataset(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    # The places in the file of its first length or 0, of the limit to that, and of `address`.
    places: tuple[int, int | None, int]
    # Of the values, or of the index of their chunks.
    address: int = UNDEFINED
    chunk: tuple[int, ...] | None = None
    filters: tuple[int, ...] = ()
    # The values, if they lie in the header or there are none.
    inline: bytes | None = None
    is_filled_with_nan: bool = False

    @property
    def grid(self) -> tuple[int, ...]:
        """How many chunks it has along each axis."""
        return tuple(-(-n // c) for n, c in zip(self.shape, self.chunk or self.shape, strict=True))

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk or self.shape) * self.dtype.itemsize


class Chunks(NamedTuple):
    """Each has an item for every chunk, in C order. A contiguous dataset has one chunk."""

    addresses: np.ndarray
    sizes: np.ndarray
    # A bit for each filter that was skipped.
    masks: np.ndarray
    # Of the addresses themselves.
    places: np.ndarray


def dataset_of(node: Node) -> Dataset:
    if not (DATASPACE in node.messages and DATATYPE in node.messages):
        raise ValueError(f"the dataset at byte {node.address} has no shape or no type")
    (space_at, body), (at, storage) = node.messages[DATASPACE][0], node.messages[STORAGE][0]
    space, dtype = messages.dataspace(body), messages.datatype(node.messages[DATATYPE][0][1]).dtype
    if dtype.kind in "SV":
        raise Declined("an array of texts")
    shape = (0,) if space.shape is None else space.shape
    version, kind = storage[:2]
    if not (version == 3 or (version in (4, 5) and kind != _CHUNKED)) or kind > _CHUNKED:
        raise Declined("a virtual dataset, or another kind of chunk index")
    largest_at = space.largest_at and space_at + space.largest_at
    places = (
        space_at + space.shape_at if space.shape else 0,
        largest_at,
        at + 2 + (kind == _CHUNKED),
    )
    size = math.prod(shape) * dtype.itemsize
    if kind != _COMPACT:
        node.metadata.note_pointers(places[2])
    if not size:
        return Dataset(dtype, shape, places, inline=b"")
    if kind == _CHUNKED:
        *chunk, item_bytes = struct.unpack_from(f"<{storage[2]}I", storage, 11)
        is_possible = len(chunk) == len(shape) and 0 < math.prod(chunk) * item_bytes < 2**32
        if not (is_possible and shape and item_bytes == dtype.itemsize):
            raise ValueError("its chunks do not fit its shape and type")
        (address,) = word_at(storage, 3)
        filters, has_nan = _filters(node, dtype), _is_filled_with_nan(node, dtype)
        return Dataset(dtype, shape, places, address, tuple(chunk), filters, None, has_nan)
    if kind == _COMPACT:
        stated = int.from_bytes(storage[2:4], "little")
        found = Dataset(dtype, shape, places, inline=storage[4 : 4 + stated])
    else:
        address, stated = two_words_at(storage, 2)
        found = Dataset(dtype, shape, places, address)
    if stated != size or (found.inline is not None and len(found.inline) != size):
        raise ValueError("its size does not fit its shape and type")
    return found


def _is_filled_with_nan(node: Node, dtype: np.dtype) -> bool:
    for _, body in node.messages.get(FILL, ()) if dtype.kind in "fc" else ():
        at = 4 if body[0] < 3 else 2  # of the value's size, if there is a value
        value = body[at + 4 : at + 4 + dtype.itemsize]
        if int.from_bytes(body[at : at + 4], "little") == len(value) == dtype.itemsize:
            return bool(np.isnan(np.frombuffer(value, dtype)[0]))
    return False


def _filters(node: Node, dtype: np.dtype) -> tuple[int, ...]:
    if FILTERS not in node.messages:
        return ()
    body = node.messages[FILTERS][0][1]
    is_v1, codes = body[0] == 1, []
    at = 8 if is_v1 else 2
    for _ in range(body[1]):
        code, name_bytes = struct.unpack_from("<HH" if is_v1 else "<H0s", body, at)
        if code not in (DEFLATE, SHUFFLE):
            raise Declined("an unusual filter")
        (count,) = struct.unpack_from("<2xH", body, at + (4 if is_v1 else 2))
        at += 8 + name_bytes if is_v1 else 6
        if code == SHUFFLE and struct.unpack_from(f"<{count}I", body, at) != (dtype.itemsize,):
            raise Declined("an unusual filter")
        at += 4 * (count + (count % 2 if is_v1 else 0))
        codes.append(code)
    if codes not in ([], [DEFLATE], [SHUFFLE], [SHUFFLE, DEFLATE]):
        raise Declined("an unusual order of filters")
    return tuple(codes)


def is_never_filled(node: Node) -> bool:
    """Whether its writer has turned fill values off, as openpmd-api does."""
    bodies = [body for _, body in node.messages.get(FILL, ())]
    return any((body[2] if body[0] < 3 else body[1] >> 2 & 3) == _NEVER for body in bodies)


def chunks_of(metadata: Metadata, dataset: Dataset) -> Chunks:
    """It declines unless all of them are there. What the others read as is for h5py to say."""
    if dataset.address == UNDEFINED:
        raise Declined(NOT_ALL_WRITTEN)
    if dataset.chunk is None:
        if not 0 < dataset.address < MOST_ADDRESS:
            raise ValueError("its values have an impossible place")
        one = [[dataset.address], [dataset.chunk_bytes], [0], [dataset.places[2]]]
        return Chunks(*np.array(one, np.int64))
    rank, grid = len(dataset.shape), dataset.grid
    width, leaves, places, count = 8 * (rank + 3), [], [], 0
    for at, entries in v1_leaves(metadata, dataset.address, CHUNK_TREE, width - 8):
        leaves.append(entries)
        places.append(np.arange(at + width - 8, at + len(entries), width))
        count += len(entries) // width
        limits.check(metadata.file.path, "blocks in one array", count, limits.BLOCKS)
    table = np.frombuffer(b"".join(leaves), "<i8").reshape(count, rank + 3)
    sizes, addresses = table[:, 0] & 0xFFFFFFFF, table[:, -1]
    if rank == 1:  # the usual case takes a fraction of the time
        is_complete = table[:, 1].tolist() == [
            *range(0, dataset.shape[0], *dataset.chunk)[: count + 1]
        ]
    else:
        is_complete = count == math.prod(grid) and np.array_equal(
            table[:, 1:-2], np.indices(grid).reshape(rank, -1).T * dataset.chunk
        )
    if not is_complete:
        corners = table[:, 1:-2]
        is_placed = (corners >= 0) & (corners < dataset.shape) & (corners % dataset.chunk == 0)
        if (
            not is_placed.all()
            or len(np.unique(corners, axis=0)) < count
            or count >= math.prod(grid)
        ):
            raise ValueError("its chunks are out of place")
        raise Declined(NOT_ALL_WRITTEN)
    starts = addresses.tolist()
    has_sizes = dataset.filters or set(sizes.tolist()) == {dataset.chunk_bytes}
    if not (has_sizes and 0 < min(starts) <= max(starts) < MOST_ADDRESS):
        raise ValueError("a chunk has an impossible place or size")
    return Chunks(addresses, sizes, table[:, 0] >> 32, np.concatenate(places))
