"""Audit a source that is itself a copy, so that new checksums never vouch for its damage."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ..core.view import View
from ..errors import DamagedError
from ..index.base import SeriesIndex
from ..index.pattern import Pattern
from ..parallel import Progress, Workers
from ..problems import Problem
from ..sources.paths import is_offered, join, real_path, split
from ..storage.formats import is_stream
from .audit import Audit, check_copy
from .checksums import checksum_name
from .options import OneFile, Place

FAILS_AUDIT = (
    "Restore the source from a backup. If you changed it on purpose, move that checksum file away."
)


class SourceAudit(NamedTuple):
    """Its problems are what `Target.damage` takes."""

    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()

    def logged_in(self, view: View) -> View:
        """A selection cannot tell whether it would have taken an iteration that is gone."""
        view.log.merge(self.problems)
        gone = {n for one in self.problems for n in one.iterations if n not in view.index}
        return replace(view, unplaced=view.unplaced | gone) if gone else view


def audit_source(
    view: View, numbers: Iterable[int], workers: Workers, progress: Progress | None
) -> SourceAudit:
    """Of these iterations, and of those that are gone. Most sources have no checksum file."""
    index, problems, notes = view.index, list[Problem](), list[str]()
    places = {part: next(filter(_has_checksums, _places_of(part)), None) for part in index.parts}
    if not any(places.values()):
        return SourceAudit()
    wanted = {part: set[int]() for part in index.parts}
    for part, own in map(index.locate, numbers):
        wanted[part].add(own)
    for part, place in places.items():
        if place is not None and wanted[part]:
            found = _audit_part(part, place, wanted[part], workers, progress)
            problems += index.as_joined(part, found.problems)
            notes += found.notes
    return SourceAudit(tuple(problems), tuple(notes))


def _places_of(part: SeriesIndex) -> Iterator[Place]:
    """What `convert` may have been given. One file may be a link, or one of a pattern's files."""
    if part.members is not None:
        yield part.members.pattern
    elif not is_stream(part.path):
        for folder, name in map(split, dict.fromkeys([part.path, real_path(part.path)])):
            yield OneFile(folder, name)
            for digits in re.finditer("[0-9]+(?=.*[.])", name):
                yield Pattern(folder, name[: digits.start()], 0, name[digits.end() :])


def _has_checksums(place: Place) -> bool:
    return is_offered(join(place.folder, checksum_name(place)))


def _audit_part(
    part: SeriesIndex, place: Place, wanted: set[int], workers: Workers, progress: Progress | None
) -> SourceAudit:
    def advance(done: int, total: int | None) -> None:
        if progress and total:  # a job counts iterations
            progress(done * len(wanted) // total, len(wanted))

    try:
        found = check_copy(place, workers, advance, _to_check(part, place, wanted))
    except DamagedError as error:
        if isinstance(place, Pattern) or is_offered(place.state_path):
            cause = f"the source cannot be checked against its checksums. {error}"
            return SourceAudit((Problem("unreadable", cause),))
        # Someone else has made it, in a form of their own.
        name = checksum_name(place)
        return SourceAudit(notes=(f"The source is not checked: {name} is no list of its files.",))
    return _verdict(found, part, place, wanted)


def _to_check(part: SeriesIndex, place: Place, wanted: set[int]) -> Callable[[int], bool]:
    if isinstance(place, Pattern) and part.members is None:
        names = split(part.path)[1], split(real_path(part.path))[1]
        return set(map(place.number_in, names)).__contains__
    return lambda number: number in wanted or number not in part


def _verdict(found: Audit, part: SeriesIndex, place: Place, wanted: set[int]) -> SourceAudit:
    if not found.changed_files:
        return SourceAudit()
    # Within a file that has changed, only what is known to be unchanged can be trusted.
    changed = found.changed if part.members else sorted(wanted.difference(found.unchanged))
    since = f"since {found.checksum_file} was made"
    causes = {
        f"the source has changed {since}, so values may be wrong.": changed,
        f"gone from the source {since}.": found.missing,
    }
    problems = tuple(
        Problem("unreadable", f"{cause} {FAILS_AUDIT}", tuple(numbers))
        for cause, numbers in causes.items()
        if numbers
    )
    note = f"{place.path} fails its checksum, but what is copied from it is as it was written."
    return SourceAudit(problems, () if problems else (note,))
