"""Our end of the relay."""

import importlib.util
import os
import pickle
import selectors
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from ...errors import (
    ArgumentError,
    DamagedError,
    MissingPackageError,
    ReplacedError,
    UnsupportedError,
)
from ..boxes import Box

# Time for the relay to tell the writer that it leaves. The writer also survives a kill.
_SECONDS_TO_LEAVE = 0.5
_LEAST_SECONDS_FOR_A_READ = 5.0
_BROKEN = (EOFError, OSError, pickle.UnpicklingError)


class Connection:
    """`timeout` is how long the writer may take to answer a read, or None."""

    def __init__(self, path: str, timeout: float | None) -> None:
        if sys.platform == "win32":  # it cannot hand the relay a socket
            raise UnsupportedError(
                f"{path} is an SST stream, which cannot be read on Windows. Read it on Linux, or "
                "let the run write files."
            )
        if importlib.util.find_spec("adios2") is None:
            raise MissingPackageError(
                f"{path} is an SST stream, which needs adios2. Install it with `pip install "
                "adios2`, or where that has no wheel, `conda install -c conda-forge adios2`."
            )
        self.path = path
        self._patience = None if timeout is None else max(timeout, _LEAST_SECONDS_FOR_A_READ)
        self._socket, other_end = socket.socketpair()
        script = os.path.join(os.path.dirname(__file__), "relay.py")
        with other_end:
            process = subprocess.Popen(
                [sys.executable, "-P", script, path, str(other_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[other_end.fileno()],
                start_new_session=True,  # Ctrl-C is for us, so that it can leave in good order
            )
        self._owner, self._replies = os.getpid(), self._socket.makefile("rb")
        self._stop = weakref.finalize(self, _stop, process, self._socket, self._owner)
        self._lock = threading.Lock()
        self._is_advancing = self._has_timed_out = False
        # Counts up whenever the arrays that were handed out stop being valid.
        self.turn = 0

    def __reduce__(self) -> NoReturn:
        raise self._not_here()

    def _not_here(self) -> ArgumentError:
        return ArgumentError(
            f"{self.path} is a stream, so its iterations cannot go to another process. Read their "
            "arrays, and send those."
        )

    def next_step(self, seconds: float) -> Any:
        """What the relay replies to "next", or None if that takes longer. Then ask again.

        It is "timeout" if we have left because a read got no answer.
        """
        with self._lock:
            try:
                if not self._is_advancing:
                    self._is_advancing, self.turn = True, self.turn + 1
                    self._socket.sendall(pickle.dumps("next"))
                if not self._has_reply(seconds):
                    return None
                self._is_advancing = False
                return pickle.load(self._replies)
            except _BROKEN:
                return "timeout" if self._has_timed_out else "disconnected"

    def _has_reply(self, seconds: float | None) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def read(self, turn: int, name: str, box: Box, fill: np.generic) -> np.ndarray:
        if os.getpid() != self._owner:
            raise self._not_here()
        with self._lock:
            if turn != self.turn:
                raise ReplacedError(
                    f"{name} of {self.path} is gone: an iteration of a stream is valid only until "
                    "the next one is asked for, or the follower is closed. Read it within the loop."
                )
            reply = self._exchange((name, list(box.offset), list(box.extent), fill))
        if isinstance(reply, np.ndarray):
            return reply
        raise DamagedError(
            f"{self.path} did not deliver its values: {reply}. Check that the simulation still "
            "runs, and that it does not compress the stream."
        )

    def _exchange(self, request: object) -> object:
        reply = None
        try:
            self._socket.sendall(pickle.dumps(request))
            if self._has_reply(self._patience):
                reply = pickle.load(self._replies)
            self._has_timed_out = reply is None
        except _BROKEN:
            return "the connection is broken"
        finally:
            if reply is None:  # a late reply would be taken for that of the next request
                self._stop()
        return f"no answer came for {self._patience:g} s" if reply is None else reply

    def close(self) -> None:
        self.turn += 1
        self._stop()


def _stop(process: "subprocess.Popen[bytes]", our_end: socket.socket, owner: int) -> None:
    if os.getpid() != owner:
        return
    our_end.shutdown(socket.SHUT_RDWR)  # unlike closing, this also holds after a fork
    our_end.close()
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_LEAVE)
    finally:
        process.kill()
        process.wait()
