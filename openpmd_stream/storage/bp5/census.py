"""The census of many steps at once. It takes a third of the time that opening each step would.

It gives up on anything unusual, and the step itself then says what it holds, or what is wrong.
On a slow file system a batch takes three rounds of requests, each of which tells where the next
one's bytes lie: the steps' ends in md.0, their formats' ends in mmd.0, and the formats' rows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ...errors import UNREADABLE
from ...sources.source import Source, Span
from ..base import Census
from ..bp.array import BAD_BYTES
from ..bp.step import CROWDED
from .attributes import attribute_count
from .formats import ID_BYTES, VARIABLES_HEAD, FfsFormats, FieldRows
from .records import StepRecord
from .step import BLOCK_HEADER, MOSTLY_SKIPPED_BYTES, SMALL_BYTES, block_sizes
from .variables import live_fields

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLOCK_START = BLOCK_HEADER + VARIABLES_HEAD.size
_LARGEST_ATTRIBUTE_BLOCK = 1 << 20
# On a slow file system, a variable block up to this size is fetched whole.
_FETCHED_WHOLE_BYTES = 32 << 10


class _Live(NamedTuple):
    """What md.0 says of a step."""

    # For each writer with arrays: the id of its format, and its live fields.
    variables: list[tuple[bytes, range]]
    attributes: list[tuple[bytes, bytes]]


class Censuses:
    def __init__(self, metadata: Source, formats: FfsFormats) -> None:
        self._metadata, self._formats = metadata, formats
        # Attributes end a step, and take about as much room in the next steps as in the latest.
        self._attribute_bytes = 16 << 10

    def take(self, records: Sequence[StepRecord], is_slow: bool) -> list[Census | None]:
        if is_slow:
            self._metadata.fetch_ahead(span for one in records for span in self._likely_spans(one))
            crowds = [record for record in records if record.writers > 1]
            spans = filter(None, _each(self._block_ends, crowds))
            self._metadata.fetch_ahead(span for of_step in spans for span in of_step)
        lives = _each(self._live, records)
        if is_slow:
            used = (part for live in lives if live for part in live.variables + live.attributes)
            self._formats.fetch_ahead([key for key, _ in used])
        rows = _each(self._rows, lives)
        if is_slow:
            self._formats.file.fetch_ahead(one.span for some in rows if some for one in some)
        pairs = zip(lives, rows, strict=True)
        found = [None if live is None or some is None else (live, some) for live, some in pairs]
        return _each(self._census, found)

    def _likely_spans(self, record: StepRecord) -> list[Span]:
        start, size, writers = record[:3]
        head_bytes = 8 + 16 * writers + _BLOCK_START
        tail_bytes = _live_tail_bytes(size // writers) + self._attribute_bytes * 9 // 8
        if size <= head_bytes + tail_bytes + _FETCHED_WHOLE_BYTES:
            return [(start, start + size)]
        return [(start, start + head_bytes), (start + size - tail_bytes, start + size)]

    def _block_ends(self, record: StepRecord) -> list[Span]:
        """All of a step but its dead slots."""
        head = self._metadata.read(record.start, 8 + 16 * record.writers)
        sizes, at = block_sizes(record, head), record.start + len(head)
        spans = []
        for size in sizes[: record.writers]:
            tail_at = max(at, at + size - _live_tail_bytes(size))
            spans += [(at, at + _BLOCK_START), (tail_at, at + size)]
            at += size
        return [*spans, (at, min(record.start + record.size, at + _LARGEST_ATTRIBUTE_BLOCK))]

    def _live(self, record: StepRecord) -> _Live:
        start, size, writers = record[:3]
        read, at = self._metadata.read, 8 + 16 * writers
        if size > MOSTLY_SKIPPED_BYTES * writers:
            self._metadata.expect_scattered_reads()
        head = read(start, size if size <= SMALL_BYTES else at + _BLOCK_START)

        def part(offset: int, count: int) -> bytes:
            is_in_head = offset + count <= len(head)
            return head[offset : offset + count] if is_in_head else read(start + offset, count)

        sizes, live = block_sizes(record, head), _Live([], [])
        for block_size in filter(None, sizes[:writers]):
            first = part(at, _BLOCK_START)
            words, bits_at, _ = VARIABLES_HEAD.unpack_from(first, BLOCK_HEADER)
            if max(_BLOCK_START, BLOCK_HEADER + bits_at + 8 * words) > block_size:
                raise ValueError("a variable lies outside its block")
            fields = live_fields(part(at + BLOCK_HEADER + bits_at, 8 * words))
            if len(fields) > CROWDED or (fields and not isinstance(fields, range)):
                raise ValueError("its variables are many, or not side by side")
            if fields:
                live.variables.append((first[:ID_BYTES], range(fields[0], fields[-1] + 1)))
            at += block_size
        if sum(sizes[writers:]) > _LARGEST_ATTRIBUTE_BLOCK:
            raise ValueError("it has many attributes")
        self._attribute_bytes = sum(sizes[writers:])
        for block_size in filter(None, sizes[writers:]):
            block = part(at, block_size)
            live.attributes.append((block[:ID_BYTES], block[BLOCK_HEADER:]))
            at += block_size
        return live

    def _rows(self, live: _Live) -> list[FieldRows]:
        return [self._formats.rows(key, fields) for key, fields in live.variables]

    def _census(self, found: tuple[_Live, list[FieldRows]]) -> Census:
        live, rows = found
        texts = [self._formats.name_text(one) for one in rows]
        names = sum([len(fields) for _, fields in live.variables])
        for key, text in live.attributes:
            count = attribute_count(text, len(text))
            if count > CROWDED or self._formats[key].name != b"GenericAttributes":
                raise ValueError("its attributes are many, or in another layout")
            texts.append(text)
            names += count
        return Census(b"\0".join(texts), names)


def _live_tail_bytes(block_bytes: int) -> int:
    """A variable block ends with a bit for each slot of 56 bytes, and what live ones point to."""
    return block_bytes // 400 + 2048


def _each(function: Callable[[Item], Result], items: Sequence[Item | None]) -> list[Result | None]:
    """None for each step that has been given up on."""
    results: list[Result | None] = []
    for item in items:
        try:
            results.append(None if item is None else function(item))
        except (*UNREADABLE, *BAD_BYTES):
            results.append(None)
    return results
