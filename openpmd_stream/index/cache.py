"""The index cache: what a slow scan has found in its usual steps, kept for the next process.

It does not hold what the scan concluded. So the scan's rules exist only once, and a growing series
needs no code of its own.

An entry is a NumPy .npz archive, whose checksums show any damage. Its member "facts" is JSON.
docs/cluster.md describes the format.
"""

import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UNREADABLE
from ..sources.descriptors import folded, may_start_with
from ..sources.identity import FileStat
from ..sources.latency import LatencyMonitor
from ..sources.paths import real_path
from ..storage.base import Bookmark, Rescue, Rescued, Store, decode, encode
from .scan import RUN_START, Journal, Scan

VARIABLE = "OPENPMD_STREAM_CACHE"
VERSION = 1
MOST_BYTES = 256 << 20
MOST_ENTRIES = 1000
_LARGEST_ENTRY_BYTES = 128 << 20
# Nothing else in the folder is ever removed. The second form is an entry that is being written.
_OUR_NAME = re.compile(r"[0-9a-f]{32}\.index(\.[0-9a-f]{8}\.tmp)?")

Entry = tuple[dict[str, Any], dict[str, np.ndarray]]

# Looking into the cache takes imports, which a quick scan should not pay for.
LOOK_AFTER_SECONDS = 0.25
SAVE_AFTER_SECONDS = 0.5
# Fewer steps than this, if they were all that was new, are read again by the next process.
FEWEST_STEPS = 16
_ODD_ENTRY = (LookupError, TypeError, ValueError, OverflowError, AttributeError)


def is_off() -> bool:
    return os.environ.get(VARIABLE, "").strip().lower() == "off"


def _entry_path(series: str) -> Path | None:
    """None if the entry would lie in the series or beside it, or if there is no folder for it."""
    import hashlib

    import platformdirs

    try:
        given = os.environ.get(VARIABLE) or platformdirs.user_cache_dir("openpmd-stream")
        folder, series = real_path(os.path.expanduser(given)), real_path(series)
    except (RuntimeError, OSError):  # a batch job or a container may have no home folder
        return None
    if folder.startswith(os.path.abspath("~")):  # older versions of platformdirs give this then
        return None
    # By the spelling, which costs no request. A false alarm only means a scan.
    is_beside = folded(folder) == folded(os.path.dirname(series))
    if is_beside or may_start_with(folder + os.sep, series + os.sep):
        return None
    return Path(folder, hashlib.sha256(os.fsencode(series)).hexdigest()[:32] + ".index")


def load(series: str) -> Entry | None:
    path = _entry_path(series)
    # NumPy and zipfile raise errors of many kinds for a file that is not what they expect.
    with suppress(Exception):
        if path is not None and path.is_file():
            return _read(path)
    return None


def _read(path: Path) -> Entry | None:
    with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
        if sum(member.file_size for member in archive.zip.infolist()) > _LARGEST_ENTRY_BYTES:
            return None
        arrays = dict(archive)
    facts = json.loads(arrays.pop("facts").tobytes())
    if facts["version"] != VERSION:
        return None
    with suppress(OSError):
        os.utime(path)  # the entries that were used last are kept
    return facts, arrays


def save(series: str, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    text = json.dumps({"version": VERSION, **facts}).encode()
    members: dict[str, Any] = {"facts": np.frombuffer(text, np.uint8), **arrays}
    path = _entry_path(series)
    if path is None or sum(member.nbytes for member in members.values()) > _LARGEST_ENTRY_BYTES:
        return
    unfinished = Path(f"{path}.{os.urandom(4).hex()}.tmp")
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with open(unfinished, "xb") as file:
                np.savez(file, **members)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
        _remove_oldest(path.parent)


def _remove_oldest(folder: Path) -> None:
    entries = [(path.lstat(), path) for path in folder.iterdir() if _OUR_NAME.fullmatch(path.name)]
    entries.sort(key=lambda entry: entry[0].st_mtime_ns, reverse=True)
    total = 0
    for count, (status, path) in enumerate(entries, 1):
        total += status.st_size
        if total > MOST_BYTES or count > MOST_ENTRIES:
            path.unlink(missing_ok=True)


def rescue_of(path: str, is_following: bool, index_cache: bool) -> Rescue:
    """The result of a slow search is kept, for as long as the file stays exactly as it is."""
    is_on, started = index_cache and not is_off(), time.monotonic()

    def recall(stat: FileStat | None) -> Rescued | None:
        entry = load(path) if is_on and stat else None
        with suppress(*_ODD_ENTRY):
            if entry and stat and entry[0]["searched"] == list(stat[:5]):
                return Rescued(*entry[0]["rescued"])
        return None

    def keep(stat: FileStat | None, rescued: Rescued) -> None:
        if is_on and stat and stat.changed and time.monotonic() - started >= SAVE_AFTER_SECONDS:
            save(path, {"searched": stat[:5], "rescued": rescued}, {})

    return Rescue(is_following, recall, keep)


def is_of_use(store: Store) -> bool:
    return len(store) > FEWEST_STEPS and not is_off()


class ScanMemory:
    """It lasts for the scan that opens a series."""

    def __init__(self, store: Store, scan: Scan, latency_monitor: LatencyMonitor) -> None:
        """`latency_monitor` has watched the opening so far."""
        self._store, self._scan = store, scan
        self._started = time.monotonic()
        self._has_looked = False
        # So many steps come from the cache.
        self.recalled = 0
        self._journal = scan.journal = Journal()
        if latency_monitor.has_waited():
            self._recall()

    def replay(self, positions: range) -> int:
        """How many of these steps the scan has taken from the cache, from the first on."""
        if not self._has_looked and time.monotonic() - self._started >= LOOK_AFTER_SECONDS:
            self._recall()
        run = self._journal.run_at(positions.start, min(positions.stop, self.recalled))
        return 0 if run is None else self._scan.take_run(positions.start, run)

    def _recall(self) -> None:
        self._has_looked = True
        entry = load(self._store.path)
        if entry is None:
            return
        facts, arrays = entry
        with suppress(*_ODD_ENTRY, *UNREADABLE):
            kinds = [int(kind, 16) for kind in facts["kinds"]]
            journal = Journal.of(arrays.pop("numbers"), arrays.pop("codes"), kinds)
            names = [encode(name) for name in facts["names"]]
            bookmark = Bookmark(facts["steps"], facts["store"], arrays)
            is_usable = (
                facts["scan"] == self._scan.describe()
                and len(journal) <= bookmark.steps
                and not (facts["closed"] and self._goes_on_in_same_run(bookmark.steps))
                and self._store.accept(bookmark)
                and self._scan.adopt_names(names)
            )
            if is_usable:
                self._journal = self._scan.journal = journal
                self.recalled = len(journal)

    def _goes_on_in_same_run(self, steps: int) -> bool:
        """Only an appending run can follow a closed series. Anything else is a longer rerun."""
        if len(self._store) <= steps:
            return False
        return self._store.step(steps).attribute("", RUN_START) is None

    def finish(self, steps: int) -> None:
        """The scan has taken so many steps, and the store has been found to be still the same."""
        self._scan.journal, journal = None, self._journal
        was_slow = time.monotonic() - self._started >= SAVE_AFTER_SECONDS
        if not was_slow or len(journal) - self.recalled < FEWEST_STEPS:
            return
        bookmark = self._store.bookmark(steps)
        if bookmark is None:
            return
        facts = {
            "steps": bookmark.steps,
            "closed": self._store.writer_closed,
            "store": bookmark.facts,
            "scan": self._scan.describe(),
            "names": [decode(name) for name in self._scan.names()],
            "kinds": [f"{kind:x}" for kind in journal.kinds],
        }
        arrays: dict[str, np.ndarray] = {
            "numbers": np.frombuffer(journal.numbers, np.uint64),
            "codes": np.frombuffer(journal.codes, np.uint32),
        }
        save(self._store.path, facts, bookmark.arrays | arrays)
