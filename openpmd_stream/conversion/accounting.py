"""What a report must say of the source: what it lacks, and what the copy leaves of it."""

import os

from ..core.view import View
from ..index.locate import series_in
from ..index.pattern import Pattern
from ..sources.paths import join, real_path
from ..sources.url import Url
from ..storage.formats import is_stream
from .options import ParticleChoice, Target
from .report import Report
from .state import describe
from .writers import library_for


def account_for(report: Report, view: View, target: Target) -> None:
    """Add what the source lacks, what was not asked for, and what lies beside it."""
    report.library = library_for(target) if report.converted else None
    report.problems = view.known_problems()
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


def _is_only(view: View, path: str) -> bool:
    """Whether `path` is a pattern that matches the source, one file, and nothing else."""
    pattern = Pattern.parse(path)
    return pattern is not None and list(pattern.existing()) == [os.path.basename(view.path)]


def _any_padding(path: str) -> str:
    pattern = Pattern.parse(path)
    return real_path(pattern._replace(padding=0).path if pattern else path)
