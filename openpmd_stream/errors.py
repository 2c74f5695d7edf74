"""The errors of this package. Each is an `Error` and also the builtin that a caller expects."""

from collections.abc import Iterable
from typing import Any

from .text import printable


class Error(Exception):
    """The base of every error that this package raises.

    Each one is also the builtin that you would expect, such as `FileNotFoundError` or `KeyError`,
    so you can catch it either way.

    Parameters
    ----------
    message : str
        The path, the cause and the remedy.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> try:
    ...     ops.open("no_such_run.bp")
    ... except ops.Error as error:
    ...     print(isinstance(error, FileNotFoundError))
    True
    """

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
    """Bytes of a series are missing, cannot be decoded, or contradict each other.

    Trying again does not help, unless the writer is still at work. A series that was opened with
    ``strict=True`` also raises it for what it would otherwise skip. It is an `OSError`.

    Parameters
    ----------
    message : str
        The file, what is wrong with it, and the remedy.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> import os, shutil
    >>> path = shutil.copy("sample_data/ring_hdf5/monitor.h5", "cut_short.h5")
    >>> os.truncate(path, 100)
    >>> try:
    ...     ops.open(path)
    ... except ops.DamagedError as error:
    ...     print("damaged:", error)
    damaged: ...cut_short.h5...
    """


class UnfinishedError(DamagedError):
    """The writer has not got far enough for anything to be read."""


class AccessError(Error, OSError):
    """The system refused or failed a request. The data may be whole, so trying again can help.

    Typical causes are a missing permission, too many open files, and an I/O error on a shared file
    system. The failure is not remembered, and does not join `Series.problems`. It is an `OSError`.

    Parameters
    ----------
    message : str
        The path, the cause and the remedy.
    errno : int, optional
        The system's code for the failure, to compare with those in the `errno` module.
    filename : str, optional
        The file that the request was for.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> import errno
    >>> error = ops.AccessError("data.0 cannot be read.", errno.EIO, "data.0")
    >>> error.errno == errno.EIO, error.filename
    (True, 'data.0')
    """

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
    """A copy differs from its source, or lacks some of its iterations.

    `verify` raises it, also for a copy that is not complete, and so does `convert` when it reads a
    file back. `audit` raises it for a copy that fails its checksums. It is a `ValueError`.

    Parameters
    ----------
    message : str
        Where the copy differs.

    Attributes
    ----------
    report : Report, Audit or None
        All that `verify` or `audit` found. None if the error comes from elsewhere.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> import os
    >>> source = "sample_data/ring_bp5_group/monitor.bp"
    >>> report = ops.convert(source, "with_a_gap/m_%T.h5", every=10)
    >>> os.remove("with_a_gap/m_1.h5")
    >>> try:
    ...     ops.verify(source, "with_a_gap/m_%T.h5")
    ... except ops.VerificationError as error:
    ...     print(error.report.missing)
    [1]
    """

    report: object = None


class TooLargeError(Error, MemoryError):
    """The result would not fit in memory."""


class EncodingGuardError(Error, RuntimeError):
    """One more step would take a BP5 group-based series past its limit.

    A series from `create` or `guard` raises it before any of that step is written, so the earlier
    steps stay readable. It is a `RuntimeError`.

    Parameters
    ----------
    message : str
        The size of the metadata so far, how it would grow, and the ways out.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> try:
    ...     ops.create("refused.bp5", encoding="group", max_steps=0)
    ... except ops.EncodingGuardError as error:
    ...     print("guard:", error)
    guard: ...refused.bp5: step 1 is refused, because max_steps=0 rules out BP5 ...
    """


class ReplacedError(Error, RuntimeError):
    """The files of an open series were wiped or written again, most often by a new run.

    A series is the run that was opened, and never gives the values of another. Open the path again
    to read what is there now. It is a `RuntimeError`.

    Parameters
    ----------
    message : str
        The path of the series, and the remedy.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> import shutil
    >>> path = shutil.copytree("sample_data/ring_bp5_group/monitor.bp", "rerun.bp")
    >>> series = ops.open(path)
    >>> shutil.rmtree(path)
    >>> path = shutil.copytree("sample_data/ring_beam_lost/monitor.bp5", path)  # another run
    >>> try:
    ...     series.at(0).particles["beam"]["position/x"].read()
    ... except ops.ReplacedError as error:
    ...     print("replaced:", error)
    replaced: ...rerun.bp was wiped or written again since it was opened...
    """


class WorkerError(Error, RuntimeError):
    """A worker process died or cannot be reached."""


class ProblemWarning(UserWarning):
    """Part of a series was skipped or repaired. `Series.problems` has the details.

    You get one warning for a series. If it was about something harmless, such as a repair, and we
    later find that data is missing, you get a second one. It is a `UserWarning`.

    Parameters
    ----------
    message : str
        The series, and what was found in it.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> import os, shutil, warnings
    >>> path = shutil.copytree("sample_data/ring_bp5_group/monitor.bp", "cut_short.bp")
    >>> os.truncate("cut_short.bp/data.0", 100_000)
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", ops.ProblemWarning)
    ...     series = ops.open(path)
    >>> caught[0].category.__name__
    'ProblemWarning'
    >>> series.problems[0].kind
    'unreadable'
    """


# What makes one part of a series unreadable, so that it is named and the rest is still read.
# AccessError and ReplacedError say nothing about that part, and must always reach the caller.
UNREADABLE = (DamagedError, UnsupportedError, MissingPackageError, TooLargeError)


def add_to_message(error: BaseException, sentence: str) -> None:
    """An error of ours shows it in its text, and any other as a note."""
    if isinstance(error, Error):
        error.args = (f"{error.args[0]} {sentence}", *error.args[1:])
    else:
        error.add_note(sentence)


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
