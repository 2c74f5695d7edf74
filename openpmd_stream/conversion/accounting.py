"""What a report must say of the source: what it lacks, and what the copy leaves of it."""

import copy
import os
from contextlib import suppress

from ..errors import Error
from ..model.file_catalog import FileCatalog
from ..model.locate import series_in
from ..model.pattern import Pattern
from ..model.problems import Problem
from ..model.series import Series
from .options import Target
from .report import Report
from .state import describe


def note_growth(report: Report, series: Series) -> None:
    """Whether the source has changed while this run worked on it."""
    now = copy.deepcopy(series._catalog)  # the caller's series must not change under them
    with suppress(Error):
        now.refresh()
        if len(now.written) == len(series._catalog.written):
            return
    message = "the source has changed meanwhile. `convert --resume` picks up what is new."
    report.problems.append(Problem("unfinished", message))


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
    report.other_series = [path for path in beside if _any_padding(path) not in known]
    if isinstance(catalog := series._catalog, FileCatalog):
        strays = catalog.unmatched_names()
        report.other_series += [os.path.join(catalog.pattern.folder, name) for name in strays]


def _any_padding(path: str) -> str:
    pattern = Pattern.parse(path)
    return os.path.realpath(pattern._replace(padding=0).path if pattern else path)
