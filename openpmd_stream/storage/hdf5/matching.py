"""Match batches of HDF5 iterations against layouts: the groups of one file, or a set of files."""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...errors import UNREADABLE, AccessError, ReplacedError
from ...parallel.workers import is_helper
from ...sources.ahead import map_ahead
from ...sources.files import read_small_file
from ...sources.folders import source_at
from ...sources.identity import FileStat, Identity, stat_of
from ...sources.latency import LatencyMonitor
from ...sources.source import HeldRanges, Source, Span, merged
from ...sources.url import Url
from ..base import BAD_BYTES, Step, Store
from ..layout import Layout, MatchedStep, Stream, Streams
from ..matcher import BATCH_BYTES, MOST_SAMPLES, Matcher, with_early_results
from . import superblock
from .layout import LARGEST_BYTES, GroupLayout, MemberLayout, Sample, Wanted
from .metadata import Metadata, Trace
from .objects import Node
from .step import Hdf5Step
from .walk import Walk, linked

BASE = "/data"
# Each try reads the iterations again, so after a few that fit none, a layout is learned instead.
_MOST_FRUITLESS_TRIES = 4
_FIRST_BATCH = 64
# For fewer, learning a layout takes longer than finding a few arrays in each.
_FEWEST_ALIKE = 3


class Hdf5Matcher:
    """Each series has its own."""

    def __init__(self, latency_monitor: LatencyMonitor | None = None) -> None:
        """With a `latency_monitor` that finds storage slow, layouts are learned side by side."""
        self.matcher, self._latency_monitor = Matcher(), latency_monitor
        self._keys_seen = {0}
        # As many iterations as the latest layouts suggest.
        self.batch = _FIRST_BATCH

    def _classify(
        self,
        context: Hashable,
        wanted: Wanted,
        keys: Sequence[int],
        gather: Callable[[Any, int], bytes],
        learn: Callable[[int], Layout],
    ) -> list[tuple[Layout, bytes] | None]:
        """`gather` gives the bytes that one of the iterations has in place of a layout's."""
        counts, fewest = Counter(keys), 1 if wanted is None else _FEWEST_ALIKE
        unknown = {keys[row] for row in self.matcher.likely_samples(context, keys)}
        keys = [0 if key in unknown and counts[key] < fewest else key for key in keys]
        gathered: dict[int, bytes] = {}
        fruitless, learned = dict.fromkeys(keys, 0), set()
        latency_monitor = self._latency_monitor or LatencyMonitor()
        if self._latency_monitor and latency_monitor.is_slow():
            # Also if a layout with that key is known: it may be another series', with its date.
            new = sorted(set(keys) - self._keys_seen)[:MOST_SAMPLES]
            learn = with_early_results(learn, [keys.index(key) for key in new])
            self._keys_seen.update(keys)

        def bytes_of(layout: Layout, row: int) -> bytes:
            try:
                data = gather(layout, row)
            except (OSError, *UNREADABLE, *BAD_BYTES):  # the decoder will say why
                data = b""
            return data if len(data) == layout.size else bytes(layout.size)

        def matching(layout: Layout, rows: np.ndarray) -> np.ndarray:
            is_match = np.zeros(len(rows), bool)
            if fruitless[layout.key] >= _MOST_FRUITLESS_TRIES and layout not in learned:
                return is_match
            tried = rows[: max(1, _FIRST_BATCH * LARGEST_BYTES // layout.size)].tolist()
            found = list(
                map_ahead(partial(bytes_of, layout), tried, latency_monitor=latency_monitor)
            )
            starts = np.arange(len(tried)) * layout.size
            is_match[: len(tried)] = layout.matching(b"".join(found), starts)
            gathered.update(zip(tried, found, strict=True))
            fruitless[layout.key] += not is_match.any()
            return is_match

        def learn_one(row: int) -> Layout:
            layout = learn(row)
            layout.key = keys[row]
            learned.add(layout)
            return layout

        layouts, kinds = self.matcher.classify(context, np.array(keys), matching, learn_one)
        if layouts:
            self.batch = max(_FIRST_BATCH, BATCH_BYTES // max(one.size for one in layouts))
        return [
            None if kind < 0 else (layouts[kind], gathered[row])
            for row, kind in enumerate(kinds.tolist())
        ]


class GroupMatcher(Hdf5Matcher):
    def match(
        self, file: Source, step: Hdf5Step, groups: Sequence[str], wanted: Wanted
    ) -> list[MatchedStep | None]:
        names = [group.removeprefix(BASE + "/") for group in groups]
        addresses = [step.address_of(group) or 0 for group in groups]
        keys = [
            len(name) * bool(at and name.isdigit())
            for name, at in zip(names, addresses, strict=True)
        ]
        context, shared = ("an HDF5 group", wanted), Metadata(file)

        def gather(layout: GroupLayout, row: int) -> bytes:
            metadata = Metadata(file) if is_helper() else shared
            return layout.gather(metadata, names[row], addresses[row])

        def learn(row: int) -> Layout:
            metadata = Metadata(file, Trace())
            sample = Sample(metadata)
            tree = sample.take(Node(metadata, addresses[row], groups[row]), wanted)
            return GroupLayout(context, sample, tree, wanted, names[row])

        owner = _WholeFile(file, step)
        return [
            one and MatchedStep(*one, owner, 0)
            for one in self._classify(context, wanted, keys, gather, learn)
        ]


class _WholeFile:
    def __init__(self, file: Source, step: Hdf5Step) -> None:
        self.path, self._step, self._streams = file.path, step, Streams({0: Stream(file)})

    def streams(self, position: int) -> Streams:
        return self._streams

    def step(self, position: int) -> Step:
        return self._step


class Member(Streams):
    """One file of a file-based series. It is opened again only if an array is read."""

    has_skipped_files = False
    _step: Step | None = None

    def __init__(self, path: str, stat: FileStat, root: int | None) -> None:
        self.path, self._stat, self._root = path, stat, root

    def is_whole(self, _: Layout, listed: FileStat | None, thorough: bool, will_read: bool) -> bool:
        """Whether it is as it was listed. Its layout has shown that it is closed, and not cut."""
        try:
            if will_read:
                self[0].file.require_same_run()
        except (*UNREADABLE, AccessError, ReplacedError):
            return False
        return listed == self._stat

    def __missing__(self, number: int) -> Stream:
        identity = Identity.of_finished(self.path, self.path, {self.path: self._stat})
        stream = self[number] = Stream(source_at(self.path, identity))
        return stream

    def streams(self, position: int) -> Streams:
        return self

    def step(self, position: int) -> Step:
        self._step = self._step or Hdf5Step(self[0].file, self._root)
        return self._step


class MemberMatcher(Hdf5Matcher):
    def match(
        self,
        paths: Sequence[str | None],
        open_whole: Callable[[int], tuple[Store, Any]],
        keys: Sequence[int],
        wanted: Wanted,
    ) -> list[MatchedStep | None]:
        """As for BP. Only files with equal `keys` can be alike. `wanted` are standard paths."""
        context, stats = ("an HDF5 member", wanted), dict[int, FileStat | None]()

        def gather(layout: MemberLayout, row: int) -> bytes:
            path = paths[row]
            assert path is not None
            is_slow = isinstance(path, Url) or is_helper()
            data, stats[row] = (_read_together if is_slow else read_small_file)(path, layout.spans)
            return data

        def learn(row: int) -> Layout:
            store, root = open_whole(row)
            return _layout_of(context, store.open_files()[0], root, wanted)

        keys = [key * bool(path) for key, path in zip(keys[: self.batch], paths, strict=False)]
        steps: list[MatchedStep | None] = []
        for row, one in enumerate(self._classify(context, wanted, keys, gather, learn)):
            path, stat = paths[row], stats.get(row)
            if one is None or path is None or stat is None:
                steps.append(None)
            else:
                assert isinstance(one[0], MemberLayout)
                steps.append(MatchedStep(*one, Member(path, stat, one[0].root_address), 0))
        return steps


def _read_together(path: str, spans: Sequence[Span]) -> tuple[bytes, FileStat | None]:
    """With few requests, at the price of the bytes between the spans."""
    joined = merged(spans)
    if isinstance(path, Url):
        file = source_at(path)
        data, stat = b"".join(file.read(at, end - at) for at, end in joined), stat_of(path)
    else:
        data, stat = read_small_file(path, joined)
    offsets = itertools.accumulate((end - at for at, end in joined), initial=0)
    held = HeldRanges(
        (at, data[k : k + end - at]) for (at, end), k in zip(joined, offsets, strict=False)
    )
    return b"".join(held.find(at, end - at) or b"" for at, end in spans), stat


def _layout_of(context: Hashable, file: Source, root: Any, wanted: Wanted) -> MemberLayout:
    block = superblock.find(file)
    if block is None or block.root is None or block.writer_active:
        raise ValueError("the decoder does not take it")
    if root.base != BASE or not root.numbered or root.extras.arrays:
        raise ValueError("it has more than one usual iteration")
    metadata = Metadata(file, Trace())
    metadata.block(0, len(block.stored))
    sample, top = Sample(metadata), Node(metadata, block.root, "")
    outside = Walk(sample.array, BASE)
    outside.collect(top)
    base = linked(top, BASE[1:], top.links()[BASE[1:]])
    (name,) = filter(str.isdigit, base.links())
    stored = None if wanted is None else tuple(filter(None, map(root.stored_path, wanted)))
    group = linked(base, name, base.links()[name])
    tree = sample.take(group, stored)
    tree.attrs.update(outside.tree.attrs if wanted is None else {})
    layout = MemberLayout(context, sample, tree, stored, group.path)
    layout.root, layout.root_address = root, block.root
    return layout
