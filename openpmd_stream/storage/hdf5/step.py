"""An HDF5 file as one step. It asks the decoder first, and h5py for what that declines."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from ...errors import DamagedError, Error, UnsupportedError
from ...sources.cache import Cache
from ...sources.identity import RESTORE, busy
from ...sources.source import Source
from .. import limits
from ..base import BAD_BYTES, Array, Attributes, DeferredArray, Step, Tree, within
from ..memory import LostNode
from .arrays import array_of, inline_array
from .datasets import Dataset, chunks_of, dataset_of, is_never_filled
from .metadata import Declined, Metadata
from .objects import Node
from .superblock import is_open_for_writing
from .walk import Walk, linked

Result = TypeVar("Result")

# A group with more links is kept for longer, since each iteration is looked up in it.
_MANY_LINKS = 64
# HDF5 holds so much of a contiguous dataset back until that is closed.
_SIEVE_BYTES = 64 << 10


class FoundGroup:
    """A group above the iterations, as a search has made it up."""

    is_dataset, address = False, 0

    def __init__(self, path: str, attrs: Attributes, links: Mapping[str, int | None]) -> None:
        self.path, self._attrs, self._links = path, attrs, links
        self.metadata: Metadata | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Without its many iterations. Each reference says where its own lies."""
        few = self._links if len(self._links) <= _MANY_LINKS else {}
        return FoundGroup, (self.path, self._attrs, few)

    def attributes(self) -> Attributes:
        return self._attrs

    def links(self) -> Mapping[str, int | None]:
        return self._links


class Hdf5Step(Step):
    """`root` is the address of its root group, or None to leave all of it to h5py.

    In a file that was searched, `found` stand in for the groups above the iterations. h5py cannot
    open such a file. `places` are the addresses of groups that need not be looked up.
    """

    is_whole_file = True

    def __init__(
        self,
        file: Source,
        root: int | None,
        found: Mapping[str, FoundGroup] | None = None,
        places: Mapping[str, int] | None = None,
        appends: int | None = None,
        is_closed: bool = True,
    ) -> None:
        assert file.identity is not None
        self._file, self._identity, self._root = file, file.identity, root
        self._found, self._places = found or {}, places or {}
        self._appends = self._identity.appends if appends is None else appends
        self._is_closed = is_closed
        self._metadata: Metadata | None = None
        self._nodes: Cache[str, Node] = Cache(16)
        self._large: Cache[str, Node] = Cache(2)

    def __reduce__(self) -> tuple[Any, ...]:
        known = self._found, self._places, self._appends, self._is_closed
        return Hdf5Step, (self._file, self._root, *known)

    def portable(self, paths: Sequence[str]) -> Step:
        places = {path: address for path in paths if (address := self.address_of(path))}
        return Hdf5Step(self._file, self._root, self._found, places, is_closed=self._is_closed)

    def address_of(self, path: str) -> int | None:
        """Of a group that is plain to find."""

        def look_up() -> int | None:
            parent, _, name = path.rpartition("/")
            above = None if path in self._places else self._node(parent)
            return self._places.get(path) if above is None else self._links(above).get(name)

        try:
            return self._decode(path, look_up) if path.startswith("/") else None
        except (Declined, DamagedError):
            return None

    def _links(self, node: Node) -> Mapping[str, int | None]:
        links = node.links()
        if len(links) > _MANY_LINKS:
            self._large.put(node.path, node)
        return links

    def _node(self, path: str) -> Node | None:
        node: Any = self._found.get(path) or self._nodes.get(path) or self._large.get(path)
        if node is not None:
            return node  # type: ignore[no-any-return]
        if self._root is None:
            raise Declined("an unusual file")
        assert self._metadata is not None
        if not path or path in self._places:
            node = Node(self._metadata, self._places.get(path, self._root), path)
        elif path.startswith("/") and path.count("/") <= limits.NESTING:
            parent, _, name = path.rpartition("/")
            above = self._node(parent)
            links = {} if above is None else self._links(above)
            node = above and name in links and linked(above, name, links[name])
        return self._nodes.put(path, node) if node else None

    def _decode(self, path: str, work: Callable[[], Result]) -> Result:
        """It ends in the opened run's metadata, in `Declined`, or in the true cause."""
        identity = self._identity
        for _ in range(2):
            appends = self._renew()
            try:
                result = work()
            except (Error, Declined):
                raise
            except BAD_BYTES as error:
                if identity.appends == appends or self._found:
                    raise self.explained(path, error) from error
            # Or else what was read before an append may not fit the new bytes.
            if identity.appends == appends or self._found:
                return result
        raise busy(identity.path)

    def _renew(self) -> int:
        """Forget what an append may have outdated. Gives the appends so far."""
        appends = self._identity.appends
        if self._appends != appends and not self._found:
            self._nodes, self._large = Cache(16), Cache(2)
            self._metadata, self._places, self._appends = None, {}, appends
        if self._metadata is None:
            metadata = Metadata(self._file)
            for group in self._found.values():
                group.metadata = metadata
            self._metadata = metadata
        return appends

    def explained(self, path: str, error: Exception) -> DamagedError:
        """Raises if another cause than damage is to blame."""
        identity = self._identity
        identity.require_current()
        # In the middle of an append, a file's tables need not fit together.
        has_grown = identity.appends != self._appends
        if (
            not self._found
            and identity.appends
            and (has_grown or is_open_for_writing(identity.path))
        ):
            raise busy(identity.path) from error
        return DamagedError(
            f"{identity.path}: {path or '/'} has damaged metadata ({error}). {RESTORE}"
        )

    def library(self, path: str, cause: Declined) -> Any:
        """The same step through h5py, which is imported only now."""
        if self._found:
            raise UnsupportedError(
                f"{self._file.path}: {path} is or has {cause}, which cannot be read from a file "
                "that is damaged or was not closed. Only h5py reads that, and needs a whole file."
            )
        from .library.step import LibraryStep

        return LibraryStep(self._file)

    def _gather(self, paths: Sequence[str], skip_numbers_in: str | None) -> Tree:
        walk = _TolerantWalk(self, self._array, skip_numbers_in, self._found)

        def collect(path: str) -> None:
            if node := self._node(path):
                walk.collect(node)

        for path in paths:
            try:
                self._decode(path, partial(collect, path))
            except Declined as cause:
                self.library(path, cause).collect(walk.tree, path, skip_numbers_in, walk.visits)
        return walk.tree

    def read(self, paths: Sequence[str], arrays: bool = True) -> Tree:
        return self._gather(paths, None)

    def read_except(self, parent: str) -> Tree:
        return self._gather([""], parent)

    def attributes(self, path: str) -> Attributes:
        try:
            return self._decode(path, lambda: n.attributes() if (n := self._node(path)) else {})
        except Declined as cause:
            return self.library(path, cause).attributes(path)  # type: ignore[no-any-return]

    def children(self, parent: str) -> list[str]:
        try:
            return self._decode(
                parent, lambda: list(self._links(n)) if (n := self._node(parent)) else []
            )
        except Declined as cause:
            return self.library(parent, cause).children(parent)  # type: ignore[no-any-return]

    def peek(self, path: str) -> Array | bool:
        def look() -> Array | bool:
            node = self._node(path)
            if node is not None and node.is_dataset:
                return self._array(node, dataset_of(node))
            return node is not None and bool(node.links())  # an empty one may be a constant

        try:
            return self._decode(path, look)
        except (Declined, DamagedError):  # loading the iteration will tell
            return False

    def _array(self, node: Node, dataset: Dataset) -> Array:
        if dataset.inline is not None:
            return inline_array(dataset)
        label = f"{self._file.path}: {node.path}"

        def decode() -> Array:
            return array_of(label, self._file, dataset, chunks_of(node.metadata, dataset))

        def decode_or_hand_over() -> Array:
            try:
                return self._decode(node.path, decode)
            except Declined as cause:
                return self.library(node.path, cause).array(node.path)  # type: ignore[no-any-return]

        if not self._found:
            return _ListedArray(label, dataset, decode_or_hand_over)
        array = decode()
        is_small = dataset.chunk is None and dataset.chunk_bytes <= _SIEVE_BYTES
        may_be_held_back = is_small and not (self._is_closed or is_never_filled(node))
        if may_be_held_back and not any(self._file.read(dataset.address, dataset.chunk_bytes)):
            raise Declined("only zeros, as if its values were never written")
        return array


class _ListedArray(DeferredArray):
    """Its shape is known, and the index of its chunks is read on first use."""

    def __init__(self, label: str, dataset: Dataset, decode: Callable[[], Array]) -> None:
        super().__init__(label, dataset.dtype, decode)
        self._dataset = dataset

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._dataset.shape

    @property
    def compressed(self) -> bool:  # type: ignore[override]
        return bool(self._dataset.filters)

    def sample(self) -> bytes:
        return self.decoded.sample()


class _TolerantWalk(Walk):
    """A node that cannot be read stays in the tree, as an array that raises."""

    def __init__(self, step: Hdf5Step, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._step = step

    def declined(self, parent: Node, name: str, cause: Declined) -> None:
        path = f"{parent.path}/{name}"
        try:
            library = self._step.library(path, cause)
            library.collect_child(self.tree, parent.path, name, self._skip_numbers_in, self.visits)
        except (DamagedError, UnsupportedError) as error:
            if self.visits.are_too_many:
                raise
            for nodes in self.tree.attrs, self.tree.arrays:
                for below in [one for one in nodes if within(one, path)]:
                    del nodes[below]
            self.tree.arrays[path] = LostNode(error)

    def damaged(self, path: str, error: Exception) -> None:
        self.tree.arrays[path] = LostNode(
            error if isinstance(error, DamagedError) else self._step.explained(path, error)
        )
