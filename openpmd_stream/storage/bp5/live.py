"""The live parts of group-based steps, gathered for many steps at once.

Such a step has a slot for each variable that was ever written, and its names are in mmd.0. So it
takes several small reads to count its names, or to get bytes that a layout can match. Anything
unusual is given up on, and the full decoder then says what the step holds, or what is wrong.

On a slow file system a batch takes three rounds of requests, each of which tells where the next
one's bytes lie: the steps' ends in md.0, their formats' ends in mmd.0, and the formats' rows.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from ...sources.source import Prefetched, Source, Span
from ..base import Census
from ..bp.layout import BpFields
from ..bp.step import CROWDED
from ..layout import LARGEST_STEP_BYTES
from ..matcher import for_each_step
from .attributes import attribute_count
from .formats import ID_BYTES, MOSTLY_SKIPPED_BYTES, ROW, VARIABLES_HEAD, FfsFormats, FieldRows
from .ranks import FEW_WRITERS
from .records import StepRecord
from .step import BLOCK_HEADER, SMALL_BYTES, Bp5Step, block_sizes
from .variables import FIELDS_BEFORE_VARIABLES, SLOT_BYTES, live_fields

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLOCK_START = BLOCK_HEADER + VARIABLES_HEAD.size
_LARGEST_ATTRIBUTE_BLOCK = 1 << 20
# On a slow file system, a variable block up to this size is fetched whole.
_FETCHED_WHOLE_BYTES = 32 << 10
# What precedes a writer's variables in the gathered bytes: its number, how many they are, and the
# three words from which its pointers, its rows' texts and its rows' slots count.
_BASES = struct.Struct("<5Q")
_POINTER_BASE, _TEXT_BASE, _SLOT_BASE = 16, 24, 32


class _Variables(NamedTuple):
    """One writer's block, if it has live variables. Offsets count from the step's start."""

    writer: int
    key: bytes
    live: range
    start: int
    # Where what the slots point to begins, and where the block ends.
    tail_at: int
    end: int


class _Live:
    """What md.0 says of a step."""

    def __init__(self, metadata: Prefetched, record: StepRecord) -> None:
        self._read, self._start = metadata.read, record.start
        self.variables: list[_Variables] = []
        # The id and the length of each block that has only dead slots.
        self.dead: list[bytes] = []
        self.attributes: list[tuple[int, bytes]] = []
        self.rows: list[FieldRows] = []
        self._held_at, self._held = 0, b""

    def hold(self, offset: int, end: int) -> bytes:
        self._held_at, self._held = offset, self.part(offset, end - offset)
        return self._held

    def part(self, offset: int, count: int) -> bytes:
        at = offset - self._held_at
        if 0 <= at <= len(self._held) - count:
            return self._held[at : at + count]
        return self._read(self._start + offset, count)


class Gathered(NamedTuple):
    """A step without its dead slots, and with the names of its live ones."""

    pieces: list[bytes]
    # For each piece: its offset in the step, or else the writer whose variables it precedes.
    origins: list[int | _Variables]

    def fields(self, step: Bp5Step) -> BpFields:
        fields, at = BpFields(), 0
        places: list[tuple[int, int, int]] = []
        pointer_bases = {}
        for piece, origin in zip(self.pieces, self.origins, strict=True):
            if isinstance(origin, int):
                places.append((origin, origin + len(piece), at))
            else:
                pointer_bases[origin.writer] = at + _POINTER_BASE
                rows_at = at + _BASES.size
                text_at = rows_at + ROW.size * len(origin.live)
                rows = list(ROW.iter_unpack(piece[_BASES.size : text_at - at]))
                for k, (name_at, type_at, _, _) in enumerate(rows):
                    row_at, shift = rows_at + ROW.size * k, text_at - rows[0][0]
                    if not rows[0][0] <= name_at < type_at <= rows[-1][1]:
                        raise ValueError("its names are out of order")
                    fields.links += [(row_at, at + _TEXT_BASE), (row_at + 8, at + _SLOT_BASE)]
                    fields.names.append((name_at + shift, type_at + shift - 1))
            at += len(piece)

        def place(offset: int, size: int) -> int:
            for start, end, moved_to in places:
                if start <= offset <= end - size:
                    return moved_to + offset - start
            raise ValueError("a field lies outside the live parts")

        step.add_fields(fields, place, pointer_bases)
        return fields


class LiveParts:
    def __init__(self, metadata: Source, formats: FfsFormats) -> None:
        self._metadata, self._formats = metadata, formats
        # Attributes end a step, and take about as much room in the next steps as in the latest.
        self._attribute_bytes = 16 << 10

    def censuses(self, records: Sequence[StepRecord]) -> list[Census | None]:
        return self._take(records, self._census)

    def gathered(self, records: Sequence[StepRecord | None]) -> list[Gathered | None]:
        return self._take(records, self._gather)

    def _take(
        self, records: Sequence[StepRecord | None], finish: Callable[[_Live, Prefetched], Result]
    ) -> list[Result | None]:
        metadata, formats = Prefetched(self._metadata), Prefetched(self._formats.file)
        is_slow = self._metadata.is_slow()
        if is_slow:
            metadata.fetch(
                span for one in filter(None, records) for span in self._likely_spans(one)
            )
            crowds = [record for record in records if record and record.writers > 1]
            spans = filter(None, for_each_step(lambda one: _block_ends(metadata, one), crowds))
            metadata.fetch(span for of_step in spans for span in of_step)
        # If the file turns out to be slow, the rest is left to a batch that fetches ahead.
        chosen = records if is_slow else _until(self._metadata.is_slow, records)
        lives = for_each_step(lambda record: self._live(metadata, record), chosen)
        if is_slow:
            keys = [key for live in lives if live for key in _format_ids(live)]
            formats.fetch(self._formats.likely_spans(keys))

        def with_rows(live: _Live) -> _Live:
            live.rows = [self._formats.rows(one.key, one.live, formats) for one in live.variables]
            for _, block in live.attributes:
                if self._formats.get(block[:ID_BYTES], formats).name != b"GenericAttributes":
                    raise ValueError("its attributes are in another layout")
            return live

        lives = for_each_step(with_rows, lives)
        if is_slow:
            formats.fetch(rows.span for live in lives if live for rows in live.rows)
        return for_each_step(lambda live: finish(live, formats), lives)

    def _likely_spans(self, record: StepRecord) -> list[Span]:
        start, size, writers = record[:3]
        head_bytes = 8 + 16 * writers + _BLOCK_START
        tail_bytes = _live_tail_bytes(size // writers) + self._attribute_bytes * 9 // 8
        if size <= head_bytes + tail_bytes + _FETCHED_WHOLE_BYTES:
            return [(start, start + size)]
        return [(start, start + head_bytes), (start + size - tail_bytes, start + size)]

    def _live(self, metadata: Prefetched, record: StepRecord) -> _Live:
        _, size, writers = record[:3]
        if writers > FEW_WRITERS:
            raise ValueError("it has too many writers")
        if size > MOSTLY_SKIPPED_BYTES * writers:
            self._metadata.expect_scattered_reads()
        live, at = _Live(metadata, record), 8 + 16 * writers
        sizes = block_sizes(
            record, live.hold(0, size if size <= SMALL_BYTES else at + _BLOCK_START)
        )
        attribute_bytes = sum(sizes[writers:])
        if attribute_bytes > _LARGEST_ATTRIBUTE_BLOCK:
            raise ValueError("it has many attributes")
        self._attribute_bytes, attributes_at = attribute_bytes, at + sum(sizes[:writers])
        for writer, block_size in enumerate(sizes[:writers]):
            if not block_size:
                continue
            first, start, end = live.part(at, _BLOCK_START), at + BLOCK_HEADER, at + block_size
            words, bits_at, _ = VARIABLES_HEAD.unpack_from(first, BLOCK_HEADER)
            tail_at = start + bits_at + 8 * words
            if max(at + _BLOCK_START, tail_at) > end or (words and not bits_at):
                raise ValueError("a variable lies outside its block")
            reach = end + attribute_bytes if end == attributes_at else end
            live.hold(max(at, end - _live_tail_bytes(block_size)), reach)
            fields = live_fields(live.part(start + bits_at, 8 * words))
            if not fields:
                live.dead.append(first[:BLOCK_HEADER])
            elif isinstance(fields, range) and len(fields) <= CROWDED:
                live.variables.append(
                    _Variables(writer, first[:ID_BYTES], fields, start, tail_at, end)
                )
            else:
                raise ValueError("its variables are many, or not side by side")
            at = end
        for block_size in filter(None, sizes[writers:]):
            live.attributes.append((at, live.part(at, block_size)))
            at += block_size
        return live

    def _census(self, live: _Live, formats: Prefetched) -> Census:
        texts = [rows.read(formats)[1] for rows in live.rows]
        names = sum([len(one.live) for one in live.variables])
        for _, block in live.attributes:
            texts.append(block[BLOCK_HEADER:])
            count = attribute_count(texts[-1], len(texts[-1]))
            if count > CROWDED:
                raise ValueError("its attributes are many")
            names += count
        return Census(b"\0".join(texts), names)

    def _gather(self, live: _Live, formats: Prefetched) -> Gathered:
        found = Gathered([], [])
        for head in live.dead:
            self._formats.require_only_dead_slots(head)
        for one, rows in zip(live.variables, live.rows, strict=True):
            table, text = rows.read(formats, with_last_type=True)
            text_at, _, _, slots_at = ROW.unpack_from(table)
            _, _, last_size, last_at = ROW.unpack_from(table, len(table) - ROW.size)
            is_inside = (
                VARIABLES_HEAD.size <= slots_at < last_at + last_size <= one.tail_at - one.start
            )
            if not (text_at and is_inside) or one.end - one.start - slots_at > LARGEST_STEP_BYTES:
                raise ValueError("its variables are out of place, or large")
            # Zeros in the bit field end with a word, and the slot before tells if they hide any.
            may_hide = one.live.start > FIELDS_BEFORE_VARIABLES == one.live.start % 64
            if may_hide and any(live.part(one.start + slots_at - SLOT_BYTES, SLOT_BYTES)):
                raise ValueError("its list of variables has zeros")
            bases = one.tail_at - one.start, text_at << 32 | text_at, slots_at << 32
            found.pieces.extend([
                _BASES.pack(one.writer, len(one.live), *bases) + table + text,
                live.part(one.start + slots_at, last_at + last_size - slots_at),
                live.part(one.tail_at, one.end - one.tail_at),
            ])  # fmt: skip
            found.origins.extend([one, one.start + slots_at, one.tail_at])
        for at, block in live.attributes:
            found.pieces.append(block)
            found.origins.append(at)
        return found


def _format_ids(live: _Live) -> list[bytes]:
    return [one.key for one in live.variables] + [block[:ID_BYTES] for _, block in live.attributes]


def _block_ends(metadata: Prefetched, record: StepRecord) -> list[Span]:
    """All of a step but its dead slots."""
    head = metadata.read(record.start, 8 + 16 * record.writers)
    sizes, at = block_sizes(record, head), record.start + len(head)
    spans = []
    for size in sizes[: record.writers]:
        tail_at = max(at, at + size - _live_tail_bytes(size))
        spans += [(at, at + _BLOCK_START), (tail_at, at + size)]
        at += size
    reach = min(record.start + record.size, at + _LARGEST_ATTRIBUTE_BLOCK)
    return [*spans, (spans[-1][0], reach)]


def _live_tail_bytes(block_bytes: int) -> int:
    """A variable block ends with a bit for each slot of 56 bytes, and what live ones point to."""
    return block_bytes // 400 + 2048


def _until(has_ended: Callable[[], bool], items: Iterable[Item]) -> Iterator[Item]:
    for item in items:
        yield item
        if has_ended():
            return
