"""Which series this process reads and writes, so that readers learn of a writer on their files.

`compat` needs that: its reader takes no lock, and sees only what is finished on disk.
"""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from ..errors import Error
from ..index.locate import absolute, resolve
from ..index.pattern import Pattern
from ..sources.descriptors import folded
from ..sources.overlap import is_same, lies_in
from ..sources.paths import real_path, status_of
from ..sources.url import Url
from ..storage.formats import BINARY_SUFFIXES, TEXT_SUFFIXES
from .target import (
    WriterTarget,
    api_pattern,
    find_target,
    path_for_api,
    setting,
    with_suffix_on_disk,
)

FileId = tuple[int, int] | str


class Files:
    """The one file or BP folder, or the members of the pattern, that an absolute path names."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._pattern = api_pattern(path)
        self._members: set[FileId] = set()

    def ids(self) -> set[FileId]:
        """Of those that exist. Members are listed once, since later ones show by their names."""
        if self._pattern is None:
            return {file_id(self.path)} - {""}
        if not self._members:
            names = self._pattern.existing()
            self._members = {file_id(os.path.join(self._pattern.folder, name)) for name in names}
            self._members.discard("")
        return self._members

    def overlap(self, other: "Files") -> bool:
        if self._shares_a_name_with(other) or other._shares_a_name_with(self):  # noqa: SLF001 - same class
            return True
        own = self.ids()
        return bool(own) and not own.isdisjoint(other.ids())

    def lie_in(self, places: list[str]) -> bool:
        return lies_in([self.path], places)

    def _shares_a_name_with(self, other: "Files") -> bool:
        """Also for files that are yet to be written. Padding is ignored, as in openpmd-api."""
        own, theirs = self._pattern, api_pattern(other.path)
        if own is None:
            return theirs is None and is_same(self.path, other.path)
        path = real_path(other.path) if theirs is None else theirs.member_path(0)
        folder, name = os.path.split(path)
        unpadded = Pattern(own.folder, folded(own.prefix), 0, folded(own.suffix))
        return unpadded.number_in(folded(name)) is not None and is_same(folder, own.folder)


def file_id(path: str) -> FileId:
    """The same for all names of a file. Empty if there is none."""
    with suppress(Error):  # whoever goes on to read or write there will say why
        if (status := status_of(path)) is not None:
            # Some network drives give every file the number 0.
            return (status.st_dev, status.st_ino) if status.st_ino else real_path(path)
    return ""


def files_read(path: str) -> Files | None:
    """What `ops.open` reads for `path`. None behind a URL or in an archive."""
    with suppress(Error):
        local = absolute(path)
        return None if isinstance(local, Url) else Files(resolve(with_suffix_on_disk(local)))
    return None


def files_written(path: Any, options: dict[str, Any], creating: bool) -> Files | None:
    """What openpmd-api writes for `path`. None if it cannot write there."""
    with suppress(Error):
        where = path_for_api(path)
        where = where if creating else with_suffix_on_disk(where)
        if where.endswith((*BINARY_SUFFIXES, *TEXT_SUFFIXES)) and not setting(options, "backend"):
            return Files(where)
        return files_of(find_target(where, options))
    return None


def files_of(target: WriterTarget) -> Files | None:
    path = target.path if target.pattern is None else target.pattern.path
    return None if path is None else Files(path)


class Reader(Protocol):
    @property
    def files(self) -> Files | None: ...

    def make_way(self, appending: bool) -> None:
        """A writer is about to open its files. Raise to refuse that."""


readers: weakref.WeakSet[Reader] = weakref.WeakSet()
# Weak, since a script may end a writer by dropping it. Writers cannot be hashed reliably.
_writers: dict[int, tuple[weakref.ref[Any], Files]] = {}


def readers_of(files: Files | None) -> list[Reader]:
    if files is None:
        return []
    return [one for one in list(readers) if one.files is not None and files.overlap(one.files)]


def open_writer(files: Files | None, appending: bool, opener: Callable[[], Any]) -> Any:
    """The result of `opener`, which must be false once it is closed."""
    for reader in readers_of(files):
        reader.make_way(appending)
    writer = opener()
    if files is not None:
        key = id(writer)
        _writers[key] = weakref.ref(writer, lambda _: _writers.pop(key, None)), files
    return writer


def is_being_written(reader: Reader) -> bool:
    written = [files for writer, files in list(_writers.values()) if writer()]
    return any(reader.files is not None and files.overlap(reader.files) for files in written)
