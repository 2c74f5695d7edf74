"""From what a user typed to a series: a file, a pattern, a glob, a folder or a .pmd file."""

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, cast

from ..codes.impactx import is_named_lost
from ..errors import (
    UNREADABLE,
    AccessError,
    ArgumentError,
    DamagedError,
    NotFoundError,
    UnfinishedError,
    UnsupportedError,
    nearest,
)
from ..parallel import Progress
from ..sources.ahead import map_ahead
from ..sources.folders import source_at
from ..sources.latency import LatencyMonitor
from ..sources.paths import (
    entries_in,
    exists,
    is_folder,
    is_link,
    is_regular,
    join,
    may_look_into,
    names_in,
    parent,
    real_path,
    split,
)
from ..sources.remote import addresses
from ..sources.url import Url
from ..storage.base import BAD_BYTES
from ..storage.detect import BP_HINTS, is_bp_folder, open_store
from ..storage.formats import BINARY_SUFFIXES, FOLDER_SUFFIXES, TEXT_SUFFIXES, is_stream
from ..text import decode_text
from .base import JoinedPath, SeriesIndex, paths_in
from .cache import is_of_use, rescue_of
from .candidates import (
    NUMBERED,
    Candidate,
    are_members,
    candidates_among,
    is_foreign,
    is_text_series,
    series_in,
    skipping_forbidden,
    visible_names,
    without_foreign,
)
from .file_index import FileIndex
from .pattern import Pattern, recorded_source
from .store_index import StoreIndex

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_PRINTF_NUMBER = re.compile(r"%(\d*)[di]")
# A run keeps its series in a place such as diags/openPMD.
_FOLDERS_DOWN = 3
_MOST_LISTED = 12
_ANY_SUFFIX = ".%E"

PathLike = str | os.PathLike[str]
# A series, or the parts of a restarted one.
Paths = PathLike | Sequence[PathLike]


def absolute(path: PathLike, storage_options: Mapping[str, Any] | None = None) -> str:
    """The one spelling that the other layers get. It is a `Url` unless the system can open it."""
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise ArgumentError("storage_options is a dict of the options that fsspec takes.")
    if isinstance(path, Url | JoinedPath):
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


def absolute_parts(given: Paths, storage_options: Mapping[str, Any] | None = None) -> str:
    """As `absolute`, for a source. A list of a restarted run's parts gives a `JoinedPath`."""
    if not isinstance(given, list | tuple):
        return absolute(cast(PathLike, given), storage_options)
    if not given:
        raise ArgumentError("The list of a run's parts is empty. Give the path of each.")
    # Some parts may be on a server, and others at home.
    urls = [one for one in given if isinstance(one, str) and addresses.is_url(one)] or given
    named = (absolute(one, storage_options if one in urls else None) for one in given)
    paths = [part for one in named for part in paths_in(one)]
    if streams := list(filter(is_stream, paths if len(paths) > 1 else ())):
        raise UnsupportedError(f"{streams[0]} names an SST stream, which cannot be joined.")
    paths = files_as_series(paths)
    return paths[0] if len(paths) == 1 else JoinedPath(paths)


def open_index(
    given: PathLike,
    for_files: type[FileIndex] = FileIndex,
    index_cache: bool = True,
    is_following: bool = False,
    may_search: bool = True,
    *,
    is_kept: bool = True,
) -> SeriesIndex:
    """A follower looks at all data files at once, since a running writer's may lag behind.

    Unless it `may_search`, an HDF5 file whose own tables do not serve raises. Unless it
    `is_kept`, a short closed series is not sampled, so that an append counts as a replacement.
    """
    path = resolve(absolute(given))
    if isinstance(path, JoinedPath):
        return _open_parts(path, for_files, index_cache, is_following)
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
        if is_link(path):
            raise NotFoundError(f"{path} is a link to {real_path(path)}, which is gone. Mend it.")
        raise NotFoundError(f"{path} does not exist. {_suggestions(path)}")
    store = open_store(
        path, None, rescue_of(path, is_following, index_cache) if may_search else None
    )
    may_grow = is_kept or not store.writer_closed or is_of_use(store)
    index = StoreIndex(store, may_grow, index_cache=index_cache, thorough=is_following)
    if not any(index.fault(number) is None for number in index.numbers):
        for problem in index.problems():
            if problem.kind == "unreadable":
                raise DamagedError(f"No iteration of {path} can be read: {problem.message}")
    return index


def _open_parts(
    path: JoinedPath, for_files: type[FileIndex], index_cache: bool, is_following: bool
) -> SeriesIndex:
    from .joined import JoinedIndex
    from .seams import in_order

    ordered = in_order([open_index(one, index_cache=index_cache) for one in path.parts])
    if is_following:
        last, first = ordered.pop()
        followed = open_index(last.path, for_files, index_cache, is_following)
        if not followed.numbers:
            raise UnfinishedError(f"{last.path} has no finished iteration yet. Wait for the run.")
        ordered.append((followed, first))
    return JoinedIndex(ordered, is_following)


def resolve(path: str) -> str:
    """The series that a run's folder, a .pmd file, a glob, %06d or %E stands for.

    Other paths stay.
    """
    if isinstance(path, JoinedPath):
        return JoinedPath(list(map(resolve, path.parts)))
    if path.lower().endswith(".pmd") and is_regular(path):
        return _with_suffix(_named_in(path))
    path = _without_glob(_with_suffix(_with_placeholder(path)))
    if not is_run_folder(path):
        return path
    found = series_of_run(path)
    main = [one for one in found if not is_named_lost(one)]
    if not main:
        raise NotFoundError(
            f"{path} holds lost particles, and no other series that can be told as one. To read "
            f"those, give {found[0]}."
        )
    if len(main) > 1:
        raise _several(f"{path} holds", main)
    return main[0]


def is_run_folder(path: str) -> bool:
    """Whether it is a folder that may hold series, as opposed to a series itself."""
    return is_folder(path) and not (path.endswith(FOLDER_SUFFIXES) or is_bp_folder(path))


def series_of_run(folder: str) -> list[str]:
    """Those in it and a few levels below, without their copies. Raises if there is none.

    The search stops once it has more than an error would list.
    """
    found: list[str] = []
    for above in _folders_down(folder):
        found += series_in(above)
        if sum(not is_named_lost(one) for one in found) > _MOST_LISTED:
            return found
    if not found:
        raise NotFoundError(
            f"{folder} holds no openPMD series, down to {_FOLDERS_DOWN} folders below it. "
            "Give the path of a series."
        )
    if len(found) == 1:
        return found
    known = set(map(any_padding, found))
    sources = ((one, recorded_source(one)) for one in found)
    originals = [one for one, source in sources if not source or any_padding(source) not in known]
    return originals or found


def folder_of_outputs(folder: str) -> str:
    """The one folder, at or below a run's, in which its monitors and its lost particles lie."""
    found = series_in(folder)
    if not any(map(is_named_lost, found)):
        found = series_of_run(folder)
    if len(set(map(parent, found))) > 1:
        raise _several(f"{folder} holds", found)
    return parent(found[0])


def any_padding(path: str) -> str:
    """One spelling for all that mean the same series."""
    pattern = Pattern.parse(path)
    return real_path(pattern._replace(padding=0).path if pattern else path)


def _several(subject: str, found: list[str]) -> ArgumentError:
    count = len(found) if len(found) <= _MOST_LISTED else f"over {_MOST_LISTED}"
    lines = "".join(f"\n  {path}" for path in found[:_MOST_LISTED])
    return ArgumentError(f"{subject} {count} series. Choose one:{lines}")


def _with_placeholder(path: str) -> str:
    """C and Python write the number as %06d."""
    folder, name = split(path)
    if not _PRINTF_NUMBER.search(name) or Pattern.parse(path) or exists(path):
        return path
    # In a URL, "%20d" is a blank and a letter.
    if "://" in path and not re.search(r"%(0\d)?d", name):
        return path
    return join(folder, _PRINTF_NUMBER.sub(r"%\1T", name, count=1))


def _without_glob(path: str) -> str:
    folder, name = split(path)
    if not _WILDCARD.search(name) or Pattern.parse(path) or exists(path):
        return path
    matches = [join(folder, one) for one in visible_names(folder) if fnmatch.fnmatchcase(one, name)]
    files = [
        one
        for one in matches
        if one.endswith(BINARY_SUFFIXES) or (one.endswith(TEXT_SUFFIXES) and is_text_series(one))
    ]
    found = files_as_series(files)
    if len(found) > 1:
        raise _several(f"{path} matches", found)
    # Whoever has verified a copy of it may go on to remove all that it matches.
    if found and (others := sorted(set(matches).difference(files))):
        raise ArgumentError(
            f"{path} also matches {others[0]}, which is no part of the series. Give {found[0]}."
        )
    if len(files) == 1:  # a run that has written its first file, and may write more
        pattern = _pattern_of(files[0])
        if pattern and len(pattern.existing()) == 1 and _is_numbered_as(pattern, files[0]):
            return pattern.path
    return found[0] if found else path


def files_as_series(paths: Sequence[str]) -> list[str]:
    """With a pattern in place of the files of each file-based series, as a glob lists them.

    One file on its own stays. Several that are only a part of their series are refused.
    """
    groups: dict[Pattern | int, list[str]] = {}
    for position, path in enumerate(paths):
        groups.setdefault(_pattern_of(path) or position, []).append(path)
    found = []
    for pattern, files in groups.items():
        names = {split(_trimmed(file))[1] for file in files}
        if isinstance(pattern, int) or len(names) == 1:
            found += files
            continue
        there = pattern.existing().keys()
        ends = (absolute(file) for file in (files[0], files[-1]))
        is_one = names <= there and are_members(list(map(absolute, files)))
        if not (is_one and all(_is_numbered_as(pattern, file) for file in ends)):
            found += files
        elif names == there:
            found.append(pattern.path)
        else:
            raise ArgumentError(
                f"{files[0]} to {files[-1]} are only {len(names)} of the {len(there)} files of one "
                f"series. Give {pattern.path}, and choose iterations with --start, --stop or "
                "--every (Series.select)."
            )
    return found


def may_be_a_part(path: str, parts: Sequence[str]) -> bool:
    """Whether it is a series that was not made from one of these. A run's parts lie anywhere."""
    if ":/" in path:
        return False
    with suppress(NotFoundError, ArgumentError):
        found = resolve(absolute(path))
        pattern = Pattern.parse(found)
        if not (pattern.existing() if pattern else exists(found)) or _is_other_output(found):
            return False
        source = recorded_source(found)
        return not source or any_padding(source) not in {any_padding(resolve(one)) for one in parts}
    return False


def may_be_of_the_run(path: str, source: str) -> bool:
    """Whether it is a series beside `source` that was not made from it, or is named as a member."""
    if ":/" in path or ":/" in source:
        return False
    path, source = absolute(path), absolute(source)
    if parent(path) != parent(source) or path == source or not exists(source):
        return False
    if recorded_source(path) == real_path(source):
        return False
    pattern = _pattern_of(source)
    if pattern and pattern == _pattern_of(path) and _is_numbered_as(pattern, source):
        return True
    return exists(path) and not _is_other_output(path)


def _is_other_output(path: str) -> bool:
    """Whether it is an export of ours, or no series at all."""
    if not path.lower().endswith(BINARY_SUFFIXES):
        return True
    with suppress(*UNREADABLE, *BAD_BYTES), closing(open_index(path, may_search=False)) as index:
        return index.root().text("software") == "openpmd_stream"
    return is_foreign(Candidate(path))


def _trimmed(path: str) -> str:
    """A shell may put a slash after a BP folder."""
    return path if isinstance(path, Url) else path.rstrip("/" + os.sep)


def _pattern_of(path: str) -> Pattern | None:
    """The one that a file would belong to, by its name alone."""
    if ":/" in path and not isinstance(path, Url):  # no shell has expanded a URL
        return None
    stem, suffix = os.path.splitext(split(_trimmed(path))[1])
    match = NUMBERED.fullmatch(stem)
    if not match or "%" in stem or suffix not in (*BINARY_SUFFIXES, *TEXT_SUFFIXES):
        return None
    return Pattern(parent(absolute(path)), match[1], 0, match[3] + suffix)


def _is_numbered_as(pattern: Pattern, path: str) -> bool:
    """Whether the number in its name is its iteration, and not that of a case in a scan."""
    if not are_members([path]):
        return False
    with suppress(*UNREADABLE), closing(StoreIndex(open_store(path), index_cache=False)) as index:
        return list(index.numbers) in ([], [pattern.number_in(split(path)[1])])
    return True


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
        if first and (suffix in BINARY_SUFFIXES or is_text_series(join(folder, first))):
            found.append(candidate)
    if len(found) > 1:
        raise _several(f"{path} matches", found)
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


def find(folder: PathLike) -> list[str]:
    """List every series at or below a folder.

    The search passes over hidden names and folders that you may not read, and does not descend
    into links to folders. It leaves out files that are not openPMD, such as other HDF5 files. One
    that is too damaged or unfinished to tell is listed.

    Parameters
    ----------
    folder : str or path-like
        Where to begin.

    Returns
    -------
    list of str
        Absolute paths that `open` takes, unless the series is damaged. A file-based series appears
        once, as a pattern such as "monitor_%T.h5".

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
    candidates, errors = search(folder)
    for error in errors:
        with skipping_forbidden():
            raise error
    return without_foreign(candidates)


def search(
    folder: PathLike, progress: Progress | None = None
) -> tuple[list[Candidate], list[AccessError]]:
    """The candidates at or below `folder`, and an error for each folder that cannot be searched."""
    top = absolute(folder)
    if not is_folder(top):
        raise NotFoundError(f"{top} is not a folder. {_suggestions(top)}")
    if top.endswith(FOLDER_SUFFIXES) and is_bp_folder(top):
        return [Candidate(top)], []
    errors: list[AccessError] = []

    def look_into(above: str) -> tuple[list[Candidate], list[str]]:
        try:
            entries = sorted(entry for entry in entries_in(above) if not entry[0].startswith("."))
            names, below = [], []
            for name, is_a_folder in entries:
                if is_a_folder and not name.lower().endswith(FOLDER_SUFFIXES):
                    below.append(join(above, name))
                else:
                    names.append(name)
            return candidates_among(above, names), below
        except AccessError as error:
            errors.append(error)
            return [], []

    found: dict[str, list[Candidate]] = {}
    level, latency_monitor = [top], LatencyMonitor()
    while level:
        deeper: list[str] = []
        with closing(map_ahead(look_into, level, latency_monitor=latency_monitor)) as results:
            for above, (candidates, below) in zip(level, results, strict=True):
                found[above] = candidates
                deeper += below
                if progress:
                    progress(len(found), None)
        level = deeper
    in_order = sorted(found, key=lambda path: path.replace(os.sep, "/").split("/"))
    return [one for above in in_order for one in found[above]], sorted(errors, key=str)


def _folders_down(folder: str) -> Iterator[str]:
    """Itself and those below it, the nearest first, and each once although links lead to it."""
    seen, level = {real_path(folder)}, [folder]
    yield folder
    for _ in range(_FOLDERS_DOWN):
        level, above = [], level
        for path in (path for one in above for path in _folders_in(one)):
            if (real := real_path(path)) not in seen:
                seen.add(real)
                level.append(path)
                yield path


def _folders_in(folder: str) -> list[str]:
    paths = (join(folder, name) for name in visible_names(folder))
    with skipping_forbidden():
        return [path for path in paths if not path.endswith(FOLDER_SUFFIXES) and is_folder(path)]
    return []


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
    return f"Of the entries in {folder}, {nearest(name, visible_names(folder)[:2000], most=5)}."
