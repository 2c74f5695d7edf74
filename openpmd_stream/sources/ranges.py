"""A range of a source, for decoders that read a record in many small pieces."""

from ..errors import DamagedError
from . import limits
from .identity import RESTORE
from .source import Source


class Window:
    """A range of a file with one buffer, so that neighbouring small reads become one request.

    Offsets count from `start`. A read that misses the buffer fetches at least `ahead` bytes.
    """

    def __init__(self, file: Source, start: int, size: int, ahead: int = 1024) -> None:
        self.file, self.start, self.size, self._ahead = file, start, size, ahead
        # Its offset and its bytes, in one tuple so that threads never see half of a change.
        self._buffer: tuple[int, bytes] = (0, b"")

    def read(self, offset: int, count: int, ahead: int = 0) -> bytes:
        at, data = self._buffer
        if at <= offset and offset + count <= at + len(data):
            return data[offset - at : offset - at + count]
        if not 0 <= offset <= offset + count <= self.size:
            raise DamagedError(
                f"{self.file.path} is damaged: the record at byte {self.start} points outside "
                f"itself. {RESTORE}"
            )
        wanted = min(max(count, ahead or self._ahead), self.size - offset)
        data = self.file.read(self.start + offset, wanted)
        self._buffer = offset, data
        return data[:count]

    def holds(self, offset: int, count: int) -> bool:
        """Whether reading these bytes would take no request."""
        at, data = self._buffer
        return at <= offset and offset + count <= at + len(data)

    def text(self, offset: int) -> bytes:
        """A name that ends in NUL."""
        for guess in 256, limits.NAME_BYTES:
            data = self.read(offset, min(guess, self.size - offset))
            name, end, _ = data.partition(b"\0")
            if end:
                return name
        raise DamagedError(
            f"{self.file.path} is damaged: a name in the record at byte {self.start} has no end "
            f"within the limit of {limits.NAME_BYTES} bytes. {RESTORE}"
        )
