"""An HDF5 file as a store with one step."""

import posixpath
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from h5py import h5a, h5d, h5g, h5i, h5l, h5o, h5t

from ...errors import DamagedError
from ...sources.identity import busy
from ...sources.source import Source
from .. import limits
from ..base import Array, Attributes, Remark, Step, Tree, decode, encode, is_number, within
from ..memory import UnreadableArray
from ..whole_file import WholeFileStore
from . import superblock
from .ahead import fetched_ahead
from .array import Hdf5Array, plain_array
from .attributes import LazyAttributes
from .handles import share_source
from .location import Location


class Hdf5Store(WholeFileStore):
    format = "hdf5"
    is_open_for_writing = staticmethod(superblock.is_open_for_writing)

    def __init__(self, file: Source) -> None:
        super().__init__(file)
        share_source(file)
        self._root = Location(self.identity)
        self._read_superblock()

    def refresh(self) -> None:
        super().refresh()
        self._read_superblock()

    def _read_superblock(self) -> None:
        block = superblock.find(self._file)
        if block is None:
            raise DamagedError(
                f"{self.path} has no HDF5 header. Restore a backup into another folder."
            )
        self.writer_closed = not block.writer_active
        try:
            block.require_whole(self._file)
            if not self.writer_closed:
                self.step(0).children("")
        except DamagedError as error:
            if self.writer_closed:
                raise
            if self.identity.sealed:  # it was whole when it was opened
                raise busy(self.path) from error
            raise DamagedError(
                f"{self.path}: the HDF5 writer has not closed this file, and it cannot be read in "
                "that state. If the run goes on, wait for its end. If it was killed, keep the "
                "file, since its values may be recoverable, and write file-based HDF5 (%T) or "
                "ADIOS2 next time."
            ) from error

    def step(self, position: int) -> Step:
        return Hdf5Step(self._root)


class Hdf5Step(Step):
    is_whole_file = True

    def __init__(self, root: Location) -> None:
        self._root = root

    def read(self, paths: Sequence[str], arrays: bool = True) -> Tree:
        walk = _Walk(None)
        for path in paths:
            place = self._find(path)
            if place is not None:
                walk.open_and_collect(place)
                if place.by_name:
                    walk.remarks.append(Remark(path, "is a link", False))
        return walk.tree

    def read_except(self, parent: str) -> Tree:
        walk = _Walk(parent)
        walk.open_and_collect(self._root)
        return walk.tree

    def attributes(self, path: str) -> Attributes:
        place = self._find(path)
        return {} if place is None else LazyAttributes(place)

    def children(self, parent: str) -> list[str]:
        place = self._find(parent)
        if place is None:
            return []
        with place.opened() as node:
            return [decode(name) for name in _link_names(node)]

    def peek(self, path: str) -> Array | bool:
        place = Location(self._root.identity, path)
        use = place.opened_if_local()
        with use as node:
            if isinstance(node, h5d.DatasetID):
                return _array(place, node, use.plain_source)
            return isinstance(node, h5g.GroupID) and not h5a.exists(node, b"value")

    def fetched_ahead(self, group: str) -> AbstractContextManager[None]:
        return fetched_ahead(self._root, group)

    def _find(self, path: str) -> Location | None:
        place = self._root._replace(node=path)
        if not path or place.is_local():
            return place
        parent, _, name = path.rpartition("/")
        above = self._find(parent) if path.startswith("/") else None
        if above is None:
            return None
        with above.opened() as node:
            exists = isinstance(node, h5g.GroupID) and node.links.exists(encode(name))
        return place._replace(by_name=True) if exists else None


def _array(place: Location, dataset: Any, file: Source | None) -> Array:
    plain = None if file is None else plain_array(file, place.node, dataset)
    return Hdf5Array(place, dataset) if plain is None else plain


def _link_names(node: Any) -> list[bytes]:
    names: list[bytes] = []
    if isinstance(node, h5g.GroupID):
        node.links.iterate(names.append)
    return names


class _Walk:
    """Gathers a tree. It passes over the numbered children of `skip_numbers_in`."""

    def __init__(self, skip_numbers_in: str | None) -> None:
        self._skip_numbers_in = skip_numbers_in
        self.remarks: list[Remark] = []
        self.tree = Tree({}, {}, self.remarks)

    def open_and_collect(self, place: Location) -> None:
        use = place.opened()
        with use as node:
            self._collect(place, node, use.plain_source)

    def _collect(self, place: Location, node: Any, file: Source | None) -> None:
        limits.check(place.path, "nested groups", place.node.count("/"), limits.NESTING)
        limits.check(place.path, "nodes in one iteration", len(self.tree.attrs), limits.NODES)
        self.tree.attrs[place.node] = LazyAttributes(place, self.remarks)
        if isinstance(node, h5d.DatasetID):
            array = self.tree.arrays[place.node] = _array(place, node, file)
            if isinstance(array, Hdf5Array) and array.is_stored_elsewhere:
                self.remarks.append(Remark(place.node, "takes its values from elsewhere", False))
        elif isinstance(node, h5t.TypeID):
            self.remarks.append(Remark(place.node, "is a named datatype", True))
        elif not place.node and h5i.get_file_id(node).get_create_plist().get_userblock():
            self.remarks.append(Remark("the user block", "is no part of the HDF5 tree", True))
        for raw in _link_names(node):
            name = decode(raw)
            if place.node == self._skip_numbers_in and is_number(name):
                continue
            if node.links.get_info(raw).type == h5l.TYPE_HARD:
                self._collect(place.child(name), h5o.open(node, raw), file)
            else:
                self._follow(place, node, raw)

    def _follow(self, place: Location, node: Any, link: bytes) -> None:
        below = place.child(decode(link)).followed()
        try:
            if _is_link_to_above(node, link, place):
                raise DamagedError("it leads to a group that contains it")
            self.open_and_collect(below)
            self.remarks.append(Remark(below.node, "is a link", False))
        except DamagedError as error:
            cause = f"{place.path}: the link {below.node} leads nowhere readable"
            self.tree.arrays[below.node] = UnreadableArray(
                DamagedError(f"{cause} ({error.__cause__ or error}). Restore its target.")
            )


def _is_link_to_above(node: Any, name: bytes, place: Location) -> bool:
    if node.links.get_info(name).type != h5l.TYPE_SOFT:
        return False
    target = posixpath.normpath(posixpath.join(place.node, decode(node.links.get_val(name))))
    return within(place.node, target.rstrip("/"))
