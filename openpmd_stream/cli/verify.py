import sys

import click

from ..errors import VerificationError
from . import options
from .output import FAILED, PARTLY_UNREADABLE, progress_bar, say, say_json


@click.command("verify")
@click.argument("source")
@click.argument("dest")
@options.memory
@options.workers
@options.scheduler
@options.as_json
def command(
    source: str, dest: str, memory: int, workers: int, scheduler: str | None, as_json: bool
) -> None:
    """Compare every byte and attribute of the copy DEST with SOURCE."""
    from ..conversion.report import Report
    from ..conversion.verify import verify

    try:
        with options.dask_client(scheduler) as client, progress_bar("Verifying") as progress:
            report = verify(
                source, dest, memory=memory, workers=workers, executor=client, progress=progress
            )
    except VerificationError as error:
        assert isinstance(error.report, Report)
        say_json(error.report.to_dict()) if as_json else say(error)
        sys.exit(FAILED)
    say_json(report.to_dict()) if as_json else say(report)
    if report.lost:
        sys.exit(PARTLY_UNREADABLE)
