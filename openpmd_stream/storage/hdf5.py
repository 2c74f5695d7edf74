"""HDF5 through h5py's low-level API, which costs a third of the high-level one per object."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5s, h5z

from ..errors import DamagedError, Error, MissingPackageError, UnsupportedError
from . import limits
from .base import (
    Array,
    Attributes,
    Step,
    Store,
    Tree,
    Value,
    decode,
    encode,
    fill_value,
    is_number,
)
from .boxes import Box
from .files import File
from .handles import open_hdf5
from .superblock import Superblock


class Location(NamedTuple):
    """Enough to open one object again, in any process."""

    path: str
    version: int
    node: str = ""
    by_name: bool = False

    def child(self, name: str, by_name: bool = False) -> "Location":
        return Location(self.path, self.version, f"{self.node}/{name}", self.by_name or by_name)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            handle = open_hdf5(self.path, self.version, self.by_name)
            yield h5o.open(handle.file.id, encode(self.node or "/"))
        except Error:
            raise
        except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
            raise DamagedError(
                f"{self.path}: HDF5 cannot read {self.node or '/'}: {str(error).strip(chr(39))}. "
                "Restore the file from a backup."
            ) from error


class Hdf5Store(Store):
    format = "hdf5"

    def __init__(self, file: File, superblock: Superblock) -> None:
        self.path, self._file = file.path, file
        self.writer_closed = not superblock.writer_active
        self._root = Location(self.path, _version(self.path))
        try:
            superblock.require_whole(file)
            self.step(0).children("")
        except DamagedError as error:
            if self.writer_closed:
                raise
            raise DamagedError(
                f"{self.path}: the HDF5 writer has not closed this file, and it cannot be read in "
                "that state. If the run goes on, wait for its end. If it was killed, the file is "
                "lost: write file-based HDF5 (%T) or ADIOS2 next time."
            ) from error

    def __len__(self) -> int:
        return 1

    def step(self, position: int) -> Step:
        return Hdf5Step(self._root)

    def sizes(self) -> tuple[int, None]:
        return self._file.size(), None

    def refresh(self) -> bool:
        return os.path.exists(self.path) and _version(self.path) == self._root.version


def _version(path: str) -> int:
    status = os.stat(path)
    return hash((status.st_ino, status.st_size, status.st_mtime_ns))


class Hdf5Step(Step):
    is_whole_file = True

    def __init__(self, root: Location) -> None:
        self._root = root

    def read(self, paths: Sequence[str], arrays: bool = True) -> Tree:
        tree = Tree({}, {})
        for path in paths:
            if (place := self._find(path)) is not None:
                with place.opened() as node:
                    _collect(place, node, tree, None)
        return tree

    def read_except(self, parent: str) -> Tree:
        tree = Tree({}, {})
        with self._root.opened() as node:
            _collect(self._root, node, tree, parent)
        return tree

    def attributes(self, path: str) -> Attributes:
        place = self._find(path)
        return {} if place is None else LazyAttributes(place)

    def children(self, parent: str) -> list[str]:
        if (place := self._find(parent)) is None:
            return []
        with place.opened() as node:
            return [decode(name) for name in _link_names(node)]

    def _find(self, path: str) -> Location | None:
        first, *names = path.split("/")
        if first:
            return None
        place = self._root
        with place.opened() as node:
            for name in names:
                if not isinstance(node, h5g.GroupID) or not node.links.exists(encode(name)):
                    return None
                if _leaves_file(node, encode(name)) and not place.by_name:
                    return Hdf5Step(self._root._replace(by_name=True))._find(path)
                place, node = place.child(name), h5o.open(node, encode(name))
        return place


def _link_names(node: Any) -> list[bytes]:
    names: list[bytes] = []
    if isinstance(node, h5g.GroupID):
        node.links.iterate(names.append)
    return names


def _leaves_file(group: Any, name: bytes) -> bool:
    return bool(group.links.get_info(name).type == h5l.TYPE_EXTERNAL)


def _collect(place: Location, node: Any, tree: Tree, skip_numbers_in: str | None) -> None:
    limits.check(place.path, "nested groups", place.node.count("/"), limits.NESTING)
    limits.check(place.path, "nodes in one iteration", len(tree.attrs), limits.NODES)
    tree.attrs[place.node] = LazyAttributes(place)
    if isinstance(node, h5d.DatasetID):
        tree.arrays[place.node] = Hdf5Array(place, node)
    for raw in _link_names(node):
        name = decode(raw)
        if place.node == skip_numbers_in and is_number(name):
            continue
        if _leaves_file(node, raw):
            with place.child(name, True).opened() as child:
                _collect(place.child(name, True), child, tree, skip_numbers_in)
        else:
            _collect(place.child(name), h5o.open(node, raw), tree, skip_numbers_in)


class LazyAttributes(Attributes):
    """Each attribute costs HDF5 about 30 µs, so only those that are asked for are read."""

    def __init__(self, place: Location) -> None:
        self._place = place
        self._values: dict[str, Value] | None = None

    def _listed(self) -> dict[str, Value]:
        if self._values is None:
            names: list[bytes] = []
            with self._place.opened() as node:
                h5a.iterate(node, names.append)
            self._values = dict.fromkeys(map(decode, names))
        return self._values

    def _load(self, names: Sequence[str]) -> None:
        with self._place.opened() as node:
            for name in names:
                self._listed()[name] = _read_attribute(self._place, h5a.open(node, encode(name)))

    def __getitem__(self, name: str) -> Value:
        if self._listed()[name] is None:
            self._load([name])
        return self._listed()[name]

    def items(self) -> Any:
        if unread := [name for name, value in self._listed().items() if value is None]:
            self._load(unread)
        return self._listed().items()

    def __contains__(self, name: object) -> bool:
        return name in self._listed()

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed())

    def __len__(self) -> int:
        return len(self._listed())


def _read_attribute(place: Location, attribute: Any) -> Value:
    shape, dtype = attribute.shape, attribute.dtype
    if shape is None or not all(shape):
        return [] if dtype.kind in "SO" else np.empty(0, dtype)
    size = math.prod(shape) * dtype.itemsize
    limits.check(place.path, "bytes in one attribute", size, limits.ATTRIBUTE_BYTES)
    values = np.zeros(shape, dtype)  # an array type adds its axes to the shape
    attribute.read(values, mtype=h5py.h5t.py_create(dtype))
    if dtype.kind in "SO" and h5py.check_string_dtype(dtype):
        texts = [decode(item) if isinstance(item, bytes) else item for item in values.flat]
        return texts if values.ndim else texts[0]
    if values.dtype.kind in "biufc":
        values = values.astype(_native(values.dtype))
    values.flags.writeable = False
    return values if values.ndim else values[()]


def _native(dtype: np.dtype) -> np.dtype:
    """h5py spells out the byte order even when it is this machine's, which openpmd-api refuses."""
    return np.dtype(dtype.char) if dtype.kind in "biufc" else dtype


class Hdf5Array(Array):
    def __init__(self, place: Location, dataset: Any) -> None:
        self._place = place
        shape = dataset.shape
        self.shape = (0,) if shape is None else shape  # a null dataspace holds nothing
        limits.check(place.path, "cells in one array", math.prod(self.shape), limits.CELLS)
        self.dtype = _native(dataset.dtype)
        self._written: list[Box] | None = None
        self._may_skip_cells = False
        # Plain contiguous data has an offset, and then there is no more to ask.
        if dataset.get_offset() is None and all(self.shape):
            self._inspect(dataset)

    def _inspect(self, dataset: Any) -> None:
        properties = dataset.get_create_plist()
        layout = properties.get_layout()
        if layout == h5d.VIRTUAL or properties.get_external_count():
            self._place = self._place._replace(by_name=True)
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
        if self.dtype.hasobject and not h5py.check_string_dtype(self.dtype):
            raise UnsupportedError(
                f"{self._place.path}: {self._place.node} holds references or ragged rows, which "
                "openPMD does not have. Read it with h5py."
            )
        out = limits.allocate([len(pick) for pick in picks], self.dtype, self._place.path)
        with self._place.opened() as dataset:
            if self.compressed:
                self._require_filters(dataset)
            if self._may_skip_cells:  # with the fill time "never", HDF5 leaves them untouched
                out[...] = np.zeros((), self.dtype)
            if out.shape == self.shape:
                dataset.read(h5s.ALL, h5s.ALL, out)
            else:
                space = dataset.get_space()
                starts, steps = zip(*((pick.start, pick.step) for pick in picks), strict=True)
                space.select_hyperslab(starts, out.shape, steps)
                dataset.read(h5s.create_simple(out.shape), space, out)
        return out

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
