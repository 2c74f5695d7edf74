"""What a report must say of the source: what it lacks, and what the copy leaves of it."""

import os

from ..index.file_catalog import FileCatalog
from ..index.locate import series_in
from ..index.pattern import Pattern
from ..series import Series
from .options import Target
from .report import Report
from .state import describe


def account_for(report: Report, series: Series, target: Target) -> None:
    """Add what the source lacks, what was not asked for, and what lies beside it."""
    report.problems = series._known_problems()
    named = (n for p in report.problems if p.kind == "unreadable" for n in p.iterations)
    report.unreadable = sorted(set(named) - set(report.converted))
    if skipped := len(series._catalog.numbers) - len(series._numbers):
        total = len(series._catalog.numbers)
        report.left_out.append(f"{skipped} of {total} iterations ({describe(series._selections)})")
    if target.paths.include:
        report.left_out.append(f"all paths but {', '.join(target.paths.include)}")
    if target.paths.exclude:
        report.left_out.append(f"the paths {', '.join(target.paths.exclude)}")
    known = {_any_padding(series.path), _any_padding(target.pattern.path)}
    beside = series_in(os.path.dirname(series.path))
    report.other_series = [
        path for path in beside if _any_padding(path) not in known and not _is_only(series, path)
    ]
    report.has_end_mark = series.encoding != "file"
    if isinstance(catalog := series._catalog, FileCatalog):
        strays = catalog.unmatched_names()
        report.other_series += [os.path.join(catalog.pattern.folder, name) for name in strays]


def _is_only(series: Series, path: str) -> bool:
    """Whether `path` is a pattern that matches the source, one file, and nothing else."""
    pattern = Pattern.parse(path)
    return pattern is not None and list(pattern.existing()) == [os.path.basename(series.path)]


def _any_padding(path: str) -> str:
    pattern = Pattern.parse(path)
    return os.path.realpath(pattern._replace(padding=0).path if pattern else path)
