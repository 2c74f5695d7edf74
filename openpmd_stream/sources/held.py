"""Ranges of a file that were fetched before a decoder asks for them."""

import bisect
from collections.abc import Iterable

# On a slow file system, reading through a gap of this size costs less than a further request.
_GAP_BYTES = 32 << 10
# Merging stops here, so that a long stretch is still fetched by several threads.
_MERGED_BYTES = 1 << 20


# The first byte of a range, and the one after its last.
Span = tuple[int, int]


def merged(spans: Iterable[Span]) -> list[Span]:
    """Fewer spans, in order, such that each of the given ones lies within one of them."""
    result: list[Span] = []
    first = reach = 0
    for start, end in sorted(spans):
        if not result or start > reach + _GAP_BYTES or end > max(reach, first + _MERGED_BYTES):
            first, reach = start, end
            result.append((first, reach))
        elif end > reach:
            reach = end
            result[-1] = first, reach
    return result


class Held:
    """It never changes, so threads can share it."""

    def __init__(self, pieces: Iterable[tuple[int, bytes]] = ()) -> None:
        self._starts: list[int] = []
        self._pieces: list[bytes] = []
        reach = 0
        for start, data in sorted(pieces, key=lambda piece: piece[0]):
            if start + len(data) > reach:  # or else an earlier piece has all of it
                reach = start + len(data)
                self._starts.append(start)
                self._pieces.append(data)

    def with_more(self, pieces: Iterable[tuple[int, bytes]]) -> "Held":
        return Held([*zip(self._starts, self._pieces, strict=True), *pieces])

    def has(self, start: int, end: int) -> bool:
        at = bisect.bisect_right(self._starts, start) - 1
        return at >= 0 and end <= self._starts[at] + len(self._pieces[at])

    def find(self, offset: int, count: int) -> bytes | None:
        """None unless one piece has all of these bytes."""
        at = bisect.bisect_right(self._starts, offset) - 1
        if at < 0:
            return None
        piece, skipped = self._pieces[at], offset - self._starts[at]
        if skipped + count > len(piece):
            return None
        return piece[skipped : skipped + count]
