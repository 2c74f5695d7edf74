import click

from ..errors import VerificationError
from . import options, terminal
from .options import series_argument
from .output import FAILED, progress_bar, say, say_json


@click.command("audit")
@series_argument("copy")
@options.workers
@options.scheduler
@options.as_json
def command(copy: str, workers: int, scheduler: str | None, as_json: bool) -> None:
    """Check that COPY is as `convert` wrote it, without its source.

    COPY is the DEST of `convert`, its *.sha256 file or its folder. It may lie in a tar archive or
    behind a URL.
    """
    from ..conversion.audit import Audit, audit

    terminal.advise(f"{copy} is not audited; run the command again.")
    try:
        with options.dask_client(scheduler) as client, progress_bar("Auditing", "read") as progress:
            report = audit(copy, workers=workers, executor=client, progress=progress)
    except VerificationError as error:
        assert isinstance(error.report, Audit)
        report = error.report
    if as_json:
        say_json(report.to_dict())
    else:
        say(report)
    if not report.intact:
        raise SystemExit(FAILED)
