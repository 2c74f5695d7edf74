"""Audit a source that is itself a copy, so that new checksums never vouch for its damage."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ..core.view import View
from ..errors import AccessError, DamagedError
from ..index.base import SeriesIndex
from ..index.pattern import Pattern
from ..parallel import Progress, Workers
from ..problems import Problem
from ..sources.paths import is_offered, join, real_path, split
from ..storage.formats import is_stream
from .audit import Audit, Auditor, Failed
from .checksums import checksum_name
from .options import OneFile, Place

FAILS_AUDIT = (
    "Restore the source from a backup. If you changed it on purpose, move that checksum file away."
)


class SourceAudit(NamedTuple):
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()

    def logged_in(self, view: View) -> View:
        """A selection may have meant what is gone, unless the copy remembers its place."""
        view.log.merge(self.problems)
        gone = {n for one in self.problems for n in one.iterations if n not in view.index}
        return replace(view, unplaced=view.unplaced | (gone - view.deleted))

    def damage_in(self, view: View) -> tuple[Problem, ...]:
        """For `Target.damage`. What is gone may yet arrive in a folder that is followed."""
        return tuple(one for one in self.problems if any(n in view.index for n in one.iterations))


def audit_source(
    view: View,
    numbers: Iterable[int],
    workers: Workers,
    progress: Progress | None,
    failed: Failed | None = None,
) -> SourceAudit:
    """Of these iterations, and of those that are gone. Most sources have no checksum file."""
    index, problems, notes = view.index, list[Problem](), list[str]()
    places = {part: next(filter(_has_checksums, _places_of(part)), None) for part in index.parts}
    if not any(places.values()):
        return SourceAudit()
    wanted: dict[SeriesIndex, dict[int, int]] = {part: {} for part in index.parts}
    for number in numbers:
        part, own = index.locate(number)
        wanted[part][own] = number
    for part, place in places.items():
        if place is not None and wanted[part]:
            found = _audit_part(part, place, wanted[part], workers, progress, failed)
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
    part: SeriesIndex,
    place: Place,
    wanted: dict[int, int],
    workers: Workers,
    progress: Progress | None,
    failed: Failed | None,
) -> SourceAudit:
    """`wanted` gives the job's number for each of the part's own."""

    def advance(done: int, total: int | None) -> None:
        if progress and total:  # a job counts iterations
            progress(done * len(wanted) // total, len(wanted))

    def note_failure(own: int, error: AccessError) -> None:
        if failed is None or own not in wanted:
            raise error
        failed(wanted[own], error)

    try:
        is_wanted = _to_check(part, place, wanted)
        auditor = Auditor(place, workers, advance, is_wanted, note_failure if failed else None)
        found = auditor.run()
    except DamagedError as error:
        if isinstance(place, Pattern) or is_offered(place.state_path):
            cause = f"nothing vouches for the source's values. {error}"
            return SourceAudit((Problem("unreadable", cause, tuple(sorted(wanted))),))
        # Someone else may have made it, in a form of their own.
        return SourceAudit(notes=(f"The source is not audited. {error}",))
    if part.members is None:  # in a file that has changed, all is in doubt that is not proven
        unproven = wanted.keys() - auditor.unread - {*found.unchanged}
        changed = unproven if found.changed_files else set()
    else:  # a run may have added files, but one that was copied has lost its line
        changed = {*found.changed, *(wanted.keys() & found.extra & auditor.known.origins.keys())}
    return SourceAudit(tuple(_problems(found, sorted(changed))))


def _to_check(part: SeriesIndex, place: Place, wanted: dict[int, int]) -> Callable[[int], bool]:
    if isinstance(place, Pattern) and part.members is None:
        names = split(part.path)[1], split(real_path(part.path))[1]
        return set(map(place.number_in, names)).__contains__
    return lambda number: number in wanted or number not in part


def _problems(found: Audit, changed: list[int]) -> Iterator[Problem]:
    def problem(cause: str, numbers: list[int]) -> Problem:
        return Problem("unreadable", f"{cause} {FAILS_AUDIT}", tuple(numbers))

    differs = f"the source does not agree with {found.checksum_file}"
    if changed:
        yield problem(f"{differs}, so values may be wrong.", changed)
    if found.missing:
        yield problem(f"gone from the source since {found.checksum_file} was made.", found.missing)
    if found.changed_files and not (changed or found.missing):
        yield problem(f"{differs}, though no value that is copied seems changed.", [])
