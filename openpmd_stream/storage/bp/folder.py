"""The files of a BP folder, by what they hold."""

from ...sources.cache import Cache
from ...sources.descriptors import MOST_OPEN
from ...sources.folders import Folder
from ...sources.identity import Identity
from ...sources.source import Source


class BpFolder(Folder):
    identity: Identity

    def __init__(self, identity: Identity) -> None:
        super().__init__(identity.path, identity)
        self.index = self.source("md.idx")
        self.metadata = self.source("md.0")
        self._data: Cache[int, Source] = Cache(MOST_OPEN)

    def data(self, number: int) -> Source:
        """The data file with this number. Blocks share it, and so its descriptor."""
        return self._data.get(number) or self._data.put(number, self.source(f"data.{number}"))
