"""From what a user typed to a series: a file, a pattern, a folder or a .pmd file."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ..errors import (
    UNREADABLE,
    AccessError,
    ArgumentError,
    DamagedError,
    NotFoundError,
    UnsupportedError,
    nearest,
)
from ..sources.folders import source_at
from ..sources.paths import (
    exists,
    is_folder,
    is_link,
    is_regular,
    join,
    may_look_into,
    names_in,
    parent,
    split,
)
from ..sources.remote import addresses
from ..sources.url import Url
from ..storage.detect import BP_HINTS, is_bp_folder, open_store
from ..storage.formats import BINARY_SUFFIXES, FOLDER_SUFFIXES, TEXT_SUFFIXES, is_stream
from ..text import decode_text
from .base import SeriesIndex
from .cache import rescue_of
from .file_index import FileIndex
from .pattern import Pattern
from .store_index import StoreIndex

_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)", re.ASCII)
_MOST_FOLDERS_SEARCHED = 200
_ANY_SUFFIX = ".%E"

PathLike = str | os.PathLike[str]


def absolute(path: PathLike, storage_options: Mapping[str, Any] | None = None) -> str:
    """The one spelling that the other layers get. It is a `Url` unless the system can open it."""
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise ArgumentError("storage_options is a dict of the options that fsspec takes.")
    if isinstance(path, Url):
        if storage_options:
            raise ArgumentError(f"{path} is the path of an open series, and has its options.")
        return path
    if not isinstance(path, str | os.PathLike):
        shown = type(path).__name__  # its repr may hold a password
        raise ArgumentError(f"Give the path of a series as a str or Path, not {shown}.")
    text = os.fsdecode(path)
    if addresses.is_url(text):
        return addresses.parse(text, storage_options or {}, BP_HINTS)
    if storage_options:
        raise ArgumentError(f"storage_options are for URLs, and {text} is none. Leave them out.")
    if not text or "\0" in text:
        raise NotFoundError(f"{text!r} is not a path. Give the path of a series.")
    text = os.path.expanduser(text)
    # After a symbolic link, ".." cannot be dropped by its spelling alone.
    full = os.path.realpath(text) if ".." in text.split(os.sep) else os.path.abspath(text)
    return addresses.into_archive(full)


def open_index(
    given: PathLike,
    for_files: type[FileIndex] = FileIndex,
    index_cache: bool = True,
    is_following: bool = False,
    may_search: bool = True,
) -> SeriesIndex:
    """A follower looks at all data files at once, since a running writer's may lag behind.

    Unless it `may_search`, an HDF5 file whose own tables do not serve raises.
    """
    path = resolve(absolute(given))
    if is_stream(path):
        raise UnsupportedError(
            f"{path} names an SST stream, whose iterations pass by once. Read it with ops.follow, "
            "`openpmd-stream watch` or `openpmd-stream convert --follow`."
        )
    pattern = Pattern.parse(path)
    if pattern is not None and not (exists(path) or is_link(path)):
        if isinstance(path, Url) and not names_in(pattern.folder):
            raise NotFoundError(f"No file matches {path}. {_suggestions(path)}")
        files = for_files(pattern)
        if not files.numbers:
            raise NotFoundError(f"No file matches {path}. {_suggestions(path)}")
        return files
    if not exists(path):
        raise NotFoundError(f"{path} does not exist. {_suggestions(path)}")
    store = open_store(
        path, None, rescue_of(path, is_following, index_cache) if may_search else None
    )
    index = StoreIndex(store, index_cache=index_cache, thorough=is_following)
    if not any(index.fault(number) is None for number in index.numbers):
        for problem in index.problems():
            if problem.kind == "unreadable":
                raise DamagedError(f"No iteration of {path} can be read: {problem.message}")
    return index


def resolve(path: str) -> str:
    """The series that a folder holds, a .pmd file names or %E stands for. Other paths stay."""
    if path.lower().endswith(".pmd") and is_regular(path):
        return _with_suffix(_named_in(path))
    path = _with_suffix(path)
    if not is_folder(path) or path.endswith(FOLDER_SUFFIXES) or is_bp_folder(path):
        return path
    found = series_in(path)
    if len(found) == 1:
        return found[0]
    if found:
        raise ArgumentError(f"{path} holds {len(found)} series. Choose one:{_lines(found)}")
    below = _series_nearby(path, depth=3)
    hint = f"These lie below it:{_lines(below)}" if below else "Give the path of a series."
    raise NotFoundError(f"{path} holds no openPMD series. {hint}")


def _with_suffix(path: str) -> str:
    """As in openpmd-api, a name may end in ".%E", for the suffix of the files that are there."""
    if not path.endswith(_ANY_SUFFIX) or exists(path):
        return path
    folder, name = split(path)
    stem, names = name.removesuffix(_ANY_SUFFIX), names_in(folder)
    found = []
    for suffix in (*BINARY_SUFFIXES, *TEXT_SUFFIXES):
        candidate = join(folder, stem + suffix)
        pattern = Pattern.parse(candidate)
        matches = (
            one
            for one in names
            if one == stem + suffix or (pattern and pattern.number_in(one) is not None)
        )
        first = next(matches, None)
        # An input deck may well be JSON or TOML, and have the name of its run.
        if first and (suffix in BINARY_SUFFIXES or _is_series(join(folder, first))):
            found.append(candidate)
    if len(found) > 1:
        raise ArgumentError(f"{path} matches {len(found)} series. Choose one:{_lines(found)}")
    return found[0] if found else path


def _named_in(path: str) -> str:
    text = decode_text(source_at(path).read_start(8192), errors="replace")
    lines = [line.strip() for line in text.splitlines()]
    names = [line for line in lines if line and not line.startswith("#")]
    if len(names) != 1 or "\0" in names[0]:
        raise ArgumentError(
            f"{path} should hold one line, the name of a series, and holds {len(names)}. "
            "Give the path of the series instead."
        )
    if "://" in names[0]:  # it is not repeated, since it may hold a password
        raise ArgumentError(
            f"{path} names a URL, and not a series beside it. Give that URL itself."
        )
    named = join(parent(path), names[0])
    return named if isinstance(named, Url) else os.path.normpath(named)


def is_run_folder(path: str) -> bool:
    """Whether it is a folder with series in it, as opposed to a series itself."""
    return is_folder(path) and bool(series_in(path))


def series_in(folder: str) -> list[str]:
    """The series directly in `folder`, file-based ones as patterns."""
    groups: dict[tuple[str, str], list[tuple[str, str]]] = {}
    found = []
    for name in _names(folder):
        stem, suffix = os.path.splitext(name)
        path = join(folder, name)
        is_text_series = suffix in TEXT_SUFFIXES and _is_series(path)
        if suffix not in BINARY_SUFFIXES and not is_text_series:
            continue
        match = _NUMBERED.fullmatch(stem)
        if match:
            before, digits, after = match.groups()
            groups.setdefault((before, after + suffix), []).append((digits, path))
        else:
            found.append(path)
    for (prefix, suffix), members in groups.items():
        if not _is_member(members[0][1]):
            found += [path for _, path in members]
            continue
        padded = {len(digits) for digits, _ in members if digits[0] == "0" and len(digits) > 1}
        shortest = min(len(digits) for digits, _ in members)
        padding = shortest if padded == {shortest} else 0
        found.append(Pattern(folder, prefix, padding, suffix).path)
    return sorted(found)


def find(folder: PathLike) -> list[str]:
    """List every series at or below a folder.

    The search passes over hidden names and folders that you may not read, and does not descend
    into links to folders.

    Parameters
    ----------
    folder : str or path-like
        Where to begin.

    Returns
    -------
    list of str
        Absolute paths that `open` takes. A file-based series appears once, as a pattern such as
        "monitor_%T.h5".

    Raises
    ------
    FileNotFoundError
        If `folder` is not a folder.
    AccessError
        If the file system fails.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> ops.find("sample_data/ring_bp5_group")
    ['.../ring_bp5_group/monitor.bp', '.../ring_bp5_group/particles_lost.bp']
    """
    top = absolute(folder)
    if not is_folder(top):
        raise NotFoundError(f"{top} is not a folder. {_suggestions(top)}")
    found = []
    waiting = [top]
    while waiting:
        above = waiting.pop()
        found += series_in(above)
        below = _folders_in(above)
        waiting += [path for path in reversed(below) if not is_link(path)]
    return found


def _series_nearby(folder: str, depth: int) -> list[str]:
    found: list[str] = []
    level = [folder]
    for _ in range(depth):
        level = [path for above in level for path in _folders_in(above)]
        level = level[:_MOST_FOLDERS_SEARCHED]
        found += [path for above in level for path in series_in(above)]
    return found


def _folders_in(folder: str) -> list[str]:
    paths = (join(folder, name) for name in _names(folder))
    with _skipping_forbidden():
        return [path for path in paths if not path.endswith(FOLDER_SUFFIXES) and is_folder(path)]
    return []


def _names(folder: str) -> list[str]:
    with _skipping_forbidden():
        return sorted(name for name in names_in(folder) if not name.startswith("."))
    return []


@contextmanager
def _skipping_forbidden() -> Iterator[None]:
    """A search passes over other people's files, but not over a file system that fails."""
    try:
        yield
    except AccessError as error:
        if error.errno not in (errno.EACCES, errno.EPERM):
            raise


def _is_series(text_file: str) -> bool:
    marks = (b'"attributes"', b"attributes]", b"platform_byte_widths", b"__openPMD_internal")
    with _skipping_forbidden(), suppress(DamagedError):
        if is_regular(text_file):
            head = source_at(text_file).read_start(4096)
            return any(mark in head for mark in marks)
    return False


def _is_member(path: str) -> bool:
    """Whether a numbered file is one of a set, as opposed to a series with a digit in its name."""
    with _skipping_forbidden(), suppress(*UNREADABLE, LookupError, ValueError):
        return open_store(path).step(0).attribute("", "iterationEncoding") in (None, "fileBased")
    return True


def _lines(paths: list[str]) -> str:
    more = f"\n  and {len(paths) - 12} more" if len(paths) > 12 else ""
    return "".join(f"\n  {path}" for path in paths[:12]) + more


def _suggestions(path: str) -> str:
    if "://" in path:  # a server is asked for nothing but the series
        hint = " A pattern needs a server that lists its folder." if Pattern.parse(path) else ""
        return f"Check the address.{hint}"
    folder, name = split(path)
    while not is_folder(folder) and folder != parent(folder):
        folder, name = split(folder)
    if isinstance(folder, Url) and not is_folder(folder):
        return f"There is no archive {folder}."
    if not may_look_into(folder):
        return f"You have no permission to look into {folder}."
    here = [os.path.basename(found) for found in series_in(folder)]
    if here and folder == parent(path):
        return f"Of the series in {folder}, {nearest(name, here)}."
    return f"Of the entries in {folder}, {nearest(name, _names(folder)[:2000], most=5)}."
