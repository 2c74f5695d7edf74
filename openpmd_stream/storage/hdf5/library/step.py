"""The nodes of a file that our decoder declines."""

import posixpath
from typing import Any, cast

from h5py import h5d, h5f, h5g, h5i, h5l, h5o, h5t

from ....errors import DamagedError
from ....sources.source import Source
from ... import limits
from ...base import Array, Attributes, Remark, Tree, decode, encode, is_number, within
from ...memory import LostNode
from ..walk import Visits
from .array import LibraryArray
from .attributes import LazyAttributes
from .handles import share_source
from .location import Location


class LibraryStep:
    def __init__(self, file: Source) -> None:
        assert file.identity is not None
        share_source(file)
        self._root = Location(file.identity)

    def collect(self, tree: Tree, path: str, skip_numbers_in: str | None, visits: Visits) -> None:
        """Add the nodes at and below `path`."""
        walk, place = _Walk(tree, skip_numbers_in, visits), self._find(path)
        if place is not None:
            walk.open_and_collect(place)
            if place.by_name:
                walk.remarks.append(Remark(path, "is a link", False))

    def collect_child(
        self, tree: Tree, parent: str, name: str, skip_numbers_in: str | None, visits: Visits
    ) -> None:
        """`parent` is reached by hard links alone."""
        place = self._root._replace(node=parent)
        with place.opened() as node:
            _Walk(tree, skip_numbers_in, visits).collect_child(place, node, encode(name))

    def array(self, path: str) -> Array:
        place = self._root._replace(node=path)
        with place.opened() as dataset:
            return LibraryArray(place, dataset)

    def attributes(self, path: str) -> Attributes:
        place = self._find(path)
        return {} if place is None else LazyAttributes(place)

    def children(self, parent: str) -> list[str]:
        place = self._find(parent)
        if place is None:
            return []
        with place.opened() as node:
            return [decode(name) for name in _link_names(node)]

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


def _link_names(node: Any) -> list[bytes]:
    names: list[bytes] = []
    if isinstance(node, h5g.GroupID):
        node.links.iterate(names.append)
    return names


class _Walk:
    """Gathers a tree. It passes over the numbered children of `skip_numbers_in`."""

    def __init__(self, tree: Tree, skip_numbers_in: str | None, visits: Visits) -> None:
        self.tree, self._skip_numbers_in, self._visits = tree, skip_numbers_in, visits
        self.remarks = cast(list[Remark], tree.remarks)

    def open_and_collect(self, place: Location) -> None:
        with place.opened() as node:
            self._collect(place, node)

    def _collect(self, place: Location, node: Any) -> None:
        limits.check(place.path, "nested groups", place.node.count("/"), limits.NESTING)
        limits.check(place.path, "nodes in one iteration", len(self.tree.attrs), limits.NODES)
        self.tree.attrs[place.node] = LazyAttributes(place, self.remarks)
        if isinstance(node, h5d.DatasetID):
            array = self.tree.arrays[place.node] = LibraryArray(place, node)
            if array.is_stored_elsewhere:
                self.remarks.append(Remark(place.node, "takes its values from elsewhere", False))
        elif isinstance(node, h5t.TypeID):
            self.remarks.append(Remark(place.node, "is a named datatype", True))
        elif not place.node and h5i.get_file_id(node).get_create_plist().get_userblock():
            self.remarks.append(Remark("the user block", "is no part of the HDF5 tree", True))
        names = _link_names(node)
        if names:
            # By name, since a linked file has another number each time it is opened.
            group = h5f.get_name(node), h5g.get_objinfo(node).objno
            self._visits.add(place.path, group, len(self.tree.attrs))
        for raw in names:
            if place.node != self._skip_numbers_in or not is_number(decode(raw)):
                self.collect_child(place, node, raw)

    def collect_child(self, place: Location, node: Any, link: bytes) -> None:
        if node.links.get_info(link).type == h5l.TYPE_HARD:
            self._collect(place.child(decode(link)), h5o.open(node, link))
        else:
            self._follow(place, node, link)

    def _follow(self, place: Location, node: Any, link: bytes) -> None:
        below = place.child(decode(link)).followed()
        try:
            if _is_link_to_above(node, link, place):
                raise DamagedError("it leads to a group that contains it")
            self.open_and_collect(below)
            self.remarks.append(Remark(below.node, "is a link", False))
        except DamagedError as error:
            if self._visits.are_too_many:
                raise
            cause = f"{place.path}: the link {below.node} leads nowhere readable"
            self.tree.arrays[below.node] = LostNode(
                DamagedError(f"{cause} ({error.__cause__ or error}). Restore its target.")
            )


def _is_link_to_above(node: Any, name: bytes, place: Location) -> bool:
    if node.links.get_info(name).type != h5l.TYPE_SOFT:
        return False
    target = posixpath.normpath(posixpath.join(place.node, decode(node.links.get_val(name))))
    return within(place.node, target.rstrip("/"))
