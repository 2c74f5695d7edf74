"""What BP5 and BP4 stores do alike, and the sizes of a BP folder."""

import os
import time
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...errors import UNREADABLE, AccessError
from ...sources.ahead import map_ahead
from ...sources.cache import Cache
from ...sources.folders import Folder
from ...sources.identity import FileStat
from ...sources.source import Source
from ..base import Bookmark, Census, Step, Store
from ..layout import LARGEST_STEP_BYTES, MatchedStep, Streams
from ..matcher import BATCH_BYTES, Matcher, Matches, no_matches
from ..memory import middle, spread
from .array import first_block
from .folder import BpFingerprint, BpFolder, Header, SampledRange, read_header
from .step import BpStep
from .withdrawn import WithdrawnStep, has_withdrawn_arrays, is_withdrawn

STEPS_AHEAD, BYTES_AHEAD = 256, 8 << 20
_INDEX_DELAY_SECONDS = 1.0
_STEPS_REMEMBERED = 8
_ARRAYS_REMEMBERED = 4
# Attributes come last in a step, and those of a run's first step hold its date.
_METADATA_REMEMBERED_BYTES = 4 << 10


class BpStore(Store):
    # Whether names hold the iteration's number. None until the series' root has told.
    is_numbered: bool | None = None

    def __init__(self, folder: BpFolder, header: Header | None) -> None:
        """`header` is that of md.idx, and was read before all else."""
        self.path, self.identity, self.folder = folder.path, folder.identity, folder
        self._steps: Cache[int, Step] = Cache(8)
        self._translated: Cache[int, Step] = Cache(8)
        self._is_withdrawn: bool | None = None
        self._samples: dict[int, list[SampledRange]] = {}
        self._remembered_steps = 0
        self.matcher = Matcher()
        # The bytes of those steps of the latest batch that had no layout.
        self._missed: dict[int, bytes] = {}
        self._take_index(header)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_missed": {}}

    @abstractmethod
    def _read_index(self, header: Header | None) -> None:
        """Add the steps that the index has gained."""

    @abstractmethod
    def _make_step(self, position: int) -> Step: ...

    @abstractmethod
    def _take_censuses(self, positions: range) -> list[Census | None]: ...

    @abstractmethod
    def _match(self, positions: Sequence[int], numbered: bool, attributes: bool) -> Matches: ...

    @abstractmethod
    def streams(self, position: int) -> Streams: ...

    @abstractmethod
    def _metadata_range(self, position: int) -> tuple[int, int]:
        """The start and size of a step in md.0. The size is 0 if it is not there."""

    @abstractmethod
    def _index_checksum(self, steps: int) -> int:
        """Of where the index says that the first so many steps lie."""

    def step(self, position: int) -> Step:
        stored = self.stored_step(position)
        if not (self._has_withdrawn_schema() and isinstance(stored, BpStep)):
            return stored
        self._require_right_places(position)
        return self._translated.get(position) or self._translated.put(
            position, WithdrawnStep(stored)
        )

    def _require_right_places(self, position: int) -> None:
        """Raise if a string variable has shifted the data of this step."""

    def _has_withdrawn_schema(self) -> bool:
        if self._is_withdrawn is None:
            try:
                self._is_withdrawn = is_withdrawn(self.stored_step(0))
            except UNREADABLE:  # that step will say so when it is read
                self._is_withdrawn = self._ends_in_withdrawn_schema()
        return self._is_withdrawn

    def _ends_in_withdrawn_schema(self) -> bool:
        with suppress(*UNREADABLE):
            return has_withdrawn_arrays(self.stored_step(len(self) - 1))
        return False

    def stored_step(self, position: int) -> Step:
        return self._steps.get(position) or self._steps.put(position, self._make_step(position))

    def censuses(self, positions: range) -> list[Census | None]:
        if self._has_withdrawn_schema():  # its names are not those that a census would count
            return super().censuses(positions)
        return self._take_censuses(positions[:STEPS_AHEAD])

    def match(self, positions: Sequence[int], attributes: bool = True) -> Matches:
        """The layouts of the first few of these steps, which ascend.

        Without `attributes`, a layout may cover the arrays alone.
        """
        if self.is_numbered is None or self._has_withdrawn_schema():
            return no_matches(len(positions))
        try:
            return self._match(positions, self.is_numbered, attributes)
        except (*UNREADABLE, AccessError):  # the step concerned will say so at its turn
            return no_matches(min(len(positions), STEPS_AHEAD))

    def batch_steps(self, position: int) -> int:
        """How many steps like this one `match` is likely to take at once."""
        return max(1, self._batch_bytes() * 7 // 8 // max(self._step_bytes(position), 1))

    def _batch_bytes(self) -> int:
        return BYTES_AHEAD if self.folder.metadata.is_slow() else BATCH_BYTES

    def _step_bytes(self, position: int) -> int:
        """About how much `match` reads of it."""
        return self._metadata_range(position)[1]

    def _read_steps(
        self, starts: np.ndarray, sizes: np.ndarray
    ) -> tuple[bytes | bytearray, np.ndarray]:
        """The first few of these ranges of md.0, joined, and their sizes. 0 for one left out."""
        metadata, end = self.folder.metadata, self._metadata_size
        is_inside = (sizes <= LARGEST_STEP_BYTES) & (starts <= end) & (starts + sizes <= end)
        sizes = (sizes * is_inside).astype(np.intp)
        ends = sizes.cumsum()
        count = max(1, int(ends.searchsorted(self._batch_bytes(), "right")))
        sizes, ends, total = sizes[:count], ends[:count], int(ends[count - 1])
        # Neighbours have the same distance from their places in the result, and take one request.
        shifts = (starts * is_inside)[:count].astype(np.intp) + sizes - ends
        is_last = shifts[1:] != shifts[:-1]
        if metadata.is_slow():  # several threads share the work
            is_last |= np.diff(ends // BATCH_BYTES) > 0
        lasts = [*is_last.nonzero()[0].tolist(), count - 1]
        if len(lasts) == 1 and total:
            return metadata.read(int(shifts[0]), total), sizes
        data, at, requests = bytearray(total), 0, []
        view = memoryview(data)
        for shift, end in zip(shifts[lasts].tolist(), ends[lasts].tolist(), strict=True):
            if end > at:
                requests.append((at + shift, view[at : (at := end)]))
        metadata.read_many(requests)
        return data, sizes

    def _keep_misses(
        self,
        positions: Sequence[int],
        data: bytes | bytearray,
        sizes: np.ndarray,
        kinds: np.ndarray,
    ) -> None:
        """So that the full decoder need not ask for their bytes again."""
        missed = ((kinds < 0) & (sizes > 0)).nonzero()[0].tolist()
        ends, view = sizes.cumsum(), memoryview(data)
        self._missed = {positions[k]: view[ends[k] - sizes[k] : ends[k]].tobytes() for k in missed}

    def _current_header(self) -> Header | None:
        """It is read before all else: if it says closed, what is seen afterwards is final."""
        unchecked_index = Folder(self.path).source("md.idx")
        return read_header(unchecked_index)

    def _take_index(self, header: Header | None) -> None:
        if header is None:  # a writer leaves the index empty until its first step has ended
            index = self.folder.stat("md.idx") or self._late_index()
            self.writer_closed = index is None or index.size > 0
            header = self._current_header()  # the writer may have filled it meanwhile
        if header is not None:
            self.writer_closed = not header.writer_active
        self._metadata_size = self.folder.metadata.size()
        self._read_index(header)

    def _late_index(self) -> FileStat | None:
        """BP4 creates each file in a thread of its own, so a new md.0 can be ahead of md.idx."""
        metadata = self.folder.stat("md.0")
        age = abs(time.time() - metadata.modified / 1e9) if metadata else _INDEX_DELAY_SECONDS
        if age >= _INDEX_DELAY_SECONDS:
            return None
        time.sleep(_INDEX_DELAY_SECONDS - age)
        return self.folder.stat("md.idx")

    def refresh(self) -> None:
        # Reopening sees a replaced file, and makes NFS drop what it has cached.
        self.folder.close()
        self._missed = {}
        self.identity.require_current()
        header = self._current_header()
        has_closed = header is not None and not header.writer_active and not self.writer_closed
        if has_closed:
            # From here on the files must stay as they are, so their last changes count first.
            self.identity.require_appended()
        self._take_index(header)

    def remember_ends(self) -> None:
        if len(self) <= STEPS_AHEAD or self._samples:
            self.remember([])
        else:
            self._add_samples([0, len(self) - 1])
            self._remembered_steps = 0

    def remember(self, groups: Sequence[str]) -> None:
        self._add_samples(spread(range(self._remembered_steps, len(self)), _STEPS_REMEMBERED))

    def _add_samples(self, positions: Sequence[int]) -> None:
        new = [position for position in positions if position not in self._samples]
        # Not for just the two ends: a group-based step's format would take long to find.
        matched = self.match(new, attributes=False).steps(self, new) if len(new) > 2 else {}
        found = list(map_ahead(lambda at: self._samples_in(at, matched.get(at)), new))
        self._keep_samples(dict(sorted([*self._samples.items(), *zip(new, found, strict=True)])))

    def _keep_samples(self, samples: dict[int, list[SampledRange]]) -> None:
        # A step that is damaged, or not yet visible on a network file system, gives none.
        usable = [position for position, marks in samples.items() if marks]
        self._samples = {at: samples[at] for at in spread(usable, _STEPS_REMEMBERED)}
        if self._samples:
            self._remembered_steps = max(self._samples) + 1
            closed_at = self.folder.stat("md.0") if self.writer_closed else None
            if closed_at is not None:  # a writer may have begun to append since the index was read
                closed_at = closed_at._replace(size=self._metadata_size)
            self.identity.fingerprint = BpFingerprint(self.path, closed_at, self._samples)

    def _samples_in(self, position: int, matched: MatchedStep | None) -> list[SampledRange]:
        """Two runs can have the same metadata to the byte, so values are sampled too."""
        samples = []
        with suppress(*UNREADABLE):
            start, size = self._metadata_range(position)
            count = min(size, _METADATA_REMEMBERED_BYTES)
            if count:
                samples.append(SampledRange.of(self.folder.metadata, start + size - count, count))
            if matched is None:
                step = self.step(position)
                stored = step.uncrowded_arrays() if isinstance(step, BpStep) else {}
                arrays = spread(list(stored.values()), _ARRAYS_REMEMBERED)
            else:
                fields = spread(list(matched.layout.arrays.values()), _ARRAYS_REMEMBERED)
                arrays = [field.array(matched) for field in fields]
            for block in filter(None, map(first_block, arrays)):
                file, start, size = block
                samples.append(SampledRange.of(file, *middle(start, size)))
        return samples

    def bookmark(self, steps: int) -> Bookmark | None:
        stat = self.identity.first_stat
        if stat is None or not self._samples or steps != len(self):
            return None
        samples = [
            [position, os.path.basename(mark.path), mark.packed.hex()]
            for position, marks in self._samples.items()
            for mark in marks
        ]
        index = [self.format, self._index_checksum(steps)]
        return Bookmark(steps, {"stamp": stat, "index": index, "landmarks": samples}, {})

    def accept(self, bookmark: Bookmark) -> bool:
        steps, facts, _ = bookmark
        if steps > len(self) or facts["index"] != [self.format, self._index_checksum(steps)]:
            return False
        *fields, ownership = facts["stamp"]
        then, now = FileStat._make([*fields, tuple(ownership)]), self.identity.first_stat
        if now is None or then.is_other_file(now):
            return False
        # Permissions could hide a rewrite, so unlike elsewhere they excuse no change.
        is_untouched = then.has_same_bytes(now) and then.changed == now.changed
        if not (is_untouched or now.size > then.size):
            return False
        samples: dict[int, list[SampledRange]] = {}
        for position, name, packed in facts["landmarks"]:
            path = self.folder.source(os.path.basename(name)).path
            samples.setdefault(int(position), []).append(SampledRange(path, bytes.fromhex(packed)))
        if not (samples and BpFingerprint(self.path, None, samples).samples_stand()):
            return False
        self._keep_samples(dict(sorted((samples | self._samples).items())))
        self._remembered_steps = steps
        return True

    def open_files(self) -> Sequence[Source]:
        return self.folder.used()

    def sizes(self) -> tuple[int, int]:
        self.identity.require_current()
        return folder_sizes(self.path)


def folder_sizes(path: str) -> tuple[int, int]:
    """Bytes of data and of metadata."""
    return sizes_among(Folder(path).list())


def sizes_among(files: dict[str, FileStat]) -> tuple[int, int]:
    """The same, from a listing of the folder."""
    data = metadata = 0
    for name, stat in files.items():
        if name.startswith("data."):
            data += stat.size
        elif name.startswith(("md.", "mmd.")):
            metadata += stat.size
    return data, metadata
