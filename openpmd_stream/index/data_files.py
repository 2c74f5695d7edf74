"""Whether the data files are long enough for an iteration's arrays."""

from collections.abc import Iterable

from ..sources.ahead import do_for_each
from ..sources.source import Source
from ..storage.base import Array
from ..storage.bp.array import as_block_array
from ..storage.sampling import spread

_FEW_FILES = 8


def require_data(arrays: Iterable[Array], thorough: bool) -> bool:
    """Raise if a file is too short. False if only some files were looked at, as `thorough` allows.

    A large run has a thousand of them, and reading one value should not cost a request for each.
    """
    ends: dict[str, tuple[Source, int]] = {}
    for array in arrays:
        blocked = as_block_array(array)
        if blocked is None:
            array.require_bytes()
            continue
        for file, start, size in blocked.stored_ranges():
            if file.path not in ends or start + size > ends[file.path][1]:
                ends[file.path] = file, start + size
    chosen = list(ends.values()) if thorough else spread(list(ends.values()), _FEW_FILES)
    do_for_each(lambda one: one[0].require(0, one[1]), chosen)
    return len(chosen) == len(ends)
