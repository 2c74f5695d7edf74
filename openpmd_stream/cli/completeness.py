"""The end of `convert` and `verify`: the exit status for a report, and --require-complete."""

import sys
from typing import TYPE_CHECKING

import click

from ..storage.formats import is_stream
from ..text import one_line
from . import streams
from .output import FAILED, PARTLY_UNREADABLE, complain

if TYPE_CHECKING:
    from ..conversion.report import Report

option = click.option(
    "--require-complete",
    is_flag=True,
    help="Exit 0 only if the copy is proven to hold all of SOURCE. Use it before you delete.",
)


def exit_for(report: "Report", require_complete: bool, failed: bool = False) -> None:
    """Exit with the status that a printed report calls for. `failed`: the copy is faulty."""
    failure = streams.undelivered()
    if failure is not None:
        complain(f"Warning: the report could not be printed: {failure.strerror}.")
    falls_short = require_complete and not report.complete
    if falls_short:
        reasons = "; ".join(_gaps(report)) or "the report says why"
        verdict = f"{report.destination} is not a complete copy: {reasons}."
        verdict += "" if is_stream(report.source) else f" Keep {report.source}."
        complain(f"Error: {one_line(verdict)}")
    if report.lost and not failed:
        sys.exit(PARTLY_UNREADABLE)
    if failed or falls_short:
        sys.exit(FAILED)


def _gaps(report: "Report") -> list[str]:
    from ..problems import name_iterations

    gaps = []
    if report.different:
        gaps.append(f"it differs in {name_iterations(sorted(report.different))}")
    if report.missing:
        gaps.append(f"it lacks {name_iterations(report.missing)}")
    gaps += [f"it leaves out {what}" for what in report.left_out]
    kinds = {problem.kind for problem in report.problems}
    if "unreadable" in kinds:
        gaps.append("part of the source is unreadable")
    if "dropped" in kinds:
        gaps.append("it cannot hold part of the source")
    if "unfinished" in kinds:
        gaps.append("the source is unfinished, or has changed")
    if "replaced" in kinds:
        gaps.append("outputs that a restart superseded are only in the source")
    if not report.verified:
        gaps.append("not every file was compared")
    return gaps
