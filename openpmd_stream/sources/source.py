"""What a decoder may ask of the place that its bytes come from."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from .held import Span
from .identity import Identity, Stamp

# An offset, and the memory to fill with the bytes from there on.
Request = tuple[int, memoryview]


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

    def stamp(self) -> Stamp | None:
        """What the system says of it now. None if the file is missing."""

    def size(self) -> int:
        """The size now; 0 if the file is missing."""

    def require(self, offset: int, count: int) -> None:
        """Raise unless these bytes are there. Call it before allocating what a file claims."""

    def read(self, offset: int, count: int) -> bytes:
        """A record of metadata, or another range small enough to copy."""

    def read_start(self, most: int) -> bytes:
        """The first bytes, as many as there are up to `most`; none if the file is missing."""

    def read_into(self, offset: int, target: memoryview) -> None:
        """Fill `target`, a flat view of bytes, from `offset` on."""

    def read_many(self, requests: Sequence[Request]) -> None:
        """Fill each request's target, many at once if that helps. An error spoils them all."""

    def fetch_ahead(self, spans: Iterable[Span]) -> None:
        """Fetch these at once, and answer reads within them from memory until `drop_fetched`.

        They may be guesses, and may reach beyond the file.
        """

    def drop_fetched(self) -> None:
        """Let go of what `fetch_ahead` has fetched."""

    def require_same_run(self) -> None:
        """The check that follows each read, on its own."""

    def expect_scattered_reads(self) -> None:
        """A hint that most bytes will be skipped, so that reading ahead is wasted."""
