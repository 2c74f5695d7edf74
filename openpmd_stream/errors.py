"""The errors of this package. Each is an `Error` and also the builtin that a caller expects."""

from collections.abc import Iterable
from typing import Any

from .text import printable


class Error(Exception):
    """Base of every error of ours. The message gives the path, the cause and the remedy."""

    def __str__(self) -> str:
        # KeyError would quote the message, and a name from a file may hold escape codes.
        return printable(self.args[0]) if self.args else ""


class NotFoundError(Error, FileNotFoundError):
    """There is no series at the path."""


class UnknownKeyError(Error, KeyError):
    """The series has no such iteration, record or attribute."""


class PositionError(Error, IndexError):
    """A position or array index is out of range."""


class ArgumentError(Error, ValueError):
    """An argument cannot be used as given."""


class UnsupportedError(Error, ValueError):
    """The file is of a kind or version that this package does not read."""


class MissingPackageError(Error, ImportError):
    """An optional package is needed."""


class DamagedError(Error, OSError):
    """Bytes are missing, unreadable or contradict each other."""


class UnfinishedError(DamagedError):
    """The writer has not got far enough for anything to be read."""


class AccessError(Error, OSError):
    """The system refused or failed a request. The data may be whole, so trying again can help."""

    def __init__(self, message: str, errno: int | None = None, filename: str | None = None) -> None:
        super().__init__(message)
        self.errno, self.filename = errno, filename

    def __reduce__(self) -> tuple[Any, ...]:
        return AccessError, (self.args[0], self.errno, self.filename)


class DestinationError(Error, FileExistsError):
    """Writing there would overwrite or mix with something."""


class WriteError(Error, OSError):
    """The destination cannot be written, or has no room."""


class VerificationError(Error, ValueError):
    """A copy differs from its source. From `verify`, `report` has the details."""

    report: object = None


class TooLargeError(Error, MemoryError):
    """The result would not fit in memory."""


class EncodingGuardError(Error, RuntimeError):
    """One more step would take a BP5 group-based series past its limit."""


class ReplacedError(Error, RuntimeError):
    """The files of an open series were wiped or written again, most often by a new run."""


class WorkerError(Error, RuntimeError):
    """A worker process died or cannot be reached."""


class ProblemWarning(UserWarning):
    """Part of a series was skipped or repaired; `series.problems` has the details."""


# What makes one part of a series unreadable, so that it is named and the rest is still read.
# AccessError and ReplacedError say nothing about that part, and must always reach the caller.
UNREADABLE = (DamagedError, UnsupportedError, MissingPackageError, TooLargeError)


def nearest(wanted: str, choices: Iterable[object], most: int = 8) -> str:
    """Name the valid choices that are closest to `wanted`, for an error message."""
    import difflib

    names = list(map(str, choices))
    if not names:
        return "there are none"
    if len(names) <= most:
        return "choose from " + ", ".join(names)
    close = difflib.get_close_matches(wanted, names, n=most, cutoff=0)
    return f"the nearest of {len(names)} choices are " + ", ".join(close)
