"""Choose a few of many things, to remember a run by."""

from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")

# So many bytes of an array are remembered.
SAMPLE_BYTES = 1024


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most `most` items at even distances, with the first and the last among them."""
    if len(items) <= most:
        return list(items)
    last = len(items) - 1
    return [items[k * last // (most - 1)] for k in range(most)]


def middle(start: int, size: int) -> tuple[int, int]:
    """The start and size of a sample. A field's edges are zero in most runs, so it avoids them."""
    count = min(size, SAMPLE_BYTES)
    return start + (size - count) // 2, count
