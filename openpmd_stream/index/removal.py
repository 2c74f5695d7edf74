"""Decide whether what lies at a copy's destination may be removed.

A name proves little: "monitor_2.bp" matches "monitor_%06T.bp", and may be the only output of a
second monitor. So each match is opened, and must show that it is a member of that series.
"""

import os
import re

from ..errors import UNREADABLE, DestinationError, UnsupportedError
from ..sources.files import File
from ..sources.paths import is_folder, is_regular, names_in
from ..storage.base import Store
from ..storage.detect import open_store, release
from ..storage.formats import TEXT_SUFFIXES
from .pattern import Pattern
from .store_index import StoreIndex

_OTHER_ENCODINGS = {"groupBased": "group-based", "variableBased": "variable-based"}
BP_FILE = re.compile(r"md\.idx|(md|mmd|data)\.\d+|profiling\.json|\.bpversion")
# An iteration's group, as BP ("/data/7/") and TOML ("[data.7.") spell it.
_ITERATION_GROUP = re.compile(rb"[/\[]data[/.](\d{1,20})[/.\]]")
_BYTES_SEARCHED = 1 << 20


def removable_members(pattern: Pattern) -> list[str]:
    """The paths of all files and folders that match `pattern`, with any padding.

    Raises DestinationError unless each of them is a member of that file-based series. One that
    is unfinished or unreadable counts as a member if it has the very name that the pattern
    writes, and nothing in it points to another series. Nothing is changed on disk.
    """
    existing = pattern.existing()
    for name, number in existing.items():
        require_member(pattern, name, number)
    return [os.path.join(pattern.folder, name) for name in existing]


def require_member(pattern: Pattern, name: str, number: int) -> None:
    """The same check for one match."""
    path = os.path.join(pattern.folder, name)
    try:
        _require_member(pattern, path, number)
    except _NoMember as cause:
        raise DestinationError(
            f"{path} matches {pattern.name}, but {cause}, so nothing is removed or written. "
            f"Choose another name or folder, or move {name} away."
        ) from None
    finally:
        release(path)


def require_series(path: str) -> None:
    """Raise unless `path` is one openPMD series, or what is left of one."""
    try:
        if is_folder(path):
            _files_with_names(path)
        StoreIndex(open_store(path), may_grow=False)
    except (_NoMember, UnsupportedError):
        raise DestinationError(
            f"{path} is in the way, and is no openPMD series, so nothing is removed or written. "
            "Choose another name, or move it away."
        ) from None
    except UNREADABLE:
        pass
    finally:
        release(path)


class _NoMember(Exception):
    """Its text says why, and completes "<path> matches <pattern>, but ..."."""


def _require_member(pattern: Pattern, path: str, number: int) -> None:
    if _is_whole_member(path, number):
        return
    _search_remains(path, number)
    own_name = pattern.member_name(number)
    if os.path.basename(path) != own_name:
        raise _NoMember(f"it is unfinished or unreadable, and the pattern would write {own_name}")


def _is_whole_member(path: str, number: int) -> bool:
    """False if too little of it can be read. Raises _NoMember if it is something else."""
    try:
        store = open_store(path)
    except UNREADABLE as error:
        # Rubbish under a binary format's name is a damaged member. Text may be someone's settings.
        may_be_rubbish = is_folder(path) or (is_regular(path) and not path.endswith(TEXT_SUFFIXES))
        if isinstance(error, UnsupportedError) and not may_be_rubbish:
            raise _NoMember("it is no openPMD series") from None
        return False

    file_based = _says_file_based(store)
    if not file_based and len(store) > 1:
        raise _NoMember(f"it has {len(store)} steps, and no sign of being file-based")
    try:
        index = StoreIndex(store, may_grow=False)
    except UNREADABLE:
        return False

    problems = index.problems()
    # An iteration that the writer never finished is listed only among the problems.
    held = set(index.numbers).union(*(problem.iterations for problem in problems))
    others = held - {number}
    if others:
        raise _NoMember(f"it holds iteration {min(others)}, and its name says {number}")
    has_losses = any(problem.kind in ("unreadable", "unfinished") for problem in problems)
    return file_based and number in held and not has_losses


def _says_file_based(store: Store) -> bool:
    """False if the root is unreadable. One step is read, so a long series is refused quickly."""
    if not len(store):
        return False
    try:
        root = store.step(0).attributes("")
        is_openpmd = "openPMD" in root
        encoding = root.get("iterationEncoding")
    except UNREADABLE:
        return False
    if not root and not store.writer_closed:
        return False  # the writer may not have got as far as the root attributes
    if not is_openpmd:
        raise _NoMember("it is no openPMD series")
    if isinstance(encoding, list) and len(encoding) == 1:
        encoding = encoding[0]
    encoding = str(encoding).strip()
    if encoding in _OTHER_ENCODINGS:
        raise _NoMember(f"it is a {_OTHER_ENCODINGS[encoding]} series of its own")
    if encoding != "fileBased":
        raise _NoMember("it does not say that it is file-based")
    return True


def _search_remains(path: str, number: int) -> None:
    """Look for signs of another series. Names survive as plain text when an index does not."""
    heads = [_head(file) for file in _files_with_names(path)]
    for head in heads:
        for stored, spoken in _OTHER_ENCODINGS.items():
            if stored.encode() in head:
                raise _NoMember(f"it is what is left of a {spoken} series")
        others = {int(digits) for digits in _ITERATION_GROUP.findall(head)} - {number}
        if others:
            raise _NoMember(
                f"it has remains of iteration {min(others)}, and its name says {number}"
            )


def _files_with_names(path: str) -> list[str]:
    if not is_folder(path):
        return [path] if is_regular(path) else []
    entries = names_in(path)
    if not all(BP_FILE.fullmatch(entry) for entry in entries):
        raise _NoMember("it is a folder with files that belong to no BP series")
    # BP4 repeats its metadata in the data file.
    files = [os.path.join(path, name) for name in ("md.0", "mmd.0", "data.0")]
    return [file for file in files if is_regular(file)]


def _head(path: str) -> bytes:
    file = File(path)
    return file.read(0, min(file.size(), _BYTES_SEARCHED))
