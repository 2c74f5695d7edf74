"""Compare an existing copy with its source."""

import time
from dataclasses import replace
from typing import Any

from ..core.view import View, as_view, given_view
from ..errors import UNREADABLE, NotFoundError, VerificationError
from ..index.locate import PathLike, resolve
from ..index.pattern import Pattern
from ..parallel import Progress, Workers
from ..series import Series
from ..sizes import parse_size
from .accounting import account_for
from .convert import private_view, warn_of_loss
from .destination import Destination
from .member import Checker, check_members, history_of
from .options import PathFilter, Target, local_path, parse_destination
from .report import Report
from .survey import Survey


def verify(
    source: PathLike | Series,
    destination: PathLike,
    *,
    memory: int | str = "256 MB",
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> Report:
    """Compare every byte and attribute of a copy with its source. Neither is changed.

    A copy remembers what was left out by choice, so a thinned copy passes too. Only
    `Report.complete` tells you that the copy can replace the source.

    Parameters
    ----------
    source : Series or path
        The series that was copied. A view's selection overrides the one that the copy remembers.
    destination : path
        The pattern that `convert` was given. A plain %T stands for any padding.
    memory : int or str, default "256 MB"
        The size of each worker's buffers, in bytes or as text such as "2 GiB".
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    progress : callable, optional
        Called as ``progress(done, total)``, counting iterations. `total` is None if unknown.

    Returns
    -------
    Report
        Its `present` lists the iterations that equal the source.

    Raises
    ------
    VerificationError
        If an iteration differs or is missing. The error's `report` says which.
    FileNotFoundError
        If there is no series at `source`, or no file matches `destination`.
    ValueError
        If `destination` is not a usable pattern.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> source = "sample_data/ring_bp5_group/monitor.bp"
    >>> _ = ops.convert(source, "copy/monitor_%06T.h5", every=10)
    >>> report = ops.verify(source, "copy/monitor_%06T.h5")
    >>> report.present, report.complete
    ([1, 511, 1021], False)
    """
    started = time.monotonic()
    given = given_view(source)
    view = private_view(as_view(source, quiet=True), like=given)
    try:
        report = _compare(view, destination, memory, Workers(workers, executor), progress)
    finally:
        if given is None:
            view.close()
    report.seconds = time.monotonic() - started
    if report.missing or report.different:
        error = VerificationError(
            f"{report}\nIf the source is still the run that was copied, remove the files that "
            "differ, and run `convert --resume` to fill the gaps."
        )
        error.report = report
        raise error
    warn_of_loss(report, given)
    return report


def _compare(
    view: View,
    destination: PathLike,
    memory: int | str,
    workers: Workers,
    progress: Progress | None,
) -> Report:
    pattern, kind = parse_destination(resolve(local_path(destination)), view.path)
    place = Destination(pattern)
    place.refuse_if_source(view)
    members, state = place.members(), place.state()
    if not members:
        raise NotFoundError(
            f"No file matches {pattern.path}. Give the DEST that `convert` was given."
        )
    pattern = _with_padding_on_disk(pattern, members)
    if state is not None and not view.selections:
        view = replace(view, selections=state.selections)
    paths = state.paths if state is not None else PathFilter()
    target = Target(pattern, kind, paths, memory=parse_size(memory))
    report = Report(view.path, pattern.path, verified=True)
    may_be_complete = not view.selections and paths == PathFilter()
    if may_be_complete:
        view = replace(view, catalog=view.catalog.from_source_alone())
    survey = Survey(view.catalog, thorough=may_be_complete)

    there = {number for name, number in members.items() if name == pattern.member_name(number)}
    readable = view.indices
    report.missing = [number for number in readable if number not in there]
    for name, number in members.items():
        if number not in view.catalog or name != pattern.member_name(number):
            report.different[number] = [f"{name} is not from this source"]
    numbers = [number for number in readable if number in there]
    checker = Checker(target, history_of(view))
    for outcome in check_members(checker, view, numbers, workers, progress):
        if outcome.differences:
            report.different[outcome.number] = [one.text for one in outcome.differences]
        elif outcome.read:
            report.present.append(outcome.number)
    _excuse_unreadable(view, report)
    account_for(report, view, target)
    survey.note_changes(report)
    return report


def _with_padding_on_disk(pattern: Pattern, members: dict[str, int]) -> Pattern:
    """A plain %T stands for any padding."""
    if pattern.padding:
        return pattern
    name = min(members, key=len)
    digits = len(name) - len(pattern.prefix) - len(pattern.suffix)
    return pattern._replace(padding=digits if digits > len(str(members[name])) else 0)


def _excuse_unreadable(view: View, report: Report) -> None:
    """An iteration that cannot be read from the source is lost there, not missing from the copy."""
    for number in list(report.missing):
        try:
            for array in view.loader(number).content().stored_arrays.values():
                array.require_bytes()
        except UNREADABLE as error:
            view.log.add("unreadable", str(error), number)
            report.missing.remove(number)
