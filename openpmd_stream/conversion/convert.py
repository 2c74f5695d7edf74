"""Copy a series to a file-based one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..core.view import View, as_view, given_view, path_of
from ..errors import ArgumentError
from ..index.locate import PathLike
from ..parallel import Progress, Workers
from ..problems import ProblemLog
from ..series import Series
from ..sizes import parse_size
from .following import Following
from .job import Job, Settings
from .options import PathFilter, Target, parse_destination
from .plan import parse_shard
from .report import Report

_LEAST_MEMORY = 1000


def convert(
    source: PathLike | Series,
    destination: PathLike,
    *,
    every: int = 1,
    start: int | None = None,
    stop: int | None = None,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    compress: bool = False,
    verify: bool = True,
    resume: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    memory: int | str = "256 MB",
    workers: int = 1,
    executor: Any = None,
    shard: str | tuple[int, int] | None = None,
    follow: bool = False,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> Report:
    """Copy `source`, a path or a view, to one file for each iteration.

    `destination` is a pattern such as "out/monitor_%06T.bp5"; its suffix (.bp5, .bp4 or .h5)
    chooses the format. What is unreadable in the source is named in the report, and the rest is
    copied. The options are those of `openpmd-stream convert`; docs/convert.md explains them.
    """
    given, name = given_view(source), str(path_of(source))
    pattern, kind = parse_destination(destination, name)
    budget = parse_size(memory)
    if budget < _LEAST_MEMORY:
        raise ArgumentError(
            f"memory={memory!r} is in bytes, and too small. Write it like '256 MB'."
        )
    target = Target(pattern, kind, PathFilter.of(include, exclude), compress, budget)
    helpers = Workers(workers, executor).checked()
    if follow and (shard or dry_run):
        raise ArgumentError("--follow cannot go with --shard or --dry-run.")
    if timeout is not None and not follow:
        raise ArgumentError("--timeout says how long to wait for a run, so it needs --follow.")

    settings = Settings(
        verify, resume, overwrite, dry_run, parse_shard(shard), helpers, progress, follow
    )

    def select(whole: View) -> View:
        return private_view(whole, like=given).select(start=start, stop=stop, every=every)

    if follow:
        if given is not None:
            given.catalog.require_current()
        report = Following(name, select, target, settings, timeout, stop).convert()
    elif given is not None:
        report = _copy(select(given), target, settings)
    else:
        with as_view(source, quiet=True) as whole:
            report = _copy(select(whole), target, settings)
    warn_of_loss(report, given)
    return report


def _copy(view: View, target: Target, settings: Settings) -> Report:
    with Job(view, target, settings) as job:
        job.prepare()
        if not settings.dry_run:
            job.copy_pending()
        return job.finish()


def private_view(whole: View, like: View | None) -> View:
    """The report names the problems, so this view collects its own, and quietly.

    It selects from `whole` what the caller's view `like` selects.
    """
    if like is None:
        return whole
    log = ProblemLog(like.path, like.log.strict, quiet=True)
    return replace(like, catalog=whole.catalog, log=log)


def warn_of_loss(report: Report, given: View | None) -> None:
    """For callers who do not look at the report."""
    log = ProblemLog(report.source) if given is None else given.log
    log.announce([p for p in report.problems if p.kind in ("unreadable", "dropped")], "the report")
