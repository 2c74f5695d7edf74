"""Whether one path is, or lies inside, another.

Their text cannot tell: macOS and Windows ignore case, Windows has two separators, and on any
system a file may have several names. So the file system is asked which file each path leads to.
"""

import os
import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import PurePath

from ..errors import AccessError
from .ahead import map_ahead
from .descriptors import folded
from .folders import source_at
from .paths import is_folder, join, real_path, status_of
from .url import Url

_HOST = re.compile(r".*://[^/]*")
_SAMPLED_BYTES = 1 << 16


def lies_in(paths: Iterable[str], places: Iterable[str]) -> bool:
    """Whether one of `paths` is, or lies inside, one of `places`. None of them has to exist."""
    paths = _local(paths)
    # A link lies both where it is and where it leads.
    folders = {os.path.dirname(path) for path in paths}
    real = set(map_ahead(real_path, [*paths, *folders]))
    above = {str(folder) for path in real for folder in PurePath(path).parents}
    return not _marks(real | above).isdisjoint(_marks(map_ahead(real_path, _local(places))))


def is_same(one: str, other: str) -> bool:
    """Whether both lead to one file or folder."""
    marks, others = (_marks(map(real_path, _local([path]))) for path in (one, other))
    return not marks.isdisjoint(others)


def is_remote(path: str) -> bool:
    """Whether the file system cannot say where it lies. It can for a path into a local archive."""
    return isinstance(path, Url) and not os.path.isabs(path)


def may_be_served(paths: Iterable[str], places: Iterable[str]) -> bool:
    """Whether one of the local `paths` has a file that looks like one of the remote `places`.

    A server may show a local file under any name, so only the bytes can tell the two apart.
    """
    local = _by_size(paths)
    remote = _by_size(filter(is_remote, places)) if local else {}
    for size in local.keys() & remote.keys() - {0}:
        if not set(map(_sample, local[size])).isdisjoint(map_ahead(_sample, remote[size])):
            return True
    return False


def _by_size(paths: Iterable[str]) -> dict[int, list[str]]:
    """Of a BP folder, only its metadata counts: a true copy may have the same data.0."""
    files = [join(path, "md.0") if is_folder(path) else path for path in paths]
    found: dict[int, list[str]] = {}
    for file, status in zip(files, map_ahead(status_of, files), strict=True):
        if status is not None:
            found.setdefault(status.st_size, []).append(file)
    return found


def _sample(path: str) -> int:
    return hash(source_at(path).read_start(_SAMPLED_BYTES))


def _local(paths: Iterable[str]) -> list[str]:
    """A URL counts with the path that follows its host, which may well be this machine."""
    return [_HOST.sub("", path) or "/" if is_remote(path) else str(path) for path in paths]


def _marks(real_paths: Iterable[str]) -> set[Hashable]:
    return {mark for marks in map_ahead(_marks_of, list(real_paths)) for mark in marks}


def _marks_of(path: str) -> list[Hashable]:
    """Two paths that share a mark are the same."""
    with suppress(AccessError):  # whoever goes on to read or write there will say why
        status = status_of(path)
        if status is not None:
            # Some network drives give every file the number 0.
            return [path, (status.st_dev, status.st_ino) if status.st_ino else folded(path)]
    return [path]
