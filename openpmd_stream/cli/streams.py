"""Standard output and error that never raise, so that losing them cannot change a command's result.

A reader may leave (`| head`, a `tee` that died), a log's disk may fill up, and a descriptor may be
closed from the start. What is written from then on is discarded, and the cause is kept.
"""

import io
import os
import select
import sys
from typing import Any, TextIO

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_failures: dict[int, OSError] = {}


class ForgivingFile(io.FileIO):
    """Notes the first write that fails, and discards it and all later ones."""

    def write(self, data: Any) -> int:
        if self.fileno() not in _failures:
            try:
                return super().write(data)
            except OSError as error:
                _failures[self.fileno()] = error
        return memoryview(data).nbytes


def protect() -> None:
    """Replace `sys.stdout` and `sys.stderr`. Call it before any file is opened."""
    for descriptor in _STDIN, _STDOUT, _STDERR:
        try:
            os.fstat(descriptor)
        except OSError:
            # The next file to be opened would get this number, and with it the libraries' messages.
            _point_at_nothing(descriptor)
    sys.stdout = _forgiving(_STDOUT, sys.stdout)
    sys.stderr = _forgiving(_STDERR, sys.stderr)


def _forgiving(descriptor: int, original: TextIO | None) -> TextIO:
    if original is not None and os.name == "nt" and original.isatty():
        return original  # a Windows console does not take bytes as a file does
    return io.TextIOWrapper(
        io.BufferedWriter(ForgivingFile(descriptor, "w", closefd=False)),
        encoding=original.encoding if original else "utf-8",
        errors="backslashreplace",
        line_buffering=descriptor == _STDERR or os.isatty(descriptor),
    )


def _point_at_nothing(descriptor: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    if nothing == descriptor:
        os.set_inheritable(descriptor, True)
    else:
        os.dup2(nothing, descriptor)
        os.close(nothing)


def silence_stderr() -> None:
    """Discard whatever this process writes to stderr from now on, also from C and C++."""
    sys.stderr.flush()
    _point_at_nothing(_STDERR)


def discard_stdout() -> None:
    """Drop what is still buffered, so that a reader who has stalled cannot hold up the exit."""
    _point_at_nothing(_STDOUT)


def stdout_failure() -> OSError | None:
    """Why some output was discarded, if any was."""
    sys.stdout.flush()
    return _failures.get(_STDOUT)


def undelivered() -> OSError | None:
    """The same, but a reader that left early has what it wanted, so that is no failure."""
    failure = stdout_failure()
    return None if isinstance(failure, BrokenPipeError) else failure


def reader_has_left() -> bool:
    """Whether stdout is a pipe that nobody reads any more. This needs no write to find out."""
    if not hasattr(select, "poll"):  # Windows
        return False
    poller = select.poll()
    poller.register(_STDOUT, select.POLLERR | select.POLLHUP)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))
