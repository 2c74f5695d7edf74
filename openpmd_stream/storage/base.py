"""The interface that every format implements.

A store is a list of steps; formats without steps have one. A step holds a tree of nodes, named by
paths such as "/data/1/meshes". The root node is "". Any node may have attributes and an array.
"""

import copy
import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import DamagedError, Error
from ..sources.identity import FileStat, Identity
from ..sources.source import Source
from .boxes import Box, covered_cells, whole

# A NumPy scalar or array, a str, or a list of str.
Value = Any
Attributes = Mapping[str, Value]
# A plain array's file and shape, and the position and the number of rows of each of its blocks.
Pieces = tuple[Source, tuple[int, ...], Sequence[tuple[int, int]]]

# What Python raises when it is asked to decode impossible bytes.
BAD_BYTES = (struct.error, LookupError, ValueError, OverflowError, ZeroDivisionError)


class Bookmark(NamedTuple):
    steps: int
    # Only what JSON can hold, and no path.
    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]


class Stream(NamedTuple):
    """The bytes of a C-ordered array of `extent`, unpacked a few at a time."""

    pieces: Iterator[bytes]
    extent: tuple[int, ...]
    # If so, the first bytes of all values come first, then all second bytes, and so on.
    is_shuffled: bool


class Chunk(NamedTuple):
    """A block, a chunk, or some small chunks that are best unpacked together."""

    # It differs from that of the array's other parts.
    key: Hashable
    box: Box
    # Takes picks that count from the corner of `box`. The result may be read-only.
    read: Callable[[Sequence[range]], np.ndarray]
    # If so, reading a little of it costs as much as reading it all.
    is_packed: bool = True
    # Gives None if the codec only works on the whole part.
    stream: Callable[[], Stream | None] = lambda: None


class Array(ABC):
    """An N-dimensional array of which nothing has been read yet."""

    shape: tuple[int, ...]
    dtype: np.dtype
    compressed = False
    # If so, its blocks may hold unwritten cells too, as HDF5's chunks do.
    nan_is_unwritten = False
    # Why it cannot be read at all, if that is known beforehand.
    fault: str | None = None

    @abstractmethod
    def read(self, picks: Sequence[range]) -> np.ndarray:
        """The cells picked by one ascending, non-empty, in-bounds range per axis."""

    def read_all(self) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return self.read([range(length) for length in self.shape])

    def blocks(self) -> list[Box]:
        """The boxes that were written. All other cells read as `fill_value(dtype)`."""
        return [whole(self.shape)] if all(self.shape) else []

    def written_cells(self) -> int | None:
        """How many cells the blocks cover. None if they are too irregular to tell."""
        return covered_cells(self.blocks())

    def has_holes(self) -> bool:
        return self.written_cells() != math.prod(self.shape)

    def parts(self, picks: Sequence[range]) -> Iterator[Chunk]:
        """What is unpacked to read `picks`, or a little more. Where two overlap, the later wins."""
        yield Chunk((), whole(self.shape), self.read, self.compressed)

    def require_bytes(self) -> None:  # noqa: B027 - most formats check this when they open
        """Raise if the files are too short to hold the array, without reading it."""

    def sample(self) -> bytes:
        """Some of its stored bytes, where that is cheap, to tell it from another run's array."""
        return b""


class DeferredArray(Array):
    """Its blocks are decoded on first use: a table of attributes needs only one shape."""

    def __init__(self, label: str, dtype: np.dtype, decode: Callable[[], Array]) -> None:
        self.label, self.dtype, self._decode = label, dtype, decode
        self._decoded: Array | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self.decoded,)

    @property
    def decoded(self) -> Array:
        # Not a cached_property: before Python 3.12, all instances would share one lock.
        if self._decoded is None:
            try:
                self._decoded = self._decode()
            except Error:
                raise
            except BAD_BYTES as error:
                raise damaged_metadata(self.label, error) from error
        return self._decoded

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.decoded.shape

    @property
    def compressed(self) -> bool:  # type: ignore[override]
        return self.decoded.compressed

    @property
    def nan_is_unwritten(self) -> bool:  # type: ignore[override]
        return self.decoded.nan_is_unwritten

    def read(self, picks: Sequence[range]) -> np.ndarray:
        return self.decoded.read(picks)

    def read_all(self) -> np.ndarray:
        return self.decoded.read_all()

    def blocks(self) -> list[Box]:
        return self.decoded.blocks()

    def written_cells(self) -> int | None:
        return self.decoded.written_cells()

    def parts(self, picks: Sequence[range]) -> Iterator[Chunk]:
        return self.decoded.parts(picks)

    def require_bytes(self) -> None:
        self.decoded.require_bytes()


def damaged_metadata(label: str, error: Exception) -> DamagedError:
    return DamagedError(
        f"{label} has damaged metadata ({error}). Restore a backup into another folder."
    )


class Remark(NamedTuple):
    """Something about a node that attributes and arrays cannot express."""

    path: str
    # It continues the path, as in "is a named datatype".
    text: str
    # False if it only concerns the way in which values are stored.
    is_content: bool


class Tree(NamedTuple):
    attrs: dict[str, Attributes]
    arrays: dict[str, Array]
    # Those about attributes join it as the attributes are read.
    remarks: Sequence[Remark] = ()


class Census(NamedTuple):
    """Bytes in which each of a step's names appears once, among other things, and their number."""

    text: bytes
    names: int


# How the account of a search begins, if the file's writer had not closed it.
SEARCHED = "HDF5 had not written the metadata of the latest outputs, so the file was searched"


class Rescued(NamedTuple):
    """What a search has found in a file whose own tables do not serve. JSON can hold it."""

    # The address of each iteration, by its name.
    iterations: dict[str, int]
    # Of those of the root's attributes that were found.
    attribute_places: list[int]
    # The numbers that are not the writer's, and how they were chosen.
    guessed: list[int]
    numbering: str
    # Those that are given although they are not whole, since later ones are.
    damaged: list[int]
    # The known numbers of iterations that are not given, and what is lost in all.
    lost: list[int]
    loss: str
    # Whether the writer has gone back to earlier iterations, so that any may lack something.
    are_doubtful: bool
    # The place, size and checksum of some values, by which the run is recognised.
    samples: list[tuple[int, int, int]]


class Rescue(NamedTuple):
    """Leave to search a file, with the means to keep the result for one that stays as it is."""

    # If so, only iterations that have their true numbers are given, and more are expected.
    is_following: bool
    recall: Callable[[FileStat | None], Rescued | None]
    keep: Callable[[FileStat | None, Rescued], None]


class Step(ABC):
    """What a writer completed at once. Steps pickle without handles."""

    # Why this step's contents cannot be trusted, though its names may be readable.
    fault: str | None = None
    # True in formats that have no steps.
    is_whole_file = False

    @abstractmethod
    def read(self, paths: Sequence[str], arrays: bool = True) -> Tree:
        """At least the nodes at and below `paths`. The result is shared: do not change it."""

    @abstractmethod
    def read_except(self, parent: str) -> Tree:
        """At least the nodes that are not within the numbered children of `parent`."""

    @abstractmethod
    def attributes(self, path: str) -> Attributes:
        """The attributes of one node."""

    @abstractmethod
    def children(self, parent: str) -> list[str]:
        """The names of the nodes directly below `parent`."""

    def attribute_names(self) -> Sequence[bytes]:
        """The full path of every attribute."""
        nodes = self.read([""], arrays=False).attrs
        return [encode(f"{path}/{name}") for path, attrs in nodes.items() for name in attrs]

    def attribute(self, path: str, name: str) -> Value:
        """One attribute, or None."""
        return self.attributes(path).get(name)

    def peek(self, path: str) -> "Array | bool":
        """The array at `path`, or True for a group, if that is quick to tell. Else False."""
        return False

    def has_arrays(self) -> bool:
        """Also raises if they cannot be listed."""
        return bool(self.read([""]).arrays)

    def arrays_outside(self, group: str) -> dict[str, Array]:
        arrays = self.read([""]).arrays
        return {path: arrays[path] for path in arrays if not within(path, group)}

    def census(self) -> Census | None:
        """A quicker look at the names than decoding them, where the format allows one."""
        return None

    def inherited(self) -> "Step":
        """The part whose attributes stay in force in later steps."""
        return self

    def portable(self, paths: Sequence[str]) -> "Step":
        """This step with only the index that reading `paths` needs, to send to a worker."""
        return self


class Store(ABC):
    """One file, or one BP folder, opened read-only and without locks."""

    format: str
    path: str
    identity: Identity
    # A killed writer looks like a running one: both leave this False.
    writer_closed: bool = True
    # Damage that the store worked around without loss.
    repair: str | None = None
    # What a search has found, and whether that is from the index cache.
    rescued: Rescued | None = None
    is_recalled = False
    # Of a file that is open for writing and read by its own tables: what lies beyond those, and
    # whether they are an earlier run's, whose iterations the present one may have written over.
    unflushed: str | None = None
    was_reopened = False

    @abstractmethod
    def __len__(self) -> int:
        """The number of finished steps."""

    @abstractmethod
    def step(self, position: int) -> Step: ...

    @abstractmethod
    def sizes(self) -> tuple[int, int | None]:
        """Bytes of data, and of metadata where the format keeps it apart."""

    @abstractmethod
    def open_files(self) -> Sequence[Source]:
        """The sources that it has used lately."""

    def faults(self) -> Iterator[str]:
        """Losses that belong to no one step."""
        return iter(())

    @abstractmethod
    def refresh(self) -> None:
        """Pick up what was appended. Raises ReplacedError if this is no longer the same run."""

    @abstractmethod
    def remember(self, groups: Sequence[str]) -> None:
        """Take samples by which the run is recognised after an append.

        Formats without steps take them from `groups`, the paths of the iterations. Without
        samples, any change counts as a replacement.
        """

    # The rest makes long series quick to list. A format may do without all of it.

    def doubtful_steps(self, positions: range) -> Iterable[int]:
        """Those that the index alone may give a fault."""
        return ()

    def censuses(self, positions: range) -> list[Census | None]:
        """Of the first few of these steps, none of which is doubtful. None says nothing of one."""
        return [None] * len(positions)

    def match_groups(self, groups: Sequence[str], wanted: tuple[str, ...] | None) -> Sequence[Any]:
        """In a format without steps: a `MatchedStep` or None for the first few of these.

        `wanted` are the paths below each that a layout has to cover. None stands for all.
        """
        return [None] * len(groups)

    def remember_ends(self) -> None:
        """As `remember`, but with only such samples as are quick to find before a scan."""
        self.remember([])

    def bookmark(self, steps: int) -> Bookmark | None:
        """For the first so many steps."""
        return None

    def accept(self, bookmark: Bookmark) -> bool:
        """Whether it was made of this run, and its steps are still as they were."""
        return False


def fill_value(dtype: np.dtype) -> Value:
    """What unwritten cells read as: NaN, or 0 for types that have none."""
    if dtype.kind in "fc":
        return dtype.type(complex("nan+nanj") if dtype.kind == "c" else "nan")
    return np.zeros((), dtype)[()]


def decode(raw: bytes) -> str:
    """Text from a file. Bytes that are not UTF-8 survive, as in `os.fsdecode`."""
    return raw.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def within(path: str, parent: str) -> bool:
    return path == parent or path.startswith(parent + "/")


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) <= 40 and int(name) < 2**64
