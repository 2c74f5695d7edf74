"""Layouts for the BP members of a file-based series: one for all the metadata of a folder.

A member that matches needs no store. It is closed, has one step and no damage, since the member
that the layout was made from was so, and since its data files are long enough.
"""

import struct
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from ..errors import UNREADABLE, AccessError
from ..sources.ahead import map_ahead
from ..sources.files import read_small_file
from ..sources.folders import source_at
from ..sources.identity import FileStat, Identity, stat_of
from ..sources.latency import LatencyMonitor
from ..sources.paths import join
from ..sources.source import Source, Span, Window
from ..sources.url import Url
from .base import BAD_BYTES, Step, Store
from .bp.folder import FEW_DATA_FILES, HEADER_BYTES, VERSION_AT
from .bp.layout import BpFields, BpLayout
from .bp.step import BpStep
from .bp5.positions import alone_at_zero, holds_more, overlap, stretches_of
from .bp5.store import Bp5Store
from .detect import folder_stat
from .layout import LARGEST_STEP_BYTES, Layout, MatchedStep, Stream, Streams
from .matcher import BATCH_BYTES, MOST_SAMPLES, Matcher, with_early_results
from .memory import spread

_CONTEXT = "member"
# The sizes of md.idx, mmd.0 and md.0, which begin a member's bytes.
_SIZES = struct.Struct("<3Q")
_FIRST_GUESS_BYTES, _SPARE_BYTES = 32 << 10, 1 << 10
# The one attribute outside its iteration that changes from member to member.
_SNAPSHOT = "/data/snapshot"


class _Writer(NamedTuple):
    """Where a BP5 member's bytes say what one writer has put into its data file."""

    subfile: int
    flushes_at: int
    flushes_format: str
    data_bytes_at: int


class MemberLayout(BpLayout):
    # By their numbers. BP4 has none, since each of its blocks names its data file.
    writers: dict[int, _Writer] | None = None


class Member(Streams):
    """One member's files. They are opened again only if an array is read."""

    has_skipped_files = False
    _identity: Identity | None = None
    # Of data.0.
    _first_stat: FileStat | None = None

    def __init__(self, path: str, data: bytes, stat: FileStat, raw_step: bytes = b"") -> None:
        self.path, self.data, self._raw_step = path, data, raw_step
        self._metadata_stat = stat
        # For each stream, how far its blocks reach; and in BP5, its data file and its flushes.
        self.ends: dict[int, int] = {}
        self._places: dict[int, tuple[int, Sequence[int]]] = {}
        self._files: dict[int, Source] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"data": b"", "_raw_step": b""}

    def is_whole(
        self, layout: MemberLayout, listed: FileStat | None, thorough: bool, will_read: bool
    ) -> bool:
        """Whether it is as it was listed, and its data is where a writer can have put it."""
        try:
            if will_read or layout.writers is None:
                self._data_file(0)  # asking the open file saves a request
            else:
                self._first_stat = stat_of(join(self.path, "data.0"))
            first = self._first_stat
            if first is None or folder_stat(self._metadata_stat, first) != listed:
                return False
            if layout.writers is None:
                return (
                    self._has_data(self.ends, first, thorough) and not self._has_unindexed_steps()
                )
            ends = self._bp5_ends(layout.writers, first)
            return ends is not None and self._has_data(ends, first, thorough)
        except (*UNREADABLE, AccessError, *BAD_BYTES):
            return False

    def _bp5_ends(self, writers: dict[int, _Writer], first: FileStat) -> dict[int, int] | None:
        """How long each data file has to be. None if zeros may have spoiled a position."""
        data, stretches, ends, has_flushes = self.data, [], dict[int, int](), False
        for writer, (subfile, flushes_at, flushes_format, data_bytes_at) in writers.items():
            flushes = struct.unpack_from(flushes_format, data, flushes_at)
            self._places[writer], has_flushes = (subfile, flushes), len(flushes) > 1
            data_bytes = int.from_bytes(data[data_bytes_at : data_bytes_at + 8], "little")
            stretches += stretches_of(subfile, flushes, data_bytes)
            reach = self.ends.get(writer, 0)
            for k in range(0, len(flushes), 2):  # no block that starts in a flush ends later
                size = flushes[k + 1] if k + 1 < len(flushes) else reach
                if reach > 0 and size:
                    ends[subfile] = max(ends.get(subfile, 0), flushes[k] + reach)
                reach -= size
        if len(stretches) == 1 and stretches[0] == (0, 0, first.size):
            return ends
        if overlap(sorted(stretches)):
            return None
        for subfile, _, end in alone_at_zero(stretches) if has_flushes else ():
            if holds_more(source_at(join(self.path, f"data.{subfile}")), end):
                return None
        return ends

    def _has_data(self, ends: dict[int, int], first: FileStat, thorough: bool) -> bool:
        if len(ends) == 1 and 0 in ends:
            return ends[0] <= first.size
        needed = [subfile for subfile, end in ends.items() if end]
        chosen = needed if thorough else spread(needed, FEW_DATA_FILES)
        self.has_skipped_files = len(chosen) < len(needed)
        paths = [join(self.path, f"data.{subfile}") for subfile in chosen]
        stats = zip(chosen, map_ahead(stat_of, paths), strict=True)
        return all(stat is not None and stat.size >= ends[subfile] for subfile, stat in stats)

    def _has_unindexed_steps(self) -> bool:
        from .bp4 import unindexed
        from .bp4.step import first_group

        file = self._data_file(0)
        group = first_group(Window(file, 0, len(self._raw_step), data=self._raw_step))
        if group is None or group.rank:
            return True  # telling takes the full decoder
        return any(unindexed.attribute_sets(file, group.position, group.step))

    def _data_file(self, subfile: int) -> Source:
        if self._identity is None:
            anchor = join(self.path, "md.0")
            identity = Identity(self.path, anchor)
            first = source_at(join(self.path, "data.0"), identity)
            if self._first_stat is None:
                self._first_stat = first.stat()
            stats = {anchor: self._metadata_stat, first.path: self._first_stat}
            for path, stat in stats.items():
                identity.check(path, stat)
            identity.seal(stats)
            self._identity, self._files = identity, {0: first}
        if subfile not in self._files:
            self._files[subfile] = source_at(join(self.path, f"data.{subfile}"), self._identity)
        return self._files[subfile]

    def __missing__(self, number: int) -> Stream:
        subfile, flushes = self._places.get(number) or (number, (0,))
        stream = self[number] = Stream(self._data_file(subfile), flushes)
        return stream

    def streams(self, position: int) -> Streams:
        return self

    def step(self, position: int) -> Step:
        raise AssertionError("a member's layout covers its attributes")


class MemberMatcher:
    def __init__(self) -> None:
        self.matcher = Matcher()
        self._guesses = dict.fromkeys(["md.idx", "mmd.0", "md.0"], _FIRST_GUESS_BYTES)

    def match(
        self, paths: Sequence[str | None], open_whole: Callable[[int], tuple[Store, Any]]
    ) -> list[MatchedStep | None]:
        """For the first few of these members. The `owner` of each has yet to show that it is whole.

        `open_whole` gives the store and the root of one of them, and raises unless it is flawless.
        """
        members: list[Member | None] = []
        total, latency_monitor = 0, LatencyMonitor()
        with closing(map_ahead(self._read, paths)) as results:
            for member in results:
                members.append(member)
                total += len(member.data) if member is not None else 0
                if total > BATCH_BYTES:
                    break

        def learn(k: int) -> Layout:
            member = members[k]
            assert member is not None
            return _layout_of(member, *open_whole(k))

        joined = [member.data if member is not None else b"" for member in members]
        data, sizes = b"".join(joined), list(map(len, joined))
        if latency_monitor.is_slow():  # the full decoder takes many rounds for each
            samples = self.matcher.likely_samples(_CONTEXT, sizes)[:MOST_SAMPLES]
            open_whole = with_early_results(open_whole, samples)
        matches = self.matcher.match(_CONTEXT, data, sizes, learn)
        steps: list[MatchedStep | None] = [None] * len(members)
        for kind, layout in enumerate(matches.layouts):
            assert isinstance(layout, BpLayout)
            rows = (matches.kinds == kind).nonzero()[0]
            for row, ends in zip(
                rows.tolist(), layout.data_ends(data, matches.starts[rows]), strict=True
            ):
                member = members[row]
                assert member is not None
                member.ends = ends
                steps[row] = MatchedStep(layout, member.data, member, 0)
        return steps

    def _read(self, path: str | None) -> Member | None:
        """md.0 comes last, so that its stat shows a rerun that has begun meanwhile."""
        if path is None:
            return None
        try:
            index, _ = self._file(path, "md.idx")
            is_bp5 = index[VERSION_AT] == 5
            formats = self._file(path, "mmd.0")[0] if is_bp5 else b""
            metadata, stat = self._file(path, "md.0")
            if stat is None or stat.size != len(metadata):
                return None
            sizes = _SIZES.pack(len(index), len(formats), len(metadata))
            if is_bp5:
                return Member(path, b"".join([sizes, index, formats, metadata]), stat)
            entries, raw_step = _bp4_step(index, metadata)
            return Member(path, b"".join([sizes, index, entries.joined()]), stat, raw_step)
        except (OSError, *UNREADABLE, *BAD_BYTES):  # the full decoder will say why
            return None

    def _file(self, folder: str, name: str) -> tuple[bytes, FileStat | None]:
        path, guess = join(folder, name), self._guesses[name]
        read = _read_url if isinstance(path, Url) else read_small_file
        data, stat = read(path, [(0, guess)], name == "md.0")
        while len(data) == guess:
            if max(guess, stat.size if stat else 0) > LARGEST_STEP_BYTES:
                raise ValueError("it is too large")
            guess = min(8 * guess, LARGEST_STEP_BYTES + 1)
            data, stat = read(path, [(0, guess)], name == "md.0")
        self._guesses[name] = min(len(data) * 5 // 4 + _SPARE_BYTES, LARGEST_STEP_BYTES + 1)
        return data, stat


def _read_url(path: str, spans: Sequence[Span], with_stat: bool) -> tuple[bytes, FileStat | None]:
    from ..sources.url_file import UrlFile

    assert isinstance(path, Url)
    return UrlFile(path).read_with_stat(*spans[0])


def _bp4_step(index: bytes, metadata: bytes) -> tuple[Any, bytes]:
    """The sorted entries of its first step, and that step's bytes."""
    from .bp4.step import Row, SortedStep
    from .bp4.store import ROW

    row = Row._make(ROW.unpack_from(index, HEADER_BYTES))
    raw_step = metadata[row.groups_at : row.end]
    return SortedStep.of(row, raw_step, with_attributes=True), raw_step


def _layout_of(member: Member, store: Store, root: Any) -> Layout:
    step, data = store.step(0), member.data
    index_bytes, formats_bytes, _ = _SIZES.unpack_from(data)
    if len(store) != 1 or not isinstance(step, BpStep) or store.repair:
        raise ValueError("it has several steps, or was repaired")
    tree, writers = step.read_whole(), None
    formats_at = _SIZES.size + index_bytes
    if isinstance(store, Bp5Store):
        if step is not store.stored_step(0):
            raise ValueError("it has the withdrawn schema")
        fields, record, places = store.member_fields(
            _SIZES.size, formats_at, formats_at + formats_bytes
        )
        words = 2 * record.flushes + 1
        subfiles = struct.unpack_from(f"<{record.writers}Q", data, _SIZES.size + record.subfiles_at)
        flushes_at = _SIZES.size + record.positions_at
        writers = {
            writer: _Writer(subfiles[writer], flushes_at + 8 * words * writer, f"<{words}Q", at)
            for writer, at in places.items()
        }
    else:
        fields = BpFields()
        metadata = source_at(join(member.path, "md.0")).read_start(LARGEST_STEP_BYTES)
        entries, _ = _bp4_step(data[_SIZES.size : formats_at], metadata)
        if entries.joined() != data[formats_at:] or not entries.attributes:
            raise ValueError("it has changed, or ends with a variable")
        entries.add_fields(fields, data, formats_at)
        fields.free.append((formats_at - 16, formats_at))  # the time of writing
    # The members share one root, so nothing outside their iterations may differ.
    for name in fields.attributes:
        if name != _SNAPSHOT and not root.in_iteration(name.rpartition("/")[0]):
            fields.attributes[name] = None
    layout = MemberLayout(_CONTEXT, data, fields, tree, has_attributes=True)
    layout.writers, layout.root = writers, root
    return layout
