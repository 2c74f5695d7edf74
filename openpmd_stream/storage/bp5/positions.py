"""Whether a step's data can lie where md.idx says.

A record ends with positions in the data files. Zeros take their high bytes first, so they turn a
position into an earlier one, at which another step's values lie. Writers only ever append, so
such a position overlaps data that was written before.
"""

import itertools
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...sources.source import Source
from ..bp.array import as_block_array
from ..bp.folder import BpFolder
from ..bp.step import ZEROED_SECTOR
from .records import StepRecord
from .step import Bp5Step

# Writers start each flush at a multiple of this, and with DirectIO they pad the file to one.
_SECTOR_BYTES = len(ZEROED_SECTOR)
_SAMPLE_BYTES = 64 << 10
# How far to look back for the last step that put anything into a data file.
_STEPS_BACK = 64


class Stretch(NamedTuple):
    """Bytes of a data file that one writer filled at once."""

    subfile: int
    start: int
    end: int


def stretches_of(subfile: int, flushes: Sequence[int], data_bytes: int) -> list[Stretch]:
    """From one writer's positions in md.idx, and how much it has written in that step."""
    found = []
    for k in range(0, len(flushes), 2):
        size = flushes[k + 1] if k + 1 < len(flushes) else data_bytes  # after the last flush
        data_bytes -= size
        if size > 0:
            found.append(Stretch(subfile, flushes[k], flushes[k] + size))
    return found


def overlap(ordered: Sequence[Stretch]) -> bool:
    pairs = itertools.pairwise(ordered)
    return any(one.subfile == later.subfile and later.start < one.end for one, later in pairs)


def alone_at_zero(stretches: Sequence[Stretch]) -> list[Stretch]:
    counts = Counter(stretch.subfile for stretch in stretches)
    return [one for one in stretches if one.start == 0 and counts[one.subfile] == 1]


class Positions:
    def __init__(
        self,
        folder: BpFolder,
        record_at: Callable[[int], StepRecord],
        step_at: Callable[[int], Bp5Step],
    ) -> None:
        self._folder, self._record_at, self._step_at = folder, record_at, step_at

    def are_possible(self, position: int, step: Bp5Step, look_at_data: bool) -> bool:
        """`look_at_data` if the data files may be asked where the index alone cannot tell."""
        record = self._record_at(position)
        if position == 0 and record.writers == 1 and not record.flushes:
            return True  # as in most files of a file-based series: there is nothing to overlap
        if self._has_lost_flushes(record):
            return False
        stretches = sorted(self._stretches(record, step))
        if overlap(stretches):
            return False
        first_starts = {stretch.subfile: stretch.start for stretch in reversed(stretches)}
        if self._overlap_earlier_steps(position, first_starts):
            return False
        if not (look_at_data and record.flushes):
            return True
        return not any(self._hides_a_flush(one, step) for one in alone_at_zero(stretches))

    def _has_lost_flushes(self, record: StepRecord) -> bool:
        """Zeros look like empty flushes, but a writer never goes back to its file's start."""
        size = 8 * (2 * record.flushes + 1)
        if size <= len(ZEROED_SECTOR):
            return False
        stored = self._folder.index.read(record.positions_at, size * record.writers)
        of_writers = (stored[at : at + size] for at in range(0, len(stored), size))
        return any(ZEROED_SECTOR in own.lstrip(b"\0") for own in of_writers)

    def _stretches(self, record: StepRecord, step: Bp5Step) -> list[Stretch]:
        index, count = self._folder.index, 2 * record.flushes + 1
        stored_subfiles = index.read(record.subfiles_at, 8 * record.writers)
        stored_positions = index.read(record.positions_at, 8 * count * record.writers)
        subfiles = struct.unpack(f"<{record.writers}Q", stored_subfiles)
        stretches, data_bytes = [], step.data_bytes()
        for writer, words in enumerate(struct.iter_unpack(f"<{count}Q", stored_positions)):
            stretches += stretches_of(subfiles[writer], words, data_bytes[writer])
        return stretches

    def _overlap_earlier_steps(self, position: int, first_starts: dict[int, int]) -> bool:
        unchecked = dict(first_starts)
        for earlier in reversed(range(position)[-_STEPS_BACK:]):
            if not unchecked:
                break
            stretches = self._stretches(self._record_at(earlier), self._step_at(earlier))
            for subfile, _, end in stretches:
                if subfile in unchecked and unchecked[subfile] < end:
                    return True
            for stretch in stretches:
                unchecked.pop(stretch.subfile, None)
        return False

    def _hides_a_flush(self, stretch: Stretch, step: Bp5Step) -> bool:
        """The first data in a file has the position 0, and so nothing that it could overlap.

        If zeros have taken the size of a flush there, the file is longer than the index says,
        and a block seems to start in the padding that follows the flush.
        """
        file = self._folder.data(stretch.subfile)
        if not holds_more(file, stretch.end):
            return False
        for array in filter(None, map(as_block_array, step.read([""]).arrays.values())):
            for block_file, start, _ in array.stored_ranges():
                if block_file.path == file.path and _starts_padding(file, start):
                    return True
        return False


def holds_more(file: Source, end: int) -> bool:
    """Whether more than padding follows `end`."""
    size = file.size()
    if size <= end:
        return False
    return bool(size % _SECTOR_BYTES) or any(file.read(end, min(size - end, _SAMPLE_BYTES)))


def _starts_padding(file: Source, start: int) -> bool:
    gap = -start % _SECTOR_BYTES or _SECTOR_BYTES
    return start > 0 and start + gap < file.size() and not any(file.read(start, gap))
