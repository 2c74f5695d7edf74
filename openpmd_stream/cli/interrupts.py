"""Ctrl-C and SIGTERM, made impossible to lose.

Python raises KeyboardInterrupt wherever the program happens to be. In a finaliser it is dropped,
and a library may turn it into another error. So we also note the signal, and raise again on a timer
until the command has ended. A scheduler sends SIGTERM before the wall-time limit, so that ends a
job as Ctrl-C does.
"""

import io
import os
import signal
import sys
from dataclasses import dataclass
from importlib.machinery import ExtensionFileLoader
from types import FrameType
from typing import Any

from .streams import ForgivingFile

_SECONDS_BETWEEN_TRIES = 0.005
_HAS_TIMER = hasattr(signal, "setitimer")  # Windows has none, and relies on `check`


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
