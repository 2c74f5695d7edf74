"""The few files that are open at one time, and what to do when the system has no more to give."""

import errno
import os
import sys
import unicodedata
import weakref
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

from ..errors import AccessError
from .latency import note_request, totals

Result = TypeVar("Result")

MOST_OPEN = 128
# Without O_NONBLOCK, a named pipe in the file's place would hang.
READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
OUT_OF_HANDLES = (errno.EMFILE, errno.ENFILE)
_REMEDIES = {
    errno.EMFILE: "Close other files, or raise the limit with `ulimit -n`, and try again.",
    errno.ENFILE: "The machine has run out of file handles. Try again later.",
    errno.EACCES: "Check its permissions, and those of its folders.",
    errno.EPERM: "Check its permissions, and those of its folders.",
}
_TRY_AGAIN = "The file system has failed, and the data may be whole. Try again."


def access_error(path: str, error: OSError) -> AccessError:
    cause = os.strerror(error.errno) if error.errno else str(error)
    remedy = _REMEDIES.get(error.errno or 0, _TRY_AGAIN)
    return AccessError(f"{path} cannot be read: {cause}. {remedy}", error.errno, path)


class Descriptor:
    """It closes when its last user drops it, so no thread can lose it in the middle of a read."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.scattered = False

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.number)


class Slot:
    """Where a file keeps its descriptor. It is emptied when other files need the room."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor: Descriptor | None = None

    def open(self) -> Descriptor:
        """Raises OSError as the system does."""
        totals.opens += 1
        started = perf_counter()
        descriptor = Descriptor(with_room(os.open, self.path, READ_FLAGS))
        note_request(started)
        self.descriptor = descriptor
        _filled.append(weakref.ref(self))
        _close_oldest(keep=our_share())
        return descriptor


_filled: deque["weakref.ref[Slot]"] = deque()


def our_share() -> int:
    """The caller's own files, and a converter's output, need handles too."""
    if sys.platform == "win32":
        return MOST_OPEN
    allowed = os.sysconf("SC_OPEN_MAX")
    return MOST_OPEN if allowed < 0 else max(1, min(MOST_OPEN, allowed // 4))


def _close_oldest(keep: int) -> None:
    while len(_filled) > keep:
        try:
            slot = _filled.popleft()()
        except IndexError:  # another thread took the last one
            return
        if slot is not None:
            slot.descriptor = None


def with_room(opening: Callable[..., Result], *arguments: object) -> Result:
    """Do something that takes a handle. If none is left, close ours and try once more."""
    try:
        return opening(*arguments)
    except OSError as error:
        if error.errno not in OUT_OF_HANDLES:
            raise
    _close_oldest(keep=0)
    return opening(*arguments)


def require_free_handle(path: str) -> None:
    """Raise if the system has no handle left to open `path` with."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        raise access_error(path, error) from error


def close_files(prefix: str) -> None:
    """Close every file whose path may start with `prefix`. Each reopens if it is read again."""
    for reference in list(_filled):
        slot = reference()
        if slot is not None and may_start_with(slot.path, prefix):
            slot.descriptor = None


def folded(path: str) -> str:
    """Without what some system ignores: case, the kind of slash, and how accents are encoded."""
    return unicodedata.normalize("NFD", path).casefold().replace("\\", "/")


def may_start_with(path: str, prefix: str) -> bool:
    return folded(path).startswith(folded(prefix))
