"""The files in an uncompressed tar archive, each of which is one range of it.

fsspec's own tar reader shares one file position among all threads, so it is not used.
"""

import tarfile
from typing import Any, NamedTuple

from ...errors import DamagedError, UnsupportedError
from ..cache import Cache
from ..folders import source_at
from ..identity import FileStat, Identity, replaced, stat_of
from ..source import Source, SourceStream
from ..url import FILE_MODE, FOLDER_MODE, Status, Url, inner_path

_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


class _Member(NamedTuple):
    start: int
    size: int
    modified: int
    is_sparse: bool


class _Contents(NamedTuple):
    stat: FileStat
    source: Source
    # Both by a path that starts with a slash. The root is "".
    files: dict[str, _Member]
    folders: dict[str, set[str]]


# Tasks that come to a worker share what it has listed.
_listed: Cache[str, _Contents] = Cache(4)


class Tar:
    """A `Place`. It keeps to the archive that it first saw."""

    def __init__(self, archive: str, stat: FileStat | None = None) -> None:
        self.archive, self._stat = archive, stat
        self._kept: _Contents | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Tar, (self.archive, self._stat)

    def _contents(self) -> _Contents | None:
        """None if there is no archive."""
        if self._kept is not None:
            return self._kept
        stat = stat_of(self.archive)
        if self._stat is not None and not self._stat.has_same_bytes(stat):
            raise replaced(self.archive)
        if stat is None:
            return None
        contents = _listed.get(self.archive)
        # A new opening lists it anew, since it may come with other credentials.
        if contents is None or contents.stat != stat or self._stat is None:
            contents = _listed.put(self.archive, _list(self.archive, stat))
        self._stat, self._kept = stat, contents
        return contents

    def status(self, url: Url) -> Status | None:
        contents = self._contents()
        if contents is None:
            return None
        if url.inner in contents.folders:
            return Status(FOLDER_MODE, 0, contents.stat.modified, contents.stat.changed)
        member = contents.files.get(url.inner)
        if member is None:
            return None
        # With the archive's own time, so that the index cache tells one archive from another.
        return Status(FILE_MODE, member.size, member.modified, contents.stat.changed)

    def names(self, url: Url) -> list[str]:
        contents = self._contents()
        return [] if contents is None else list(contents.folders.get(url.inner, ()))

    def fetch(self, url: Url, offset: int, count: int) -> tuple[bytes, Status | None]:
        contents = self._contents()
        member = None if contents is None else contents.files.get(url.inner)
        if contents is None or member is None:
            return b"", self.status(url)
        if member.is_sparse:
            raise UnsupportedError(
                f"{url} is stored as a sparse file. Unpack the archive into an empty folder, or "
                "make another without -S."
            )
        count = min(count, member.size - offset)
        data = contents.source.read(member.start + offset, count) if count > 0 else b""
        return data, self.status(url)


def _list(archive: str, stat: FileStat) -> _Contents:
    identity = Identity(archive, archive)
    identity.check(archive, stat)
    identity.seal()
    contents = _Contents(stat, source_at(archive, identity), {}, {"": set()})
    try:
        with tarfile.open(fileobj=SourceStream(contents.source), mode="r:") as members:
            for member in members:
                _add(contents, member)
            # tarfile takes a cut or a damaged header for the end, which is a block of zeros.
            ending = contents.source.read(members.offset, tarfile.BLOCKSIZE)
        if any(ending):
            raise tarfile.ReadError("a header is damaged")
    except (tarfile.TarError, DamagedError) as error:
        if contents.source.read_start(8).startswith(_COMPRESSED):
            raise UnsupportedError(
                f"{archive} is compressed, so no part of it can be read on its own. Unpack it "
                "into an empty folder, or at least decompress it to a plain .tar."
            ) from error
        raise DamagedError(
            f"{archive} is no tar archive, or is damaged or cut short. Restore a backup "
            "into another folder, or unpack what is left of it into an empty one with tar."
        ) from error
    return contents


def _true_name(archive: Source, member: tarfile.TarInfo) -> str:
    """GNU's incremental archives have a time where others have the start of a long name.

    tarfile puts it before the name all the same.
    """
    first, _, rest = member.name.partition("/")
    if not first.isdecimal():
        return member.name
    header = archive.read(member.offset_data - tarfile.BLOCKSIZE, tarfile.BLOCKSIZE)
    is_time = header[257:265] == tarfile.GNU_MAGIC and header[345:].startswith(first.encode())
    return rest if is_time else member.name


def _add(contents: _Contents, member: tarfile.TarInfo) -> None:
    path = inner_path(_true_name(contents.source, member))
    if member.isdir():
        contents.folders.setdefault(path, set())
    elif member.isfile():
        modified = int(member.mtime * 1e9)
        contents.files[path] = _Member(member.offset_data, member.size, modified, member.issparse())
    elif member.islnk() and inner_path(member.linkname) in contents.files:
        contents.files[path] = contents.files[inner_path(member.linkname)]
    # A symbolic link is listed, and leads nowhere. So a series that lacks it says that it does.
    while path:
        path, _, name = path.rpartition("/")
        contents.folders.setdefault(path, set()).add(name)
