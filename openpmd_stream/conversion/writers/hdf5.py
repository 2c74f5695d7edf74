"""HDF5 through h5py's low-level API, with the types that openpmd-api and the validator expect.

A one-file copy is closed after each batch, so that it can be read back, and so that HDF5's memory
does not grow.
"""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5p, h5s, h5t

from ...storage.base import Array, Attributes, Value, encode, fill_value, within
from ...storage.boxes import Box, corners, split, tiles, whole
from ..draft import Draft, for_one_pass, pieces
from ..options import OneFile, Target

_CHUNK_BYTES = 1 << 20
# Writing and finding one more chunk costs about as much as this many bytes.
_OVERHEAD_BYTES = 4 << 10
# Whole rows suit most readers, so another shape has to be this many times cheaper.
_CLEAR_GAIN = 4

# Larger attributes need the dense storage of HDF5 1.8.
_LARGEST_COMPACT_ATTRIBUTE = 60_000
# Without it, HDF5 also goes through all attributes of a node to add or find one.
_MOST_COMPACT_ATTRIBUTES = 1000
_WITH_DENSE_STORAGE, _OLDEST = ("v108", "v110"), ("earliest", "v110")
_Stored = dict[str, dict[str, np.ndarray]]


def chunk_shape(array: Array) -> tuple[int, ...]:
    """Whole rows, unless the array is so sparse that those would be mostly filling."""
    most_cells = _CHUNK_BYTES // array.dtype.itemsize
    rows = next(split(whole(array.shape), most_cells)).extent
    blocks = array.blocks() if array.has_holes() else []
    if not blocks:
        return rows
    starts, ends = corners(blocks)

    def cost(chunk: tuple[int, ...]) -> float:
        touched = ((ends - 1) // chunk - starts // chunk + 1).prod(axis=1, dtype=np.float64).sum()
        existing = math.prod(-(-n // size) for n, size in zip(array.shape, chunk, strict=True))
        chunk_bytes = math.prod(chunk) * array.dtype.itemsize
        return min(float(touched), existing) * (chunk_bytes + _OVERHEAD_BYTES)

    by_size = sorted(blocks, key=lambda box: math.prod(box.extent))
    models = by_size[len(by_size) // 2], by_size[-1]
    like_a_block = min((next(split(box, most_cells)).extent for box in models), key=cost)
    return like_a_block if _CLEAR_GAIN * cost(like_a_block) < cost(rows) else rows


def filled_chunks(array: Array, chunk: tuple[int, ...]) -> Iterator[Box]:
    """Each chunk that holds a written cell, once, in C order."""
    touched = {tile for box in array.blocks() for tile in tiles(box.ranges, chunk, array.shape)}
    return iter(sorted(touched))


class Output(io.FileIO):
    """Keeps a write error from HDF5, which cannot close a file after one and crashes at exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        size = len(view)
        try:
            while len(view) and self.failure is None:
                view = view[super().write(view) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure


class Appender:
    """It closes the file at each flush, which bounds what HDF5 keeps."""

    def __init__(self, path: str, target: Target, iterations: int) -> None:
        self._path, self._target, self._exists = path, target, iterations > 0
        self._open = ExitStack()
        self._file: tuple[Any, Output] | None = None

    def append(self, draft: Draft) -> None:
        stored, is_member = _as_arrays(draft.attrs), not isinstance(self._target.place, OneFile)
        if self._file is None:
            # In one file, a later iteration may have large attributes, and /data has many members.
            versions = _OLDEST if is_member and _is_compact(stored) else _WITH_DENSE_STORAGE
            self._file = self._open.enter_context(_opened(self._path, versions, self._exists))
            self._exists = True
        nodes = {*stored, *draft.arrays}
        shared = set() if is_member else {node for node in nodes if not within(node, draft.group)}
        # The iteration first: if the source fails in it, nothing else has changed.
        for part, may_exist in (nodes - shared, False), (shared, True):
            _fill(*self._file, sorted(part), stored, draft.arrays, self._target, may_exist)

    def flush(self) -> None:
        self._file = None
        self._open.close()

    def close(self) -> None:
        self.flush()


def keep_iterations(path: str, numbers: list[int]) -> None:
    """Remove the others."""
    with _opened(path, _WITH_DENSE_STORAGE, exists=True) as (file, _):
        for name in set(filter(str.isdigit, file["data"])).difference(map(str, numbers)):
            del file["data"][name]


def complete_folders(path: str, folders: list[str]) -> None:
    """The standard wants in every iteration the groups that the root names."""
    with _opened(path, _WITH_DENSE_STORAGE, exists=True) as (file, _):
        for name in file["data"]:
            for folder in folders if name.isdigit() else ():
                file.require_group(f"data/{name}/{folder}")


def _is_compact(stored: _Stored) -> bool:
    return all(
        len(attrs) <= _MOST_COMPACT_ATTRIBUTES
        and all(values.nbytes <= _LARGEST_COMPACT_ATTRIBUTE for values in attrs.values())
        for attrs in stored.values()
    )


@contextmanager
def _opened(path: str, versions: tuple[str, str], exists: bool) -> Iterator[tuple[Any, Output]]:
    with Output(path, "r+" if exists else "w+") as output:
        try:
            with h5py.File(output, "r+" if exists else "w", libver=versions) as file:
                yield file, output
        finally:
            output.check()


def _as_arrays(attrs: Mapping[str, Attributes]) -> _Stored:
    return {node: {k: _as_array(v) for k, v in one.items()} for node, one in attrs.items()}


def _fill(
    file: Any,
    output: Output,
    paths: list[str],
    stored: _Stored,
    arrays: Mapping[str, Array],
    target: Target,
    may_exist: bool,
) -> None:
    """Where the nodes `may_exist`, what is there stays as it is."""
    nodes = {"": h5g.open(file.id, b"/")}
    for node in paths:
        if node in arrays:
            parent, _, name = node.rpartition("/")
            above, link = _group(nodes, parent), encode(name)
            if not (may_exist and above.links.exists(link)):
                nodes[node] = _dataset(above, link, arrays[node], target, output)
        owner = _group(nodes, node)
        for name, values in stored.get(node, {}).items():
            if not (may_exist and h5a.exists(owner, encode(name))):
                _attribute(owner, name, values)


def _group(nodes: dict[str, Any], path: str) -> Any:
    if path not in nodes:
        parent, _, name = path.rpartition("/")
        above, link = _group(nodes, parent), encode(name)
        nodes[path] = (h5o.open if above.links.exists(link) else h5g.create)(above, link)
    return nodes[path]


def _dataset(group: Any, name: bytes, array: Array, target: Target, output: Output) -> Any:
    options: dict[str, Any] = {}
    holes, boxes = array.has_holes(), pieces(array, target)
    is_filled = holes or array.nan_is_unwritten
    if array.shape and all(array.shape) and (is_filled or target.compress):
        options["chunks"] = chunk_shape(array)
        if holes:  # block by block, a chunk would be read and written again for each of its blocks
            most_cells = target.piece_cells(array.dtype.itemsize)
            chunks = filled_chunks(array, options["chunks"])
            boxes = (box for chunk in chunks for box in split(chunk, most_cells))
        if target.compress:
            options |= {"compression": "gzip", "compression_opts": 4, "shuffle": True}
    if is_filled:
        options["fillvalue"] = fill_value(array.dtype)
    if options and array.dtype.kind != "b":
        dataset = h5py.Group(group).create_dataset(name, array.shape, array.dtype, **options).id
    else:
        kind = _type(array.dtype, is_logical=True)
        dataset = h5d.create(group, name, kind, _space(array.shape), _timeless())
    source = for_one_pass(array, target)
    for box in boxes:
        if box.extent == array.shape:
            dataset.write(h5s.ALL, h5s.ALL, source.read_all())
        else:
            space = dataset.get_space()
            space.select_hyperslab(box.offset, box.extent)
            dataset.write(_space(box.extent), space, source.read(box.ranges))
        output.check()
    return dataset


def _as_array(value: Value) -> np.ndarray:
    if isinstance(value, str | list):
        texts = np.array(encode(value) if isinstance(value, str) else list(map(encode, value)))
        return texts.astype(f"S{max(texts.itemsize, 1)}")
    return np.array(value, order="C")


def _attribute(node: Any, name: str, values: np.ndarray) -> None:
    kind = _type(values.dtype)
    h5a.create(node, encode(name), kind, _space(values.shape)).write(values, mtype=kind)


@lru_cache(64)
def _space(shape: tuple[int, ...]) -> Any:
    return h5s.create_simple(shape) if shape else h5s.create(h5s.SCALAR)


def _type(dtype: np.dtype, is_logical: bool = False) -> Any:
    if dtype.kind == "b":
        return _boolean()
    # Types that differ only in their metadata count as equal, so those are not cached.
    is_plain = dtype.metadata is None and dtype.kind in "iufc"
    return _number_type(dtype) if is_plain else h5t.py_create(dtype, is_logical)


_number_type = cache(h5t.py_create)


@cache
def _timeless() -> Any:
    """As h5py's own datasets are, so that equal copies have equal bytes."""
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)
    return properties


@cache
def _boolean() -> Any:
    """openpmd-api knows its bool by TRUE coming first, and skips iterations that have h5py's."""
    kind = h5t.enum_create(h5t.NATIVE_INT8)
    kind.enum_insert(b"TRUE", 1)
    kind.enum_insert(b"FALSE", 0)
    return kind
