"""The files of a BP folder, and what BP5 and BP4 stores do alike."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from ...errors import UNREADABLE
from ...sources.ahead import map_ahead
from ...sources.cache import Cache
from ...sources.folders import Folder
from ...sources.identity import FileStat
from ...sources.source import Source
from ..base import Bookmark, Census, Step, Store
from ..memory import middle, spread
from .array import first_block
from .folder import BpFingerprint, BpFolder, Header, SampledRange, read_header
from .step import BpStep
from .withdrawn import WithdrawnStep, has_withdrawn_arrays, is_withdrawn

STEPS_AHEAD, BYTES_AHEAD = 256, 8 << 20
_STEPS_REMEMBERED = 8
_ARRAYS_REMEMBERED = 4
# Attributes come last in a step, and those of a run's first step hold its date.
_METADATA_REMEMBERED_BYTES = 4 << 10


class BpStore(Store):
    def __init__(self, folder: BpFolder, header: Header | None) -> None:
        """`header` is that of md.idx, and was read before all else."""
        self.path, self.identity, self.folder = folder.path, folder.identity, folder
        self._steps: Cache[int, Step] = Cache(8)
        self._translated: Cache[int, Step] = Cache(8)
        self._is_withdrawn: bool | None = None
        self._samples: dict[int, list[SampledRange]] = {}
        self._remembered_steps = 0
        self._take_index(header)

    @abstractmethod
    def _read_index(self, header: Header | None) -> None:
        """Add the steps that the index has gained."""

    @abstractmethod
    def _make_step(self, position: int) -> Step: ...

    @abstractmethod
    def _metadata_range(self, position: int) -> tuple[int, int]:
        """The start and size of a step in md.0. The size is 0 if it is not there."""

    @abstractmethod
    def _index_checksum(self, steps: int) -> int:
        """Of where the index says that the first so many steps lie."""

    def step(self, position: int) -> Step:
        stored = self._stored_step(position)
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
                self._is_withdrawn = is_withdrawn(self._stored_step(0))
            except UNREADABLE:  # that step will say so when it is read
                self._is_withdrawn = self._ends_in_withdrawn_schema()
        return self._is_withdrawn

    def _ends_in_withdrawn_schema(self) -> bool:
        with suppress(*UNREADABLE):
            return has_withdrawn_arrays(self._stored_step(len(self) - 1))
        return False

    def _stored_step(self, position: int) -> Step:
        return self._steps.get(position) or self._steps.put(position, self._make_step(position))

    def censuses(self, positions: range, is_slow: bool) -> list[Census | None]:
        if self._has_withdrawn_schema():  # its names are not those that a census would count
            return super().censuses(positions, is_slow)
        return self._take_censuses(positions, is_slow)

    def _take_censuses(self, positions: range, is_slow: bool) -> list[Census | None]:
        end = self.fetch_ahead(positions) if is_slow else positions.stop
        found: list[Census | None] = []
        for position in range(positions.start, end):
            try:
                step = self._make_step(position)
                found.append(None if step.fault else step.census())
            except UNREADABLE:
                found.append(None)
        return found

    def fetch_ahead(self, positions: range) -> int:
        self.drop_fetched()
        spans, total = [], 0
        for position in positions[:STEPS_AHEAD]:
            start, size = self._metadata_range(position)
            total += size
            if total > BYTES_AHEAD:
                break
            spans.append((start, start + size))
        self.folder.metadata.fetch_ahead(spans)
        return positions.start + max(len(spans), 1)

    def drop_fetched(self) -> None:
        self.folder.metadata.drop_fetched()

    def _current_header(self) -> Header | None:
        """It is read before all else: if it says closed, what is seen afterwards is final."""
        unchecked_index = Folder(self.path).source("md.idx")
        return read_header(unchecked_index)

    def _take_index(self, header: Header | None) -> None:
        if header is None:  # a writer leaves the index empty until its first step has ended
            index = self.folder.stat("md.idx")
            self.writer_closed = index is None or index.size > 0
            header = self._current_header()  # the writer may have filled it meanwhile
        if header is not None:
            self.writer_closed = not header.writer_active
        self._metadata_size = self.folder.metadata.size()
        self._read_index(header)

    def refresh(self) -> None:
        # Reopening sees a replaced file, and makes NFS drop what it has cached.
        self.folder.close()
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
        found = list(map_ahead(self._samples_in, new))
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

    def _samples_in(self, position: int) -> list[SampledRange]:
        """Two runs can have the same metadata to the byte, so values are sampled too."""
        samples = []
        with suppress(*UNREADABLE):
            start, size = self._metadata_range(position)
            count = min(size, _METADATA_REMEMBERED_BYTES)
            if count:
                samples.append(SampledRange.of(self.folder.metadata, start + size - count, count))
            step = self.step(position)
            arrays = list(step.uncrowded_arrays().values()) if isinstance(step, BpStep) else []
            for block in filter(None, map(first_block, spread(arrays, _ARRAYS_REMEMBERED))):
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
    data = metadata = 0
    for name, stat in Folder(path).list().items():
        if name.startswith("data."):
            data += stat.size
        elif name.startswith(("md.", "mmd.")):
            metadata += stat.size
    return data, metadata
