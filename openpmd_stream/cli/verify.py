import click

from ..errors import VerificationError
from . import completeness, options, terminal
from .options import series_argument
from .output import progress_bar, say, say_json


@click.command("verify")
@series_argument("source", dest="read")
@completeness.option(by_default=True)
@click.option("--ended", is_flag=True,
              help="The run is over: give up what a kill or a restart left behind.")  # fmt: skip
@options.memory
@options.workers
@options.scheduler
@options.as_json
def command(
    source: str,
    dest: str,
    require_complete: bool,
    ended: bool,
    memory: int,
    workers: int,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Compare every byte and attribute of the copy DEST with SOURCE.

    It succeeds only if DEST is complete, and so can replace SOURCE. If that is a run's folder, it
    must hold nothing but the series.
    """
    from ..conversion.report import Report
    from ..conversion.verify import verify

    terminal.advise(f"{dest} is not verified; run the command again.")
    shown: Report | VerificationError
    try:
        with options.dask_client(scheduler) as client, progress_bar("Verifying") as progress:
            shown = report = verify(
                source,
                dest,
                allow_partial=not require_complete,
                ended=ended,
                memory=memory,
                workers=workers,
                executor=client,
                progress=progress,
            )
    except VerificationError as error:
        assert isinstance(error.report, Report)
        shown, report = error, error.report
    if as_json:
        say_json(report.to_dict())
    else:
        say(shown)
    completeness.exit_for(report, require_complete, bool(report.different or report.missing))
