"""Values that were read before the loop came to their iteration."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..sources.source import Request, Source
from ..storage.base import Array
from ..storage.boxes import Box
from ..storage.bp.array import as_block_array
from ..storage.memory import MemoryArray
from ..storage.parts import Part
from .wants import Picks, Wants, bytes_of


class Fetched:
    def __init__(self) -> None:
        self.whole: dict[str, np.ndarray] = {}
        self.parts: dict[tuple[str, Picks], np.ndarray] = {}

    def fetch(self, arrays: Mapping[str, Array], wants: Wants, allowance: int) -> None:
        """As much of `wants` as fits in `allowance` bytes."""
        chosen = {}
        for path in filter(arrays.__contains__, wants.whole):
            size = bytes_of(arrays[path])
            if size <= allowance:
                chosen[path] = arrays[path]
                allowance -= size
        self.whole = _read_together(chosen)
        for path in filter(arrays.__contains__, wants.parts):
            array = arrays[path]
            # For a part of a compressed array, a block of any size may have to be unpacked.
            if array.compressed and bytes_of(array) > allowance:
                continue
            for picks, size in wants.parts[path].items():
                if size <= allowance and _lie_within(picks, array.shape):
                    self.parts[path, picks] = array.read(picks)
                    allowance -= size


def _lie_within(picks: Picks, shape: tuple[int, ...]) -> bool:
    if len(picks) != len(shape):
        return False
    return all(pick[-1] < length for pick, length in zip(picks, shape, strict=True))


def _read_together(arrays: Mapping[str, Array]) -> dict[str, np.ndarray]:
    """Neighbours in a file take one request."""
    values: dict[str, np.ndarray] = {}
    requests: dict[Source, list[Request]] = {}
    for path, array in arrays.items():
        place = _plain_place(array)
        if place is None:
            values[path] = array.read_all()
            continue
        file, start = place
        file.require(start, bytes_of(array))
        values[path] = np.empty(array.shape, array.dtype)
        target = values[path].reshape(-1).view(np.uint8).data
        requests.setdefault(file, []).append((start, target))
    for file, batch in requests.items():
        file.read_many(batch)
    return values


def _plain_place(array: Array) -> tuple[Source, int] | None:
    """The file and the start of an array that lies there as it does in memory."""
    blocked = as_block_array(array)
    if blocked is None or blocked.compressed or len(blocked.stored_blocks) != 1:
        return None
    block = blocked.stored_blocks[0]
    return (block.file, block.position) if block.box.extent == array.shape else None


class WatchedArray(Array):
    """It notes which parts are read, and gives those that were fetched."""

    def __init__(self, array: Array, path: str, wants: Wants, fetched: Fetched | None) -> None:
        self._array, self._path, self._wants, self._fetched = array, path, wants, fetched
        self.shape, self.dtype, self.compressed = array.shape, array.dtype, array.compressed
        self.fault = array.fault

    def blocks(self) -> list[Box]:
        return self._array.blocks()

    def written_cells(self) -> int | None:
        return self._array.written_cells()

    def parts(self, picks: Sequence[range]) -> Iterator[Part]:
        return self._array.parts(picks)

    def read(self, picks: Sequence[range]) -> np.ndarray:
        self._wants.note_part(self._path, self._array, picks)
        if self._fetched is None:
            return self._array.read(picks)
        whole = self._fetched.whole.get(self._path)
        if whole is not None:
            return MemoryArray(whole).read(picks)
        part = self._fetched.parts.pop((self._path, tuple(picks)), None)
        return self._array.read(picks) if part is None else part
