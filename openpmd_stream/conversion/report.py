"""What a conversion or a verification found."""

from dataclasses import dataclass, field, fields
from typing import Any

from ..index.pattern import Pattern
from ..problems import Problem, name_iterations
from ..sizes import format_size
from ..text import one_line

_MOST_LINES = 12


@dataclass
class Report:
    """The result of `convert` or `verify`. Lists hold iteration numbers; `str()` sums it up."""

    source: str
    destination: str
    # Written by this run; in a dry run, to be written.
    converted: list[int] = field(default_factory=list)
    # Already there: skipped by a resumed run, or found equal by `verify`.
    present: list[int] = field(default_factory=list)
    # Selected and readable, but not in the copy: left to other shards, or lost.
    missing: list[int] = field(default_factory=list)
    # Selected, but unreadable in the source.
    unreadable: list[int] = field(default_factory=list)
    # From `verify`: how each faulty iteration of the copy differs.
    different: dict[int, list[str]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    # What was left out by choice, in words.
    left_out: list[str] = field(default_factory=list)
    # Series in the source's folder that this copy does not cover.
    other_series: list[str] = field(default_factory=list)
    # Whether this run has compared every file of the copy with the source.
    verified: bool = False
    dry_run: bool = False
    bytes_written: int = 0
    expected_bytes: int = 0
    free_bytes: int = 0
    seconds: float = 0.0
    # Of `converted`: those whose earlier file in the copy was broken or out of date.
    rewritten: list[int] = field(default_factory=list)
    # False for a file-based source, whose files cannot tell that its run has ended.
    has_end_mark: bool = True

    @property
    def lost(self) -> bool:
        """Whether something selected could not be read from the source, or held by the copy."""
        return any(problem.kind in ("unreadable", "dropped") for problem in self.problems)

    @property
    def complete(self) -> bool:
        """Whether the copy is proven to hold all of the source."""
        superseded = any(problem.kind == "replaced" for problem in self.problems)
        return self._holds_all_current_outputs() and not superseded

    def _holds_all_current_outputs(self) -> bool:
        running = any(problem.kind == "unfinished" for problem in self.problems)
        gaps = self.missing or self.different or self.left_out or self.lost
        return self.verified and not (self.dry_run or running or gaps)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        plain = {item.name: getattr(self, item.name) for item in fields(self)}
        problems = [problem._asdict() for problem in self.problems]
        return plain | {"problems": problems, "lost": self.lost, "complete": self.complete}

    def __str__(self) -> str:
        lines = [self._headline(), *self._rewritten_files()]
        lines += _some(
            [
                f"Iteration {n} differs: {'; '.join(d).rstrip('.')}."
                for n, d in self.different.items()
            ]
        )
        if self.missing:
            lines.append(f"Not in the copy: {name_iterations(self.missing)}.")
        lines += [f"Left out by choice: {what}." for what in self.left_out]
        for kind in dict.fromkeys(problem.kind for problem in self.problems):
            found = [str(problem) for problem in self.problems if problem.kind == kind]
            lines += _some([text[0].upper() + text[1:] for text in found])
        if not (self.has_end_mark or self.dry_run):
            lines.append(
                "A file-based source has no end mark: make sure that its run has ended before you "
                "delete it."
            )
        lines += self._verdict()
        lines += [f"Beside the source, and not in this copy: {path}" for path in self.other_series]
        return "\n".join(map(one_line, lines))

    def _verdict(self) -> list[str]:
        if self.dry_run:
            return []
        if self.complete:
            return ["The source is fully copied, and every byte of the copy is verified."]
        if self._holds_all_current_outputs():
            return [
                "The only gap is the outputs that a restart superseded: they stay only in the "
                "source. All the rest is copied and verified.",
                "Keep the source if you need those: this copy does not replace it.",
            ]
        unproven = "" if self.verified else " This run has not compared every file; `verify` does."
        return [f"Keep the source: this copy does not replace it.{unproven}"]

    def _rewritten_files(self) -> list[str]:
        pattern = Pattern.parse(self.destination)
        if pattern is None or not self.rewritten:
            return []
        names = ", ".join(map(pattern.member_name, self.rewritten))
        verb = "Would replace" if self.dry_run else "Replaced"
        return [f"{verb} these files, which were broken or out of date: {names}."]

    def _headline(self) -> str:
        count = f"{len(self.converted)} iteration{'s' * (len(self.converted) != 1)}"
        earlier = f" {len(self.present)} were there already." if self.present else ""
        if self.dry_run:
            return (
                f"Would write {count}, one file each, to {self.destination}: about "
                f"{format_size(self.expected_bytes)}, with {format_size(self.free_bytes)} free."
                + earlier
            )
        if self.converted or self.free_bytes:
            size = format_size(self.bytes_written)
            return f"Wrote {count} to {self.destination} ({size}, {self.seconds:.1f} s).{earlier}"
        checked = len(self.present) + len(self.different)
        return (
            f"{len(self.present)} of {checked} iterations in {self.destination} equal the source."
        )


def _some(lines: list[str]) -> list[str]:
    more = [f"... and {len(lines) - _MOST_LINES} more; --json lists all."]
    return lines if len(lines) <= _MOST_LINES else lines[:_MOST_LINES] + more
