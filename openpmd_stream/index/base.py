"""Which iterations a series has: in one store, in a set of files, or in the parts of a run."""

import bisect
import itertools
import sys
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from ..errors import UNREADABLE
from ..problems import Problem, ProblemLog
from ..sources.paths import is_link, real_path
from ..standard.bookkeeping import new_ids_in
from ..standard.root import Root
from ..storage.base import Store
from .member_files import MemberFiles
from .reference import Reference, StepReference

LARGEST_BATCH, _GROWTH = 512, 16

# An iteration's number, with what `match` gives for it.
Matched = tuple[int, StepReference | None]


class JoinedPath(str):
    """The paths of a restarted run's parts. Its text is only for showing."""

    parts: tuple[str, ...]

    def __new__(cls, parts: Sequence[str]) -> Self:
        path = super().__new__(cls, " + ".join(parts))
        path.parts = tuple(parts)
        return path

    def __reduce__(self) -> tuple[Any, ...]:
        return JoinedPath, (self.parts,)


def paths_in(path: str) -> Sequence[str]:
    """Those of its parts, or else itself."""
    return path.parts if isinstance(path, JoinedPath) else (path,)


class SeriesIndex(ABC):
    path: str
    # Every iteration that is known, readable or not: ascending, and in the order written.
    numbers: Sequence[int]
    written: Sequence[int]
    # The files of a file-based series, or the store that holds it all. Joined parts have neither.
    members: MemberFiles | None = None
    store: Store | None = None
    # While a run is followed: whether an output waits for a later one, as the newest file does.
    holds_back = False
    # It rises whenever an iteration may have gained or lost its fault.
    changes = 0

    @abstractmethod
    def __contains__(self, number: int) -> bool: ...

    @abstractmethod
    def fault(self, number: int) -> str | None:
        """Why a known iteration cannot be read, as far as a cheap look tells."""

    @abstractmethod
    def may_heal(self, number: int) -> bool:
        """Whether the fault is one that a running writer would also cause."""

    @abstractmethod
    def reference(self, number: int) -> Reference: ...

    @abstractmethod
    def problems(self) -> list[Problem]:
        """What is known so far. For files, that depends on which `fault` has looked at."""

    @abstractmethod
    def require_current(self) -> None:
        """Raise ReplacedError if another run has taken this one's place."""

    @abstractmethod
    def refresh(self) -> None:
        """Pick up what has been written since. Raises ReplacedError if this is another run."""

    @abstractmethod
    def root(self) -> Root: ...

    @abstractmethod
    def files(self) -> list[str]:
        """The files or BP folders that make up the series."""

    @abstractmethod
    def sizes(self) -> tuple[int, int | None]:
        """Bytes of data, and of metadata where the format keeps it apart."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    @abstractmethod
    def format(self) -> str: ...

    @property
    @abstractmethod
    def encoding(self) -> str:
        """One of "file", "group" and "variable"."""

    @property
    @abstractmethod
    def writer_closed(self) -> bool: ...

    @property
    def parts(self) -> Sequence["SeriesIndex"]:
        """Those of a restarted run in their order, or else itself."""
        return (self,)

    def locate(self, number: int) -> tuple["SeriesIndex", int]:
        """The part from which a known iteration is read, and its number there."""
        return self, number

    def number_of(self, part: "SeriesIndex", own: int) -> int | None:
        """That of a part's iteration. None if it is read from another part."""
        return own

    def earlier_versions(self, number: int) -> Iterator["SeriesIndex"]:
        """For each earlier part that has this iteration too, an index that reads it from there."""
        return iter(())

    def as_joined(self, part: "SeriesIndex", problems: Iterable[Problem]) -> list[Problem]:
        """Some problems of one of its `parts`, as its own `problems` has them."""
        return list(problems)

    def new_ids(self) -> tuple[int, ...]:
        """The iterations from which on an id may mean another particle, after a restart."""
        for number in reversed(self.numbers):
            with suppress(*UNREADABLE):
                content = self.reference(number).load(ProblemLog(self.path, quiet=True))
                return new_ids_in(content.attrs(""))
        return ()

    def match(
        self, numbers: Sequence[int], attributes: bool, paths: Collection[str] = ()
    ) -> list[StepReference | None]:
        """For the first few of these iterations: a reference through layouts, where there is one.

        They hold until the index `changes`, and have no fault. `confirm` each at its turn.
        Without `attributes`, only the arrays at `paths` are sure to be quick.
        """
        return [None] * len(numbers)

    def confirm(self, reference: StepReference, will_read: bool = True) -> bool:
        """Whether what `match` gave can be used. If not, ask `fault` and `reference`.

        `will_read` says that arrays are likely to be read through it.
        """
        return True

    def confirmed(self, row: Matched) -> Matched:
        """Without its reference, unless that can be used for the attributes."""
        return row if row[1] is None or self.confirm(row[1], will_read=False) else (row[0], None)

    def faults(self, numbers: Iterable[int]) -> Generator[tuple[int, str | None], None, None]:
        """Each number with its `fault`."""
        return ((number, self.fault(number)) for number in numbers)

    def may_look_ahead(self, number: int) -> bool:
        """Whether any thread may ask for this iteration's fault and reference before its turn."""
        return True

    def most_open_at_once(self) -> int:
        """How many iterations can be in use together without taking each other's open files."""
        return sys.maxsize

    def faulty(self) -> Collection[int] | None:
        """The iterations that have a `fault`. None if telling takes a look at each."""
        return None

    def leftovers(self) -> Collection[int]:
        """The iterations whose files an earlier run has left. Each of them has a `fault`.

        If a few samples show none, these are only those that `fault` has come across.
        """
        return ()

    def is_leftover(self, number: int) -> bool:
        return False

    def linked_files(self) -> set[str]:
        """The other files in which HDF5 keeps a part of the series. This opens each of its own."""
        if self.format != "hdf5":
            return set()
        from ..storage.hdf5.library.links import linked_files  # here, since it brings h5py

        files = self.files()
        # HDF5 looks beside a symbolic link, and beside its target.
        owners = {*map(real_path, files), *filter(is_link, files)}
        return {linked for owner in owners for linked in linked_files(owner)}

    def look_closer(self) -> None:  # noqa: B027
        """From now on, `fault` and `problems` go by all data files, and not by a few of many."""

    def from_source_alone(self) -> "SeriesIndex":
        """Itself, or if the index cache has had a part in it, the same steps scanned anew."""
        return self

    def extent(self) -> tuple[int, ...]:
        """Numbers that grow when `refresh` finds anything new."""
        return (len(self.written),)

    def earlier_dates(self) -> set[str]:
        """Every text that the root attribute `date` has had while one store grew."""
        return set()

    def recorded_circumference(self) -> float | None:
        """The ring's length in metres, if this is a copy whose maker has noted it."""
        return None

    def unfinished_output(self) -> list[Problem]:
        """The problem with a store's last output, if its writer may have been killed in it."""
        return []

    def is_held_back(self, number: int) -> bool:
        """Whether the file's only fault is that its writer may open it again."""
        return False


def has(ascending: Sequence[int], number: int) -> bool:
    at = bisect.bisect_left(ascending, number)
    return at < len(ascending) and ascending[at] == number


def insert_once(ascending: "array[int]", number: int) -> None:
    at = bisect.bisect_left(ascending, number)
    if at == len(ascending) or ascending[at] != number:
        ascending.insert(at, number)


def total_sizes(sizes: Iterable[tuple[int, int | None]]) -> tuple[int, int | None]:
    """The sums of several `sizes`. That of the metadata is None if no one keeps it apart."""
    data, metadata = 0, None
    for own_data, own_metadata in sizes:
        data += own_data
        if own_metadata is not None:
            metadata = (metadata or 0) + own_metadata
    return data, metadata


def in_batches(
    match: Callable[[Sequence[int]], list[StepReference | None]],
    numbers: Iterable[int],
    first: int = 1,
) -> Iterator[Matched]:
    """Each number with what `match` gives for it. Batches start small, as a loop may end early."""
    remaining, size = iter(numbers), first
    waiting: list[int] = []
    while waiting := waiting + list(itertools.islice(remaining, max(0, size - len(waiting)))):
        found = match(waiting)
        yield from zip(waiting, found, strict=False)
        waiting, size = waiting[len(found) :], min(_GROWTH * len(found), LARGEST_BATCH)
