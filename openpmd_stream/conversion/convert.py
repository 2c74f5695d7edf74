"""Copy a series to a file-based one."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..errors import ArgumentError
from ..live.arrivals import Arrivals
from ..model.locate import PathLike
from ..model.problems import ProblemLog
from ..model.selection import has
from ..model.series import Series, open_series
from ..parallel import Workers
from ..sizes import parse_size
from .job import Job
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

    run = Arrivals(name, timeout) if follow else None
    whole = run.wait_for_series() if run else source
    series = private_view(whole).select(start=start, stop=stop, every=every)
    job = Job(series, target, verify, parse_shard(shard))
    try:
        job.check(resume, overwrite)
        numbers = job.pending()
        if not (run or numbers or job.done or shard):
            series._require_iterations()
        job.measure(numbers, dry_run)
        if dry_run:
            job.report.dry_run, job.report.converted = True, numbers
        else:
            job.begin()
            job.copy(numbers, len(numbers), helpers, progress)
            job.recheck_earlier_files(helpers, progress)
        if run:
            _keep_up(job, run, stop, progress)
        report = job.finish()
    finally:
        if not isinstance(source, Series):
            series.close()
    warn_of_loss(report, source)
    return report


def private_view(source: PathLike | Series) -> Series:
    """The report names the problems, so this view collects its own, and quietly."""
    if not isinstance(source, Series):
        return open_series(source, quiet=True)
    log = ProblemLog(source.path, source._log.strict, quiet=True)
    return source._view(source._selections, log)


def warn_of_loss(report: Report, source: PathLike | Series) -> None:
    """For callers who do not look at the report."""
    log = source._log if isinstance(source, Series) else ProblemLog(report.source)
    log.announce([p for p in report.problems if p.kind in ("unreadable", "dropped")], "the report")


def _keep_up(job: Job, run: Arrivals, stop: int | None, progress: Progress | None) -> None:
    """Go on from where the first pass ended. A repeated number was rewritten after a restart."""
    earlier, catalog = len(job.report.converted), job.series._catalog
    run.skip(job.done)

    def arrivals() -> Iterator[int]:
        while (number := run.wait()) is not None and (stop is None or number < stop):
            run.take()
            if has(job.series._numbers, number) and catalog.fault(number) is None:
                yield number

    def advance(done: int, _: int | None) -> None:
        if progress:
            progress(earlier + done, None)

    try:
        job.copy(arrivals(), None, Workers(), advance)
    finally:
        job.note_circumference()
    if run.ended == "timeout" and catalog.writer_closed:
        job.series._log.add("unfinished", "a file-based run has no end mark, so more may come.")
    job.report.converted = list(dict.fromkeys(job.report.converted))
