"""The one way from a path within an iteration to what lies there."""

from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from ..errors import DamagedError, Error
from ..index.reference import Reference, StepReference
from ..problems import ProblemLog
from ..standard.content import Constant, Content, is_in_record
from ..storage.base import Array, Value, within
from ..storage.bp.array import FEW_CELLS, read_together
from ..storage.layout import ArrayField, MatchedArray
from ..text import one_line
from .prefetch import AccessPattern, PrefetchBuffer, WatchedArray

Result = TypeVar("Result")

_NOT_MATCHED: tuple[Any, Mapping[str, ArrayField | None]] = None, {}


class Found(Enum):
    """What `Loader.find` gives in place of an array."""

    GROUP = auto()
    NOTHING = auto()


_GROUP = Found.GROUP  # looking up a member takes as long as a call


class Loader:
    """Reads one iteration as far as it is asked to. All nodes of that iteration share it."""

    _content: Content | None = None
    # What a helper thread has found and read before the loop came here.
    _found: Mapping[str, Array | Found] = MappingProxyType({})
    _fetched: PrefetchBuffer | None = None
    # The stored arrays and their groups, if a layout tells where they lie.
    _matched = _NOT_MATCHED
    _to_send: Reference | None = None
    _will_be_used = False

    def __init__(self, reference: Reference, log: ProblemLog, usual: Collection[str] = ()) -> None:
        """`usual` are the arrays that a loop has read whole in each of the last iterations."""
        self.number, self.log, self.reference, self._usual = reference.number, log, reference, usual
        self.accesses = AccessPattern()
        # Values that are given away when they are asked for, since the caller may change them.
        self._whole: dict[str, np.ndarray] = {}
        if type(reference) is StepReference and not log.strict:
            self._matched = reference.matched_arrays() or _NOT_MATCHED

    def __reduce__(self) -> tuple[Any, ...]:
        log = ProblemLog(self.log.path, self.log.strict, quiet=True)
        return Loader, (self._to_send or self.reference.portable(), log)

    def prepare_to_send(self) -> None:
        """In a batch for a worker. That takes a look at its steps, which many threads can share."""
        reference = self.reference
        self._to_send = (
            reference.with_layouts()
            if isinstance(reference, StepReference)
            else reference.portable()
        )

    def find(self, path: str) -> Array | Found:
        """The array at `path`, stored or constant, or else whether there is a group.

        The path is normalised.
        """
        self.accesses.found[path] = None
        if path in self._found:
            return self._found[path]
        step, fields = self._matched
        if path in fields:
            field = fields[path]
            return _GROUP if field is None else MatchedArray(field, step)
        peeked = self._peek(path)
        if peeked is not False:
            return Found.GROUP if peeked is True else peeked
        content = self.content()
        if path not in content.children:
            self.require(path)
            return Found.NOTHING
        if path in content.outline.lost and not is_in_record(path) and within(path, "particles"):
            return Found.GROUP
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
        self.require(path)
        return self.watched(self.content().attrs, path)

    def read_all(self, path: str, array: Array) -> np.ndarray:
        """`array` is what `find` gave for `path`."""
        values = self._whole.pop(path, None)
        if values is None and path in self._usual:
            values = self._read_usual().pop(path, None)
        if values is None:
            values = self.watched(array.read_all)
        self.accesses.whole[path] = values.nbytes
        return values

    def _read_usual(self) -> dict[str, np.ndarray]:
        """Once the loop's body asks for one of them, the others are likely to follow."""
        usual, self._usual, (step, fields) = self._usual, (), self._matched
        small, cells = [], 0
        try:
            for path in usual:
                if (field := fields.get(path)) and (pieces := field.pieces(step)):
                    if (cells := cells + pieces[1][0]) > FEW_CELLS:
                        break
                    small.append((path, field.dtype, pieces))
            self._whole = read_together(small)
        except Error:  # the array concerned says so when it is read
            pass
        return self._whole

    def for_parts(self, path: str, array: Array) -> Array:
        """The array to read parts from, in place of what `find` gave for `path`."""
        return WatchedArray(array, path, self.accesses, self._fetched)

    def fetch(self, accesses: AccessPattern, budget: int) -> None:
        """Do now what was done with another iteration, with at most `budget` bytes of values."""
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
        self._whole = self._fetched.whole
        self.accesses = AccessPattern()

    def report_to(self, log: ProblemLog) -> None:
        """From now on use `log`. What met a problem is done again, to be told at its own line."""
        if self.log.problems():
            self._content, self._found = None, {}
        self.log = log
        if self._content is not None:
            self._content.log = log

    def leave(self) -> int:
        """The loop has moved on, and the caller may keep the iteration. Gives the decoded nodes."""
        self._fetched, self._whole, self._usual = None, {}, ()
        return len(self.accesses.found if self._content is None else self._content.children)

    def keep_metadata(self) -> None:
        """It will be read after the loop has moved on."""
        self._will_be_used = True

    def unused_bytes(self) -> int:
        """Of the metadata that it holds, if nobody has asked it for anything."""
        step, _ = self._matched
        is_used = self.accesses.found or self._content or self._to_send or self._will_be_used
        return 0 if step is None or is_used else len(step.data)

    def drop_metadata(self) -> None:
        """The full decoder reads it again, should it be needed."""
        if isinstance(self.reference, StepReference):
            self._matched, self.reference = _NOT_MATCHED, self.reference.without_layouts()

    def children(self, path: str) -> list[str]:
        self.require(path)
        return self.content().children.get(path, [])

    def require(self, path: str, with_all_below: bool = False) -> None:
        """Raise if damage has taken its metadata."""
        content = self.content()
        if content.outline.lost:
            self.watched(content.require, path, with_all_below)

    def inspect(self) -> None:
        """Look at every node, so that all repairs are recorded."""
        self.watched(self.content().inspect)

    def watched(self, read: Callable[..., Result], *arguments: Any) -> Result:
        """Call `read`. Damage that shows only now also joins the series' problems."""
        try:
            return read(*arguments)
        except DamagedError as error:
            self.log.add("unreadable", str(error), self.number)
            raise

    def label(self, path: str = "") -> str:
        """How an error message names a node."""
        where = f"{self.number} of {self.log.path}"
        return one_line(f"{path} in iteration {where}" if path else f"Iteration {where}")
