"""Datasets."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5s, h5z

from ...errors import DamagedError, MissingPackageError, UnsupportedError
from ...sources.files import File
from ...sources.identity import replaced
from .. import limits
from ..base import Array, decode, fill_value
from ..boxes import Box
from ..sampling import middle
from .links import missing_values, value_files
from .location import Location


def native(dtype: np.dtype) -> np.dtype:
    """h5py spells out the byte order even when it is this machine's, which openpmd-api refuses."""
    if dtype.kind not in "biufc":
        return dtype
    names = h5py.check_enum_dtype(dtype) if dtype.metadata else None
    return h5py.enum_dtype(names, dtype.char) if names else np.dtype(dtype.char)


class Hdf5Array(Array):
    def __init__(self, place: Location, dataset: Any) -> None:
        self._place = place
        shape = dataset.shape
        self.shape = (0,) if shape is None else shape  # a null dataspace holds nothing
        limits.check(place.path, "cells in one array", math.prod(self.shape), limits.CELLS)
        self.dtype = native(dataset.dtype)
        self._written: list[Box] | None = None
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
        # HDF5 keeps no record of which cells were written. Only if the writer chose our fill value
        # do missing chunks mean the same as a hole in BP.
        if layout != h5d.CHUNKED or self.dtype.kind not in "fciu":
            return
        if properties.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            chosen = np.zeros(1, self.dtype)
            properties.get_fill_value(chosen)
            if np.array_equal(chosen[0], fill_value(self.dtype), equal_nan=True):
                self._written = self._stored_chunks(dataset, properties.get_chunk())

    def _stored_chunks(self, dataset: Any, chunk: tuple[int, ...]) -> list[Box] | None:
        stored = dataset.get_num_chunks()
        if stored == math.prod(-(-n // size) for n, size in zip(self.shape, chunk, strict=True)):
            return None
        limits.check(self._place.path, "blocks in one array", stored, limits.BLOCKS)
        corners: list[tuple[int, ...]] = []
        dataset.chunk_iter(lambda info: corners.append(info.chunk_offset))
        return [
            Box(at, tuple(min(c, n - a) for a, c, n in zip(at, chunk, self.shape, strict=True)))
            for at in corners
        ]

    def blocks(self) -> list[Box]:
        return super().blocks() if self._written is None else list(self._written)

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
            if out.shape == self.shape:
                dataset.read(h5s.ALL, h5s.ALL, out)
            else:
                starts, steps = zip(*((pick.start, pick.step) for pick in picks), strict=True)
                space.select_hyperslab(starts, out.shape, steps)
                dataset.read(h5s.create_simple(out.shape), space, out)
        for path in self._value_files:
            self._place.identity.check_linked(path)
        return out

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
                stored = dataset.get_chunk_info_by_coord(centre)
                start, size = stored.byte_offset, stored.size
        if start is None:
            return b""
        return File(self._place.path, self._place.identity).read(*middle(start, size))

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
