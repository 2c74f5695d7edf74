"""Datasets that h5py reads: those with unusual types, filters, indexes or missing chunks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5s, h5t, h5z

from ....errors import DamagedError, MissingPackageError, UnsupportedError
from ....sources.folders import source_at
from ....sources.identity import replaced
from ... import limits
from ...base import Stream, decode, fill_value
from ...boxes import Box, split, tiles, whole
from ...memory import middle
from ..arrays import MOST_CHUNKS_AT_ONCE, InChunks, inflate
from .links import missing_values, value_files
from .location import Location


def stored_chunks(dataset: Any) -> list[Any] | None:
    """h5py's `StoreInfo` for each chunk that was written. None before HDF5 1.10.5."""
    chunks: list[Any] = []
    if hasattr(dataset, "chunk_iter"):  # from 1.10.10 and 1.12.3 on
        dataset.chunk_iter(chunks.append)
        return chunks
    count = count_chunks(dataset)
    # Each of these calls goes through the chunks before it.
    return None if count is None else [dataset.get_chunk_info(k) for k in range(count)]


def count_chunks(dataset: Any) -> int | None:
    """How many were written. None before HDF5 1.10.5."""
    return int(dataset.get_num_chunks()) if hasattr(dataset, "get_num_chunks") else None


def chunk_at(dataset: Any, corner: tuple[int, ...]) -> Any:
    """Its `StoreInfo`. None if it was not written, and before HDF5 1.10.5."""
    if not hasattr(dataset, "get_chunk_info_by_coord"):
        return None
    chunk = dataset.get_chunk_info_by_coord(corner)
    return None if chunk.byte_offset is None else chunk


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
    pieces = inflate(f"{place.path}: {place.node}", file, stored.byte_offset, stored.size, size)
    return Stream(pieces, extent, is_shuffled)


def native(dtype: np.dtype) -> np.dtype:
    """h5py spells out the byte order even when it is this machine's, which openpmd-api refuses."""
    if dtype.kind not in "biufc":
        return dtype
    names = h5py.check_enum_dtype(dtype) if dtype.metadata else None
    return h5py.enum_dtype(names, dtype.char) if names else np.dtype(dtype.char)


class LibraryArray(InChunks):
    def __init__(self, place: Location, dataset: Any) -> None:
        self._place = place
        shape = dataset.shape
        self.shape = (0,) if shape is None else shape  # a null dataspace holds nothing
        limits.check(place.path, "cells in one array", math.prod(self.shape), limits.CELLS)
        self.dtype = native(dataset.dtype)
        self._written: list[Box] | None = None
        self._written_cells = math.prod(self.shape)
        self._may_skip_cells = False
        self.is_stored_elsewhere = False
        self._value_files: list[str] = []
        # Plain contiguous data has an offset, and then there is no more to ask.
        if dataset.get_offset() is None and all(self.shape):
            self._inspect(dataset)

    def _inspect(self, dataset: Any) -> None:
        properties = dataset.get_create_plist()
        layout = properties.get_layout()
        if layout == h5d.VIRTUAL or properties.get_external_count():
            self._place = self._place._replace(by_name=True)
            self.is_stored_elsewhere = True
            self._value_files = value_files(self._place.path, properties)
            missing = missing_values(self._place.path, dataset)
            if missing:
                self.fault = (
                    f"{self._place.path}: {self._place.node} takes its values from {missing}. "
                    "Restore it."
                )
            return
        self.compressed = properties.get_nfilters() > 0
        self._may_skip_cells = True
        if layout == h5d.CHUNKED:
            self.chunk = properties.get_chunk()
        # HDF5 keeps no record of which cells were written. Only if the writer chose our fill value
        # do missing chunks mean the same as a hole in BP.
        if layout != h5d.CHUNKED or self.dtype.kind not in "fciu":
            return
        if properties.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            chosen = np.zeros(1, self.dtype)
            properties.get_fill_value(chosen)
            if np.array_equal(chosen[0], fill_value(self.dtype), equal_nan=True):
                self.nan_is_unwritten = self.dtype.kind in "fc"
                self._written = self._stored_chunks(dataset, properties.get_chunk())
        if self._written is not None:
            self._written_cells = sum(math.prod(box.extent) for box in self._written)

    def _stored_chunks(self, dataset: Any, chunk: tuple[int, ...]) -> list[Box] | None:
        stored = count_chunks(dataset)
        possible = math.prod(-(-n // size) for n, size in zip(self.shape, chunk, strict=True))
        if stored is None or stored == possible:
            return None
        limits.check(self._place.path, "blocks in one array", stored, limits.BLOCKS)
        corners = [one.chunk_offset for one in stored_chunks(dataset) or ()]
        return [
            Box(at, tuple(min(c, n - a) for a, c, n in zip(at, chunk, self.shape, strict=True)))
            for at in corners
        ]

    def blocks(self) -> list[Box]:
        return super().blocks() if self._written is None else list(self._written)

    def written_cells(self) -> int | None:
        return self._written_cells

    def stream(self, corner: tuple[int, ...]) -> Stream | None:
        return stream_chunk(self._place, corner, self.dtype)

    def _touches_many_chunks(self, picks: Sequence[range]) -> bool:
        if self.chunk is None:
            return False
        axes = zip(picks, self.chunk, strict=True)
        counts = (min(len(pick), pick[-1] // size - pick[0] // size + 1) for pick, size in axes)
        return math.prod(counts) > MOST_CHUNKS_AT_ONCE

    def read(self, picks: Sequence[range]) -> np.ndarray:
        if self.fault:
            raise DamagedError(self.fault)
        if self.dtype.hasobject and not h5py.check_string_dtype(self.dtype):
            raise UnsupportedError(
                f"{self._place.path}: {self._place.node} holds references or ragged rows, which "
                "openPMD does not have. Read it with h5py."
            )
        out = limits.allocate([len(pick) for pick in picks], self.dtype, self._place.path)
        with self._place.opened() as dataset:
            space = dataset.get_space()
            if space.shape != self.shape:  # HDF5 would write past the end of `out`
                raise replaced(self._place.path)
            if self.compressed:
                self._require_filters(dataset)
            if self._may_skip_cells:  # with the fill time "never", HDF5 leaves them untouched
                out[...] = np.zeros((), self.dtype)
            if self._touches_many_chunks(picks):
                self._read_in_groups(dataset, picks, out)
            elif out.shape == self.shape:
                dataset.read(h5s.ALL, h5s.ALL, out)
            else:
                starts, steps = zip(*((pick.start, pick.step) for pick in picks), strict=True)
                space.select_hyperslab(starts, out.shape, steps)
                dataset.read(h5s.create_simple(out.shape), space, out)
        for path in self._value_files:
            self._place.identity.check_linked(path)
        return out

    def _read_in_groups(self, dataset: Any, picks: Sequence[range], out: np.ndarray) -> None:
        assert self.chunk is not None
        # The grid lies over the result, so that it has no tiles between far-apart picks.
        per_chunk = [-(-size // pick.step) for size, pick in zip(self.chunk, picks, strict=True)]
        grid = tuple(-(-n // cells) for n, cells in zip(out.shape, per_chunk, strict=True))
        counts = next(split(whole(grid), MOST_CHUNKS_AT_ONCE)).extent
        extent = [n * cells for n, cells in zip(counts, per_chunk, strict=True)]
        space, memory = dataset.get_space(), h5s.create_simple(out.shape)
        steps = tuple(pick.step for pick in picks)
        for box in tiles(whole(out.shape).ranges, extent, out.shape):
            starts = tuple(pick[at] for pick, at in zip(picks, box.offset, strict=True))
            space.select_hyperslab(starts, box.extent, steps)
            memory.select_hyperslab(box.offset, box.extent)
            dataset.read(memory, space, out)

    def sample(self) -> bytes:
        """Raw bytes, since HDF5 would unpack a whole chunk to give one value."""
        if self._place.by_name or not all(self.shape):
            return b""
        with self._place.opened() as dataset:
            start, size = dataset.get_offset(), dataset.get_storage_size()
            properties = dataset.get_create_plist()
            if properties.get_layout() == h5d.CHUNKED:
                lengths = zip(self.shape, properties.get_chunk(), strict=True)
                centre = tuple(length // 2 // chunk * chunk for length, chunk in lengths)
                stored = chunk_at(dataset, centre)
                start, size = (None, 0) if stored is None else (stored.byte_offset, stored.size)
        if start is None:
            return b""
        return source_at(self._place.path, self._place.identity).read(*middle(start, size))

    def _require_filters(self, dataset: Any) -> None:
        properties = dataset.get_create_plist()
        for position in range(properties.get_nfilters()):
            code, _, _, name = properties.get_filter(position)
            if h5z.filter_avail(code):
                continue
            with suppress(ImportError):
                import hdf5plugin  # noqa: F401 - registers its filters
            if not h5z.filter_avail(code):
                raise MissingPackageError(
                    f"{self._place.path}: {self._place.node} needs the HDF5 filter {code} "
                    f"({decode(name)[:40] or 'unnamed'}). Install it with "
                    "`pip install hdf5plugin`, or point HDF5_PLUGIN_PATH at a build of it."
                )
