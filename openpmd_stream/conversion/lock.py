"""Keep two jobs from writing the same files. The system drops the locks of a killed job."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..errors import DestinationError
from .options import Place, hidden_path

if sys.platform != "win32":
    import fcntl

# The workers of a job that was just killed take a moment to end.
_TIMEOUT_SECONDS = 2.0
_POLL_SECONDS = 0.05
# A turn that has lasted this long is that of a job which was killed.
_LONGEST_TURN_SECONDS = 30.0


@contextmanager
def claim(place: Place, shard: tuple[int, int] | None) -> Iterator[None]:
    """Hold the destination, or one shard of it. Raises OSError if its folder cannot be written.

    Where the file system has no locks, the token in the state file still stops one of two jobs.
    """
    path = hidden_path(place, "lock")
    with ExitStack() as held:
        held.enter_context(_without_empty_folders(place.folder))
        held.enter_context(_lock(path, place.path, shared=shard is not None))
        if shard is not None:
            name = "{}of{}".format(*shard)
            held.enter_context(_lock(f"{path}-{name}", f"this shard of {place.path}"))
        yield


@contextmanager
def taking_turns(path: str) -> Iterator[None]:
    """For a short change to a file that shards share.

    It makes a folder, since that is atomic also where a lock holds on one machine alone.
    """
    holder, since = None, time.monotonic()
    while True:
        with suppress(FileExistsError):
            os.mkdir(path)
            break
        with suppress(FileNotFoundError):
            changed = os.stat(path).st_ctime_ns
            if changed != holder:
                holder, since = changed, time.monotonic()
            elif time.monotonic() - since > _LONGEST_TURN_SECONDS:
                os.rmdir(path)
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            os.rmdir(path)


@contextmanager
def _without_empty_folders(path: str) -> Iterator[None]:
    """Take away the folders that are made meanwhile, if the job leaves them empty."""
    made = []
    while not os.path.lexists(path):
        made.append(path)
        path = os.path.dirname(path)
    try:
        yield
    finally:
        with suppress(OSError):
            for folder in made:
                os.rmdir(folder)


@contextmanager
def _lock(path: str, label: str, shared: bool = False) -> Iterator[None]:
    descriptor = _acquire(path, label, shared)
    try:
        yield
    finally:
        _give_up(descriptor, path)


def _give_up(descriptor: int, path: str) -> None:
    if sys.platform == "win32":
        # It removes no open file. So the file stays for as long as another shard has it.
        os.close(descriptor)
        with suppress(OSError):
            os.remove(path)
        return
    with suppress(OSError):
        if _try_lock(descriptor, shared=False):  # no other shard is left
            os.remove(path)
    with suppress(OSError):
        # Closing would leave the lock to the processes forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def _acquire(path: str, label: str, shared: bool) -> int:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        # A job that ends removes the file, and a lock on a removed file keeps nobody out.
        with suppress(FileNotFoundError):
            if _try_lock(descriptor, shared) and os.path.samestat(
                os.fstat(descriptor), os.stat(path)
            ):
                return descriptor
        os.close(descriptor)
        time.sleep(_POLL_SECONDS)
    raise DestinationError(
        f"Another job is running on {label}. Let it finish, or stop it and then use --resume "
        "(resume=True). Jobs can share a destination with --shard."
    )


def _try_lock(descriptor: int, shared: bool) -> bool:
    """False if another job holds it. True also where there are no locks."""
    if sys.platform == "win32":
        return True
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
