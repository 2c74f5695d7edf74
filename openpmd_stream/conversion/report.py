"""What a conversion or a verification found."""

import os
import re
from dataclasses import dataclass, field, fields
from typing import Any

from ..index.base import JoinedPath, paths_in
from ..index.pattern import Pattern
from ..problems import Problem, name_iterations
from ..sizes import format_size
from ..sources.paths import split
from ..storage.base import SEARCHED
from ..storage.formats import is_stream
from ..text import one_line

_MOST_LINES = 12
_MOST_NAMES = 5
# The kinds of problem that keep a copy from being complete.
GAPS = {
    "unreadable": "part of the source is unreadable",
    "dropped": "it cannot hold part of the source",
    "unfinished": "the source may be unfinished, or has changed",
    "replaced": "outputs that a restart superseded are only in the source",
}


@dataclass
class Report:
    """What `convert` or `verify` did and found.

    Print it for the summary that the command shows. Check `complete` before you delete a source.

    Attributes
    ----------
    source, destination : str
        The path of the source, and the path or pattern of the copy.
    complete : bool
        Whether the copy is proven to hold all of the source.
    lost : bool
        Whether something selected was unreadable or unfinished, or could not be held by the copy.
    converted : list of int
        The iterations that this run wrote. In a dry run, those that it would write.
    rewritten : list of int
        Those of `converted` whose earlier file in the copy was broken or out of date.
    present : list of int
        The iterations that were there already: skipped on resuming, or found equal by `verify`.
    missing : list of int
        Selected and readable iterations that are not in the copy: left to other shards, or lost.
    unreadable : list of int
        Selected iterations that cannot be read from the source.
    unfinished : list of int
        Iterations that were copied before their writer had closed them. They may hold values that
        nobody wrote.
    only_in_copy : list of int
        Iterations whose files have been deleted from a file-based source.
    unchecked : list of int
        Those of `only_in_copy` that have no checksum, so that nothing can vouch for them.
    given_up : list of Problem
        From `verify` with ``ended=True``: what the run itself abandoned.
    different : dict of int to list of str
        How each faulty iteration of the copy differs.
    problems : list of Problem
        The source's problems, and what the copy has "changed" or "dropped".
    left_out : list of str
        What was left out by choice, in words.
    other_series : list of str
        The series in the source's folder that this copy does not cover.
    folder : str or None
        The run's folder, if that was given as the source. `source` is then its main series.
    only_in_folder : list of str
        What `folder` holds besides that series. A copy is not complete while there is any.
    notes : list of str
        What else there is to say, such as that an HDF5 copy had to start again.
    library : str or None
        The library that wrote `converted`, with its version and the compression, such as
        "h5py 3.16.0 with gzip". None if this run had nothing to write.
    checksum_file : str or None
        The ``*.sha256`` file beside the copy, which `audit` checks it against.
    verified : bool
        Whether this run has compared every file of the copy with the source.
    dry_run : bool
        Whether this run only said what it would write.
    has_end_mark : bool
        False for a file-based source, whose files cannot tell that its run has ended.
    bytes_written, expected_bytes, free_bytes : int
        What this run wrote, what it expected to write, and the room at the destination.
    seconds : float
        How long this run took.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> report = ops.convert("sample_data/ring_bp5_group/monitor.bp", "all/m_%06T.h5")
    >>> len(report.converted), report.lost, report.complete
    (30, False, True)
    >>> print(report)
    Wrote 30 iterations to ...
    The source is fully copied, and every byte of the copy is verified...
    """

    source: str
    destination: str
    converted: list[int] = field(default_factory=list)
    present: list[int] = field(default_factory=list)
    missing: list[int] = field(default_factory=list)
    unreadable: list[int] = field(default_factory=list)
    different: dict[int, list[str]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    other_series: list[str] = field(default_factory=list)
    verified: bool = False
    dry_run: bool = False
    bytes_written: int = 0
    expected_bytes: int = 0
    free_bytes: int = 0
    seconds: float = 0.0
    rewritten: list[int] = field(default_factory=list)
    has_end_mark: bool = True
    notes: list[str] = field(default_factory=list)
    library: str | None = None
    unfinished: list[int] = field(default_factory=list)
    only_in_copy: list[int] = field(default_factory=list)
    unchecked: list[int] = field(default_factory=list)
    given_up: list[Problem] = field(default_factory=list)
    checksum_file: str | None = None
    folder: str | None = None
    only_in_folder: list[str] = field(default_factory=list)

    @property
    def lost(self) -> bool:
        """Whether something selected was unreadable or unfinished, or cannot be held by the copy.

        `problems` names it. What you left out by choice does not count.
        """
        return bool(losses(self))

    @property
    def complete(self) -> bool:
        """Whether the copy is proven to hold all of the source.

        This run must have compared every file, and nothing may be missing, different, lost, left
        out or superseded by a restart. The source's writer must have closed. A file-based source
        cannot tell that (see `has_end_mark`): only `verify` judges whether its run has ended.
        A run's folder must hold nothing but the series.
        """
        return self._holds_the_series() and not self.only_in_folder

    def _holds_the_series(self) -> bool:
        superseded = any(problem.kind == "replaced" for problem in self.problems)
        return self._holds_all_current_outputs() and not superseded

    def _holds_all_current_outputs(self) -> bool:
        running = any(problem.kind == "unfinished" for problem in self.problems)
        gaps = self.missing or self.different or self.left_out or self.lost
        return self.verified and not (self.dry_run or running or gaps)

    def to_dict(self) -> dict[str, Any]:
        """Give the report as plain values, ready for JSON. This is what ``--json`` prints.

        Returns
        -------
        dict
            Every attribute by name, with `lost` and `complete`. Each problem is a dict too.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> source = "sample_data/ring_bp5_group/monitor.bp"
        >>> report = ops.convert(source, "plan/m_%06T.h5", every=10, dry_run=True)
        >>> report.to_dict()["converted"]
        [1, 511, 1021]
        """
        plain = {item.name: getattr(self, item.name) for item in fields(self)}
        for name in "problems", "given_up":
            plain[name] = [problem._asdict() for problem in plain[name]]
        return plain | {"lost": self.lost, "complete": self.complete}

    def __str__(self) -> str:
        lines = [self._headline()]
        # The usual libraries, without compression, ask nothing of whoever reads the copy.
        if self.library and not re.fullmatch(r"(adios2|h5py) \S+", self.library):
            verb = "It would be written" if self.dry_run else "Written"
            lines.append(f"{verb} by {self.library}.")
        lines += [*self.notes, *self._rewritten_files()]
        lines += _some(
            [
                f"Iteration {n} differs: {'; '.join(d).rstrip('.')}."
                for n, d in self.different.items()
            ]
        )
        if self.missing:
            lines.append(f"Not in the copy: {name_iterations(self.missing)}.")
        if self.only_in_copy:
            lines.append(
                f"Only the copy has {name_iterations(self.only_in_copy)}, which the source no "
                "longer holds."
            )
        if self.unchecked:
            lines.append(
                f"Nothing can check {name_iterations(self.unchecked)}: no checksum is known."
            )
        lines += self._what_is_given_up()
        lines += [f"Left out by choice: {what}." for what in self.left_out]
        for kind in dict.fromkeys(problem.kind for problem in self.problems):
            found = [str(problem) for problem in self.problems if problem.kind == kind]
            lines += _some([text[0].upper() + text[1:] for text in found])
        if self.unfinished:
            which = name_iterations(self.unfinished)
            lines.append(f"In {which}, the copy may hold values that nobody wrote.")
        # Any other copy is told to keep its source anyway.
        if self._is_from_convert and self._holds_all_current_outputs() and not self.has_end_mark:
            lines.append(
                "A file-based source has no end mark: let `verify` judge whether its run has ended "
                "before you delete it."
            )
        lines += self._rest_of_folder()
        lines += self._verdict()
        if self.folder is None:
            beside = [f"Beside the source, and not in this copy: {p}" for p in self.other_series]
            lines += _some(beside)
        return "\n".join(map(one_line, lines))

    @property
    def _is_from_convert(self) -> bool:
        return bool(self.converted or self.free_bytes)

    def _rest_of_folder(self) -> list[str]:
        """One line, in which logs and decks never crowd out another series."""
        if self.folder is None or not self.only_in_folder:
            return []
        folders = [f"{folder}/" for folder in paths_in(self.folder)]
        shared = os.path.commonprefix(folders)  # noqa: RUF071 - commonpath would mangle a URL
        start = max(shared.rfind("/"), shared.rfind(os.sep)) + 1
        patterns = {path: Pattern.parse(path) for path in self.other_series}

        def series_of(path: str) -> str:
            folder, name = split(path)
            for series, pattern in patterns.items():
                if pattern and pattern.folder == folder and pattern.number_in(name) is not None:
                    return series
            return path

        paths = list(dict.fromkeys(map(series_of, self.only_in_folder)))
        paths.sort(key=lambda path: path not in patterns)
        most = max(_MOST_NAMES, min(len(patterns), _MOST_LINES))
        names = ", ".join(path[start:] for path in paths[:most])
        more = f" and {len(paths) - most} more; --json lists all" * (len(paths) > most)
        return [f"In the folder, and not in this copy: {names}{more}."]

    def _what_is_given_up(self) -> list[str]:
        again = sorted({n for p in self.given_up if p.kind == "replaced" for n in p.iterations})
        # What a search has left is a share of the file, and no count of outputs.
        searched = [p.message for p in self.given_up if SEARCHED in p.message]
        lines = [f"Given up, since the run has ended: {message}" for message in searched]
        if searched and not isinstance(self.source, JoinedPath):
            return lines
        cut_off = [
            p
            for p in self.given_up
            if p.kind in ("unreadable", "unfinished") and p.message not in searched
        ]
        numbers = sorted({n for problem in cut_off for n in problem.iterations})
        unnumbered = sum(p.kind == "unreadable" and not p.iterations for p in cut_off)
        count, parts = len(numbers) + unnumbered, []
        if count:
            which = f" ({name_iterations(numbers)})" if numbers else ""
            least = "at least " * (isinstance(self.source, JoinedPath) and unnumbered > 0)
            parts.append(
                f"{least}{_counted(count, 'output')} that the writer did not finish{which}"
            )
        elif cut_off:
            parts.append("any output that the writer began after its last whole one")
        if again:
            parts.append(
                f"the earlier version of {_counted(len(again), 'output')} that a restart wrote "
                f"again ({name_iterations(again)})"
            )
        return lines + [f"Given up, since the run has ended: {'; '.join(parts)}."] * bool(parts)

    def _verdict(self) -> list[str]:
        if self.dry_run:
            return []
        if is_stream(self.source):  # there is no source to keep
            if self.complete:
                return [
                    "The stream is copied from its start to its end, and every byte is verified."
                ]
            return ["The copy is not known to hold all that the stream's writer sent."]
        if self.complete:
            subject = "Apart from that, the source" if self.given_up else "The source"
            verified = "that it has" if self.unchecked else "of the copy"
            return [f"{subject} is fully copied, and every byte {verified} is verified."]
        if self._holds_the_series():
            return [
                f"Keep {self.folder}: this copy holds only its series {self.source}.",
                "Move the rest out of the folder, and verify again. Or give that series as the "
                "source, and delete nothing but it.",
            ]
        if self._holds_all_current_outputs() and not self.only_in_folder:
            return [
                "The only gap is the outputs that a restart superseded: they stay only in the "
                "source. All the rest is copied and verified.",
                "Keep the source if you need those: this copy does not replace it.",
            ]
        unproven = "" if self.verified else " This run has not compared every file; `verify` does."
        lines = [f"Keep the source: this copy does not replace it.{unproven}"]
        is_cut_off = any(p.kind == "unfinished" or SEARCHED in p.message for p in self.problems)
        if is_cut_off and self._is_from_convert and not (self.left_out or self.missing):
            lines.append("If its run is over, `verify --ended` tells whether the copy can.")
        return lines

    def _rewritten_files(self) -> list[str]:
        pattern = Pattern.parse(self.destination)
        if not self.rewritten:
            return []
        if pattern is None:
            verb = "Would write" if self.dry_run else "Wrote"
            return [f"{verb} again: {name_iterations(self.rewritten)}."]
        names = ", ".join(map(pattern.member_name, self.rewritten))
        verb = "Would replace" if self.dry_run else "Replaced"
        return [f"{verb} these files, which were broken or out of date: {names}."]

    def _headline(self) -> str:
        count = _counted(len(self.converted), "iteration")
        earlier = f" {len(self.present)} were there already." if self.present else ""
        if self._is_from_convert and self.present and not self.converted:
            held = _counted(len(self.present), "iteration")
            return f"Nothing to write: {self.destination} has {held} already."
        if self.dry_run:
            shape = ", one file each," if Pattern.parse(self.destination) else ""
            return (
                f"Would write {count}{shape} to {self.destination}: about "
                f"{format_size(self.expected_bytes)} of disk space, with "
                f"{format_size(self.free_bytes)} free.{earlier}"
            )
        if self._is_from_convert:
            size = format_size(self.bytes_written)
            return f"Wrote {count} to {self.destination} ({size}, {self.seconds:.1f} s).{earlier}"
        checked = len(self.present) + len(self.different.keys() - set(self.only_in_copy))
        return (
            f"{len(self.present)} of {checked} iterations in {self.destination} equal the source."
        )


def losses(report: Report) -> list[Problem]:
    """The problems for which the report is `lost`."""
    unfinished = set(report.unfinished)
    return [
        problem
        for problem in report.problems
        if problem.kind in ("unreadable", "dropped")
        or (problem.kind == "unfinished" and not unfinished.isdisjoint(problem.iterations))
    ]


def marked_note(numbers: list[int]) -> list[str]:
    if not numbers:
        return []
    which = name_iterations(numbers)
    return [f"The source was unfinished or damaged in {which}, so values there may be wrong."]


def gaps(report: Report) -> str:
    """Why the copy is not complete, in a few words."""
    found = []
    if report.different:
        found.append(f"it differs in {name_iterations(sorted(report.different))}")
    if report.missing:
        found.append(f"it lacks {name_iterations(report.missing)}")
    found += [f"it leaves out {what}" for what in report.left_out]
    if report.only_in_folder:
        first, *more = report.only_in_folder
        found.append(f"it lacks {first}" + f" and {len(more)} more in the folder" * bool(more))
    kinds = {problem.kind for problem in report.problems}
    found += [words for kind, words in GAPS.items() if kind in kinds]
    if not report.verified:
        found.append("not every file was compared")
    verdict = f"{report.destination} is not a complete copy: {'; '.join(found)}."
    advice = "" if is_stream(report.source) else f" Keep {report.folder or report.source}."
    return one_line(verdict + advice)


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _some(lines: list[str]) -> list[str]:
    more = [f"... and {len(lines) - _MOST_LINES} more; --json lists all."]
    return lines if len(lines) <= _MOST_LINES else lines[:_MOST_LINES] + more
