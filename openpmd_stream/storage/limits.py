"""What a file may claim. Each limit is far above real use and is checked before allocating."""

import math
from collections.abc import Sequence

import numpy as np

from ..errors import TooLargeError
from ..sizes import format_size, machine_memory

# Passed on, so that a decoder finds all limits in one place.
from ..sources.source import METADATA_READ_BYTES as METADATA_READ_BYTES
from ..sources.source import NAME_BYTES as NAME_BYTES
from ..sources.source import check as check

RANK = 32
NESTING = 64
NODES = 200_000
LINKS_TO_GROUP = 1000
ATTRIBUTE_BYTES = 64 << 20
BLOCKS = 10_000_000
WRITERS = 10_000_000
CELLS = 2**62
TEXT_FILE_BYTES = 1 << 30


def require_memory(size: int, path: str, remedy: str) -> None:
    if size > 1 << 28 and size > machine_memory():
        raise _too_large(size, path, remedy)


def allocate(shape: Sequence[int], dtype: np.dtype, path: str) -> np.ndarray:
    """An uninitialised array, or an error that names the way round."""
    size, remedy = math.prod(shape) * dtype.itemsize, "Read a slice, or loop over chunks()."
    require_memory(size, path, remedy)
    try:
        return np.empty(shape, dtype)
    except MemoryError as error:
        raise _too_large(size, path, remedy) from error


def _too_large(size: int, path: str, remedy: str) -> TooLargeError:
    return TooLargeError(f"{path}: {format_size(size)} at once does not fit in memory. {remedy}")
