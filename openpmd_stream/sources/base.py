"""What every source does alike: check ranges, and fetch many at once where requests are slow."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from ..errors import DamagedError
from ..parallel.workers import is_helper
from . import source
from .ahead import map_together
from .identity import RESTORE, FileStat, Identity, cut_short, stat_of
from .latency import LatencyMonitor, totals
from .source import HeldRanges, Request, Span, merged

# A batch is read in parts of so many requests, until it shows whether the file system is slow.
_PART = 8


class BaseSource(ABC):
    """A `Source`, but for the requests themselves."""

    def __init__(self, path: str, identity: Identity | None = None) -> None:
        self.path, self.identity = path, identity
        self._known_size = 0
        self._held: HeldRanges | None = None
        self._is_slow = False

    @abstractmethod
    def _fetch(self, offset: int, count: int) -> bytes:
        """One request, which may give fewer bytes. The identity is checked after it."""

    @abstractmethod
    def _fetch_record(self, offset: int, count: int) -> bytes:
        """The same, for bytes whose neighbours are likely to be read next."""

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

    def size(self) -> int:
        self.stat()
        return self._known_size

    def require(self, offset: int, count: int) -> None:
        end = offset + count
        if offset < 0 or count < 0:
            raise DamagedError(f"{self.path} is damaged: it has a negative size. {RESTORE}")
        if end > self._known_size and end > self.size():
            raise self._too_short()

    def read(self, offset: int, count: int) -> bytes:
        if not 0 <= offset <= offset + count <= self._known_size:
            self.require(offset, count)
        if count > source.METADATA_READ_BYTES:
            source.check(self.path, "bytes in one record", count, source.METADATA_READ_BYTES)
        held = self._held
        found = None if held is None else held.find(offset, count)
        if found is not None:
            return found
        data = self._fetch_record(offset, count)
        if len(data) < count:
            rest = bytearray(count - len(data))
            self.read_into(offset + len(data), memoryview(rest))
            return data + rest
        return data

    def read_into(self, offset: int, target: memoryview) -> None:
        if not 0 <= offset <= self._known_size - len(target):
            self.require(offset, len(target))
        held = self._held
        found = None if held is None else held.find(offset, len(target))
        if found is not None:
            target[:] = found
        elif len(target):
            self._fill([(offset, target)])

    def read_many(self, requests: Sequence[Request]) -> None:
        for offset, target in requests:
            if not 0 <= offset <= self._known_size - len(target):
                self.require(offset, len(target))
        totals.batches += 1
        wanted = [request for request in requests if len(request[1])]
        latency_monitor, done = LatencyMonitor(), 0
        while done < len(wanted) and not (self._is_slow or is_helper()):
            self._fill(wanted[done : done + _PART])
            done += _PART
            self._is_slow = latency_monitor.is_slow()
        if done < len(wanted):
            map_together(self._fill_neighbours, _neighbours(wanted[done:]))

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

    def fetch_ahead(self, spans: Iterable[Span]) -> None:
        spans = list(spans)
        is_known = all(end <= self._known_size for _, end in spans)
        size = self._known_size if is_known else self.size()
        held = self._held or HeldRanges()
        inside = [(max(start, 0), min(end, size)) for start, end in spans if start < size]
        missing = merged(
            (start, end) for start, end in inside if start < end and not held.has(start, end)
        )
        if missing:
            self._held = held.with_more(map_together(self._fetch_piece, missing))

    def _fetch_piece(self, span: Span) -> tuple[int, bytes]:
        start, end = span
        return start, self._fetch(start, end - start)

    def drop_fetched(self) -> None:
        self._held = None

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
