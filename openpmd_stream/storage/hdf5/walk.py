"""Gather the nodes below a group into a tree."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from ...errors import DamagedError, Error
from .. import limits
from ..base import BAD_BYTES, Array, Tree, is_number
from .datasets import Dataset, dataset_of
from .metadata import Declined
from .objects import Node


class Visits:
    """Groups that are linked twice at each level would take for ever, to the decoder or to h5py."""

    def __init__(self) -> None:
        self._counts = Counter[Hashable]()
        # From then on an error ends the walk, and does not just stand for one lost node.
        self.are_too_many = False

    def add(self, file: str, group: Hashable, nodes: int) -> None:
        self._counts[group] += 1
        try:
            limits.check(file, "nodes in one iteration", nodes, limits.NODES)
            limits.check(file, "links to one group", self._counts[group], limits.LINKS_TO_GROUP)
        except DamagedError:
            self.are_too_many = True
            raise


class Walk:
    """It raises at the first node that it cannot decode, unless a subclass deals with that.

    It passes over the numbered children of `skip_numbers_in`. `placed` stand in for their paths.
    """

    def __init__(
        self,
        make_array: Callable[[Node, Dataset], Array],
        skip_numbers_in: str | None = None,
        placed: Mapping[str, Any] | None = None,
    ) -> None:
        self._make_array, self._skip_numbers_in = make_array, skip_numbers_in
        self._placed, self.visits = placed or {}, Visits()
        self.tree = Tree({}, {}, [])

    def declined(self, parent: Node, name: str, cause: Declined) -> None:
        raise cause

    def damaged(self, path: str, error: Exception) -> None:
        raise error

    def collect(self, node: Node) -> None:
        self._descend(node, self.take(node))

    def take(self, node: Node) -> Mapping[str, int | None]:
        """The node alone, whole or not at all. Gives its links."""
        attrs, links = node.attributes(), node.links()
        if node.is_dataset:
            self.tree.arrays[node.path] = self._make_array(node, dataset_of(node))
        self.tree.attrs[node.path] = attrs
        return links

    def _descend(self, node: Node, links: Mapping[str, int | None]) -> None:
        if not links:
            return
        file = node.metadata.file.path
        limits.check(file, "nested groups", node.path.count("/") + 1, limits.NESTING)
        self.visits.add(file, node.address, len(self.tree.attrs))
        for name, address in links.items():
            if node.path == self._skip_numbers_in and is_number(name):
                continue
            path = f"{node.path}/{name}"
            try:
                child = self._placed.get(path) or linked(node, name, address)
                below = self.take(child)
            except DamagedError as error:
                self.damaged(path, error)
            except Error:
                raise
            except Declined as cause:
                self.declined(node, name, cause)
            except BAD_BYTES as error:
                self.damaged(path, error)
            else:
                self._descend(child, below)


def linked(parent: Node, name: str, address: int | None) -> Node:
    if address is None:
        raise Declined("a soft or external link")
    return Node(parent.metadata, address, f"{parent.path}/{name}")
