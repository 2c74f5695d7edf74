"""Layouts: what the steps of a run share, so that the full decoder sees only one of each kind.

A layout is made from one step that the full decoder has read. Every byte of that step is fixed,
unless the decoder declares it free. Another step matches if it has the same fixed bytes, and if its
free ones pass the checks that the decoder would make. A step that does not match loses nothing but
time, since the full decoder then reads it.
"""

import functools
import itertools
import os
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from ..sources.cache import Cache
from ..sources.source import Source, Span
from . import long_double
from .base import Array, Attributes, DeferredArray, Pieces, Step, Tree, Value, encode, within
from .memory import children_of

# A step with more metadata than this is left to the full decoder, which reads it in pieces.
LARGEST_STEP_BYTES = 4 << 20
WORD = np.dtype("<u8")
_X87_BYTES = 10
_FEW_FIELDS = 12
_BYTES_COMPARED_AT_ONCE = 96 << 10
_NUMBERED = r"([^/]*/data/)(\d{1,19})(?=/|$)"
_NUMBERED_TEXT, _NUMBERED_BYTES = re.compile(_NUMBERED, re.ASCII), re.compile(encode(_NUMBERED))


class Stream:
    """Where one writer's or one data file's locations lie.

    A location counts through the flushes as if they had no gaps. `flushes` has the start and the
    size of each, but no size for the last.
    """

    def __init__(self, file: Source, flushes: Sequence[int] = (0,)) -> None:
        while len(flushes) > 1 and not flushes[1]:
            flushes = flushes[2:]
        self.file, self.start, self._flushes = file, flushes[0], flushes
        # Locations below this count from `start`.
        self.size = flushes[1] if len(flushes) > 1 else 1 << 64

    def position(self, location: int) -> int:
        flushes = self._flushes
        for k in range(0, len(flushes) - 1, 2):
            if location < flushes[k + 1]:
                return flushes[k] + location
            location -= flushes[k + 1]
        return flushes[-1] + location

    def positions(self, locations: np.ndarray, far: int) -> np.ndarray:
        """The `position` of each of these words, but at most `far`, which is below 2**62."""
        locations = np.minimum(locations, np.uint64(far)).view(np.int64)
        if len(self._flushes) == 1:
            return np.asarray(np.minimum(locations + min(self.start, far), far))
        sums = itertools.accumulate(self._flushes[1::2], initial=0)
        before = np.array([min(size, far + 1) for size in sums], np.int64)
        starts = np.array([min(start, far) for start in self._flushes[::2]], np.int64)
        flush = before.searchsorted(locations, "right") - 1
        return np.asarray(np.minimum(starts[flush] + locations - before[flush], far))


class Streams(dict[int, Stream]):
    """Those of one step, by writer or data file. Each is looked up when it is first needed."""

    def __missing__(self, number: int) -> Stream:
        raise NotImplementedError


def at_every_byte(data: Any, dtype: np.dtype) -> np.ndarray:
    """A view whose item `k` is the number that starts at byte `k`, aligned or not."""
    return np.ndarray(len(data) + 1 - dtype.itemsize, dtype, data, strides=(1,))


class AttributeField(NamedTuple):
    """Where a number lies, or a list of so many."""

    offset: int
    dtype: np.dtype
    items: int | None
    # Which of an iteration's steps has it.
    step: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.dtype.itemsize * (self.items or 1)

    def value(self, data: bytes) -> Value:
        values = np.frombuffer(data[self.offset : self.end], self.dtype)
        return values[0] if self.items is None else values


class Fields:
    """What a decoder says of one step's bytes. It raises ValueError if they cannot be a layout."""

    def __init__(self) -> None:
        # By full name. Those that are left out, or None, have fixed values.
        self.attributes: dict[str, AttributeField | None] = {}
        # Where names lie, since they may hold the iteration's number.
        self.names: list[Span] = []
        # Where that number stands alone.
        self.numbers: list[Span] = []
        # Further bytes that may be anything.
        self.free: list[Span] = []
        # Pairs of words that may change, but only by the same amount.
        self.links: list[tuple[int, int]] = []

    def add_attribute(self, name: str, offset: int, size: int, dtype: np.dtype, many: bool) -> None:
        """Booleans and long doubles stay fixed, since their meaning is not in their bytes alone."""
        is_free = dtype.char not in "Bg" and size >= dtype.itemsize
        items = size // dtype.itemsize if many else None
        self.attributes[name] = AttributeField(offset, dtype, items) if is_free else None
        if dtype.char == "g" and long_double.OURS_IS_X87 and not size % dtype.itemsize:
            # Writers leave whatever was in memory in the padding.
            items_at = range(offset, offset + size, dtype.itemsize)
            self.free += [(at + _X87_BYTES, at + dtype.itemsize) for at in items_at]


class ArrayField:
    """Makes one array from any step of a layout. `shape` is that of the first."""

    dtype: np.dtype
    shape: tuple[int, ...]
    # Where the length of its first axis lies.
    length_at: int

    def length(self, data: bytes) -> int:
        return int.from_bytes(data[self.length_at : self.length_at + 8], "little")

    def pieces(self, step: "MatchedStep") -> Pieces | None:
        """If it is an array of particles that `Stacked` can take."""
        raise NotImplementedError

    def array(self, step: "MatchedStep") -> Array:
        raise NotImplementedError


class Layout:
    """`tree` is what the full decoder has made of `data`. Its attributes may be left out.

    `context` is all else that the meaning of the bytes depends on. Each format has a subclass,
    which fills `arrays` and checks their fields.
    """

    arrays: dict[str, ArrayField]
    # For a member of a file-based series: what the layer above has made of all but its iteration.
    root: Any = None
    # How many steps matched when it was last tried.
    latest_matches = 0

    def __init__(
        self, context: Hashable, data: bytes, fields: Fields, tree: Tree, has_attributes: bool
    ) -> None:
        self.context, self.size, self.has_attributes = context, len(data), has_attributes
        # What is known of a step before its bytes are: only a step with the same key can match.
        self.key = self.size
        self._digits, self.number = _find_number(data, fields)
        self.group = "" if self.number is None else f"/data/{self.number}"
        # Where the first of the digits lie.
        self.number_at = (
            slice(0)
            if self.number is None
            else slice(*(self._digits[0, [0, -1]] + [0, 1]).tolist())
        )
        if not all(name.startswith(self.group + "/") for name in tree.arrays):
            raise ValueError("it has arrays outside its iteration")
        # Values that are fixed, and an `AttributeField` for each of the others.
        self.attrs: dict[str, Attributes] = {
            node: {key: fields.attributes.get(f"{node}/{key}") or attrs[key] for key in attrs}
            for node, attrs in tree.attrs.items()
        }
        self.names = [encode(f"{node}/{key}") for node in tree.attrs for key in tree.attrs[node]]
        self._plan_checks(data, fields)
        # For the layers above, to keep what follows from the structure alone.
        self.conclusions: Cache[Hashable, Any] = Cache(16)
        # It stands for the layout in the keys of `conclusions`, without keeping it alive.
        self.serial = os.urandom(8)

    def __getstate__(self) -> dict[str, object]:
        return dict(vars(self))  # a copy, since another thread may cache a property meanwhile

    def tree(self, step: int) -> Tree:
        """With fields in place of values. `step` is which of an iteration's steps this is."""
        attrs: dict[str, Attributes] = {
            node: {
                key: value._replace(step=step) if isinstance(value, AttributeField) else value
                for key, value in stored.items()
            }
            for node, stored in self.attrs.items()
        }
        return Tree(attrs, cast(dict[str, Array], self.arrays))

    @functools.cached_property
    def nodes(self) -> list[tuple[tuple[str, ...], "NodeFields", str | None]]:
        """Each one's path, cut at the iteration's number, and any attribute that it names."""
        found: list[tuple[tuple[str, ...], NodeFields, str | None]] = []
        for node, stored in self.attrs.items():
            match = _NUMBERED_TEXT.match(node) if self.number else None
            is_parent = self.number in stored and _NUMBERED_TEXT.fullmatch(f"{node}/{self.number}")
            parts = (match[1], node[match.end() :]) if match else (node,)
            found.append((parts, NodeFields(stored), self.number if is_parent else None))
        return found

    def _plan_checks(self, data: bytes, fields: Fields) -> None:
        self._links = np.array(fields.links, np.intp).reshape(-1, 2).T.copy()
        self._distances = np.subtract(*at_every_byte(data, WORD)[self._links])
        self._fixed, self._mask = np.frombuffer(data, np.uint8), np.full(len(data), 255, np.uint8)
        values = [(field.offset, field.end) for field in fields.attributes.values() if field]
        for start, end in fields.free + values:
            self._mask[start:end] = 0
        self._free_words(self._links)
        self._mask[self._digits] = 0

    def _free_words(self, offsets: np.ndarray) -> None:
        self._mask[offsets.reshape(-1, 1) + np.arange(8)] = 0

    def matching(self, data: Any, starts: np.ndarray) -> np.ndarray:
        """Which of the steps of this size that begin at `starts` in `data` have this layout."""
        steps = np.ndarray((len(data) + 1 - self.size, self.size), np.uint8, data, strides=(1, 1))
        is_match = np.empty(len(starts), bool)
        count = max(1, _BYTES_COMPARED_AT_ONCE // self.size)  # so that they stay in the CPU's cache
        for first in range(0, len(starts), count):
            changes = steps[starts[first : first + count]]
            changes ^= self._fixed
            changes &= self._mask
            is_match[first : first + count] = changes.max(axis=1) == 0 if changes.max() else True
        for check in self._fit_together, self._are_possible:
            if is_match.any():
                is_match[is_match] = check(data, starts[is_match])
        return is_match

    def _fit_together(self, data: Any, starts: np.ndarray) -> np.ndarray | bool:
        """The links, and the digits of the iteration's number."""
        checks, column = [], starts[:, None]
        if self._links.size:
            words = at_every_byte(data, WORD)[self._links[:, None] + column]
            checks.append(np.subtract(*words) == self._distances)
        if self.number is not None:
            digits = np.frombuffer(data, np.uint8)[self._digits.reshape(-1) + column]
            first = digits[:, : len(self.number)]
            checks += [
                first - ord("0") < 10,
                digits[:, first.shape[1] :] == digits[:, : -first.shape[1]],
            ]
        return not checks or np.asarray(np.concatenate(checks, axis=1).all(axis=1))

    def _are_possible(self, data: Any, starts: np.ndarray) -> np.ndarray:
        """The checks that the format's decoder would make of the free bytes."""
        raise NotImplementedError


def _find_number(data: bytes, fields: Fields) -> tuple[np.ndarray, str | None]:
    """The places of its digits, in a row for each name that has it, and the number itself."""
    matches = filter(None, (_NUMBERED_BYTES.match(data, *name) for name in fields.names))
    spans = [match.span(2) for match in matches] + fields.numbers
    numbers = {data[start:end] for start, end in spans}
    if not numbers:
        return np.empty((0, 0), np.intp), None
    if len(numbers) > 1:
        raise ValueError("it holds several iterations")
    return np.array([range(*span) for span in spans], np.intp), numbers.pop().decode()


class Owner(Protocol):
    """The store, or the member of a file-based series, that a matched step is from."""

    path: str

    def streams(self, position: int) -> Streams: ...

    def step(self, position: int) -> Step:
        """By the full decoder."""


class MatchedStep(Step):
    """A step's bytes, and the layout that tells what they mean."""

    streams: Streams | None = None

    def __init__(self, layout: Layout, data: bytes, owner: Owner, position: int) -> None:
        self.layout, self.data, self._position = layout, data, position
        self.owner: Owner | None = owner
        # The iteration's number as the names spell it, if they do.
        self.number = data[layout.number_at].decode()
        self.group = self.number and "/data/" + self.number
        self.label = f"{owner.path}: {self.group}"

    def find_streams(self) -> Streams:
        if self.streams is None:
            assert self.owner is not None
            self.streams = self.owner.streams(self._position)
        return self.streams

    def arrays(self) -> dict[str, Array]:
        fields, group, cut = self.layout.arrays, self.group, len(self.layout.group)
        return {group + name[cut:]: fields[name].array(self) for name in fields}

    def arrays_outside(self, group: str) -> dict[str, Array]:
        if self.layout.has_attributes and all(within(name, group) for name in self.layout.arrays):
            return {}
        return super().arrays_outside(group)

    def peek(self, path: str) -> Array | bool:
        """A layout without attributes may also lack some arrays."""
        return not self.layout.has_attributes and self.decoded().peek(path)

    def decoded(self) -> Step:
        """The same step, by the full decoder."""
        assert self.owner is not None
        return self.owner.step(self._position)

    def read(self, paths: Sequence[str], arrays: bool = True) -> Tree:
        if not self.layout.has_attributes:
            return self.decoded().read(paths, arrays)
        attrs: dict[str, Any] = {}
        steps, number = (self,), self.number
        for (head, *tail), fields, name in self.layout.nodes:
            values = fields.values(steps)
            if name is not None:
                values[number] = values.pop(name)
            attrs[head + number + tail[0] if tail else head] = values
        return Tree(attrs, self.arrays() if arrays else {})

    def read_except(self, parent: str) -> Tree:
        return self.read([""])

    def attributes(self, path: str) -> Attributes:
        return self.read([path], arrays=False).attrs.get(path, {})

    def children(self, parent: str) -> list[str]:
        tree = self.read([parent])
        return children_of(parent, [*tree.attrs, *tree.arrays])

    def portable(self, paths: Sequence[str]) -> Step:
        """Without its layout, which is many times larger."""
        return self if self.owner is None else self.decoded().portable(paths)

    def detached(self) -> "MatchedStep":
        """With its layout, and without its store. The layout has to cover its attributes."""
        self.find_streams()
        light = object.__new__(MatchedStep)
        vars(light).update(vars(self), owner=None)
        return light


class MatchedArray(DeferredArray):
    def __init__(self, field: ArrayField, step: MatchedStep) -> None:
        self.dtype, self._field, self._step, self._decoded = field.dtype, field, step, None

    def _decode(self) -> Array:
        return self._field.array(self._step)


class NodeFields:
    """The attributes of one node, some of which are fields in one of an iteration's steps."""

    def __init__(self, attrs: Attributes) -> None:
        self.attrs = dict(attrs)
        self.free = {n: field for n, field in attrs.items() if isinstance(field, AttributeField)}
        self._lists = {n: field for n, field in self.free.items() if field.items is not None}
        alike: dict[tuple[int, np.dtype], dict[str, int]] = {}
        for name, field in self.free.items():
            if field.items is None:
                alike.setdefault((field.step, field.dtype), {})[name] = field.offset
        # Single numbers of one type in one step are read together.
        self._numbers = [(*key, list(own), np.array([*own.values()])) for key, own in alike.items()]
        self._spans = [(one.step, slice(one.offset, one.end)) for one in self.free.values()]
        self._latest: tuple[list[bytes] | None, dict[str, Value]] = None, {}

    def values(self, steps: Sequence[MatchedStep]) -> dict[str, Value]:
        """Those of a record mostly stay the same through a run, and are then not decoded again."""
        if len(self.free) > _FEW_FIELDS:
            return self._decoded(steps)
        key, (known, attrs) = [steps[step].data[span] for step, span in self._spans], self._latest
        if key != known:
            attrs = self._decoded(steps)
            self._latest = key, attrs
        return attrs.copy()

    def _decoded(self, steps: Sequence[MatchedStep]) -> dict[str, Value]:
        attrs = self.attrs.copy()
        for step, dtype, names, offsets in self._numbers:
            attrs.update(zip(names, at_every_byte(steps[step].data, dtype)[offsets], strict=True))
        for name, field in self._lists.items():
            attrs[name] = field.value(steps[field.step].data)
        return attrs

    def columns(self, steps: Callable[[int], Sequence[MatchedStep]]) -> dict[str, np.ndarray]:
        """The `free` ones of many iterations. `steps` gives that step of each iteration."""
        found: dict[str, np.ndarray] = {}
        for step, dtype, names, offsets in self._numbers:
            found.update(zip(names, numbers_at(steps(step), offsets, dtype).T, strict=True))
        for name, field in self._lists.items():
            offsets = np.arange(field.offset, field.end, field.dtype.itemsize)
            found[name] = numbers_at(steps(field.step), offsets, field.dtype)
        return found


def numbers_at(steps: Sequence[MatchedStep], offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A row for each of these steps, which have one layout."""
    if steps.count(steps[0]) == len(steps):  # as a run's first step is, for all that inherit it
        row = at_every_byte(steps[0].data, dtype)[offsets]
        return np.repeat(row[None], len(steps), axis=0)
    low, high = int(offsets.min()), int(offsets.max()) + dtype.itemsize
    data = b"".join([step.data[low:high] for step in steps])
    shape = len(steps), high - low + 1 - dtype.itemsize
    return np.ndarray(shape, dtype, data, strides=(high - low, 1))[:, offsets - low]
