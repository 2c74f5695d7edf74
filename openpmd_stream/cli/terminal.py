"""Standard output and error, Ctrl-C and SIGTERM: none may be lost, or change a command's result.

A reader may leave (`| head`, a `tee` that died), a log's disk may fill up, and a descriptor may be
closed from the start. What is written from then on is discarded, and the cause is kept.

Python raises KeyboardInterrupt wherever the program happens to be. In a finaliser it is dropped,
and a library may turn it into another error. So we also note the signal, and raise again on a timer
until the command has ended. A scheduler sends SIGTERM before the wall-time limit, so that ends a
job as Ctrl-C does.
"""

import io
import os
import select
import signal
import sys
from dataclasses import dataclass
from importlib.machinery import ExtensionFileLoader
from types import FrameType
from typing import Any, TextIO

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_failures: dict[int, OSError] = {}


_SECONDS_BETWEEN_TRIES = 0.005
_HAS_TIMER = hasattr(signal, "setitimer")  # Windows has none, and relies on `check`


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


@dataclass
class _State:
    # The process that runs the command. Forked workers inherit the handlers for a moment.
    process: int | None = None
    received: signal.Signals | None = None
    raising: bool = False
    advice: str = "The command did not finish; run it again."


_state = _State()


def listen() -> None:
    """Take over both signals for the time of a command."""
    _state.process, _state.raising = os.getpid(), True
    sys.unraisablehook = _report_unless_interrupt
    if _HAS_TIMER:
        signal.signal(signal.SIGALRM, _on_timer)
    signal.signal(signal.SIGTERM, _on_signal)
    # A shell shields its background jobs from Ctrl-C, and that must stay so.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _on_signal)


def stop_raising() -> None:
    """The command has ended. From now on a signal is only noted."""
    _state.raising = False
    _set_timer(0)


def check() -> None:
    """Raise if a signal has come. Call it before anything that claims a result."""
    if _state.raising and _state.received is not None:
        raise KeyboardInterrupt


def received() -> signal.Signals | None:
    return _state.received


def accept_ctrl_c() -> bool:
    """For a command whose normal end is Ctrl-C: forget it, and return whether there was one."""
    if _state.received != signal.SIGINT:
        return False
    _state.received = None
    _set_timer(0)
    return True


def advise(advice: str) -> None:
    """Set what the last line tells the user to do, should the command be interrupted."""
    _state.advice = advice


def message() -> str:
    return f"Interrupted. {_state.advice}"


def _on_signal(number: int, frame: FrameType | None) -> None:
    if os.getpid() != _state.process:
        return
    is_repeated = _state.received is not None
    _state.received = signal.Signals(number)
    if not _state.raising:
        return
    _set_timer(_SECONDS_BETWEEN_TRIES)
    if is_repeated or not _must_wait(frame):
        raise KeyboardInterrupt


def _on_timer(_: int, frame: FrameType | None) -> None:
    # While an exception is handled, this is most likely the cleanup after the interrupt.
    is_cleaning_up = sys.exception() is not None
    if not is_cleaning_up and not _must_wait(frame):
        check()


def _set_timer(seconds: float) -> None:
    if _HAS_TIMER:
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)


def _must_wait(frame: FrameType | None) -> bool:
    """Whether compiled code has called us that cannot bear an exception.

    HDF5 calls our file objects, and takes an exception there for a broken file. adios2's bindings
    crash if they meet one while they are loaded, and a half-imported h5py crashes at exit.
    """
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] == "h5py":
            return True
        kind = type(frame.f_locals.get("self"))
        # A write to a stalled pipe never ends, so that one has to be broken off.
        if issubclass(kind, io.RawIOBase | ExtensionFileLoader) and kind is not ForgivingFile:
            return True
        frame = frame.f_back
    return False


def _report_unless_interrupt(unraisable: Any) -> None:
    """Python would print a traceback for an interrupt that it drops. The timer raises it again."""
    if _state.received is None:
        sys.__unraisablehook__(unraisable)
