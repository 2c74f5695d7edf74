"""The files of the index cache. Whatever goes wrong with them, a series is just scanned again.

An entry is a NumPy .npz archive, whose checksums show any damage. Its member "facts" is JSON.
docs/slow-storage.md describes the format.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..sources.paths import real_path
from ..sources.spelling import folded, may_start_with

VARIABLE = "OPENPMD_STREAM_CACHE"
VERSION = 1
MOST_BYTES = 256 << 20
MOST_ENTRIES = 1000
_LARGEST_ENTRY_BYTES = 128 << 20
# Nothing else in the folder is ever removed. The second form is an entry that is being written.
_OUR_NAME = re.compile(r"[0-9a-f]{32}\.index(\.[0-9a-f]{8}\.tmp)?")

Entry = tuple[dict[str, Any], dict[str, np.ndarray]]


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
