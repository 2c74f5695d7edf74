"""The bytes of one file: checked ranges, many at once where requests are slow."""

import bisect
import functools
import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from ..errors import DamagedError
from .identity import RESTORE, FileStat, Identity

NAME_BYTES = 4096
METADATA_READ_BYTES = 256 << 20

# On a slow file system, reading through a gap of this size costs less than a further request.
_GAP_BYTES = 32 << 10
# Merging stops here, so that a long stretch is still fetched by several threads.
_MERGED_BYTES = 1 << 20


# The first byte of a range, and the one after its last.
Span = tuple[int, int]

# An offset, and the memory to fill with the bytes from there on: a flat memoryview or NumPy array.
Request = tuple[int, Any]


def check(path: str, what: str, claimed: int, limit: int) -> None:
    if claimed > limit:
        raise DamagedError(
            f"{path} claims {claimed} {what}, over the limit of {limit}. "
            "The file is most likely damaged: restore a backup into another folder."
        )


def merged(spans: Iterable[Span]) -> list[Span]:
    """Fewer spans, in order, such that each of the given ones lies within one of them."""
    result: list[Span] = []
    first = reach = 0
    for start, end in sorted(spans):
        if not result or start > reach + _GAP_BYTES or end > max(reach, first + _MERGED_BYTES):
            first, reach = start, end
            result.append((first, reach))
        elif end > reach:
            reach = end
            result[-1] = first, reach
    return result


class HeldRanges:
    """It never changes, so threads can share it."""

    def __init__(self, pieces: Iterable[tuple[int, bytes | memoryview]] = ()) -> None:
        self._starts: list[int] = []
        self._pieces: list[bytes | memoryview] = []
        reach = 0
        for start, data in sorted(pieces, key=lambda piece: piece[0]):
            if start + len(data) > reach:  # or else an earlier piece has all of it
                reach = start + len(data)
                self._starts.append(start)
                self._pieces.append(data)

    def with_more(self, pieces: Iterable[tuple[int, bytes | memoryview]]) -> "HeldRanges":
        return HeldRanges([*zip(self._starts, self._pieces, strict=True), *pieces])

    def has(self, start: int, end: int) -> bool:
        at = bisect.bisect_right(self._starts, start) - 1
        return at >= 0 and end <= self._starts[at] + len(self._pieces[at])

    def find(self, offset: int, count: int) -> bytes | None:
        """None unless one piece has all of these bytes."""
        at = bisect.bisect_right(self._starts, offset) - 1
        if at < 0:
            return None
        piece, skipped = self._pieces[at], offset - self._starts[at]
        if skipped + count > len(piece):
            return None
        return bytes(piece[skipped : skipped + count])


class Source(Protocol):
    """The bytes of one file. It pickles, and threads can share it.

    A read gives all the bytes that were asked for, or raises one of these:

    - DamagedError if they are not there;
    - AccessError if the system fails, in which case the same read may succeed later;
    - ReplacedError if the source has an identity, and another run has taken the file's place.

    tests/sources/test_contract.py holds every kind of source to this.
    """

    @property
    def path(self) -> str:
        """The name to give in messages."""

    @property
    def identity(self) -> Identity | None:
        """The run that it is tied to. Without one, it reads whatever is there now."""

    def stat(self) -> FileStat | None:
        """What the system says of it now. None if the file is missing."""

    def size(self, enough: int | None = None) -> int:
        """The size now; 0 if the file is missing. One that was seen before will do if `enough`."""

    def require(self, offset: int, count: int) -> None:
        """Raise unless these bytes are there. Call it before allocating what a file claims."""

    def read(self, offset: int, count: int) -> bytes:
        """A record of metadata, or another range small enough to copy."""

    def read_start(self, most: int) -> bytes:
        """The first bytes, as many as there are up to `most`; none if the file is missing."""

    def read_into(self, offset: int, target: memoryview) -> None:
        """Fill `target`, a flat view of bytes, from `offset` on."""

    def read_many(self, requests: Sequence[Request], is_slow: bool = False) -> None:
        """Fill each request's target, many at once if that helps. An error spoils them all.

        `is_slow` says that a neighbouring file has been found to be so.
        """

    def is_slow(self) -> bool:
        """Whether requests have lately taken so long that making many at once helps."""

    def require_same_run(self) -> None:
        """The check that follows each read, on its own."""

    def expect_scattered_reads(self) -> None:
        """A hint that most bytes will be skipped, so that reading ahead is wasted."""


class Prefetched:
    """For a decoder that can guess what it will read. A read that was not guessed is a request."""

    def __init__(self, source: Source) -> None:
        self._source, self._held = source, HeldRanges()
        self.read: Callable[[int, int], bytes] = source.read

    def fetch(self, spans: Iterable[Span]) -> None:
        """In one round of requests. They may reach beyond the file."""
        spans = list(spans)
        size = self._source.size(max((end for _, end in spans), default=0))
        inside = [(max(start, 0), min(end, size)) for start, end in spans]
        missing = merged(span for span in inside if span[0] < span[1] and not self._held.has(*span))
        requests = [(start, memoryview(bytearray(end - start))) for start, end in missing]
        self._source.read_many(requests, is_slow=True)
        self._held = self._held.with_more(requests)
        # Not a method of its own, which would keep all of this alive until the next collection.
        self.read = functools.partial(_read_held, self._source, self._held)


def _read_held(source: Source, held: HeldRanges, offset: int, count: int) -> bytes:
    found = held.find(offset, count)
    return source.read(offset, count) if found is None else found


class Window:
    """A range of a file with one buffer, so that neighbouring small reads become one request.

    Offsets count from `start`. A read that misses the buffer fetches at least `ahead` bytes.
    """

    def __init__(
        self, file: Source, start: int, size: int, ahead: int = 1024, data: bytes = b""
    ) -> None:
        """`data` are its first bytes, if they have been read already."""
        self.file, self.start, self.size, self._ahead = file, start, size, ahead
        # Its offset and its bytes, in one tuple so that threads never see half of a change.
        self._buffer: tuple[int, bytes] = (0, data)

    def read(self, offset: int, count: int, ahead: int = 0) -> bytes:
        at, data = self._buffer
        if at <= offset and offset + count <= at + len(data):
            return data[offset - at : offset - at + count]
        if not 0 <= offset <= offset + count <= self.size:
            raise DamagedError(
                f"{self.file.path} is damaged: the record at byte {self.start} points outside "
                f"itself. {RESTORE}"
            )
        wanted = min(max(count, ahead or self._ahead), self.size - offset)
        data = self.file.read(self.start + offset, wanted)
        self._buffer = offset, data
        return data[:count]

    def holds(self, offset: int, count: int) -> bool:
        """Whether reading these bytes would take no request."""
        at, data = self._buffer
        return at <= offset and offset + count <= at + len(data)

    def text(self, offset: int) -> bytes:
        """A name that ends in NUL."""
        for guess in 256, NAME_BYTES:
            data = self.read(offset, min(guess, self.size - offset))
            name, end, _ = data.partition(b"\0")
            if end:
                return name
        raise DamagedError(
            f"{self.file.path} is damaged: a name in the record at byte {self.start} has no end "
            f"within the limit of {NAME_BYTES} bytes. {RESTORE}"
        )


class SourceStream(io.RawIOBase):
    """It has a position of its own, and ends where the source did when the stream was made."""

    def __init__(self, source: Source) -> None:
        self.source, self.size, self.position = source, source.size(), 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def tell(self) -> int:
        return self.position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        count = max(0, min(len(target), self.size - self.position))
        if count:
            self.fill(target[:count])
        self.position += count
        return count

    def fill(self, target: memoryview) -> None:
        """With the bytes at the present position, which are known to exist."""
        target[:] = self.source.read(self.position, len(target))
