"""Have an iteration's metadata at hand before HDF5 asks for it.

HDF5 holds one lock while it waits for a read, so its waits never overlap. But iterations are laid
out alike: a helper first reads, without that lock, around the places at which the last iteration's
metadata lay, counted from the iteration's group. The system's cache then answers HDF5.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ...sources.cache import Cache
from ...sources.held import merged
from ..base import encode
from .handles import this_thread
from .location import Location

_AROUND_BYTES = 16 << 10
_MOST_PLACES = 64
# By the folder, since the files of a file-based series are alike too.
_trails: Cache[str, list[int]] = Cache(8)


@contextmanager
def fetched_ahead(root: Location, group: str) -> Iterator[None]:
    use = root.opened()
    with use as node:
        anchor = int(node.links.get_info(encode(group or "/")).u) if group else 0
    folder, source = os.path.dirname(root.path), use.source
    size = source.size()
    places = [anchor + offset for offset in _trails.get(folder) or [0]]
    for start, end in merged((at - _AROUND_BYTES, at + _AROUND_BYTES) for at in places):
        if start < size:
            source.read(max(start, 0), min(end, size) - max(start, 0))
    trail: list[int] = []
    this_thread.trail = trail
    try:
        yield
    finally:
        this_thread.trail = None
    _trails.put(folder, [0, *(at - anchor for at in trail if at > anchor)][:_MOST_PLACES])
