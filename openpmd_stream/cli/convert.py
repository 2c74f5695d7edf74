import shlex
import sys
from collections.abc import Callable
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


def _by_axis(texts: tuple[str, ...], parse: Callable[[str], Any], example: str) -> dict[str, Any]:
    found = {}
    for text in (part for one in texts for part in one.split(",")):
        label, _, value = (word.strip() for word in text.partition("="))
        if label in found:
            raise ArgumentError(f"The axis {label} is given twice.")
        try:
            found[label] = parse(value if label else "")
        except ValueError:
            raise ArgumentError(f"{text!r} is not like {example}.") from None
    return found


def _ends(text: str) -> Any:
    ends = options.split_ends(text)
    if len(ends) > 2 or ends == (None,):
        raise ValueError
    return ends if len(ends) == 2 else ends[0]


def _box(texts: tuple[str, ...]) -> dict[str, Any]:
    from ..conversion.options import FieldChoice

    box = _by_axis(texts, _ends, "z=0:5e-6, z=0: or y=0")
    FieldChoice.checked(box, None, None)
    return box


def _stride(texts: tuple[str, ...]) -> int | dict[str, int]:
    from ..conversion.options import FieldChoice

    is_for_all = len(texts) == 1 and texts[0].isdecimal()
    stride = int(texts[0]) if is_for_all else _by_axis(texts, int, "2, or z=4,x=2")
    return stride if FieldChoice.checked(None, stride, None).stride else 1


@click.command("convert")
@series_argument("source", dest="written")
@options.selection
@click.option("--include", multiple=True, metavar="GLOB", help="Keep only these paths.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these paths out.")
@options.where("Keep only these particles, such as 'uz > 200'.")
@click.option("--fraction", type=click.FloatRange(0, 1, min_open=True), metavar="F",
              help="Keep this share of the particles, and all of the charge.")  # fmt: skip
@click.option("--species", metavar="NAME", help="Thin only this one.  [default: all]")
@options.convention("What --where's coordinates mean.")
@click.option("--box", multiple=True, metavar="AXIS=LO:HI", callback=options.usage_checked(_box),
              help="Keep this part of the meshes, or the plane AXIS=AT.")  # fmt: skip
@click.option("--stride", multiple=True, metavar="[AXIS=]N",
              callback=options.usage_checked(_stride),
              help="Keep every Nth cell of the meshes. For outputs, use --every.")  # fmt: skip
@click.option("--dtype", type=click.Choice(["float32", "float64"]),
              help="Store floating-point meshes in this type.")  # fmt: skip
@click.option("--compress", is_flag=True, help="Lossless: blosc or bzip2 for BP, gzip for HDF5.")
@click.option("--verify/--no-verify", default=True,
              help="Read each file back, and audit a SOURCE that has checksums.  "
              "[default: verify]")  # fmt: skip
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
        "--box": bool(settings["box"]),
        "--stride": settings["stride"] != 1,
        "--dtype": settings["dtype"] is not None,
    }
    clashing = [name for name, given in is_given.items() if given]
    if clashing:
        raise click.UsageError(
            f"--require-complete cannot go with {', '.join(clashing)}: such a run does not copy "
            "and compare everything. Leave one out, or finish with `verify`."
        )
