"""Checked, positional reads from files, with a fixed number of them open.

A `File` is a path that opens itself when read. It needs no lock across threads or forks, since
reads carry their own offset and a descriptor closes only when its last user drops it.
"""

import os
import stat
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import DamagedError
from . import limits

MOST_OPEN = 64
_RESTORE = "Restore it from a backup, or copy the series again."
_opened: deque["weakref.ref[File]"] = deque()


class _Descriptor:
    def __init__(self, number: int) -> None:
        self.number, self.scattered = number, False

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.number)


class File:
    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor: _Descriptor | None = None
        self._known_size = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.path,)

    def size(self) -> int:
        """The size now; 0 if the file is missing."""
        try:
            self._known_size = os.stat(self.path).st_size
        except FileNotFoundError:
            self._known_size = 0
        except OSError as error:
            raise self._unreadable(error) from error
        return self._known_size

    def require(self, offset: int, count: int) -> None:
        end = offset + count
        if offset < 0 or count < 0:
            raise DamagedError(f"{self.path} is damaged: it has a negative size. {_RESTORE}")
        if end > self._known_size and end > self.size():
            raise self._too_short()

    def read(self, offset: int, count: int) -> bytes:
        if not 0 <= offset <= offset + count <= self._known_size:
            self.require(offset, count)
        if count > limits.METADATA_READ_BYTES:
            limits.check(self.path, "bytes in one record", count, limits.METADATA_READ_BYTES)
        descriptor = self._descriptor or self._open()
        try:
            data = _pread(descriptor.number, count, offset)
        except OSError as error:
            raise self._unreadable(error) from error
        if len(data) < count:
            rest = bytearray(count - len(data))
            self.read_into(offset + len(data), memoryview(rest))
            return data + rest
        return data

    def read_into(self, offset: int, target: memoryview) -> None:
        if not 0 <= offset <= self._known_size - len(target):
            self.require(offset, len(target))
        descriptor = self._descriptor or self._open()
        while len(target):
            try:
                done = _preadv(descriptor.number, [target[: 1 << 30]], offset)
            except OSError as error:
                raise self._unreadable(error) from error
            if not done:
                raise self._too_short()
            offset, target = offset + done, target[done:]

    def expect_scattered_reads(self) -> None:
        """Stop the kernel from reading ahead: it would fetch the very bytes that we skip."""
        descriptor = self._descriptor or self._open()
        if not descriptor.scattered and hasattr(os, "posix_fadvise"):
            descriptor.scattered = True
            with suppress(OSError):
                os.posix_fadvise(descriptor.number, 0, 0, os.POSIX_FADV_RANDOM)

    def close(self) -> None:
        self._descriptor = None

    def _open(self) -> _Descriptor:
        # Without O_NONBLOCK, a named pipe in the file's place would hang.
        flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
        try:
            descriptor = self._descriptor = _Descriptor(os.open(self.path, flags))
        except OSError as error:
            raise self._unreadable(error) from error
        _opened.append(weakref.ref(self))
        if len(_opened) > MOST_OPEN and (oldest := _opened.popleft()()) is not None:
            oldest.close()
        return descriptor

    def _too_short(self) -> DamagedError:
        if not os.path.exists(self.path):
            return DamagedError(f"{self.path} is missing. {_RESTORE}")
        return DamagedError(f"{self.path} is cut short at {self.size()} bytes. {_RESTORE}")

    def _unreadable(self, error: OSError) -> DamagedError:
        return DamagedError(
            f"{self.path} cannot be read: {error.strerror}. Check the file and its permissions."
        )


def close_files(prefix: str) -> None:
    """Close every file whose path starts with `prefix`. Each reopens if it is read again."""
    for reference in list(_opened):
        if (file := reference()) is not None and file.path.startswith(prefix):
            file.close()


def is_regular(path: str) -> bool:
    """Like `os.path.isfile`, but a permission error is not taken for absence."""
    try:
        return stat.S_ISREG(os.stat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise File(path)._unreadable(error) from error


class Window:
    """A range of a file with one buffer, so that neighbouring small reads become one request."""

    def __init__(self, file: File, start: int, size: int, ahead: int = 1024) -> None:
        self.file, self.start, self.size, self._ahead = file, start, size, ahead
        self._buffer: tuple[int, bytes] = (0, b"")

    def read(self, offset: int, count: int, ahead: int = 0) -> bytes:
        at, data = self._buffer
        if at <= offset and offset + count <= at + len(data):
            return data[offset - at : offset - at + count]
        if not 0 <= offset <= offset + count <= self.size:
            raise DamagedError(
                f"{self.file.path} is damaged: the record at byte {self.start} points outside "
                f"itself. {_RESTORE}"
            )
        wanted = min(max(count, ahead or self._ahead), self.size - offset)
        data = self.file.read(self.start + offset, wanted)
        self._buffer = offset, data
        return data[:count]

    def holds(self, offset: int, count: int) -> bool:
        at, data = self._buffer
        return at <= offset and offset + count <= at + len(data)

    def text(self, offset: int) -> bytes:
        """A name that ends in NUL."""
        for guess in 256, limits.NAME_BYTES:
            name, end, _ = self.read(offset, min(guess, self.size - offset)).partition(b"\0")
            if end:
                return name
        raise DamagedError(
            f"{self.file.path} is damaged: a name in the record at byte {self.start} has no end "
            f"within the limit of {limits.NAME_BYTES} bytes. {_RESTORE}"
        )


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
