"""Compare an existing copy with its source."""

import itertools
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from ..core.view import View, as_view, given_view
from ..errors import UNREADABLE, NotFoundError, UnfinishedError, VerificationError, add_to_message
from ..index.base import SeriesIndex, has
from ..index.locate import PathLike, Paths, resolve
from ..index.pattern import Pattern
from ..parallel import Progress, Workers
from ..problems import Problem
from ..series import Series
from ..sizes import parse_size
from ..sources.paths import is_regular
from ..storage.detect import is_open_hdf5, require_finished, store_stat
from .accounting import SourceCheck, account_for, account_for_deleted, account_for_folder
from .checker import check_iterations, which_has_changed
from .checksums import Checksums
from .convert import private_view, warn_of_loss
from .draft import can_read
from .losses import SUPERSEDED
from .options import Target, local_path, parse_destination
from .report import GAPS, Report
from .sinks import Sink, sink_for
from .source_audit import FAILS_AUDIT, audit_source
from .state import State, new_ids_to_record

# A run counts as ended once it has been silent for this many of its longest recent pauses.
_PAUSES, _RECENT_FILES = 4, 32
_LEAST_SILENCE_SECONDS = 2.5
# One file shows no interval between outputs.
_SILENCE_AFTER_ONE_FILE_SECONDS = 24 * 3600
# A writer that was killed at once leaves no more than this.
_LARGEST_EMPTY_FILE = 4096


def note_if_more_may_come(report: Report, view: View, known: Checksums) -> None:
    """A file-based series has no end mark, so its silence has to stand in for one."""
    # The copy remembers when the files were written that have been deleted since.
    origins = known.origins if view.index.members is not None else {}
    copied = {number: origin.revision for number, origin in origins.items() if origin.revision}
    for part in view.index.parts:
        if part.members is not None:
            stats = {number: part.members.stat(number) for number in part.numbers}
            times = copied | {number: stat.modified for number, stat in stats.items() if stat}
            report.problems += view.index.as_joined(part, _too_recent(times))


def _too_recent(times: dict[int, int]) -> list[Problem]:
    recent = [nanoseconds / 1e9 for nanoseconds in sorted(times.values())[-_RECENT_FILES:]]
    pause = max((later - one for one, later in itertools.pairwise(recent)), default=None)
    needed = _SILENCE_AFTER_ONE_FILE_SECONDS if pause is None else _PAUSES * pause
    if not any(recent):
        cause = "the source does not say when its files were written"
    elif (age := time.time() - recent[-1]) < max(needed, _LEAST_SILENCE_SECONDS):
        pauses = "" if pause is None else f", and the run has paused for up to {_span(pause)}"
        cause = f"the source's newest file is only {_span(max(age, 0))} old{pauses}"
    else:
        return []
    return [Problem("unfinished", f"{cause}, so more may come.")]


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def abandoned(problems: list[Problem], index: SeriesIndex) -> list[Problem]:
    """Those of the problems that a kill or a restart has caused, and that are no damage."""
    unreadable, last_outputs = [], set[int]()
    for part in index.parts:
        unreadable += index.as_joined(part, part.unfinished_output())
        last = {*part.numbers[-1:], *part.written[-1:]}
        last_outputs.update(n for n in map(partial(index.number_of, part), last) if n is not None)
        for own in part.numbers[-1:]:
            if part.members is not None and _was_left_unfinished(part.members.path(own)):
                # Also as the log has them, which is without the part's name.
                named = [one for one in part.problems() if one.iterations == (own,)]
                unreadable += index.as_joined(part, named)
                unreadable += [p for p in problems if p.iterations == (index.number_of(part, own),)]

    def is_abandoned(problem: Problem) -> bool:
        if problem.kind == "unfinished":
            listed = {number for number in problem.iterations if has(index.numbers, number)}
            return listed <= last_outputs
        if problem.kind == "dropped":
            return problem.message.endswith(SUPERSEDED)
        if FAILS_AUDIT in problem.message:
            return False
        return problem.kind == "replaced" or (
            problem.kind == "unreadable" and problem in unreadable
        )

    return list(filter(is_abandoned, problems))


def _was_left_unfinished(path: str) -> bool:
    try:
        require_finished(path)
    except UnfinishedError:
        stat = store_stat(path)
        # A large file that begins with zeros is damaged.
        is_empty = not is_regular(path) or (stat is not None and stat.size <= _LARGEST_EMPTY_FILE)
        return is_empty or is_open_hdf5(path)
    except UNREADABLE:
        return is_open_hdf5(path)
    return False


def verify(
    source: Paths | Series,
    destination: PathLike,
    *,
    allow_partial: bool = False,
    ended: bool = False,
    memory: int | str = "256 MB",
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> Report:
    """Compare every byte and attribute of a copy with its source. Neither is changed.

    It returns only if the copy is complete, and so can replace the source. Files that were copied
    and then deleted from a file-based source are checked against the copy's checksums. A source
    that has a checksum file of its own is audited, and what fails counts as unreadable.

    Parameters
    ----------
    source : Series, path or list of paths
        The series that was copied. A view's selection overrides the one that the copy remembers.
        The copy of a run's folder is complete only if the folder holds nothing but that series.
        A list has the parts of a restarted run, as in `open`.
    destination : path
        The path or pattern that `convert` was given. A plain %T stands for any padding.
    allow_partial : bool, default False
        Accept a copy that was thinned on purpose, or whose source is unfinished or damaged, if it
        holds what it was meant to. Such a copy does not replace its source.
    ended : bool, default False
        Say that the run is over, and give up what it abandoned itself: unfinished last outputs,
        and outputs that a restart wrote again. A file-based source needs it if its newest file is
        so recent that more may come. It counts as recent until it is four times as old as the
        longest pause among the last 32 files, and at least 2.5 s old. A single file must be a day
        old.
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
        If an iteration differs or is missing, or the copy is not complete. The error's `report`
        says why.
    FileNotFoundError
        If there is no series at `source`, or no file matches `destination`.
    ValueError
        If `destination` cannot be the name of a copy.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> source = "sample_data/ring_bp5_group/monitor.bp"
    >>> _ = ops.convert(source, "whole/monitor.bp5")
    >>> ops.verify(source, "whole/monitor.bp5").complete
    True
    >>> _ = ops.convert(source, "copy/monitor_%06T.h5", every=10)
    >>> report = ops.verify(source, "copy/monitor_%06T.h5", allow_partial=True)
    >>> report.present, report.complete
    ([1, 511, 1021], False)
    """
    started = time.monotonic()
    given = given_view(source)
    view = private_view(_source_view(source), like=given)
    try:
        report = _compare(view, destination, memory, Workers(workers, executor), progress, ended)
        excusable = [] if ended else abandoned(report.problems, view.index)
    finally:
        if given is None:
            view.close()
    account_for_folder(report, view.opened_as or view.path)
    report.seconds = time.monotonic() - started
    if report.missing or report.different or not (report.complete or allow_partial):
        error = VerificationError("\n".join([str(report), *_remedies(report, excusable)]))
        error.report = report
        raise error
    warn_of_loss(report, given)
    return report


def _source_view(source: Paths | Series) -> View:
    try:
        return as_view(source, quiet=True)
    except NotFoundError as error:
        add_to_message(error, "If the source is gone, `audit` checks the copy without it.")
        raise


def _remedies(report: Report, excusable: list[Problem]) -> list[str]:
    """None of them can cost an iteration of the copy, or of the source."""
    if report.missing or report.different:
        return [
            "`convert --resume` adds what is missing, and writes again what a restart has replaced "
            "or what has changed in the copy. It keeps everything else."
        ]
    if report.left_out:
        return [
            "To check a copy that was thinned on purpose, use --allow-partial "
            "(allow_partial=True), and keep its source."
        ]
    if excusable and excusable == [problem for problem in report.problems if problem.kind in GAPS]:
        return [
            "If the run is over, say so with --ended (ended=True). That gives up unfinished "
            "last outputs, and outputs that a restart wrote again."
        ]
    return []


def _compare(
    view: View,
    destination: PathLike,
    memory: int | str,
    workers: Workers,
    progress: Progress | None,
    ended: bool,
) -> Report:
    place, kind = parse_destination(resolve(local_path(destination)), view.path)
    if isinstance(place, Pattern):
        place = _with_padding_on_disk(place)
    target, state = Target(place, kind, memory=parse_size(memory)), State.read(place.state_path)
    if state is not None:
        target = target._replace(paths=state.paths, particles=state.particles, fields=state.fields)
        view = replace(view, selections=view.selections or state.selections)
    sink = sink_for(target._replace(new_ids=new_ids_to_record(view)), may_be_unfinished=False)
    sink.refuse_if_source(view)
    if not sink.paths():
        hidden = sink.hidden_path()
        raise NotFoundError(
            f"No file matches {place.path}. Give the DEST that `convert` was given, and if that "
            "was stopped, finish it with --resume."
            + (f" What is copied so far is in {hidden}" if hidden else "")
        )
    with closing(sink):
        view = view if state is None else state.applied_to(view, sink.numbers())
        return _compare_with(view, sink, workers, progress, ended)


def _compare_with(
    view: View, sink: Sink, workers: Workers, progress: Progress | None, ended: bool
) -> Report:
    report = Report(view.path, sink.place.path, verified=True)
    may_be_complete = not view.selections and sink.target.keeps_everything
    if may_be_complete:
        view = replace(view, index=view.index.from_source_alone())
    source_check = SourceCheck(view.index, thorough=may_be_complete)
    audited = audit_source(view, view.numbers, workers, progress)
    view = audited.logged_in(view)
    sink.target = sink.target._replace(damage=audited.damage_in(view))
    report.notes += audited.notes

    _compare_iterations(report, view, sink, workers, progress)
    _excuse_unreadable(view, sink.target, report)
    account_for_deleted(report, view, sink, workers, thorough=True)
    faults = sink.faults()
    if sink.has_changed_elsewhere() and not (faults or report.different):
        faults = {max(sink.numbers(), default=0): "the copy's file fails its checksum"}
    for number, fault in faults.items():
        report.different.setdefault(number, []).append(fault)
        report.present = [one for one in report.present if one != number]
    account_for(report, view, sink)
    if report.checksum_file is None:
        report.notes.append("The copy has no checksum file yet. `convert --resume` adds one.")
    if ended:
        report.given_up = abandoned(report.problems, view.index)
        report.problems = [one for one in report.problems if one not in report.given_up]
        lost = {n for one in report.problems if one.kind == "unreadable" for n in one.iterations}
        report.unreadable = sorted(lost)
    else:
        note_if_more_may_come(report, view, sink.checksums())
    source_check.note_changes(report)
    return report


def _compare_iterations(
    report: Report, view: View, sink: Sink, workers: Workers, progress: Progress | None
) -> None:
    misnamed = sink.misnamed()
    for number in sorted(sink.numbers()):
        if number in misnamed:
            report.different[number] = [f"{misnamed[number]} is no name of this copy"]
        elif number not in view.index and view.index.members is None:
            cause = "only the copy has it, so the source is damaged or is another run"
            report.different[number] = [cause]
    there, readable = sink.numbers() - misnamed.keys(), view.indices
    report.missing = [number for number in readable if number not in there]
    numbers = [number for number in readable if number in there]
    for outcome in check_iterations(sink, view, numbers, workers, progress):
        if outcome.differences:
            *texts, last = (one.text for one in outcome.differences)
            report.different[outcome.number] = [
                *texts,
                f"{last.rstrip('.')}. {which_has_changed(outcome)}",
            ]
        elif outcome.read:
            report.present.append(outcome.number)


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
