"""What `watch` has to say about its columns. Each note is said once, on stderr."""

from collections.abc import Sequence

from ...beam.accumulators import NAME_AN_AXIS, spellings
from ...beam.summary import Reading, Summary
from ...ring.turns import Ring, note_on_inferred_turns
from ...standard.bookkeeping import FULL_BEAM_NOTE, THINNED
from ...text import one_line
from .. import terminal
from ..output import complain

_MOST_NOTES = 50


class Notes:
    def __init__(self) -> None:
        self._known: set[str] = set()
        self._unsaid: list[str] = []
        self._has_named_fault = False

    def add(self, text: str) -> None:
        if text not in self._known and len(self._known) < _MOST_NOTES:
            self._known.add(text)
            self._unsaid.append(text)

    def say(self) -> None:
        unsaid, self._unsaid = self._unsaid, []
        for text in unsaid:
            if terminal.stdout_failure() is None:  # `| head` stays quiet
                complain(one_line(text))

    def on_values(self, summary: Summary, reading: Reading, names: Sequence[str]) -> None:
        beam, computed = summary.beam, [name for name in names if reading.needs_particles(name)]
        if beam is None or not computed:
            if THINNED in reading.attrs:
                self.add(f"Note on {FULL_BEAM_NOTE}")
            return
        self.add(
            f"Computed from the particles of {beam.name}, in the {beam.convention} convention."
        )
        by_unit: dict[str, list[str]] = {}
        for name in computed:
            unit = next(
                (summary.computed[s] for s in spellings(name) if s in summary.computed), "1"
            )
            by_unit.setdefault(unit, []).append(name)
        for unit, found in by_unit.items():
            if unit not in ("1", "m", "m rad", "C"):
                self.add(f"In {unit}: {', '.join(found)}.")
        for note in reading.notes(computed):
            self.add(f"Note on {note.removesuffix(NAME_AN_AXIS)}")  # `watch` has no --axis
        if reading.count > reading.beam_count:
            self.add(f"Note on count: it is of all species, and the moments are of {beam.name}.")
        if reading.fault and not self._has_named_fault:
            self._has_named_fault = True
            self.add(f"Warning: some outputs have no moments. {reading.fault}")

    def on_turns(self, ring: Ring | None) -> None:
        if ring is None:
            self.add("Note on turn: the outputs show no pattern that holds throughout.")
        elif ring.is_inferred:
            self.add(f"Note on {note_on_inferred_turns(ring)}")
