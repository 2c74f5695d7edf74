"""Copy a series to a file-based one."""

from collections.abc import Iterable
from typing import Any

from ..errors import ArgumentError
from ..index.locate import PathLike
from ..parallel import Workers
from ..problems import ProblemLog
from ..series import Series, open_series
from ..sizes import parse_size
from .following import Following
from .job import Job, Settings
from .member import Progress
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
    name = source.path if isinstance(source, Series) else str(source)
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

    def select(whole: Series) -> Series:
        return private_view(whole, like=source).select(start=start, stop=stop, every=every)

    if follow:
        if isinstance(source, Series):
            source._catalog.require_current()
        report = Following(name, select, target, settings, timeout, stop).convert()
    elif isinstance(source, Series):
        report = _copy(select(source), target, settings)
    else:
        with open_series(source, quiet=True) as series:
            report = _copy(select(series), target, settings)
    warn_of_loss(report, source)
    return report


def _copy(series: Series, target: Target, settings: Settings) -> Report:
    with Job(series, target, settings) as job:
        job.prepare()
        if not settings.dry_run:
            job.copy_pending()
        return job.finish()


def private_view(whole: Series, like: PathLike | Series) -> Series:
    """The report names the problems, so this view collects its own, and quietly.

    It selects from `whole` what the caller's `like` selects.
    """
    if not isinstance(like, Series):
        return whole
    view = whole._view(like._selections, ProblemLog(like.path, like._log.strict, quiet=True))
    view._circumference = like._circumference
    return view


def warn_of_loss(report: Report, source: PathLike | Series) -> None:
    """For callers who do not look at the report."""
    log = source._log if isinstance(source, Series) else ProblemLog(report.source)
    log.announce([p for p in report.problems if p.kind in ("unreadable", "dropped")], "the report")
