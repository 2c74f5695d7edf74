"""Checked, positional reads from files.

A `File` is a path that opens itself when read. It needs no lock across threads or forks, since
reads carry their own offset and a descriptor closes only when its last user drops it.
"""

import errno
import operator
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any, TypeVar

from ..errors import DamagedError, Error
from . import latency
from .base import BaseSource, as_bytes
from .descriptors import READ_FLAGS, Slot, access_error
from .identity import RESTORE, FileStat, Identity
from .latency import totals
from .paths import ABSENT
from .source import Request, Span

Result = TypeVar("Result")

# Some systems refuse a read of 2 GiB or more.
_LARGEST_REQUEST = 1 << 30
_JOINED_BYTES = 1 << 20
# The bytes between two ranges of one call go here. Nobody reads them, so threads can share it.
_GAP = memoryview(bytearray(256))
_OFFSET = operator.itemgetter(0)


class File(BaseSource):
    """A `Source` on a mounted file system. With an `identity`, it is tied to that run."""

    def __init__(self, path: str, identity: Identity | None = None) -> None:
        super().__init__(path, identity)
        self._slot = Slot(path)
        # What the system said of the file when its identity was last checked.
        known = identity.known_stat(path) if identity and identity.sealed else None
        self._checked = known and (known.changed, known.modified, known.size, known.inode)

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.path, self.identity)

    def _look(self) -> FileStat | None:
        """While a series is opened, the file is about to be read. Asking it saves a lookup."""
        if self.identity is not None and not self.identity.sealed:
            with suppress(OSError):  # asking for its path tells why
                descriptor = self._slot.descriptor or self._slot.open()
                totals.checks += 1
                return FileStat.of(os.fstat(descriptor.number))
        return super()._look()

    def _fetch_record(self, offset: int, count: int) -> bytes:
        data = self._request(_pread, count, offset, count)
        totals.reads += 1
        totals.bytes += len(data)
        return data

    def _fill(self, requests: Sequence[Request]) -> None:
        if not self._request(_fill_each, requests, 0, -1):
            raise self._too_short()

    def read_start(self, most: int) -> bytes:
        """Up to `most` bytes, without a request for the size."""
        try:
            return self._request(_read_up_to, most, 0, most)
        except DamagedError as error:
            # Not by a second look, since a writer that is starting may have made the file by now.
            if isinstance(error.__cause__, OSError) and error.__cause__.errno in ABSENT:
                return b""
            raise

    def require_same_run(self) -> None:
        """The check that follows each read, on its own."""
        self._request(lambda *_: None, None, 0, 0)

    def expect_scattered_reads(self) -> None:
        """Stop the kernel from reading ahead: it would fetch the very bytes that we skip."""
        descriptor = self._slot.descriptor
        if descriptor is not None and descriptor.scattered:
            return
        with suppress(OSError):
            descriptor = descriptor or self._slot.open()
            descriptor.scattered = True
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(descriptor.number, 0, 0, os.POSIX_FADV_RANDOM)

    def _request(
        self,
        call: Callable[[int, Any, int], Result],
        what: Any,
        offset: int,
        size: int,
        retry: bool = True,
    ) -> Result:
        """Run `call(descriptor, what, offset)`, check the identity, and explain any failure.

        A `size` of -1 stands for that of the requests in `what`.
        """
        try:
            descriptor = self._slot.descriptor or self._slot.open()
            started = perf_counter()
            result = call(descriptor.number, what, offset)
            if perf_counter() - started > latency.SLOW_SECONDS:
                sizes = [size] if size >= 0 else [target.nbytes for _, target in what]
                latency.note_request(started, sum(sizes), len(sizes))
            identity = self.identity
            # After the read, so that a write which began before or during it shows.
            if identity is not None and identity.sealed:
                totals.checks += 1
                status = os.fstat(descriptor.number)
                seen = status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
                if seen != self._checked:
                    identity.check(self.path, FileStat.of(status))
                    self._checked = seen
            return result
        except Error:
            self._slot.descriptor = None  # it may lead to another run's file
            raise
        except OSError as error:
            # The next request starts afresh, which is all that a stale NFS handle needs.
            self._slot.descriptor = None
            if retry and error.errno == errno.ESTALE:
                return self._request(call, what, offset, size, retry=False)
            if error.errno in ABSENT:
                raise self._too_short() from error
            if error.errno in (errno.EISDIR, errno.ESPIPE):
                raise DamagedError(f"{self.path} is not a regular file. {RESTORE}") from error
            raise access_error(self.path, error) from error


def read_small_file(
    path: str, spans: Sequence[Span], with_stat: bool = True
) -> tuple[bytes, FileStat | None]:
    """What it has of these, joined, in as few calls as can be, and the stat after them.

    Raises OSError.
    """
    started = perf_counter()
    descriptor = os.open(path, READ_FLAGS)
    try:
        data = b"".join([_pread(descriptor, end - start, start) for start, end in spans])
        stat = FileStat.of(os.fstat(descriptor)) if with_stat else None
    finally:
        os.close(descriptor)
    totals.opens += 1
    totals.reads += len(spans)
    totals.bytes += len(data)
    totals.checks += with_stat
    if perf_counter() - started > latency.SLOW_SECONDS:
        latency.note_request(started, len(data))
    return data, stat


def _read_up_to(descriptor: int, most: int, offset: int) -> bytes:
    data = b""
    while len(data) < most:
        more = _pread(descriptor, most - len(data), offset + len(data))
        totals.reads += 1
        totals.bytes += len(more)
        if not more:
            break
        data += more
    return data


def _fill_each(descriptor: int, requests: Sequence[Request], _: int) -> bool:
    """False if the file ends too early. Ranges that follow each other closely take one call."""
    targets: list[Any] = []
    start = end = 0
    for offset, target in requests if len(requests) < 2 else sorted(requests, key=_OFFSET):
        if targets and not (end <= offset <= end + len(_GAP) and offset - start < _JOINED_BYTES):
            if not _fill_run(descriptor, targets, start, end):
                return False
            targets = []
        if not targets:
            start = offset
        elif offset > end:
            targets.append(_GAP[: offset - end])
        targets.append(target)
        end = offset + target.nbytes
    return _fill_run(descriptor, targets, start, end)


def _fill_run(descriptor: int, targets: list[Any], start: int, end: int) -> bool:
    while start < end:
        is_small = end - start <= _LARGEST_REQUEST
        parts = targets if is_small else [as_bytes(targets[0])[:_LARGEST_REQUEST]]
        done = _preadv(descriptor, parts, start)
        totals.reads += 1
        totals.bytes += done
        start += done
        if start == end:
            break
        if not done and targets[0].nbytes:
            return False
        while done >= targets[0].nbytes:
            done -= targets.pop(0).nbytes
        targets[0] = as_bytes(targets[0])[done:]
    return True


_seek_lock = threading.Lock()


def _seek_and_read(descriptor: int, count: int, offset: int) -> bytes:
    with _seek_lock:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, count)


def _seek_and_read_into(descriptor: int, targets: list[memoryview], offset: int) -> int:
    target = as_bytes(targets[0])
    data = _seek_and_read(descriptor, min(len(target), 1 << 24), offset)
    target[: len(data)] = data
    return len(data)


# Windows has neither call.
_pread: Callable[[int, int, int], bytes] = getattr(os, "pread", _seek_and_read)
_preadv: Callable[[int, list[memoryview], int], int] = getattr(os, "preadv", _seek_and_read_into)
