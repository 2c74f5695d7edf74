"""The step records of md.idx, kept in 16 bytes each."""

import bisect
from array import array
from typing import NamedTuple

import numpy as np

# A record's kind and size, and the three words that start its body.
HEAD_BYTES = 9 + 24
_RUNS_AHEAD = 256


class StepRecord(NamedTuple):
    """Where a step lies in md.0, and where md.idx says more about it."""

    start: int
    size: int
    writers: int
    flushes: int
    # 0 for a step that the index has lost.
    positions_at: int
    subfiles_at: int


class StepRecords:
    """Neighbours mostly differ only in `start` and `size`, so the rest is kept by runs."""

    def __init__(self) -> None:
        self.starts, self.sizes = array("Q"), array("Q")
        self._run_positions: list[int] = []
        # Each run's first record, and the distance between its records in md.idx.
        self._runs: list[tuple[StepRecord, int]] = []

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, position: int) -> StepRecord:
        run = bisect.bisect_right(self._run_positions, position) - 1
        (_, _, writers, flushes, positions_at, subfiles_at), stride = self._runs[run]
        positions_at += stride * (position - self._run_positions[run])
        start, size = self.starts[position], self.sizes[position]
        fields = start, size, writers, flushes, positions_at, subfiles_at
        return tuple.__new__(StepRecord, fields)  # a third of the time that the usual way takes

    def ranges(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The starts and the sizes in md.0 of these steps, which ascend."""
        # Of copies, since a view would keep another thread from appending.
        span = slice(positions[0], positions[-1] + 1)
        starts, sizes = (np.frombuffer(one[span], np.uint64) for one in (self.starts, self.sizes))
        return starts[positions - positions[0]], sizes[positions - positions[0]]

    def with_same_writers(self, position: int) -> int:
        """The position of the next step that has another number of writers, or the end."""
        run = bisect.bisect_right(self._run_positions, position) - 1
        for later in range(run + 1, min(run + _RUNS_AHEAD, len(self._runs))):
            if self._runs[later][0].writers != self._runs[run][0].writers:
                return self._run_positions[later]
        is_last = run + _RUNS_AHEAD >= len(self._runs)
        return len(self) if is_last else self._run_positions[run + _RUNS_AHEAD]

    def append(self, record: StepRecord) -> None:
        if not self._continues_run(record):
            stride = HEAD_BYTES + 8 * record.writers * (2 * record.flushes + 1)
            self._run_positions.append(len(self))
            self._runs.append((record, stride if record.positions_at else 0))
        self.starts.append(record.start)
        self.sizes.append(record.size)

    def _continues_run(self, record: StepRecord) -> bool:
        if not self._runs:
            return False
        first, stride = self._runs[-1]
        positions_at = first.positions_at + stride * (len(self) - self._run_positions[-1])
        return record[2:] == (first.writers, first.flushes, positions_at, first.subfiles_at)

    def extend_run(self, starts: np.ndarray, sizes: np.ndarray) -> None:
        """Records that follow the last one in md.idx, and have its writers and flushes."""
        self.starts.frombytes(starts.astype(np.uint64).tobytes())
        self.sizes.frombytes(sizes.astype(np.uint64).tobytes())


def rows_like(last: StepRecord, data: bytes) -> np.ndarray:
    """The records at the start of `data` that are laid out as `last` is.

    The fields are "start", "size" and "data_position", which is the last word of a record.
    """
    body_bytes = 24 + 8 * last.writers * (2 * last.flushes + 1)
    offsets = {"kind": 0, "bytes": 1, "start": 9, "size": 17, "flushes": 25}
    offsets["data_position"] = 9 + body_bytes - 8
    formats = ["u1", *["<u8"] * 5]
    dtype = np.dtype({"names": list(offsets), "formats": formats, "offsets": [*offsets.values()]})
    rows = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
    is_alike = (rows["kind"] == ord("s")) & (rows["bytes"] == body_bytes)
    is_alike &= (rows["flushes"] == last.flushes) & (rows["size"] >= 8 + 16 * last.writers)
    return rows[: leading(is_alike)]


def leading(flags: np.ndarray) -> int:
    """How many are true before the first that is not."""
    return len(flags) if flags.all() else int(flags.argmin())
