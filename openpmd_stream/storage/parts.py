"""What a compressed array is made of."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .boxes import Box


class Stream(NamedTuple):
    """The bytes of a C-ordered array of `extent`, unpacked a few at a time."""

    pieces: Iterator[bytes]
    extent: tuple[int, ...]
    # If so, the first bytes of all values come first, then all second bytes, and so on.
    is_shuffled: bool


class Part(NamedTuple):
    """A block, a chunk, or some small chunks that are best unpacked together."""

    # It differs from that of the array's other parts.
    key: Hashable
    box: Box
    # Takes picks that count from the corner of `box`. The result may be read-only.
    read: Callable[[Sequence[range]], np.ndarray]
    # If so, reading a little of it costs as much as reading it all.
    is_packed: bool = True
    # Gives None if the codec only works on the whole part.
    stream: Callable[[], Stream | None] = lambda: None
