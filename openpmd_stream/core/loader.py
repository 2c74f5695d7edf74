"""The one way from a path within an iteration to what lies there."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, TypeVar

import numpy as np

from ..errors import DamagedError
from ..index.reference import Reference, StepReference
from ..problems import ProblemLog
from ..standard.content import Constant, Content
from ..standard.names import normalise
from ..storage.base import Array, Value
from ..storage.bp.layout import ArrayField
from ..text import one_line
from .prefetch import AccessPattern, PrefetchBuffer, WatchedArray

Result = TypeVar("Result")

_NO_FIELDS: Mapping[str, ArrayField | None] = {}
_NOT_MATCHED: tuple[Any, Mapping[str, ArrayField | None]] = None, _NO_FIELDS


class Found(Enum):
    """What `Loader.find` gives in place of an array."""

    GROUP = auto()
    NOTHING = auto()


class Loader:
    """Reads one iteration as far as it is asked to. All nodes of that iteration share it."""

    def __init__(self, reference: Reference, log: ProblemLog) -> None:
        self.number, self.log = reference.number, log
        self.reference = reference
        self._content: Content | None = None
        self.accesses = AccessPattern()
        # What a helper thread has found and read before the loop came here.
        self._found: dict[str, Array | Found] = {}
        self._fetched: PrefetchBuffer | None = None
        # The stored arrays and their groups, if a layout tells where they lie.
        self._step: Any = None
        self._fields: Mapping[str, ArrayField | None] = _NO_FIELDS
        if type(reference) is StepReference and not log.strict:
            self._step, self._fields = reference.matched_arrays() or _NOT_MATCHED

    def __reduce__(self) -> tuple[Any, ...]:
        log = ProblemLog(self.log.path, self.log.strict, quiet=True)
        return Loader, (self.reference.portable(), log)

    def find(self, path: str) -> Array | Found:
        """The array at `path`, stored or constant, or else whether there is a group."""
        path = normalise(path)
        self.accesses.found[path] = None
        if path in self._found:
            return self._found[path]
        if path in self._fields:
            field = self._fields[path]
            try:
                return Found.GROUP if field is None else field.array(self._step)
            except DamagedError as error:
                self._note(error)
                raise
        peeked = self._peek(path)
        if peeked is not False:
            return Found.GROUP if peeked is True else peeked
        content = self.content()
        if path not in content.children:
            return Found.NOTHING
        array = self.watched(content.array, path)
        return Found.GROUP if array is None else array

    def array(self, path: str) -> Array:
        """For a path that is known to be a component's."""
        found = self.find(path)
        assert isinstance(found, Array)
        return found

    def _peek(self, path: str) -> Array | bool:
        """A shortcut: a stored array needs no attributes, and decoding those is most of a load."""
        if self._content is not None or self.log.strict:
            return False
        # HDF5 would give these a meaning that they do not have in the loaded content.
        if "/./" in f"/{path}/" or "\0" in path:
            return False
        return self.watched(self.reference.peek, path)

    def content(self) -> Content:
        """All nodes of the iteration. The first call reads its metadata."""
        self.accesses.content = True
        if self._content is None:
            self._content = self.watched(self.reference.load, self.log)
        return self._content

    def attrs(self, path: str) -> dict[str, Value]:
        self.accesses.attrs[path] = None
        return self.watched(self.content().attrs, path)

    def read_all(self, path: str, array: Array) -> np.ndarray:
        """`array` is what `find` gave for `path`."""
        fetched = self._fetched  # the loop's thread may drop it
        # It is given away, since the caller may change it.
        values = None if fetched is None else fetched.whole.pop(path, None)
        if values is None:
            try:
                values = array.read_all()
            except DamagedError as error:
                self._note(error)
                raise
        self.accesses.whole[path] = values.nbytes
        return values

    def for_parts(self, path: str, array: Array) -> Array:
        """The array to read parts from, in place of what `find` gave for `path`."""
        return WatchedArray(array, path, self.accesses, self._fetched)

    def fetch(self, accesses: AccessPattern, budget: int) -> None:
        """Do now what was done with another iteration, with at most `budget` bytes of values."""
        with self.reference.fetched_ahead():
            if accesses.content:
                content = self.content()
                for path in filter(content.children.__contains__, accesses.attrs):
                    self.attrs(path)
            self._found = {path: self.find(path) for path in accesses.found}
        stored = {
            path: found
            for path, found in self._found.items()
            if isinstance(found, Array) and not isinstance(found, Constant)
        }
        self._fetched = PrefetchBuffer()
        self._fetched.fetch(stored, accesses, budget)
        self.accesses = AccessPattern()

    def report_to(self, log: ProblemLog) -> None:
        """From now on use `log`. What met a problem is done again, to be told at its own line."""
        if self.log.problems():
            self._content, self._found = None, {}
        self.log = log
        if self._content is not None:
            self._content.log = log

    def drop_fetched(self) -> None:
        """The loop has moved on, and the caller may keep the iteration."""
        self._fetched = None

    def count_nodes(self) -> int:
        """Of those that have been decoded."""
        return len(self.accesses.found if self._content is None else self._content.children)

    def children(self, path: str) -> list[str]:
        return self.content().children.get(path, [])

    def inspect(self) -> None:
        """Look at every node, so that all repairs are recorded."""
        self.watched(self.content().inspect)

    def watched(self, read: Callable[..., Result], *arguments: Any) -> Result:
        """Call `read`. Damage that shows only now also joins the series' problems."""
        try:
            return read(*arguments)
        except DamagedError as error:
            self._note(error)
            raise

    def _note(self, damage: DamagedError) -> None:
        self.log.add("unreadable", str(damage), self.number)

    def label(self, path: str = "") -> str:
        """How an error message names a node."""
        where = f"{self.number} of {self.log.path}"
        return one_line(f"{path} in iteration {where}" if path else f"Iteration {where}")
