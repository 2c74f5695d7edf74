"""Whether one path is, or lies inside, another.

Their text cannot tell: macOS and Windows ignore case, Windows has two separators, and on any
system a file may have several names. So the file system is asked which file each path leads to.
"""

import os
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import PurePath

from ..errors import AccessError
from .ahead import map_ahead
from .paths import real_path, status_of
from .spelling import folded
from .url import Url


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


def _local(paths: Iterable[str]) -> list[str]:
    """A path into an archive counts, since the archive lies somewhere. A server's does not."""
    return [str(path) for path in paths if not isinstance(path, Url) or os.path.isabs(path)]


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
