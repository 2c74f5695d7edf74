"""What a conversion or a verification found."""

from dataclasses import dataclass, field, fields
from typing import Any

from ..model.problems import Problem, name_iterations
from ..sizes import format_size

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

    @property
    def lost(self) -> bool:
        """Whether something selected could not be read from the source, or held by the copy."""
        return any(problem.kind in ("unreadable", "dropped") for problem in self.problems)

    @property
    def complete(self) -> bool:
        """Whether the copy is proven to hold all of the source."""
        running = any(problem.kind == "unfinished" for problem in self.problems)
        gaps = self.missing or self.different or self.left_out or self.lost
        return self.verified and not (self.dry_run or running or gaps)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        plain = {item.name: getattr(self, item.name) for item in fields(self)}
        problems = [problem._asdict() for problem in self.problems]
        return plain | {"problems": problems, "lost": self.lost, "complete": self.complete}

    def __str__(self) -> str:
        lines = [self._headline()]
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
        if self.complete:
            lines.append("The source is fully copied, and every byte of the copy is verified.")
        elif not self.dry_run:
            unproven = (
                "" if self.verified else " This run has not compared every file; `verify` does."
            )
            lines.append(f"Keep the source: this copy does not replace it.{unproven}")
        lines += [f"Beside the source, and not in this copy: {path}" for path in self.other_series]
        return "\n".join(lines)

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
