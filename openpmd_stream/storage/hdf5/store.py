"""An HDF5 file as a store with one step, which is searched if its own tables do not serve."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...errors import UNREADABLE, DamagedError, UnfinishedError
from ...parallel import Progress
from ...parallel.workers import listing_progress
from ...sources.folders import source_at
from ...sources.identity import RESTORE, FileStat, busy, stat_of
from ...sources.source import Source
from ..base import BAD_BYTES, SEARCHED, Rescue, Rescued, Step, Value
from ..layout import MatchedStep
from ..whole_file import WholeFileStore
from . import superblock
from .layout import Wanted
from .matching import GroupMatcher
from .metadata import Metadata, lookup3
from .objects import Node
from .rescue import rescued_by, share_of
from .search import Search, attribute_at, base_of, was_reopened
from .step import FoundGroup, Hdf5Step

_NOT_CLOSED = "the HDF5 writer has not closed this file"
_NEXT_TIME = "write file-based HDF5 (%T) or ADIOS2 next time."


class Hdf5Store(WholeFileStore):
    format = "hdf5"
    is_open_for_writing = staticmethod(superblock.is_open_for_writing)

    def __init__(self, file: Source, rescue: Rescue | None = None) -> None:
        """Without `rescue`, a file that would have to be searched raises."""
        super().__init__(file)
        self._is_followed = rescue is not None and rescue.is_following
        self._search: Search | None = None
        # Why a closed file was searched.
        self._damage = ""
        self._matcher = GroupMatcher()
        self._take_superblock()
        self._looked_at = self._first_stat
        fault = self._fault(with_listing=rescue is not None)
        is_beyond_tables = not self.writer_closed and (
            self._is_followed or self._file.size() > self._block.end
        )
        if rescue is not None and self._block.root is not None and (fault or is_beyond_tables):
            self._rescue(rescue, fault)
        elif fault and self.writer_closed:
            raise fault
        elif fault:
            raise DamagedError(
                f"{self.path}: {_NOT_CLOSED}, and it cannot be read in that state. If the run goes "
                f"on, wait for its end. If it was killed, keep the file, and {_NEXT_TIME}"
            ) from fault
        self._note_what_is_unflushed()

    def _note_what_is_unflushed(self) -> None:
        self.unflushed, self.was_reopened = None, False
        if self.writer_closed or self.rescued or self._block.root is None:
            return
        size, step = self._file.size(), self.step(0)
        assert isinstance(step, Hdf5Step)
        base = base_of({"basePath": step.attribute("", "basePath")})
        listed = [at for name in step.children(base) if (at := step.address_of(f"{base}/{name}"))]
        self.was_reopened = was_reopened(self._file, self._block, listed)
        if size > self._block.end:
            share = share_of(size - self._block.end, size)
            self.unflushed = (
                f"{SEARCHED}: no further iteration is whole. If the run was killed, what it wrote "
                f"in {share} is lost."
            )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_step": None, "_search": None}

    def _take_superblock(self) -> None:
        block = superblock.find(self._file)
        if block is None:
            raise DamagedError(f"{self.path} has no HDF5 header. {RESTORE}")
        self._block, self.writer_closed = block, not block.writer_active
        self._step: Hdf5Step | None = None

    def _fault(self, with_listing: bool = False) -> DamagedError | None:
        """Why the file's own tables do not lead to its iterations."""
        block, step = self._block, Hdf5Step(self._file, self._block.root)
        try:
            block.require_whole(self._file)
            is_checked = block.root is not None and block.has_checksum
            covered, checksum = block.stored[:-4], int.from_bytes(block.stored[-4:], "little")
            if is_checked and lookup3()(covered) != checksum:
                raise DamagedError(f"{self.path} has a damaged HDF5 header. {RESTORE}")
            if with_listing or not self.writer_closed:
                base = base_of({"basePath": step.attribute("", "basePath")})
                names = step.children(base)
                # What lies beyond the end that the last flush has stated may be there in part.
                groups = () if self.writer_closed else (f"{base}/{name}" for name in names)
                if any((step.address_of(group) or 0) >= block.end for group in groups):
                    raise DamagedError(f"{self.path} has tables that were never flushed.")
        except DamagedError as error:
            return error
        self._step = step
        return None

    def _rescue(self, rescue: Rescue, fault: DamagedError | None) -> None:
        if fault and self.writer_closed:
            self._damage = str(fault).removesuffix(RESTORE).strip()
        self._is_followed &= not self.writer_closed
        rescued = None if self._is_followed else rescue.recall(self._first_stat)
        self.is_recalled = rescued is not None
        if rescued is None:
            with listing_progress.get()("MiB") as progress:
                search = self._look(self._is_followed, progress)
            rescued = self._result(search, {} if self._is_followed else None)
            if fault is None and not (self._is_followed or self._has_outgrown_its_tables()):
                self._search = None
                return
            if not self._is_followed:
                rescue.keep(self._first_stat, rescued)
        if not rescued.iterations and not self._is_followed:
            if fault and self.writer_closed:
                raise fault
            raise UnfinishedError(
                f"{self.path}: {_NOT_CLOSED}, and no iteration in it can be shown to be whole. "
                "HDF5 keeps the metadata of the latest 100 or so in memory, and without that "
                "nothing says where their values lie. If the run goes on, wait for more of it. If "
                f"it was killed, {_NEXT_TIME}"
            ) from fault
        self._take(rescued)

    def _has_outgrown_its_tables(self) -> bool:
        """Whether more was written than the iteration that a flush may have caught halfway."""
        assert self._search is not None
        return any(at >= self._block.end for at in [*self._search.whole, *self._search.names])

    def _look(self, is_following: bool, progress: Progress | None = None) -> Search:
        self._search = self._search or Search(self._file)
        self._search.look(self._block, is_following, progress)
        return self._search

    def _result(self, search: Search, known: dict[str, int] | None) -> Rescued:
        block = self._block._replace(writer_active=not self.writer_closed)
        return rescued_by(search, block, self._file.size(), known)

    def _take(self, rescued: Rescued) -> None:
        if self._is_followed:  # what is not there yet is expected
            rescued = rescued._replace(lost=[], loss="")
        elif self._damage:
            rescued = rescued._replace(loss=f"{self._damage} {rescued.loss}")
        self.rescued, self._step = rescued, None
        self.remember([])

    def refresh(self) -> None:
        super().refresh()
        if self.rescued is None:
            self._take_superblock()
            if (fault := self._fault()) is not None:  # it was whole when it was opened
                raise fault if self.writer_closed else busy(self.path)
            if self.writer_closed:  # until then, the iterations are those that it had at first
                self._note_what_is_unflushed()
            return
        stat = self._file.stat()
        if stat is None or stat.has_same_bytes(self._looked_at):
            return
        if self.rescued.guessed:
            raise UnfinishedError(
                f"{self.path} has been written to since it was searched, and the numbers that its "
                "iterations were given may not hold. Open it again."
            )
        self._take_superblock()
        self._looked_at = stat
        if self.writer_closed and self._fault() is None:
            self.rescued = self._search = None
        else:
            self.writer_closed, self._looked_at = False, None if self.writer_closed else stat
            before = self._search and self._search.numbered_extent()
            search = self._look(is_following=True)
            if not self._is_followed or search.numbered_extent() != before:
                self._take(self._result(search, self.rescued.iterations))

    def step(self, position: int) -> Step:
        self._step = self._step or Hdf5Step(
            self._file, self._block.root, self._found_groups(), is_closed=self.writer_closed
        )
        return self._step

    def _found_groups(self) -> dict[str, FoundGroup]:
        if self.rescued is None:
            return {}
        metadata, attrs = Metadata(self._file), dict[str, Value]()
        links: dict[str, int | None] = {}
        with suppress(*UNREADABLE, *BAD_BYTES):
            root = Node(metadata, self._block.root or 0, "")
            attrs, links = root.attributes(), dict(root.links())
        for at in () if "openPMD" in attrs else self.rescued.attribute_places:
            with suppress(*UNREADABLE, *BAD_BYTES):
                attrs.setdefault(*attribute_at(metadata, at)[:2])
        attrs = dict(sorted(({"openPMD": "1.1.0"} | attrs).items()))
        path, found = base_of(attrs), {}
        below: Any = self.rescued.iterations
        while path:
            found[path] = FoundGroup(path, {}, below)
            path, _, name = path.rpartition("/")
            below = {name: None}
        return found | {"": FoundGroup("", attrs, links | below)}

    def match_groups(self, groups: Sequence[str], wanted: Wanted) -> list[MatchedStep | None]:
        step, groups = self.step(0), groups[: self._matcher.batch]
        assert isinstance(step, Hdf5Step)
        # A search may have doubts about an array that its layout cannot show.
        is_alone = len(groups) == 1
        if self.rescued or is_alone or self._matcher.matcher.pauses(len(groups)):
            return [None] * len(groups)
        appends = self.identity.appends
        steps = self._matcher.match(self._file, step, groups, wanted)
        return steps if appends == self.identity.appends else [None] * len(groups)

    def remember(self, groups: Sequence[str]) -> None:
        if self.rescued is None or self._first_stat is None:
            super().remember(groups)
            return
        samples = list(self.rescued.samples)
        metadata = Metadata(self._file)
        for at in self.rescued.attribute_places:  # the date tells two runs of one deck apart
            with suppress(*UNREADABLE, *BAD_BYTES):
                name, _, size = attribute_at(metadata, at)
                if name == "date":
                    samples.append((at, size, zlib.crc32(self._file.read(at, size))))
        self.identity.fingerprint = _Samples(
            self.path, self._looked_at or self._first_stat, samples
        )


class _Samples(NamedTuple):
    """Bytes of a file that is being written, which its writer has no cause to change."""

    path: str
    stat: FileStat
    # The place, the size and the checksum of each.
    samples: Sequence[tuple[int, int, int]]

    def may_have_been_appended_to(self) -> bool:
        now = stat_of(self.path)
        if now is None or self.stat.is_other_file(now):
            return False
        return now.size >= self.stat.size or bool(self.samples)  # closing may give room back

    def samples_stand(self) -> bool:
        file = source_at(self.path)
        try:
            return all(zlib.crc32(file.read(at, size)) == old for at, size, old in self.samples)
        except DamagedError:
            return False
