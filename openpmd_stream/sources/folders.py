"""The source for a path, wherever that lies, and a folder of files that belong together."""

import os

from .ahead import map_ahead
from .descriptors import close_files
from .files import File
from .identity import FileStat, Identity, stat_of
from .paths import join, names_in
from .source import Source
from .url import Url


def source_at(path: str, identity: Identity | None = None) -> Source:
    """It makes no request, so the file need not exist yet."""
    if not isinstance(path, Url):
        return File(path, identity)
    from .url_file import UrlFile

    return UrlFile(path, identity)


class Folder:
    """With an `identity`, each of its sources is tied to that run."""

    def __init__(self, path: str, identity: Identity | None = None) -> None:
        self.path, self.identity = path, identity

    def list(self) -> dict[str, FileStat]:
        """What is there now, by name and in no order. A missing folder has nothing."""
        names = names_in(self.path)
        stats = dict(zip(names, map_ahead(self.stat, names), strict=True))
        # A link may lead nowhere, and a file may have gone since the names were read.
        return {name: stat for name, stat in stats.items() if stat is not None}

    def stat(self, name: str) -> FileStat | None:
        """Of one file; None if it is not there."""
        return stat_of(join(self.path, name))

    def source(self, name: str) -> Source:
        """It makes no request, so the file need not exist yet."""
        return source_at(join(self.path, name), self.identity)

    def close(self) -> None:
        """Close its open files. Each reopens if it is read again."""
        close_files(self.path + os.sep)
