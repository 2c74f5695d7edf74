"""An HDF5 file as a store with one step."""

import posixpath
from collections.abc import Sequence
from typing import Any

from h5py import h5a, h5d, h5g, h5l, h5o

from ...errors import DamagedError
from .. import limits
from ..base import (
    Array,
    Attributes,
    Step,
    Tree,
    decode,
    encode,
    is_number,
    within,
)
from ..files import File
from ..memory import UnreadableArray
from ..whole_file import WholeFileStore
from . import superblock
from .array import Hdf5Array
from .attributes import LazyAttributes
from .location import Location


class Hdf5Store(WholeFileStore):
    format = "hdf5"

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._root = Location(self.identity)
        self._read_superblock()

    def refresh(self) -> None:
        super().refresh()
        self._read_superblock()

    def _read_superblock(self) -> None:
        block = superblock.find(self._file)
        if block is None:
            raise DamagedError(f"{self.path} has no HDF5 header. Restore it from a backup.")
        self.writer_closed = not block.writer_active
        try:
            block.require_whole(self._file)
            self.step(0).children("")
        except DamagedError as error:
            if self.writer_closed:
                raise
            raise DamagedError(
                f"{self.path}: the HDF5 writer has not closed this file, and it cannot be read in "
                "that state. If the run goes on, wait for its end. If it was killed, the file is "
                "lost: write file-based HDF5 (%T) or ADIOS2 next time."
            ) from error

    def step(self, position: int) -> Step:
        return Hdf5Step(self._root)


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

    def peek(self, path: str) -> Array | bool:
        place = Location(self._root.identity, path)
        if not place.is_local():
            return False
        with place.opened() as node:
            if isinstance(node, h5d.DatasetID):
                return Hdf5Array(place, node)
            return isinstance(node, h5g.GroupID) and not h5a.exists(node, b"value")

    def _find(self, path: str) -> Location | None:
        place = self._root._replace(node=path)
        if not path or place.is_local():
            return place
        parent, _, name = path.rpartition("/")
        if not path.startswith("/") or (above := self._find(parent)) is None:
            return None
        with above.opened() as node:
            exists = isinstance(node, h5g.GroupID) and node.links.exists(encode(name))
        return place._replace(by_name=True) if exists else None


def _link_names(node: Any) -> list[bytes]:
    names: list[bytes] = []
    if isinstance(node, h5g.GroupID):
        node.links.iterate(names.append)
    return names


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
        if node.links.get_info(raw).type == h5l.TYPE_HARD:
            _collect(place.child(name), h5o.open(node, raw), tree, skip_numbers_in)
            continue
        below = place.child(name).followed()
        try:
            if _is_link_to_above(node, raw, place):
                raise DamagedError("it leads to a group that contains it")
            with below.opened() as child:
                _collect(below, child, tree, skip_numbers_in)
        except DamagedError as error:
            cause = f"{place.path}: the link {below.node} leads nowhere readable"
            tree.arrays[below.node] = UnreadableArray(
                DamagedError(f"{cause} ({error.__cause__ or error}). Restore its target.")
            )


def _is_link_to_above(node: Any, name: bytes, place: Location) -> bool:
    if node.links.get_info(name).type != h5l.TYPE_SOFT:
        return False
    target = posixpath.normpath(posixpath.join(place.node, decode(node.links.get_val(name))))
    return within(place.node, target.rstrip("/"))
