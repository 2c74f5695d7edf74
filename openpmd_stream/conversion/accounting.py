"""What a report must say of the source: what it lacks, and what the copy leaves of it."""

import os
from collections.abc import Iterator

from ..core.view import View
from ..index.locate import series_in
from ..index.pattern import Pattern
from ..parallel import Workers
from ..problems import Problem
from ..sources.paths import join, real_path
from ..sources.url import Url
from ..storage.formats import is_stream
from .options import ParticleChoice
from .report import Report
from .sinks import Sink
from .state import describe
from .writers import library_for


def deleted_from(view: View, numbers: set[int]) -> set[int]:
    """Those of `numbers` whose files a file-based source no longer has."""
    members = view.catalog.members
    if members is None:
        return set()
    # One listing finds nearly all to be there.
    absent = numbers.difference(members.pattern.existing().values())
    return absent | {n for n in numbers - absent if n not in view.catalog}


def account_for_deleted(
    report: Report, view: View, sink: Sink, workers: Workers, thorough: bool
) -> None:
    """Only checksums can speak for what the source has lost. A `thorough` account reads it all."""
    there = sink.numbers()
    report.only_in_copy = sorted(deleted_from(view, there))
    report.missing = sorted({*report.missing, *deleted_from(view, sink.listed_numbers() - there)})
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
    report.library = library_for(target) if report.converted else None
    report.problems = list(_without(view.known_problems(), set(report.only_in_copy)))
    held = {*sink.numbers(), *report.converted}
    named = (n for p in report.problems if p.kind == "unfinished" for n in p.iterations)
    report.unfinished = sorted(n for n in held.intersection(named) if not view.catalog.fault(n))
    if sink.checksums().members:
        report.checksum_file = sink.checksum_files.path
    named = (n for p in report.problems if p.kind == "unreadable" for n in p.iterations)
    report.unreadable = sorted(set(named) - set(report.converted))
    total = len(view.catalog.numbers)
    skipped = total - len(view.numbers)
    if skipped:
        report.left_out.append(f"{skipped} of {total} iterations ({describe(view.selections)})")
    if target.paths.include:
        report.left_out.append(f"all paths but {', '.join(target.paths.include)}")
    if target.paths.exclude:
        report.left_out.append(f"the paths {', '.join(target.paths.exclude)}")
    if target.particles != ParticleChoice():
        report.left_out.append(f"particles ({target.particles.describe()})")
    known = {_any_padding(view.path), _any_padding(target.place.path)}
    # A server is asked for nothing but the series.
    is_alone = isinstance(view.path, Url) or is_stream(view.path)
    beside = [] if is_alone else series_in(os.path.dirname(view.path))
    report.other_series = [
        path for path in beside if _any_padding(path) not in known and not _is_only(view, path)
    ]
    report.has_end_mark = view.catalog.encoding != "file"
    members = view.catalog.members
    if members is not None:
        strays = members.unmatched_names()
        report.other_series += [join(members.pattern.folder, name) for name in strays]


def _without(problems: list[Problem], deleted: set[int]) -> Iterator[Problem]:
    """A file that was copied and then deleted is not lost."""
    for problem in problems:
        kept = tuple(number for number in problem.iterations if number not in deleted)
        if problem.kind != "unreadable" or not problem.iterations:
            yield problem
        elif kept:
            yield problem._replace(iterations=kept)


def _is_only(view: View, path: str) -> bool:
    """Whether `path` is a pattern that matches the source, one file, and nothing else."""
    pattern = Pattern.parse(path)
    return pattern is not None and list(pattern.existing()) == [os.path.basename(view.path)]


def _any_padding(path: str) -> str:
    pattern = Pattern.parse(path)
    return real_path(pattern._replace(padding=0).path if pattern else path)
