"""What every source does alike: check ranges, and fetch many at once where requests are slow."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ..errors import DamagedError
from ..parallel.workers import is_helper
from . import source
from .ahead import map_together
from .identity import RESTORE, FileStat, Identity, cut_short, stat_of
from .latency import LatencyMonitor, totals
from .source import Request, merged

# A batch is read in parts of so many requests, until it shows whether the file system is slow.
_PART = 32
# So few are not worth any threads.
_FEW = 2


def as_bytes(target: Any) -> memoryview:
    """The target of a request."""
    return target if isinstance(target, memoryview) else memoryview(target.view("u1"))


class BaseSource(ABC):
    """A `Source`, but for the requests themselves."""

    def __init__(self, path: str, identity: Identity | None = None) -> None:
        self.path, self.identity = path, identity
        known = identity.known_stat(path) if identity and identity.sealed else None
        self._known_size = known.size if known else 0
        self._latency = LatencyMonitor()

    @abstractmethod
    def _fetch_record(self, offset: int, count: int) -> bytes:
        """One request, for bytes whose neighbours are likely to be read next. It may give fewer."""

    @abstractmethod
    def _fill(self, requests: Sequence[Request]) -> None:
        """One after the other, in full. The identity is checked after the last."""

    def _look(self) -> FileStat | None:
        return stat_of(self.path)

    def stat(self) -> FileStat | None:
        stat = self._look()
        if self.identity is not None:
            self.identity.check(self.path, stat)
        self._known_size = 0 if stat is None else stat.size
        return stat

    def size(self, enough: int | None = None) -> int:
        if enough is None or enough > self._known_size:
            self.stat()
        return self._known_size

    def require(self, offset: int, count: int) -> None:
        end = offset + count
        if offset < 0 or count < 0:
            raise DamagedError(f"{self.path} is damaged: it has a negative size. {RESTORE}")
        if end > self._known_size and end > self.size(end):
            raise self._too_short()

    def read(self, offset: int, count: int) -> bytes:
        if not 0 <= offset <= offset + count <= self._known_size:
            self.require(offset, count)
        if count > source.METADATA_READ_BYTES:
            source.check(self.path, "bytes in one record", count, source.METADATA_READ_BYTES)
        data = self._fetch_record(offset, count)
        if len(data) < count:
            rest = bytearray(count - len(data))
            self.read_into(offset + len(data), memoryview(rest))
            return data + rest
        return data

    def read_into(self, offset: int, target: memoryview) -> None:
        if not 0 <= offset <= self._known_size - len(target):
            self.require(offset, len(target))
        if len(target):
            self._fill([(offset, target)])

    def is_slow(self) -> bool:
        return self._latency.is_slow()

    def read_many(self, requests: Sequence[Request], is_slow: bool = False) -> None:
        for offset, target in requests:
            if not 0 <= offset <= self._known_size - target.nbytes:
                self.require(offset, target.nbytes)
        totals.batches += 1
        if len(requests) <= _FEW and not is_slow:
            self._fill(requests)
            return
        for done in range(0, len(requests), _PART):
            if is_slow or is_helper() or self._latency.is_slow():
                rest = [(at, as_bytes(target)) for at, target in requests[done:] if target.nbytes]
                map_together(self._fill_neighbours, _neighbours(rest))
                return
            self._fill(requests[done : done + _PART])

    def _fill_neighbours(self, requests: Sequence[Request]) -> None:
        """With one request, which also takes the gaps between them."""
        if len(requests) == 1:
            self._fill(requests)
            return
        start = requests[0][0]
        whole = memoryview(bytearray(max(at + len(target) for at, target in requests) - start))
        self._fill([(start, whole)])
        for at, target in requests:
            target[:] = whole[at - start : at - start + len(target)]

    def _too_short(self) -> DamagedError:
        if self.identity is not None:
            self.identity.require_current()  # a rerun begins by emptying its files
        return cut_short(self.path, stat_of(self.path))


def _neighbours(requests: Sequence[Request]) -> list[list[Request]]:
    """The requests in order, in groups that are worth reading as one."""
    ordered = sorted(requests, key=lambda request: request[0])
    spans = iter(merged((at, at + len(target)) for at, target in ordered))
    groups: list[list[Request]] = []
    reach = 0
    for at, target in ordered:
        if at + len(target) > reach:
            groups.append([])
        while at + len(target) > reach:
            _, reach = next(spans)
        groups[-1].append((at, target))
    return groups
