"""Which of a folder's entries are series, and which of its files make up one."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Literal, NamedTuple

from ..errors import (
    UNREADABLE,
    AccessError,
    DamagedError,
    ReplacedError,
    UnfinishedError,
    UnsupportedError,
)
from ..sources.ahead import map_ahead
from ..sources.folders import source_at
from ..sources.paths import exists, is_folder, is_regular, join, names_in, split
from ..storage.base import BAD_BYTES
from ..storage.bp.step import BpStep
from ..storage.detect import open_store
from ..storage.formats import BINARY_SUFFIXES, FOLDER_SUFFIXES, TEXT_SUFFIXES
from ..storage.hdf5.superblock import SIGNATURE
from .pattern import Pattern

NUMBERED = re.compile(r"(.*?)(\d+)(\D*)", re.ASCII)


class Candidate(NamedTuple):
    """What is a series by its name. It may yet turn out to be `foreign`."""

    path: str
    # How many files or BP folders a pattern has. Its files have been looked at already.
    members: int = 0


def series_in(folder: str) -> list[str]:
    """The series directly in `folder`, damaged ones included, and file-based ones as patterns."""
    return without_foreign(candidates_among(folder, visible_names(folder)))


def without_foreign(candidates: list[Candidate]) -> list[str]:
    verdicts = list(map_ahead(is_foreign, candidates))
    return [one.path for one, foreign in zip(candidates, verdicts, strict=True) if not foreign]


def candidates_among(folder: str, names: Iterable[str]) -> list[Candidate]:
    groups: dict[tuple[str, str], list[tuple[str, str]]] = {}
    found = []
    for name in names:
        stem, suffix = os.path.splitext(name)
        if suffix.lower() not in (*BINARY_SUFFIXES, *TEXT_SUFFIXES):
            continue
        path = join(folder, name)
        if suffix.lower() in TEXT_SUFFIXES and not is_text_series(path):
            continue
        match = NUMBERED.fullmatch(stem)
        if match:
            before, digits, after = match.groups()
            groups.setdefault((before, after + suffix), []).append((digits, path))
        else:
            found.append(Candidate(path))
    for (prefix, suffix), members in groups.items():
        paths = [path for _, path in members]
        if not are_members(paths):
            found += map(Candidate, paths)
            continue
        padded = {len(digits) for digits, _ in members if digits[0] == "0" and len(digits) > 1}
        shortest = min(len(digits) for digits, _ in members)
        padding = shortest if padded == {shortest} else 0
        found.append(Candidate(Pattern(folder, prefix, padding, suffix).path, len(paths)))
    return sorted(found)


def visible_names(folder: str) -> list[str]:
    with skipping_forbidden():
        return sorted(name for name in names_in(folder) if not name.startswith("."))
    return []


@contextmanager
def skipping_forbidden() -> Iterator[None]:
    """A search passes over other people's files, but not over a file system that fails."""
    try:
        yield
    except AccessError as error:
        if error.errno not in (errno.EACCES, errno.EPERM):
            raise


def is_text_series(text_file: str) -> bool:
    marks = (b'"attributes"', b"attributes]", b"platform_byte_widths", b"__openPMD_internal")
    with skipping_forbidden(), suppress(DamagedError):
        if is_regular(text_file):
            head = source_at(text_file).read_start(4096)
            return any(mark in head for mark in marks)
    return False


def is_foreign(candidate: Candidate) -> bool:
    """Whether it is certainly not openPMD."""
    return not candidate.members and _kind_of(candidate.path)[0] == "foreign"


def are_members(paths: list[str]) -> bool:
    """Whether numbered files are one set, as opposed to series with digits in their names.

    The last openPMD file decides. Files that are all too damaged to tell count as a set.
    """
    has_foreign = False
    with closing(map_ahead(_kind_of, paths[::-1])) as kinds:
        for path, (kind, held) in zip(paths[::-1], kinds, strict=True):
            if kind == "member" and held and not _is_named_after(path, held):
                # The digits may count a scan's runs, which all wrote the same iteration.
                return next(kinds, (None, None))[1] != held
            if kind in ("member", "series"):
                return kind == "member"
            has_foreign |= kind == "foreign"
    return not has_foreign


def _is_named_after(path: str, held: list[str]) -> bool:
    match = NUMBERED.fullmatch(os.path.splitext(split(path)[1])[0])
    return match is not None and held == [str(int(match[2]))]


def _kind_of(path: str) -> tuple[Literal["member", "series", "foreign", "unknown"], list[str]]:
    """By its root attributes, with the iterations of a member.

    Whoever opens an unknown one will learn what is wrong with it.
    """
    with suppress(*UNREADABLE, AccessError, ReplacedError, *BAD_BYTES):
        try:
            store = open_store(path)
        except (UnsupportedError, UnfinishedError):
            return "foreign" if _is_other_format(path) else "unknown", []
        step = store.step(0)
        if step.attribute("", "openPMD") is not None:
            is_member = step.attribute("", "iterationEncoding") in (None, "fileBased")
            return ("member", step.children("/data")) if is_member else ("series", [])
        if isinstance(step, BpStep):
            step.require_whole_end()  # or else zeros may pass for missing attributes
        # A running HDF5 writer may not have flushed its root yet.
        may_come = step.is_whole_file and not store.writer_closed
        if "openPMD" not in step.attributes("") and not (
            may_come and set(step.children("")) <= {"data"}
        ):
            return "foreign", []
    return "unknown", []


def _is_other_format(path: str) -> bool:
    """Of what no store takes. Binary bytes may be a series whose header is overwritten."""
    if not is_regular(path):
        is_bp = path.lower().endswith(FOLDER_SUFFIXES) and is_folder(path)
        return exists(path) and not is_bp
    head = source_at(path).read_start(4096)
    return bool(head.strip()) and b"\0" not in head and not SIGNATURE.startswith(head)
