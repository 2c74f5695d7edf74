"""Have an iteration's metadata at hand before a helper thread turns to HDF5.

HDF5 holds one lock while it waits for a read, so its waits never overlap. But iterations are laid
out alike. So a helper first reads, without that lock, around the places at which the last one's
metadata lay, counted from the iteration's group or from the start of its file.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ...sources.cache import Cache
from ...sources.source import HeldRanges, Source, merged
from ..base import encode
from .handles import Prefetched, source_of, this_thread
from .location import Location

_AROUND_BYTES = 12 << 10
_MOST_PLACES = 64
# By the folder, since the files of a file-based series are alike too.
_trails: Cache[tuple[str, bool], list[int]] = Cache(8)
# Helpers that fought for HDF5's own lock would trade places at each call, which takes longer than
# the call. By the process, since a forked child may inherit one that is held.
_turns: "dict[int, threading.Lock]" = {}


@contextmanager
def fetched_ahead(root: Location, group: str) -> Iterator[None]:
    """For the iteration at `group`, or for all of the file if that is ""."""
    anchor, turn = 0, _turns.setdefault(os.getpid(), threading.Lock())
    if group:
        with turn, root.opened() as node:
            link = node.links.get_info(encode(group)).u
            anchor = link if isinstance(link, int) else 0
    key = os.path.dirname(root.path), bool(group)
    source = source_of(root.identity)
    appends = root.identity.appends
    held = _read_around(source, [anchor + offset for offset in _trails.get(key) or [0]])
    trail: list[int] = []
    with turn:
        this_thread.prepared = Prefetched(root.identity, appends, held, trail)
        try:
            yield
        finally:
            this_thread.prepared = None
    offsets = {(at - anchor) // _AROUND_BYTES * _AROUND_BYTES for at in trail if at > anchor}
    _trails.put(key, sorted({0, *offsets})[:_MOST_PLACES])


def _read_around(source: Source, places: list[int]) -> HeldRanges:
    size = source.size()
    spans = [(max(at - _AROUND_BYTES, 0), min(at + 2 * _AROUND_BYTES, size)) for at in places]
    inside = merged((start, end) for start, end in spans if start < end)
    return HeldRanges([(start, source.read(start, end - start)) for start, end in inside])
