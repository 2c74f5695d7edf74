"""The chunks that openpmd-api reports for JSON and TOML, which store only the written cells."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

# The start and the end on each axis.
Chunk = tuple[tuple[int, int], ...]


def chunks_from_rows(rows: Iterable[Chunk]) -> list[Chunk]:
    """`rows` are the runs of written cells along the last axis, or else one chunk with all."""
    return _merged(_stacked(sorted(rows)))


def _stacked(rows: list[Chunk]) -> list[Chunk]:
    """Along each axis, equal layers that follow each other become one."""
    if len(rows) < 2 or len(rows[0]) == 1:
        return rows
    runs: list[tuple[int, int, list[Chunk]]] = []
    for (start, end), group in itertools.groupby(rows, lambda row: row[0]):
        layer = _stacked([row[1:] for row in group])
        if runs and runs[-1][1:] == (start, layer):
            start = runs.pop()[0]
        runs.append((start, end, layer))
    return [((start, end), *rest) for start, end, layer in runs for rest in layer]


def _merged(chunks: list[Chunk]) -> list[Chunk]:
    """The first two that share a face become one, which goes last, until no such two are left."""
    left: dict[int, Chunk] = {}
    owners: defaultdict[tuple[int, int, Chunk], list[int]] = defaultdict(list)
    pairs: list[tuple[int, int]] = []
    places = itertools.count()

    def add(chunk: Chunk) -> None:
        place = next(places)
        left[place] = chunk
        for face in _faces(chunk):
            others = [other for other in owners[face] if other in left]
            for other in others:
                heapq.heappush(pairs, (other, place))
            owners[face] = [*others, place]

    for chunk in chunks:
        add(chunk)
    while pairs:
        first, second = heapq.heappop(pairs)
        if first in left and second in left:
            spans = zip(left.pop(first), left.pop(second), strict=True)
            add(tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in spans))
    return list(left.values())


def _faces(chunk: Chunk) -> Iterator[tuple[int, int, Chunk]]:
    for axis, span in enumerate(chunk):
        for edge in span:
            yield axis, edge, chunk[:axis] + chunk[axis + 1 :]
