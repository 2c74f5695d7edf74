"""The end of `convert` and `verify`: the exit status for a report, and --require-complete."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from . import terminal
from .options import Command
from .output import FAILED, PARTLY_UNREADABLE, complain

if TYPE_CHECKING:
    from ..conversion.report import Report


def option(by_default: bool) -> Callable[[Command], Command]:
    return click.option(
        "--require-complete/--allow-partial",
        default=by_default,
        help="Whether exit status 0 needs a copy that is proven to hold all of SOURCE.  "
        f"[default: {'require-complete' if by_default else 'allow-partial'}]",
    )


def exit_for(report: "Report", require_complete: bool, failed: bool) -> None:
    """Exit with the status that a printed report calls for. `failed`: the copy is faulty."""
    failure = terminal.undelivered()
    if failure is not None:
        complain(f"Warning: the report could not be printed: {failure.strerror}.")
    falls_short = require_complete and not report.complete
    if falls_short:
        from ..conversion.report import gaps

        complain(f"Error: {gaps(report)}")
    if report.lost and not failed:
        sys.exit(PARTLY_UNREADABLE)
    if failed or falls_short:
        sys.exit(FAILED)
