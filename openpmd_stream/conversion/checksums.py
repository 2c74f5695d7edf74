"""What proves a copy without its source. docs/convert.md has the formats.

The checksum file is the one that `sha256sum -c` reads. The hidden iteration list says which version
of the source each iteration was copied from. Both come from notes, which a job leaves before it
gives a file its name, so that a kill never leaves a file that nothing vouches for.
"""

import codecs
import functools
import hashlib
import heapq
import io
import itertools
import os
import re
import stat
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np

from ..errors import DamagedError
from ..index.pattern import Pattern
from ..index.removal import BP_FILE
from ..sources.ahead import map_ahead
from ..sources.folders import source_at
from ..sources.paths import is_offered, join, names_in, split, status_of
from ..storage.base import Array, Tree, Value, encode, within
from ..storage.boxes import Box, whole
from ..storage.boxes import split as split_box
from ..storage.chunk_cache import with_chunk_cache
from . import durable, lock
from .draft import HeldArray
from .options import Place, hidden_path

SUFFIX = ".sha256"
_PATTERN_PREFIX = "checksums-"
_FIRST_LINE = "# openpmd_stream iterations 1\n"
_FILE_LINE = re.compile(r"(\\?)([0-9a-fA-F]{64}) [ *](?:\./)?(.+)")
_ITERATION_LINE = re.compile(r"# (\d+) (-?\d+) (-?\d+) ?([0-9a-f]*)( ?marked)?")
_OUTSIDE = "# outside "
_BYTES_AT_ONCE = 1 << 20
_LINES_AT_ONCE = 256

# The SHA-256 of each file, by its path from the copy's folder.
Hashes = dict[str, str]


class Origin(NamedTuple):
    """The version of the source that an iteration was copied from."""

    # Its `Reference.revision`.
    revision: int
    # The source's `date`, in seconds since 1970. It is 0 if there is none.
    date: int
    # In a one-file copy, the `values_digest` of the copied iteration.
    values: str = ""
    # Whether it was unfinished or damaged, so that a later job has to look at it again.
    is_marked: bool = False


class Checksums:
    """`members` has the hashes of each file or BP folder, by its name."""

    def __init__(
        self, hashes: Hashes | None = None, origins: Mapping[int, Origin] = {}, outside: str = ""
    ) -> None:
        self.members: dict[str, Hashes] = {}
        self.origins = dict(origins)
        # In a one-file copy, the `values_digest` of what lies outside the iterations.
        self.outside = outside
        for path, digest in (hashes or {}).items():
            self.members.setdefault(path.partition("/")[0], {})[path] = digest

    def update(self, later: "Checksums") -> None:
        self.members |= later.members
        self.origins |= later.origins
        self.outside = later.outside or self.outside

    def marked(self) -> list[int]:
        return sorted(number for number, origin in self.origins.items() if origin.is_marked)

    def hashes(self) -> list[tuple[str, str]]:
        return sorted(pair for own in self.members.values() for pair in own.items())

    def file_lines(self) -> str:
        return "".join(itertools.starmap(_file_line, self.hashes()))

    def iteration_lines(self) -> str:
        return "".join(_iteration_lines(self.outside, sorted(self.origins.items())))

    @staticmethod
    def read(path: str, strict: bool = False) -> "Checksums":
        """Empty if there is no such file. Unless it is `strict`, it passes over broken lines."""
        found = Checksums()
        for part in _parts_of(path, strict):
            for member, hashes in part.members.items():
                found.members.setdefault(member, {}).update(hashes)
            found.origins |= part.origins
            found.outside = part.outside or found.outside
        return found


def _parts_of(path: str, strict: bool = False) -> Iterator[Checksums]:
    """A file's entries, a few hundred at a time. A BP folder's may be spread over two parts."""
    file = source_at(path)
    size = file.size()
    # In one request, since another shard may replace the file. Its bytes are the least part.
    content = file.read(0, size).removeprefix(codecs.BOM_UTF8) if size else b""
    lines = enumerate(io.BytesIO(content), 1)
    while some := list(itertools.islice(lines, _LINES_AT_ONCE)):
        hashes, origins, outside = {}, {}, ""
        for count, raw in some:
            line = raw.decode("utf-8", "surrogateescape").removesuffix("\r\n").removesuffix("\n")
            match = _FILE_LINE.fullmatch(line)
            if match and not {"", ".."} & set(match[3].split("/")):
                hashes[_unescaped(match[3]) if match[1] else match[3]] = match[2].lower()
            elif match := _ITERATION_LINE.fullmatch(line):
                origins[int(match[1])] = Origin(
                    int(match[2]), int(match[3]), match[4], bool(match[5])
                )
            elif line.startswith(_OUTSIDE):
                outside = line.removeprefix(_OUTSIDE)
            elif strict and line and not line.startswith("#"):
                raise DamagedError(
                    f"Line {count} of {path} is not a checksum of a file in its folder. Restore it "
                    "from a backup. Or move it away: if you still have the source, `convert "
                    "--resume` then compares the copy and makes a new one."
                )
        yield Checksums(hashes, origins, outside)


def _iteration_lines(outside: str, origins: Iterable[tuple[int, Origin]]) -> Iterator[str]:
    yield _FIRST_LINE + (f"{_OUTSIDE}{outside}\n" if outside else "")
    for number, (revision, date, values, is_marked) in origins:
        yield f"# {number} {revision} {date} {values}".rstrip() + " marked" * is_marked + "\n"


def _file_line(path: str, digest: str) -> str:
    escaped = path.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    return ("\\" if escaped != path else "") + f"{digest}  {escaped}\n"


def _unescaped(path: str) -> str:
    return re.sub(r"\\(.)", lambda match: {"n": "\n", "r": "\r"}.get(match[1], match[1]), path)


def checksum_name(place: Place) -> str:
    """That of a pattern begins otherwise than its files, so that their glob does not match it."""
    if isinstance(place, Pattern):
        return f"{_PATTERN_PREFIX}{place.prefix}T{place.suffix}{SUFFIX}"
    return place.name + SUFFIX


def patterns_named_by(folder: str, name: str) -> Iterator[Pattern]:
    """Those whose checksum file would have this name."""
    stem = name.removesuffix(SUFFIX).removeprefix(_PATTERN_PREFIX)
    for mark in re.finditer("T", stem) if name.startswith(_PATTERN_PREFIX) else ():
        yield Pattern(folder, stem[: mark.start()], 0, stem[mark.end() :])


def read_checksums(place: Place) -> Checksums:
    """What the checksum file and the iteration list say."""
    found = Checksums.read(join(place.folder, checksum_name(place)), strict=True)
    if is_offered(listing := hidden_path(place, "iterations")):
        found.update(Checksums.read(listing))
    return found


class ChecksumFiles:
    """The checksum file of one destination, its iteration list, and the notes for both."""

    def __init__(self, place: Place, shard: tuple[int, int] | None, scratch_prefix: str) -> None:
        self._place, self._is_shared, self._scratch_prefix = place, bool(shard), scratch_prefix
        self.path = join(place.folder, checksum_name(place))
        self._notes = os.path.basename(hidden_path(place, "note-"))
        self._own_notes = self._notes + ("{}of{}-".format(*shard) if shard else "")

    def read(self) -> Checksums:
        """With what the notes add, as far as their files have got their names."""
        # The notes first: another shard that removes one has put it into the files by then.
        notes = self._read_notes(self._note_names())
        found = read_checksums(self._place)
        found.update(notes)
        return found

    def member_names(self) -> set[str]:
        """The keys of `read().members`, in a tenth of the memory."""
        names = set(self._read_notes(self._note_names()).members)
        for part in _parts_of(self.path, strict=True):
            names.update(part.members)
        return names

    def _note_names(self) -> list[str]:
        """In the order in which they were written."""
        names = (name for name in names_in(self._place.folder) if name.startswith(self._notes))
        return sorted(names, key=lambda name: name.rpartition("-")[2])

    def _read_notes(self, names: list[str]) -> Checksums:
        found = Checksums()
        for note in map_ahead(self._read_note, names):
            found.update(note)
        return found

    def _read_note(self, name: str) -> Checksums:
        try:
            note = Checksums.read(join(self._place.folder, name))
        except DamagedError:  # its job has just taken it away
            return Checksums()
        if name.endswith(".done"):
            return note
        # Its job was killed, so only the files can tell which of them got their names.
        for member, hashes in list(note.members.items()):
            if hashes_of(join(self._place.folder, member)) == hashes:
                continue
            if not isinstance(self._place, Pattern):
                return Checksums()
            del note.members[member]
            note.origins.pop(self._place.number_in(member) or 0, None)
        return note

    def write_note(self, scratch: str, note: Checksums) -> str:
        """Call it before the files get their names, and `confirm` after that. Returns its path."""
        name = f"{self._own_notes}{os.urandom(4).hex()}-{time.time_ns():020d}"
        with open(os.path.join(scratch, name), "wb") as file:
            file.write(encode(note.iteration_lines() + note.file_lines()))
        durable.sync(file.name)
        path = os.path.join(self._place.folder, name)
        durable.rename(file.name, path)
        return path

    @staticmethod
    def confirm(note_path: str) -> None:
        """It need not reach the disk: without it, the files are hashed again."""
        os.rename(note_path, note_path + ".done")

    def add(self, note: Checksums) -> None:
        """Of files that have their names already."""
        with durable.scratch_folder(self._place.folder, self._scratch_prefix) as scratch:
            self.confirm(self.write_note(scratch, note))

    def merge(self, is_writing: bool = False) -> None:
        """Move this job's notes into the files. While it `is_writing`, some are not ready."""
        names = [
            name
            for name in self._note_names()
            if name.startswith(self._own_notes) and (name.endswith(".done") or not is_writing)
        ]
        if not names:
            return
        with (
            lock.taking_turns(hidden_path(self._place, "turn"))
            if self._is_shared
            else nullcontext()
        ):
            self._rewrite_with(self._read_notes(names))
        for name in names:
            durable.remove(os.path.join(self._place.folder, name))

    def _rewrite_with(self, notes: Checksums) -> None:
        """The entries that are there pass through, since a long run's would fill the memory."""
        listing = hidden_path(self._place, "iterations")
        # A broken line must show before anything is written.
        beside, has_hashes = Checksums(), bool(notes.members)
        for part in _parts_of(self.path, strict=True):
            beside.update(Checksums(None, part.origins, part.outside))
            has_hashes |= bool(part.members)
        outside = beside.outside
        for part in _parts_of(listing):
            outside = part.outside or outside
            for number in part.origins:
                beside.origins.pop(number, None)
        new = beside.origins | notes.origins
        origins = (one for part in _parts_of(listing) for one in sorted(part.origins.items()))
        merged = heapq.merge((one for one in origins if one[0] not in new), sorted(new.items()))
        self._write(listing, _iteration_lines(notes.outside or outside, merged))
        if has_hashes:
            hashes = (one for part in _parts_of(self.path, strict=True) for one in part.hashes())
            kept = (one for one in hashes if one[0].partition("/")[0] not in notes.members)
            self._write(self.path, itertools.starmap(_file_line, heapq.merge(kept, notes.hashes())))

    def _write(self, path: str, lines: Iterable[str]) -> None:
        durable.write_text(path, lines, self._scratch_prefix, replace=True)

    def remove(self) -> None:
        """For a copy that starts afresh."""
        notes = (os.path.join(self._place.folder, name) for name in self._note_names())
        for path in self.path, hidden_path(self._place, "iterations"), *notes:
            durable.remove(path)


class FileHash:
    """The SHA-256 of a file that may grow, so that no byte is read twice."""

    def __init__(self, path: str) -> None:
        self.path, self._hash, self._done = path, hashlib.sha256(), 0

    def read_up_to(self, size: int, advance: Callable[[int], None] | None = None) -> str:
        """`advance` is told the number of bytes of each read."""
        file = source_at(self.path)
        buffer = memoryview(bytearray(max(0, min(size - self._done, _BYTES_AT_ONCE))))
        while self._done < size:
            piece = buffer[: size - self._done]
            file.read_into(self._done, piece)
            self._hash.update(piece)
            self._done += len(piece)
            if advance:
                advance(len(piece))
        return self._hash.hexdigest()


def hashes_of(
    path: str,
    listed: Iterable[str] = (),
    begun: Iterable[FileHash] = (),
    advance: Callable[[int], None] | None = None,
) -> Hashes:
    """Of a file or of a BP folder's files, as far as they are there.

    If they are `listed`, no folder is, which many servers cannot do.
    """
    (folder, name), found = split(path), {}
    if not listed:
        inside = sorted(filter(BP_FILE.fullmatch, names_in(path)))
        listed = [f"{name}/{file}" for file in inside] or [name]
    known = {one.path: one for one in begun}
    for relative in listed:
        file = functools.reduce(join, relative.split("/"), folder)
        status = status_of(file)
        if status is not None and stat.S_ISREG(status.st_mode):
            with suppress(DamagedError):  # it was removed or cut meanwhile
                found[relative] = known.get(file, FileHash(file)).read_up_to(
                    status.st_size, advance
                )
    return found


def agree(known: Hashes, found: Hashes) -> bool:
    return known.items() <= found.items()


def values_digest(tree: Tree, number: int | None = None) -> str:
    """Of one iteration's attributes and arrays, or all. It tells where one file has changed."""
    digest, group = hashlib.sha256(), "" if number is None else f"/data/{number}"
    for path in sorted(path for path in tree.attrs if within(path, group)):
        attrs, start, parts = tree.attrs[path], encode(path), list[Any]()
        for name, label in _in_order(tuple(attrs)):
            value = attrs[name]
            parts += start, label, value if type(value) is np.float64 else _bytes_of(value)
        digest.update(b"".join(parts))
    for path in sorted(path for path in tree.arrays if within(path, group)):
        array = tree.arrays[path]
        written = sorted(array.blocks()) if array.has_holes() else None
        # The file's SHA-256 is the proof, so here a sum that is three times as fast will do.
        crc = 0
        for piece in _pieces(array, written):
            crc = zlib.crc32(_comparable(piece).data, crc)
        digest.update(encode(f"{path}{array.dtype.str}{list(map(int, array.shape))}{crc}"))
        if written is not None:  # the values do not say where they lie
            digest.update(np.array(written, "<i8").tobytes())
    return digest.hexdigest()[:16]


@functools.lru_cache(64)
def _in_order(names: tuple[str, ...]) -> list[tuple[str, bytes]]:
    return [(name, encode(f"/{name}")) for name in sorted(names)]


def _pieces(array: Array, written: list[Box] | None) -> Iterable[np.ndarray]:
    """The `written` cells, or else all, in an order that the size of a piece has no part in."""
    if type(array) is HeldArray and written is None:
        return [array.read_all()]
    boxes = [whole(array.shape)] if written is None else written
    cells, cached = _BYTES_AT_ONCE // array.dtype.itemsize, with_chunk_cache(array)
    return (cached.read(piece.ranges) for box in boxes for piece in split_box(box, cells))


def _bytes_of(value: Value) -> bytes:
    if isinstance(value, str | list):
        return encode(value if isinstance(value, str) else "\0".join(value))
    return encode(value.dtype.str) + _comparable(value).tobytes()


def _comparable(values: np.ndarray | np.generic) -> np.ndarray:
    """The padding bytes of a long double hold anything."""
    return np.ascontiguousarray(values, complex if values.dtype.char in "gG" else None)
