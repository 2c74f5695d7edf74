"""What a report must say of the source: what it lacks, what is left out, and what has changed."""

import copy
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from ..core.view import View
from ..errors import UNREADABLE, AccessError, Error, ReplacedError
from ..index.base import JoinedPath, SeriesIndex, paths_in
from ..index.candidates import series_in
from ..index.locate import any_padding, is_run_folder, resolve
from ..index.pattern import Pattern
from ..index.removal import BP_FILE
from ..parallel import Workers
from ..problems import Problem, name_iterations
from ..sources.ahead import map_ahead
from ..sources.identity import FileStat, stat_of
from ..sources.overlap import lies_in
from ..sources.paths import files_of, is_folder, is_link, is_regular, join, names_in, parent, split
from ..sources.url import Url
from ..storage.formats import is_stream
from .checksums import checksum_name
from .cropping import OUTSIDE
from .options import FieldChoice, OneFile, ParticleChoice, hidden_path
from .report import Report, marked_note
from .sinks import Sink
from .state import describe
from .writers import library_for
from .writers.codecs import who_cannot_read

# A bad sector should not keep the rest from being copied, but a dead server ends the job.
_MOST_FAILURES = 20


def deleted_from(view: View, numbers: set[int]) -> set[int]:
    """Those of `numbers` whose files a file-based source no longer has."""
    members = view.index.members
    if members is None:
        return set()
    # One listing finds nearly all to be there.
    absent = numbers.difference(members.pattern.existing().values())
    return absent | {n for n in numbers - absent if n not in view.index}


def account_for_deleted(
    report: Report, view: View, sink: Sink, workers: Workers, thorough: bool
) -> None:
    """Only checksums can speak for what the source has lost. A `thorough` account reads it all."""
    there = sink.numbers()
    report.only_in_copy = sorted(deleted_from(view, there))
    report.missing = sorted({*report.missing, *deleted_from(view, sink.listed_numbers() - there)})
    if report.only_in_copy:
        report.notes += marked_note(sorted({*sink.checksums().marked()} & {*report.only_in_copy}))
    found = dict(sink.changes(report.only_in_copy, workers)) if thorough else {}
    for number in sorted(number for number, has_changed in found.items() if has_changed):
        report.different[number] = ["it fails its checksum, and the source no longer has it"]
    unknown = {number for number, has_changed in found.items() if has_changed is None}
    for number in unknown - sink.whole_numbers() if unknown else ():
        report.different[number] = ["it cannot be read, and the source does not have it"]
    report.unchecked = sorted(unknown - report.different.keys())


def account_for(report: Report, view: View, sink: Sink) -> None:
    """Add what the source lacks, what was not asked for, and what lies beside it."""
    target = sink.target
    if report.converted:
        report.library = library_for(target)
        report.notes += who_cannot_read(target)
    report.problems = list(_without(view.known_problems(), set(report.only_in_copy)))
    held = {*sink.numbers(), *report.converted}
    named = (n for p in report.problems if p.kind == "unfinished" for n in p.iterations)
    report.unfinished = sorted(n for n in held.intersection(named) if not view.index.fault(n))
    if sink.listed_members():
        report.checksum_file = sink.checksum_files.path
    named = (n for p in report.problems if p.kind == "unreadable" for n in p.iterations)
    report.unreadable = sorted(set(named) - set(report.converted))
    total = len(view.index.numbers)
    skipped = total - len(view.numbers)
    if skipped:
        # Turns and monitors are lists of iterations, whose lengths add nothing to the count.
        is_listed = any(selection.indices is not None for selection in view.selections)
        how = "" if is_listed else f" ({describe(view.selections)})"
        report.left_out.append(f"{skipped} of {total} iterations{how}")
    if target.paths.include:
        report.left_out.append(f"all paths but {', '.join(target.paths.include)}")
    if target.paths.exclude:
        report.left_out.append(f"the paths {', '.join(target.paths.exclude)}")
    if target.particles != ParticleChoice():
        report.left_out.append(f"particles ({target.particles.describe()})")
    if target.fields != FieldChoice():
        report.left_out.append(f"part of the fields ({target.fields.describe()})")
    first = min(held, default=None)
    if any(p.message.endswith(OUTSIDE) and p.iterations[0] == first for p in report.problems):
        report.notes.append(
            "openPMD-viewer shows only the fields of the first iteration, which has lost some. "
            "If the window reaches the box later, begin the copy there with --start."
        )
    parts = view.index.parts
    for part in parts:
        if any(view.index.number_of(part, own) not in (own, None) for own in part.numbers[-1:]):
            report.notes.append(
                f"The outputs and periods of {part.path} are numbered on from the part before it."
            )
    report.has_end_mark = all(part.encoding != "file" for part in parts)
    known = {any_padding(path) for path in (target.place.path, *paths_in(view.path))}
    beside = (path for part in parts for path in _series_beside(part))
    report.other_series = [path for path in dict.fromkeys(beside) if any_padding(path) not in known]
    for members in filter(None, (part.members for part in parts)):
        strays = members.unmatched_names()
        report.other_series += [join(members.pattern.folder, name) for name in strays]


def _series_beside(index: SeriesIndex) -> list[str]:
    # A server is asked for nothing but the series.
    if isinstance(index.path, Url) or is_stream(index.path):
        return []
    return [one for one in series_in(os.path.dirname(index.path)) if not _is_only(index.path, one)]


def _without(problems: list[Problem], deleted: set[int]) -> Iterator[Problem]:
    """A file that was copied and then deleted is not lost."""
    for problem in problems:
        kept = tuple(number for number in problem.iterations if number not in deleted)
        if problem.kind != "unreadable" or not problem.iterations:
            yield problem
        elif kept:
            yield problem._replace(iterations=kept)


def _is_only(source: str, path: str) -> bool:
    """Whether `path` is a pattern that matches the source, one file, and nothing else."""
    pattern = Pattern.parse(path)
    return pattern is not None and list(pattern.existing()) == [os.path.basename(source)]


def account_for_folder(report: Report, source: str) -> None:
    """Whoever names a run's folder may go on to remove it, and with it all that it holds."""
    folders = [one for one in paths_in(source) if not is_stream(one) and is_run_folder(one)]
    if not folders:
        return
    report.folder = folders[0] if len(folders) == 1 else JoinedPath(folders)
    for folder in folders:
        parts = paths_in(report.source)
        series = parts[0] if len(parts) == 1 else resolve(folder)
        report.only_in_folder += _all_but(series, folder)
        if lies_in([report.destination], [folder]):
            report.notes.append(f"The copy itself lies in {folder}, and would be removed with it.")


def _all_but(series: str, folder: str) -> Iterator[str]:
    """What the folder holds besides the series. A folder without the series is named whole."""
    names = sorted(names_in(folder))
    own = _files_of_series(series, names) if folder == parent(series) else set()
    for name in names:
        path = join(folder, name)
        if name in own:
            inside = sorted(names_in(path)) if is_folder(path) else []
            yield from (join(path, one) for one in inside if not BP_FILE.fullmatch(one))
        elif path in _folders_above(series):
            yield from _all_but(series, path)
        elif not _holds_no_data(path):
            yield path


def _files_of_series(series: str, names: list[str]) -> set[str]:
    """If it is a copy itself, with its records. It was audited, and the new copy has its own."""
    pattern = Pattern.parse(series)
    place = OneFile(*split(series)) if pattern is None or split(series)[1] in names else pattern
    hidden = (split(hidden_path(place, ending))[1] for ending in ("state", "iterations", "lock"))
    records = {checksum_name(place), *hidden}
    if isinstance(place, OneFile):
        return {place.name, *records}
    numbers = {name: place.number_in(name) for name in names}
    # Of two files with one number, the copy has one at most.
    counts = Counter(numbers.values())
    return records | {name for name, n in numbers.items() if n is not None and counts[n] == 1}


def _folders_above(path: str) -> Iterator[str]:
    while parent(path) != path:
        path = parent(path)
        yield path


def _holds_no_data(path: str) -> bool:
    """An empty folder, or ParaView's file with nothing but the name of a series."""
    with suppress(Error):
        if split(path)[1] == "paraview.pmd" and is_regular(path):
            return resolve(path) != path
        return is_folder(path) and not is_link(path) and not names_in(path)
    return False


class SourceCheck:
    """Taken before the work. Only a `thorough` one, of every file, can prove a copy complete."""

    def __init__(self, index: SeriesIndex, thorough: bool) -> None:
        paths = [_with_linked_files(part) if thorough else [] for part in index.parts]
        self._parts = list(zip(index.parts, paths, map(_stats, paths), strict=True))

    def note_changes(self, report: Report) -> None:
        if is_stream(report.source):  # what has passed by cannot change
            return
        if any(_has_grown(one[0]) or _was_written_to(*one) for one in self._parts):
            message = "the source has changed meanwhile. `convert --resume` picks up what is new."
            report.problems.append(Problem("unfinished", message))


def _has_grown(index: SeriesIndex) -> bool:
    """Since it was opened, which may be long before this check."""
    now = copy.deepcopy(index)  # the caller's series must not change under them
    try:
        now.refresh()
    except (*UNREADABLE, ReplacedError):
        return True
    return now.extent() != index.extent()


def _was_written_to(index: SeriesIndex, paths: list[str], known: dict[str, FileStat]) -> bool:
    now = _stats(paths)
    # A member may be deleted. If the copy lacks it, the report says that.
    if index.members is None and now.keys() != known.keys():
        return True
    return not all(path in known and known[path].has_same_bytes(now[path]) for path in now)


def _with_linked_files(index: SeriesIndex) -> list[str]:
    linked = () if index.store is None else index.linked_files()
    return [*index.files(), *linked]


def _stats(paths: list[str]) -> dict[str, FileStat]:
    files = [file for listed in map_ahead(files_of, paths) for file in listed]
    stats = zip(files, map_ahead(stat_of, files), strict=True)
    return {file: stat for file, stat in stats if stat is not None}


class FailedReads:
    def __init__(self, destination: str) -> None:
        self._destination = destination
        self._errors: dict[int, AccessError] = {}

    def __contains__(self, number: int) -> bool:
        return number in self._errors

    def note(self, number: int, error: AccessError) -> None:
        self._errors[number] = error
        if len(self._errors) >= _MOST_FAILURES:
            self.raise_if_any()

    def raise_if_any(self) -> None:
        if not self._errors:
            return
        numbers = sorted(self._errors)
        first = self._errors[numbers[0]]
        raise AccessError(
            f"{first} This kept {name_iterations(numbers)} from being copied to "
            f"{self._destination}; --resume (resume=True) adds the rest.",
            first.errno,
            first.filename,
        ) from first
