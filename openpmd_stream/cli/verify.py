import click

from ..errors import VerificationError
from . import completeness, interrupts, options
from .output import say, say_json
from .progress import progress_bar
from .source import series_argument


@click.command("verify")
@series_argument("source")
@click.argument("dest")
@completeness.option
@options.memory
@options.workers
@options.scheduler
@options.as_json
def command(
    source: str,
    dest: str,
    require_complete: bool,
    memory: int,
    workers: int,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Compare every byte and attribute of the copy DEST with SOURCE."""
    from ..conversion.report import Report
    from ..conversion.verify import verify

    interrupts.advise(f"{dest} is not verified; run the command again.")
    try:
        with options.dask_client(scheduler) as client, progress_bar("Verifying") as progress:
            report = verify(
                source, dest, memory=memory, workers=workers, executor=client, progress=progress
            )
    except VerificationError as error:
        assert isinstance(error.report, Report)
        if as_json:
            say_json(error.report.to_dict())
        else:
            say(error)
        completeness.exit_for(error.report, require_complete, failed=True)
    else:
        if as_json:
            say_json(report.to_dict())
        else:
            say(report)
        completeness.exit_for(report, require_complete)
