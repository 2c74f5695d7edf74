"""Checked, positional reads from files.

A `File` is a path that opens itself when read. It needs no lock across threads or forks, since
reads carry their own offset and a descriptor closes only when its last user drops it.
"""

import errno
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from ..errors import DamagedError, Error
from . import limits
from .counters import totals
from .descriptors import Descriptor, Slot, access_error
from .identity import RESTORE, Identity, Stamp, cut_short, stamp_of
from .paths import ABSENT
from .source import Request

Result = TypeVar("Result")

# Some systems refuse a read of 2 GiB or more.
_LARGEST_REQUEST = 1 << 30


class File:
    """A `Source` on a mounted file system. With an `identity`, it is tied to that run."""

    def __init__(self, path: str, identity: Identity | None = None) -> None:
        self.path, self.identity = path, identity
        self._slot = Slot(path)
        self._known_size = 0
        # What the system said of the file when its identity was last checked.
        self._checked: tuple[int, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.path, self.identity)

    def size(self) -> int:
        """The size now; 0 if the file is missing."""
        stamp = stamp_of(self.path)
        if self.identity is not None:
            self.identity.check(self.path, stamp)
        self._known_size = 0 if stamp is None else stamp.size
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
        if count > limits.METADATA_READ_BYTES:
            limits.check(self.path, "bytes in one record", count, limits.METADATA_READ_BYTES)
        data = self._request(_pread, count, offset)
        totals.reads += 1
        totals.bytes += len(data)
        if len(data) < count:
            rest = bytearray(count - len(data))
            self.read_into(offset + len(data), memoryview(rest))
            return data + rest
        return data

    def read_start(self, most: int) -> bytes:
        """Up to `most` bytes, without a request for the size."""
        try:
            return self._request(_read_up_to, most, 0)
        except DamagedError as error:
            # Not by a second look, since a writer that is starting may have made the file by now.
            if isinstance(error.__cause__, OSError) and error.__cause__.errno in ABSENT:
                return b""
            raise

    def read_into(self, offset: int, target: memoryview) -> None:
        if not 0 <= offset <= self._known_size - len(target):
            self.require(offset, len(target))
        if len(target) and not self._request(_fill_each, [(0, target)], offset):
            raise self._too_short()

    def read_many(self, requests: Sequence[Request]) -> None:
        """One after the other, with one check of the identity after the last."""
        for offset, target in requests:
            if not 0 <= offset <= self._known_size - len(target):
                self.require(offset, len(target))
        totals.batches += 1
        is_empty = not any(len(target) for _, target in requests)
        if not (is_empty or self._request(_fill_each, requests, 0)):
            raise self._too_short()

    def require_same_run(self) -> None:
        """The check that follows each read, on its own."""
        self._request(lambda *_: None, None, 0)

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
        self, call: Callable[[int, Any, int], Result], what: Any, offset: int, retry: bool = True
    ) -> Result:
        """Run `call(descriptor, what, offset)`, check the identity, and explain any failure."""
        try:
            descriptor = self._slot.descriptor or self._slot.open()
            result = call(descriptor.number, what, offset)
            if self.identity is not None and self.identity.sealed:
                self._check_identity(self.identity, descriptor)
            return result
        except Error:
            self._slot.descriptor = None  # it may lead to another run's file
            raise
        except OSError as error:
            # The next request starts afresh, which is all that a stale NFS handle needs.
            self._slot.descriptor = None
            if retry and error.errno == errno.ESTALE:
                return self._request(call, what, offset, retry=False)
            if error.errno in ABSENT:
                raise self._too_short() from error
            if error.errno in (errno.EISDIR, errno.ESPIPE):
                raise DamagedError(f"{self.path} is not a regular file. {RESTORE}") from error
            raise access_error(self.path, error) from error

    def _check_identity(self, identity: Identity, descriptor: Descriptor) -> None:
        """After the read, so that a write which began before or during it shows."""
        totals.stats += 1
        status = os.fstat(descriptor.number)
        seen = status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
        if seen != self._checked:
            identity.check(self.path, Stamp.of(status))
            self._checked = seen

    def _too_short(self) -> DamagedError:
        if self.identity is not None:
            self.identity.require_current()  # a rerun begins by emptying its files
        return cut_short(self.path, stamp_of(self.path))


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


def _fill_each(descriptor: int, requests: Sequence[Request], start: int) -> bool:
    """The offsets count from `start`. False if the file ends too early."""
    for offset, target in requests:
        while len(target):
            done = _preadv(descriptor, [target[:_LARGEST_REQUEST]], start + offset)
            totals.reads += 1
            totals.bytes += done
            if not done:
                return False
            offset, target = offset + done, target[done:]
    return True


_seek_lock = threading.Lock()


def _seek_and_read(descriptor: int, count: int, offset: int) -> bytes:
    with _seek_lock:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, count)


def _seek_and_read_into(descriptor: int, targets: list[memoryview], offset: int) -> int:
    data = _seek_and_read(descriptor, min(len(targets[0]), 1 << 24), offset)
    targets[0][: len(data)] = data
    return len(data)


# Windows has neither call.
_pread: Callable[[int, int, int], bytes] = getattr(os, "pread", _seek_and_read)
_preadv: Callable[[int, list[memoryview], int], int] = getattr(os, "preadv", _seek_and_read_into)
