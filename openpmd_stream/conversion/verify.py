"""Compare an existing copy with its source."""

import time
from contextlib import closing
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
from .checker import check_iterations
from .convert import private_view, warn_of_loss
from .options import Target, local_path, parse_destination
from .recipes import can_read
from .report import Report
from .sinks import Sink, sink_for
from .state import State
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
        The path or pattern that `convert` was given. A plain %T stands for any padding.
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
        If `destination` cannot be the name of a copy.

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
        remedy = "remove the files that differ, and run `convert --resume` to fill the gaps"
        if Pattern.parse(report.destination) is None:
            remedy = f"run `convert {'--overwrite' if report.different else '--resume'}`"
        error = VerificationError(
            f"{report}\nIf the source is still the run that was copied, {remedy}."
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
    place, kind = parse_destination(resolve(local_path(destination)), view.path)
    if isinstance(place, Pattern):
        place = _with_padding_on_disk(place)
    target, state = Target(place, kind, memory=parse_size(memory)), State.read(place.state_path)
    if state is not None:
        target = target._replace(paths=state.paths, particles=state.particles)
        view = replace(view, selections=view.selections or state.selections)
    sink = sink_for(target, may_be_unfinished=False)
    sink.refuse_if_source(view)
    if not sink.paths():
        raise NotFoundError(
            f"No file matches {place.path}. Give the DEST that `convert` was given, and if that "
            "was stopped, finish it with --resume."
        )
    with closing(sink):
        return _compare_with(view, sink, workers, progress)


def _compare_with(view: View, sink: Sink, workers: Workers, progress: Progress | None) -> Report:
    report = Report(view.path, sink.place.path, verified=True)
    may_be_complete = not view.selections and sink.target.keeps_everything
    if may_be_complete:
        view = replace(view, catalog=view.catalog.from_source_alone())
    survey = Survey(view.catalog, thorough=may_be_complete)

    misnamed = sink.misnamed()
    for number in sorted(sink.numbers()):
        if number not in view.catalog or number in misnamed:
            report.different[number] = [f"{misnamed.get(number, 'it')} is not from this source"]
    there, readable = sink.numbers() - misnamed.keys(), view.indices
    report.missing = [number for number in readable if number not in there]
    numbers = [number for number in readable if number in there]
    for outcome in check_iterations(sink, view, numbers, workers, progress):
        if outcome.differences:
            report.different[outcome.number] = [one.text for one in outcome.differences]
        elif outcome.read:
            report.present.append(outcome.number)
    for number, fault in sink.faults().items():
        report.different.setdefault(number, []).append(fault)
        report.present = [one for one in report.present if one != number]
    _excuse_unreadable(view, sink.target, report)
    account_for(report, view, sink.target)
    survey.note_changes(report)
    return report


def _with_padding_on_disk(pattern: Pattern) -> Pattern:
    """A plain %T stands for any padding."""
    members = pattern.existing()
    if pattern.padding or not members:
        return pattern
    name = min(members, key=len)
    digits = len(name) - len(pattern.prefix) - len(pattern.suffix)
    return pattern._replace(padding=digits if digits > len(str(members[name])) else 0)


def _excuse_unreadable(view: View, target: Target, report: Report) -> None:
    """An iteration that cannot be read from the source is lost there, not missing from the copy."""
    for number in list(report.missing):
        try:
            for array in view.loader(number).content().stored_arrays.values():
                array.require_bytes()
        except UNREADABLE as error:
            view.log.add("unreadable", str(error), number)
            report.missing.remove(number)
    # Reading every value is slow, and one iteration that is really missing settles the verdict.
    while report.missing and not can_read(view, target, report.missing[0]):
        del report.missing[0]
