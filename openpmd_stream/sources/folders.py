"""A folder of files that belong together, as those of a BP series do."""

import os

from .ahead import map_ahead
from .descriptors import close_files
from .identity import Identity, Stamp, stamp_of
from .opening import source_at
from .paths import join, names_in
from .source import Source


class Folder:
    """With an `identity`, each of its sources is tied to that run."""

    def __init__(self, path: str, identity: Identity | None = None) -> None:
        self.path, self.identity = path, identity

    def list(self) -> dict[str, Stamp]:
        """What is there now, by name and in no order. A missing folder has nothing."""
        names = names_in(self.path)
        stamps = dict(zip(names, map_ahead(self.stamp, names), strict=True))
        # A link may lead nowhere, and a file may have gone since the names were read.
        return {name: stamp for name, stamp in stamps.items() if stamp is not None}

    def stamp(self, name: str) -> Stamp | None:
        """Of one file; None if it is not there."""
        return stamp_of(join(self.path, name))

    def source(self, name: str) -> Source:
        """It makes no request, so the file need not exist yet."""
        return source_at(join(self.path, name), self.identity)

    def close(self) -> None:
        """Close its open files. Each reopens if it is read again."""
        close_files(self.path + os.sep)
