"""Which run the bytes at a path belong to.

A rerun may move the old files aside, or empty them and write into the very files that we hold
open. So each read is followed by a look at the file's stamp. While that is unchanged, so are the
bytes. Once it has changed, a witness must show that the run has only added to its output.
"""

import errno
import os
import stat
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from ..errors import AccessError, DamagedError, ReplacedError
from .paths import status_of
from .url import Status

RESTORE = "Restore a backup, or copy the series again, into another folder."


class Stamp(NamedTuple):
    """What the file system says of a file. Any write changes it."""

    size: int
    modified: int
    # Unlike `modified`, this time cannot be set back, as `cp -p` and `rsync` do.
    changed: int
    # The device and the inode. Another machine may number both differently.
    device: int
    inode: int
    # Mode, owner, group and number of links. Changing one also moves `changed`.
    ownership: tuple[int, int, int, int]

    @staticmethod
    def of(status: os.stat_result | Status) -> "Stamp":
        ownership = status.st_mode, status.st_uid, status.st_gid, status.st_nlink
        times = status.st_mtime_ns, status.st_ctime_ns
        return Stamp(status.st_size, *times, status.st_dev, status.st_ino, ownership)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.ownership[0])

    @property
    def is_regular(self) -> bool:
        return stat.S_ISREG(self.ownership[0])

    def is_other_file(self, later: "Stamp") -> bool:
        return self.device == later.device and self.inode != later.inode

    def has_same_bytes(self, later: "Stamp | None") -> bool:
        if later is None or self.is_other_file(later):
            return False
        if (self.size, self.modified) != (later.size, later.modified):
            return False
        return self.changed == later.changed or self.ownership != later.ownership


def stamp_of(path: str) -> Stamp | None:
    """None if nothing is there."""
    status = status_of(path)
    return None if status is None else Stamp.of(status)


def replaced(path: str) -> ReplacedError:
    return ReplacedError(
        f"{path} was wiped or written again since it was opened, most likely by a new run. "
        "Open it again to read what is there now."
    )


def busy(path: str) -> AccessError:
    message = f"{path} is being written to, and cannot be read at this moment. Try again."
    return AccessError(message, errno.EAGAIN, path)


def cut_short(path: str, stamp: Stamp | None) -> DamagedError:
    state = "is missing" if stamp is None else f"is cut short at {stamp.size} bytes"
    return DamagedError(f"{path} {state}. {RESTORE}")


class Witness(Protocol):
    """Samples of what a run had written, which appending leaves alone."""

    def samples_stand(self) -> bool: ...

    def may_have_been_appended_to(self) -> bool:
        """Whether the files have changed as appending changes them."""


class Identity:
    """The run that lay at `path` when it was opened. It pickles, and then holds in any process.

    `anchor` is the file that every run writes anew: the file itself, or md.0 in a BP folder.
    """

    def __init__(self, path: str, anchor: str) -> None:
        self.path, self.anchor = path, anchor
        # Caches go by this, so that no two openings share an entry.
        self.token = os.urandom(8)
        # Counts the appends that were noticed, after which what is cached may be out of date.
        self.appends = 0
        self.witness: Witness | None = None
        # Opening makes many small reads, so it is checked once, by `seal`.
        self.sealed = False
        self._opened_at = time.time_ns()
        self._linked: dict[str, Stamp] = {}
        self._stamps: dict[str, Stamp] = {}
        # Of the anchor, from before anything was read.
        self.first_stamp: Stamp | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Copies, since other threads may add to them meanwhile.
        return self.__dict__ | {"_stamps": dict(self._stamps), "_linked": dict(self._linked)}

    def seal(self, stamps: Mapping[str, Stamp | None] | None = None) -> None:
        """Check all that has been read so far, and from now on each read.

        `stamps` are fresh ones, for the paths that need not be looked up again.
        """
        self.sealed, stamps = True, stamps or {}
        for path in list(self._stamps):
            self.check(path, stamps[path] if path in stamps else stamp_of(path))

    def known_stamp(self, path: str) -> Stamp | None:
        """None if nothing has been read from `path`."""
        return self._stamps.get(path)

    def require_current(self) -> None:
        """Raise unless the path still leads to this run."""
        self.check(self.anchor, stamp_of(self.anchor))

    def check(self, path: str, now: Stamp | None) -> None:
        """Raise unless what was read from `path`, before `now` was taken, is this run's."""
        known = self._stamps.get(path)
        if known is None:
            if self.sealed and path != self.anchor:
                self.require_current()
            if now is not None:
                self._stamps[path] = now
                if path == self.anchor:
                    self.first_stamp = now
        elif self.sealed and not known.has_same_bytes(now):
            has_lost_bytes = now is None or now.size < known.size
            if has_lost_bytes and self._only_lost_bytes(path):
                raise cut_short(path, now)
            self.require_appended()
        elif self.sealed and now is not None and now.changed != known.changed:
            # New permissions or links explain that, but could also hide a rewrite.
            if self.witness is not None and not self.witness.samples_stand():
                raise replaced(self.path)
            self._stamps[path] = now

    def _only_lost_bytes(self, path: str) -> bool:
        """A data file that shrinks while the rest stays as it was is damaged, not replaced."""
        anchor = self._stamps.get(self.anchor)
        if anchor is None or path == self.anchor:
            return False
        return anchor.has_same_bytes(stamp_of(self.anchor))

    def require_appended(self) -> None:
        """The files have changed. Raise unless this run has added to them."""
        anchor, witness = stamp_of(self.anchor), self.witness
        if anchor is None or witness is None:
            raise replaced(self.path)
        if not (witness.may_have_been_appended_to() and witness.samples_stand()):
            raise replaced(self.path)
        self._stamps = {self.anchor: anchor}
        self.appends += 1

    def check_linked(self, path: str) -> None:
        """Raise if a file that the series links to was written after the series was opened."""
        now = stamp_of(path)
        if now is None:
            raise replaced(path)
        # Only reading shows a link, so a file seen for the first time is judged by its age.
        if path not in self._linked and now.changed <= self._opened_at:
            self._linked[path] = now
        if path not in self._linked or not self._linked[path].has_same_bytes(now):
            raise replaced(path)
