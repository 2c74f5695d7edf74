import shlex
import sys
from typing import Any

import click

from ..errors import ArgumentError
from ..storage.formats import is_stream
from . import completeness, options, terminal
from .options import series_argument
from .output import progress_bar, say, say_json


def _shard(text: str | None) -> tuple[int, int] | None:
    from ..conversion.plan import parse_shard

    return parse_shard(text)


@click.command("convert")
@series_argument("source")
@click.argument("dest")
@options.selection
@click.option("--include", multiple=True, metavar="GLOB", help="Keep only these paths.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these paths out.")
@options.where("Keep only these particles, such as 'uz > 200'.")
@click.option("--fraction", type=click.FloatRange(0, 1, min_open=True), metavar="F",
              help="Keep this share of the particles, and all of the charge.")  # fmt: skip
@click.option("--species", metavar="NAME", help="Thin only this one.  [default: all]")
@click.option("--convention", type=click.Choice(["impactx", "standard"]),
              help="What --where's coordinates mean.  [default: by the producer]")  # fmt: skip
@click.option("--compress", is_flag=True, help="Lossless: blosc or bzip2 for BP, gzip for HDF5.")
@click.option("--verify/--no-verify", default=True, help="Read each file back.  [default: verify]")
@completeness.option(by_default=False)
@click.option("--resume", is_flag=True, help="Continue DEST, or start it.")
@click.option("--overwrite", is_flag=True, help="Remove the files that match DEST first.")
@click.option("--dry-run", is_flag=True, help="Say what would be written.")
@options.memory
@options.workers
@options.scheduler
@click.option("--shard", metavar="K/N", callback=options.usage_checked(_shard),
              help="Do the Kth of N parts, for job arrays.")  # fmt: skip
@click.option("--follow", is_flag=True, help="Keep up with a running simulation.")
@options.timeout("With --follow: stop after so long without news.")
@options.until_timeout
@options.as_json
def command(
    source: str,
    dest: str,
    monitor: int | None,
    circumference: float | None,
    turns: Any,
    require_complete: bool,
    scheduler: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Copy SOURCE to a file for each iteration, or to one file, and verify the copy.

    DEST is a pattern such as out/monitor_%06T.bp5, whose suffix chooses BP5, BP4 (.bp4) or HDF5
    (.h5). Without %T it is one series, such as monitor.bp5 or monitor.h5. The source is never
    changed.
    """
    instead = "in place of --overwrite " if settings["overwrite"] else ""
    state = f"The files in {dest} are whole" if "%" in dest else f"{dest} may lack iterations"
    terminal.advise(f"{state}; repeat the command with --resume {instead}to continue.")
    if is_stream(source):
        terminal.advise(f"What has arrived is in {dest}; --resume adds to it while the run lasts.")
    from ..conversion.convert import convert
    from ..conversion.options import MissingPatternError, parse_destination

    try:
        parse_destination(dest, source)
    except MissingPatternError as error:
        # What was typed for a URL may be secret.
        may_repeat = dest in sys.argv and "://" not in " ".join(sys.argv)
        words = sys.argv[1:] if may_repeat else ["convert", source, dest]
        at = len(words) - 1 - words[::-1].index(dest)
        words[at] = error.suggestion
        raise ArgumentError(f"{error}\n\n  {shlex.join(['openpmd-stream', *words])}") from None
    if turns is not None and settings["follow"]:
        raise click.UsageError("--turns cannot go with --follow. Choose it when you read the copy.")
    if require_complete:
        _refuse_partial_copy(monitor, turns, settings)
    view: Any = source
    if turns is None:
        settings.update(monitor=monitor, circumference=circumference)
    else:
        view = options.open_selection(source, monitor, circumference, turns)
    with options.dask_client(scheduler) as client, progress_bar("Converting") as progress:
        report = convert(view, dest, executor=client, progress=progress, **settings)
    if as_json:
        say_json(report.to_dict())
    else:
        say(report)
    completeness.exit_for(report, require_complete, failed=bool(report.different))


def _refuse_partial_copy(monitor: int | None, turns: Any, settings: dict[str, Any]) -> None:
    """Say now, not after hours of copying, that --require-complete cannot be met."""
    is_given = {
        "--dry-run": settings["dry_run"],
        "--no-verify": not settings["verify"],
        "--shard": settings["shard"] is not None,
        "--every": settings["every"] > 1,
        "--start": settings["start"] is not None,
        "--stop": settings["stop"] is not None,
        "--monitor": monitor is not None,
        "--turns": turns is not None,
        "--include": bool(settings["include"]),
        "--exclude": bool(settings["exclude"]),
        "--where": settings["where"] is not None,
        "--fraction": (settings["fraction"] or 1) < 1,
    }
    clashing = [name for name, given in is_given.items() if given]
    if clashing:
        raise click.UsageError(
            f"--require-complete cannot go with {', '.join(clashing)}: such a run does not copy "
            "and compare everything. Leave one out, or finish with `verify`."
        )
