import gc
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from ..text import one_line
from . import options, terminal
from .options import series_argument
from .output import (
    ALARM,
    FAILED,
    PARTLY_UNREADABLE,
    cell,
    complain,
    finish,
    name_problems,
    require_delivery,
    say,
    say_json,
)

if TYPE_CHECKING:
    from ..beam.expressions import Condition

_NARROWEST = 12


def _start(text: str | None) -> int | str | None:
    if text is not None and not (text.isdecimal() or text == "newest"):
        raise click.BadParameter("give an iteration number, or 'newest'.")
    return int(text) if text and text.isdecimal() else text


def _conditions(texts: tuple[str, ...]) -> "list[Condition]":
    from ..beam.expressions import Condition

    return [Condition(text) for text in texts]


@click.command("watch")
@series_argument("path", shows_listing=False)  # it has a screen of its own
@options.columns()
@options.which_beam
@options.emittance_fraction
@options.monitor
@click.option("--start", metavar="N|newest", callback=options.usage_checked(_start),
              help="Start at this iteration number, or at the newest.")  # fmt: skip
@options.every
@click.option("--stop-if", "conditions", metavar="TEXT", multiple=True,
              callback=options.usage_checked(_conditions),
              help="Exit with 4 once this holds, such as 'survival < 0.9'.")  # fmt: skip
@options.timeout("Stop after so long without news.")
@options.until_timeout
@click.option("--pid", type=click.IntRange(1, 2**31 - 1), metavar="N",
              help="End after the last output of the simulation with this process id.")  # fmt: skip
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each iteration.")
def command(as_json: bool, **given: Any) -> None:
    """Show a running series as it is written, and tell when its beam goes wrong.

    A terminal also shows each column's trend, and a pipe or a file gets plain lines.

    --stop-if judges every output from the start on, also those that --every and --monitor hide.
    If it could not, the exit status is 3, or 1 if it has judged none or is interrupted.
    """
    from ..watching import Listener, Watch, WatchOptions

    request = WatchOptions(**given)
    listener = Listener(_note, complain, _stdout_has_failed, terminal.reader_has_left)
    with Watch(request, listener) as run:
        if run.alarm:
            terminal.advise("--stop-if has not judged the rest of the run; run the command again.")
        try:
            _show(request.path, run, as_json)
            terminal.check()
        except KeyboardInterrupt:
            is_judging = run.alarm and not run.alarm.reason
            if is_judging or not terminal.accept_ctrl_c():
                raise
        if run.alarm and run.alarm.reason:
            # A run that goes on is unfinished, and its newest file may be, which is no news.
            name_problems(run.skipped())
            complain(one_line(run.alarm.reason))
            gc.freeze()  # a job waits for this exit, and a last collection would be most of it
            sys.exit(ALARM)
        require_delivery()
        if run.abandoned:
            finish(run.damage())
            return
    if run.ended and not run.has_ended_with_writer:
        complain(_why_it_ended(run.ended, request.timeout))
    shortfalls = run.shortfalls()
    for line in shortfalls:
        complain(one_line(line))
    if run.alarm and not run.alarm.has_judged:
        name_problems(run.problems)
        complain("Error: --stop-if has judged no output. Check the condition and --start.")
        sys.exit(FAILED)
    finish(run.problems)
    if shortfalls:
        sys.exit(PARTLY_UNREADABLE)


def _stdout_has_failed() -> bool:
    return terminal.stdout_failure() is not None


def _note(text: str) -> None:
    if not _stdout_has_failed():  # `| head` stays quiet
        complain(one_line(text))


def _why_it_ended(ended: str, timeout: float | None) -> str:
    if ended == "closed":
        return "The writer closed the series."
    if ended == "disconnected":
        return "The writer went away without closing the stream. It has died or was killed."
    return f"Nothing new for {timeout:g} s."


def _show(path: str, rows: Iterable[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        for row in rows:
            say_json(row, indent=None)
    elif sys.stdout.isatty():
        from .screen import show

        show(path, rows)
    else:
        _print_lines(rows)


def _print_lines(rows: Iterable[dict[str, Any]]) -> None:
    for position, row in enumerate(rows):
        widths = [max(_NARROWEST, len(one_line(name))) for name in row]
        if not position:
            say(" ".join(map(str.rjust, map(one_line, row), widths)))
        say(" ".join(map(str.rjust, map(cell, row.values()), widths)))
