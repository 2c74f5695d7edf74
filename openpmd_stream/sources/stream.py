"""A source as a file object, for the libraries that want one."""

import io
from typing import Any

from .source import Source


class SourceStream(io.RawIOBase):
    """It has a position of its own, and ends where the source did when the stream was made."""

    def __init__(self, source: Source) -> None:
        self.source, self.size, self.position = source, source.size(), 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def tell(self) -> int:
        return self.position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        count = max(0, min(len(target), self.size - self.position))
        if count:
            self.fill(target[:count])
        self.position += count
        return count

    def fill(self, target: memoryview) -> None:
        """With the bytes at the present position, which are known to exist."""
        target[:] = self.source.read(self.position, len(target))
