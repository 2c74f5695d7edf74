"""Which run the bytes at a path belong to.

A rerun may move the old files aside, or empty them and write into the very files that we hold
open. So each read is followed by a look at the file's stat. While that is unchanged, so are the
bytes. Once it has changed, a fingerprint must show that the run has only added to its output.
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


class FileStat(NamedTuple):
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
    def of(status: os.stat_result | Status) -> "FileStat":
        ownership = status.st_mode, status.st_uid, status.st_gid, status.st_nlink
        fields = (
            status.st_size,
            status.st_mtime_ns,
            status.st_ctime_ns,
            status.st_dev,
            status.st_ino,
            ownership,
        )
        return tuple.__new__(FileStat, fields)  # a third of the time that the usual way takes

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.ownership[0])

    @property
    def is_regular(self) -> bool:
        return stat.S_ISREG(self.ownership[0])

    def is_other_file(self, later: "FileStat") -> bool:
        return self.device == later.device and self.inode != later.inode

    def has_same_bytes(self, later: "FileStat | None") -> bool:
        if later is None or self.is_other_file(later):
            return False
        if (self.size, self.modified) != (later.size, later.modified):
            return False
        return self.changed == later.changed or self.ownership != later.ownership


def stat_of(path: str) -> FileStat | None:
    """None if nothing is there."""
    status = status_of(path)
    return None if status is None else FileStat.of(status)


def replaced(path: str) -> ReplacedError:
    return ReplacedError(
        f"{path} was wiped or written again since it was opened, most likely by a new run. "
        "Open it again to read what is there now."
    )


def busy(path: str) -> AccessError:
    message = f"{path} is being written to, and cannot be read at this moment. Try again."
    return AccessError(message, errno.EAGAIN, path)


def cut_short(path: str, stat: FileStat | None) -> DamagedError:
    state = "is missing" if stat is None else f"is cut short at {stat.size} bytes"
    return DamagedError(f"{path} {state}. {RESTORE}")


class Fingerprint(Protocol):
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
        self.fingerprint: Fingerprint | None = None
        # Opening makes many small reads, so it is checked once, by `seal`.
        self.sealed = False
        # Until then, how often a look has shown something that no earlier one had.
        self.news = 0
        self._opened_at = time.time_ns()
        self._linked: dict[str, FileStat] = {}
        self._stats: dict[str, FileStat] = {}
        # Of the anchor, from before anything was read.
        self.first_stat: FileStat | None = None

    @staticmethod
    def of_finished(path: str, anchor: str, stats: dict[str, FileStat]) -> "Identity":
        """Sealed, for files that were read as they are in `stats`, and are not to change."""
        identity = Identity(path, anchor)
        identity.sealed, identity.first_stat, identity._stats = True, stats[anchor], stats
        return identity

    def __getstate__(self) -> dict[str, Any]:
        # Copies, since other threads may add to them meanwhile.
        return self.__dict__ | {"_stats": dict(self._stats), "_linked": dict(self._linked)}

    def seal(self, stats: Mapping[str, FileStat | None] | None = None) -> None:
        """Check all that has been read so far, and from now on each read.

        `stats` are fresh ones, for the paths that need not be looked up again.
        """
        self.sealed, stats = True, stats or {}
        for path in list(self._stats):
            self.check(path, stats[path] if path in stats else stat_of(path))

    def known_stat(self, path: str) -> FileStat | None:
        """None if nothing has been read from `path`."""
        return self._stats.get(path)

    def require_current(self) -> None:
        """Raise unless the path still leads to this run."""
        self.check(self.anchor, stat_of(self.anchor))

    def check(self, path: str, now: FileStat | None) -> None:
        """Raise unless what was read from `path`, before `now` was taken, is this run's."""
        known = self._stats.get(path)
        if known is None:
            if self.sealed and path != self.anchor:
                self.require_current()
            if now is not None:
                self._stats[path] = now
                if path == self.anchor:
                    self.first_stat = now
        elif self.sealed and not known.has_same_bytes(now):
            has_lost_bytes = now is None or now.size < known.size
            if has_lost_bytes and self._only_lost_bytes(path):
                raise cut_short(path, now)
            self.require_appended(path)
        elif self.sealed and now is not None and now.changed != known.changed:
            # New permissions or links explain that, but could also hide a rewrite.
            if self.fingerprint is not None and not self.fingerprint.samples_stand():
                raise replaced(self.path)
            self._stats[path] = now

    def _only_lost_bytes(self, path: str) -> bool:
        """A data file that shrinks while the rest stays as it was is damaged, not replaced."""
        anchor = self._stats.get(self.anchor)
        if anchor is None or path == self.anchor:
            return False
        return anchor.has_same_bytes(stat_of(self.anchor))

    def require_appended(self, changed: str | None = None) -> None:
        """The files, or the one named, have changed. Raise unless this run has added to them."""
        anchor, fingerprint = stat_of(self.anchor), self.fingerprint
        if anchor is None or fingerprint is None:
            raise replaced(self.path)
        if not (fingerprint.may_have_been_appended_to() and fingerprint.samples_stand()):
            raise replaced(self.path)
        if changed == self.anchor and anchor.has_same_bytes(self._stats.get(changed)):
            return  # another thread has counted this append, and readers give up after two
        self.appends += 1
        self._stats = {self.anchor: anchor}

    def check_linked(self, path: str) -> None:
        """Raise if a file that the series links to was written after the series was opened."""
        now = stat_of(path)
        if now is None:
            raise replaced(path)
        # Only reading shows a link, so a file seen for the first time is judged by its age.
        if path not in self._linked and now.changed <= self._opened_at:
            self._linked[path] = now
        if path not in self._linked or not self._linked[path].has_same_bytes(now):
            raise replaced(path)
