"""A `Source` behind a URL, or inside an archive."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from ..errors import DamagedError
from .base import BaseSource, as_bytes
from .cache import Cache
from .identity import RESTORE, FileStat, Identity, stat_of
from .latency import note_request, totals
from .source import Request
from .url import Url

# No system cache stands between us and a server, so small reads share blocks of this size.
_BLOCK_BYTES = 64 << 10
_BLOCKS_KEPT = 4
# So much comes with a header, since what follows it is read next.
_START_BYTES = 4 << 10
# A reply is in memory beside its target.
_LARGEST_REQUEST = 8 << 20


class UrlFile(BaseSource):
    path: Url

    def __init__(self, path: Url, identity: Identity | None = None) -> None:
        super().__init__(path, identity)
        # By the number of appends that had been noticed, and the offset.
        self._blocks: Cache[tuple[int, int], bytes] = Cache(_BLOCKS_KEPT)
        # What the latest reply said of the file, and the count of the identity's news by then.
        self._seen: tuple[FileStat | None, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return UrlFile, (self.path, self.identity)

    def _note(self, stat: FileStat | None) -> None:
        if self.identity is None or self.identity.sealed:
            return
        if self._seen is None or self._seen[0] != stat:
            self.identity.news += 1
            self._blocks.clear()
        self._seen = stat, self.identity.news

    def _look(self) -> FileStat | None:
        stat = stat_of(self.path)
        self._note(stat)
        return stat

    def size(self, enough: int | None = None) -> int:
        """While a series is opened, a reply will do unless another file has shown news since.

        Sealing then checks it all. Who needs more than that reply has promised gets a new look.
        """
        identity, (stat, news) = self.identity, self._seen or (None, 0)
        if identity is None or identity.sealed or stat is None or news != identity.news:
            return super().size(enough)
        identity.check(self.path, stat)
        self._known_size = stat.size
        return stat.size if enough is None else super().size(enough)

    def read_with_stat(self, offset: int, count: int) -> tuple[bytes, FileStat | None]:
        """With one request. It may give fewer bytes."""
        started = perf_counter()
        data, status = self.path.place.fetch(self.path, offset, count)
        note_request(started, count)
        totals.reads += 1
        totals.bytes += len(data)
        stat = None if status is None else FileStat.of(status)
        if stat is not None and stat.is_folder:
            raise DamagedError(f"{self.path} is not a regular file. {RESTORE}")
        if self.identity is not None and self.identity.sealed:
            self.identity.check(self.path, stat)
        self._note(stat)
        return data, stat

    def _request(self, offset: int, count: int) -> bytes:
        return self.read_with_stat(offset, count)[0]

    def _fetch(self, offset: int, count: int) -> bytes:
        return self._request(offset, min(count, _LARGEST_REQUEST))

    def _fetch_record(self, offset: int, count: int) -> bytes:
        skipped = offset % _BLOCK_BYTES
        if self.identity is None or skipped + count > _BLOCK_BYTES:
            return self._fetch(offset, count)
        key = self.identity.appends, offset - skipped
        block = self._blocks.get(key)
        if block is None or len(block) < skipped + count:
            # Only what is known to be there: a writer may be in the middle of the rest.
            size = max(min(_BLOCK_BYTES, self._known_size - key[1]), skipped + count)
            block = self._blocks.put(key, self._request(key[1], size))
        return block[skipped : skipped + count]

    def _fill(self, requests: Sequence[Request]) -> None:
        for offset, given in requests:
            target = as_bytes(given)
            while len(target):
                data = self._fetch(offset, len(target))
                if not data:
                    raise self._too_short()
                target[: len(data)] = data
                offset, target = offset + len(data), target[len(data) :]

    def read_start(self, most: int) -> bytes:
        if self.identity is None or self.identity.sealed or most > _START_BYTES:
            return self._request(0, most)
        return self._blocks.put((self.identity.appends, 0), self._request(0, _START_BYTES))[:most]

    def require_same_run(self) -> None:
        if self.identity is not None and self.identity.sealed:
            self.identity.check(self.path, stat_of(self.path))

    def expect_scattered_reads(self) -> None:
        """Nothing reads ahead here but for one block."""
