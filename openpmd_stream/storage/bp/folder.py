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
        self.formats = self.source("mmd.0")
        self._data: Cache[int, Source] = Cache(MOST_OPEN)
        self._numbers: Cache[int, int] = Cache(MOST_OPEN)

    def used(self) -> list[Source]:
        data = filter(None, map(self._data.get, self._data.keys()))
        return [self.index, self.metadata, self.formats, *data]

    def data_named_at(self, offset: int) -> Source:
        """The data file whose number md.idx has at `offset`, as it has for a whole BP5 run."""
        number = self._numbers.get(offset)
        if number is None:
            number = self._numbers.put(offset, int.from_bytes(self.index.read(offset, 8), "little"))
        return self.data(number)

    def data(self, number: int) -> Source:
        """The data file with this number. Blocks share it, and so its descriptor."""
        return self._data.get(number) or self._data.put(number, self.source(f"data.{number}"))
