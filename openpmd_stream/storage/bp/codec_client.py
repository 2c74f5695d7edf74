"""Hand a compressed block to `codec_server`, so that a codec that crashes takes only itself."""

import functools
import os
import struct
import subprocess
import sys
import threading
import weakref

import numpy as np

from ...errors import DamagedError, MissingPackageError, WriteError
from .. import limits

_SECONDS, _SLOWEST_BYTES_PER_SECOND = 30, 1_000_000
# Both by the process, since a forked child inherits its parent's.
_servers: dict[int, "_Server"] = {}
_turns: "dict[int, threading.Lock]" = {}
# -P keeps this folder, with its array.py, off the server's import path.
_COMMAND = [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "codec_server.py")]


def _environment() -> dict[str, str]:
    """Without the variables that would change how openpmd-api writes or reads the carrier."""
    return {name: value for name, value in os.environ.items() if not name.startswith("OPENPMD")}


@functools.cache
def has_operator(name: str) -> bool:
    """Whether openpmd-api can pack bytes with it. It warns if not, hence another process."""
    try:
        answer = subprocess.run(
            [*_COMMAND, name], env=_environment(), capture_output=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        cause = f"no answer came within {_SECONDS} s"
    else:
        if answer.returncode == 0:
            return answer.stdout == b"yes"
        cause = answer.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise WriteError(
        f"A trial with {sys.executable} could not tell whether openpmd-api has {name}: {cause}. "
        "Check that openpmd-api is installed, and that TMPDIR is a folder that you can write to. "
        "Then run again with --resume (resume=True)."
    )


class _Server:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            _COMMAND,
            env=_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.stop = weakref.finalize(self, _stop, self.process, os.getpid())

    def exchange(self, stored: memoryview, out: np.ndarray) -> str | None:
        """Fill `out`, or return why not."""
        requests, replies = self.process.stdin, self.process.stdout
        assert requests is not None and replies is not None
        patience = _SECONDS + out.nbytes / _SLOWEST_BYTES_PER_SECOND
        watchdog = threading.Timer(patience, self.process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            requests.write(struct.pack("<QQ", len(stored), out.nbytes))
            requests.write(stored)
            requests.flush()
            (message_bytes,) = struct.unpack("<Q", replies.read(8))
            if message_bytes:
                return replies.read(message_bytes).decode(errors="replace")
            if replies.readinto(out.data) == out.nbytes:  # type: ignore[attr-defined]
                return None
        except (OSError, struct.error):
            pass
        finally:
            watchdog.cancel()
        return "the codec crashed"


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()


def decompress_elsewhere(label: str, operator: str, stored: memoryview, size: int) -> np.ndarray:
    out = limits.allocate([size], np.dtype(np.uint8), label)
    process = os.getpid()
    with _turns.setdefault(process, threading.Lock()):
        # Only now, since the thread before may have had to stop the server.
        server = _servers.get(process) or _servers.setdefault(process, _Server())
        failure: str | None = "interrupted"
        try:
            failure = server.exchange(stored, out)
        finally:
            if failure is not None:  # the pipes may be out of step
                del _servers[process]
                server.stop()
    if failure is None:
        return out
    if "compile" in failure or "support" in failure:
        raise MissingPackageError(
            f"{label} is compressed with {operator}, which the installed openpmd-api lacks. "
            f"Install one whose ADIOS2 has {operator}, for instance `conda install -c conda-forge "
            "openpmd-api`, or build it with Spack."
        )
    raise DamagedError(
        f"{label} has a {operator} block that cannot be unpacked: {failure}. "
        "Restore a backup into another folder."
    )
