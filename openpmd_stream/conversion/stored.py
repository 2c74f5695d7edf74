"""One iteration of a copy, read through the storage layer alone, under the paths of its draft."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from ..errors import UNREADABLE, AccessError, DamagedError
from ..index.member import MemberLayouts, open_member, require_whole_member
from ..index.reference import StepReference
from ..index.store_index import StoreIndex
from ..parallel import Workers, ordered_map
from ..sources.ahead import map_ahead
from ..standard.bookkeeping import BOOLEANS, INTERNAL, is_bookkeeping, is_marked, with_booleans
from ..standard.root import Root
from ..storage.base import Attributes, Step, Tree
from ..storage.detect import open_store, release, require_finished, store_stat
from .checksums import Hashes, hashes_of, values_digest
from .draft import in_memory, most_at_once


class Readable(Protocol):
    def tree(self) -> Tree:
        """Raises if the copy is damaged."""

    def release(self) -> None:
        """Close what was opened for this iteration alone."""


class Stored(Readable, Protocol):
    def may_be_by_api(self) -> bool:
        """Whether openpmd-api may have written it, which holds less than adios2 does."""

    def checksums(self) -> tuple[Hashes, str]:
        """The hashes of a file of its own, or else the `values_digest`."""

    def portable(self) -> "Stored":
        """The same, to send to a worker."""


class StoredFile(NamedTuple):
    path: str
    # Its files, from the copy's folder, if they are known.
    listed: tuple[str, ...] = ()
    # Its one step, if a layout has shown that the file is whole.
    matched: Step | None = None

    def _decoded(self) -> Step:
        store = require_finished(self.path)[1] or open_store(self.path)
        if len(store) != 1 or store.step(0).fault:
            raise DamagedError(
                f"{self.path} has {len(store)} steps or a broken index, not one step."
            )
        if fault := next(store.faults(), store.repair):
            raise DamagedError(fault)
        return store.step(0)

    def tree(self) -> Tree:
        tree = (self.matched or self._decoded()).read([""])
        attrs: dict[str, Attributes] = {
            node: dict(with_booleans(stored, tree.attrs.get(BOOLEANS + node)).items())
            for node, stored in tree.attrs.items()
            if not is_bookkeeping(node)
        }
        return tree._replace(attrs=attrs)

    def release(self) -> None:
        release(self.path)

    def may_be_by_api(self) -> bool:
        with suppress(*UNREADABLE, LookupError):
            return bool(open_store(self.path).step(0).attributes(INTERNAL))
        return False

    def checksums(self) -> tuple[Hashes, str]:
        return hashes_of(self.path, self.listed), ""

    def portable(self) -> "StoredFile":
        return self


def files_with_layouts(paths: Mapping[int, str], layouts: MemberLayouts) -> Iterator[StoredFile]:
    """Those at `paths`, by iteration. One alone is not worth a layout."""
    numbers = list(paths)
    if len(numbers) < 2 or layouts.pauses(len(numbers)):
        yield from map(StoredFile, paths.values())
        return
    stats = {number: store_stat(path) for number, path in paths.items()}

    def open_whole(number: int) -> StoreIndex:
        path, stat = paths[number], stats[number]
        return require_whole_member(path, number, stat).member or open_member(path, stat)

    while numbers:
        steps: list[Any] = layouts.match(numbers, paths.get, stats.get, open_whole)
        for number, step in zip(numbers, steps, strict=False):
            is_whole = step and step.owner.is_whole(step.layout, stats[number], True, True)
            yield StoredFile(paths[number], matched=step if is_whole else None)
        numbers = numbers[len(steps) :]


class StoredIteration(NamedTuple):
    """In a file that holds them all. `reference` is text if that says why there is none."""

    reference: StepReference | str
    outside: Tree

    def tree(self) -> Tree:
        reference = self.reference
        if isinstance(reference, str):
            raise DamagedError(reference)
        inside = reference.stored_tree()
        group = f"/data/{reference.number}"
        attrs = self.outside.attrs | {
            f"{group}/{node}".rstrip("/"): dict(stored.items())
            for node, stored in inside.attrs.items()
        }
        arrays = self.outside.arrays | {f"{group}/{n}": one for n, one in inside.arrays.items()}
        if reference.root.variable_based:  # each step has its own arrays outside the iteration
            arrays |= reference.steps[0].arrays_outside(reference.group)
        remarks = [*self.outside.remarks, *inside.remarks]
        return Tree(attrs, arrays, remarks)

    def release(self) -> None:
        pass  # the next iteration needs the same file

    def may_be_by_api(self) -> bool:
        return True

    def checksums(self) -> tuple[Hashes, str]:
        with suppress(*UNREADABLE):
            if not isinstance(self.reference, str):
                return {}, values_digest(self.tree(), self.reference.number)
        return {}, ""

    def portable(self) -> "StoredIteration":
        if isinstance(self.reference, str):
            return self
        try:
            return self._replace(reference=self.reference.portable_steps())
        except UNREADABLE as error:
            return self._replace(reference=str(error))


class ReadOnce:
    """It keeps the tree for a second use, with its values if they take at most so many bytes."""

    def __init__(self, stored: Readable, most_bytes: int) -> None:
        self._stored, self._most_bytes, self.release = stored, most_bytes, stored.release
        self._tree: Tree | None = None

    def tree(self) -> Tree:
        if self._tree is None:
            tree = self._stored.tree()
            held = in_memory(tree.arrays, self._most_bytes)
            self._tree = tree._replace(arrays=held or tree.arrays)
        return self._tree


class StoredOutside(NamedTuple):
    """What lies outside the iterations of such a file."""

    outside: Tree

    def tree(self) -> Tree:
        return self.outside

    def release(self) -> None:
        pass


def attempted_checksums(
    stored: Iterable[Stored], workers: Workers
) -> Generator[tuple[Hashes, str] | AccessError, None, None]:
    if workers.checked().inline:
        return map_ahead(_attempt, stored, most_at_once)
    return ordered_map(_attempt, (one.portable() for one in stored), workers)


def _attempt(stored: Stored) -> tuple[Hashes, str] | AccessError:
    try:
        return stored.checksums()
    except AccessError as error:
        return error


def was_unfinished(stored: Readable, number: int) -> bool:
    """Whether the iteration was copied from a file that was damaged, or still open for writing."""
    try:
        return is_marked(stored.tree().attrs.get(f"/data/{number}", {}), number)
    except UNREADABLE:
        return False
    finally:
        stored.release()


def outside_of(root: Root) -> Tree:
    """What all iterations of one file share."""
    attrs, arrays, remarks = root.extras
    nodes: dict[str, Attributes] = {"": root.stored, **attrs}
    if root.variable_based and root.text("basePath") == "/data":  # openpmd-api writes both
        nodes[""] = {**root.stored, "basePath": "/data/%T/"}
    plain: dict[str, Attributes] = {node: dict(stored.items()) for node, stored in nodes.items()}
    return Tree(plain, {} if root.variable_based else arrays, list(remarks))
