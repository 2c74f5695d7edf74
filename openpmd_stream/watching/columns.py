"""Which columns `watch` shows, whether their names mean anything, and the notes on them."""

from collections.abc import Sequence

from ..beam.accumulators import column
from ..beam.statistics import ONLY_SUMMARIES
from ..beam.summary import OutputRow, Summary
from ..core.component import label_of
from ..core.groups import Iteration
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..ring.turns import NO_TURNS, PLACES, Passage, Ring, note_on_inferred_turns
from ..standard.bookkeeping import FULL_BEAM_NOTE, THINNED, why_losses_are_unknown

_MOST_NOTES = 50


def check_names(
    summary: Summary, iteration: Iteration, one: Passage | None, shown: list[str], judged: list[str]
) -> None:
    """`shown` are those of --columns, and `judged` those of --stop-if."""
    groups = summary.species_in(iteration)
    if summary.species and not groups:
        iteration.particles[summary.species]  # raises, with the choices
    of_a_species = [n for n in judged if n not in (*PLACES, "count", *iteration.attrs)]
    if len(groups) > 1 and (summary.recompute or of_a_species):
        wanted = repr(of_a_species[0]) if of_a_species else "moments"
        raise ArgumentError(
            f"{label_of(iteration)} has several species, and no {wanted} for all of them. Name "
            f"one with --species; {nearest('', groups)}."
        )
    for name in (*shown, *judged):
        if name not in PLACES:
            summary.require(name, iteration)
        elif one is None and (name == "monitor" or (name == "turn" and name in judged)):
            raise UnknownKeyError(
                f"{label_of(iteration)} has no {name!r}: it stores no path length (s_ref), as "
                "ImpactX does. Use iteration or time."
            )


def column_order(
    values: Sequence[str], first: OutputRow, has_turn: bool, has_monitor: bool
) -> list[str]:
    """Scripts count the columns, so a turn that is not stored and the monitor come last."""
    early = ["turn"] if isinstance(first.attrs.get("period"), float) else []
    late = ["turn"] if has_turn else []
    if has_monitor:
        late.append("monitor")
    named = [name for name in values if name not in PLACES]
    return list(dict.fromkeys(["iteration", *early, "count", *named, *late]))


class Notes:
    """What there is to say about the columns. Each note is given once."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._unsaid: list[str] = []
        self._has_named_fault = False

    def add(self, text: str) -> None:
        if text not in self._known and len(self._known) < _MOST_NOTES:
            self._known.add(text)
            self._unsaid.append(text)

    def take(self) -> list[str]:
        """Those that have not been said yet."""
        unsaid, self._unsaid = self._unsaid, []
        return unsaid

    def on_values(self, summary: Summary, output: OutputRow, names: Sequence[str]) -> None:
        beam, computed = summary.beam, [name for name in names if output.needs_particles(name)]
        if "transmission" in names and summary.injection.reason:
            self.add(f"Note on transmission: {summary.injection.reason}.")
        if "survival" in names and (why := why_losses_are_unknown(output.attrs)):
            self.add(f"Note on survival: {why}.")
        if "count" in names and output.lacks_particles:
            self.add(f"Note on count: {ONLY_SUMMARIES}.")
        if beam is None or not computed:
            self._on_units(summary.derived, names)
            if THINNED in output.attrs:
                self.add(f"Note on {FULL_BEAM_NOTE}")
            return
        self.add(
            f"Computed from the particles of {beam.name}, in the {beam.convention} convention."
        )
        self._on_units(summary.computed, computed)
        for note in output.notes(computed):
            self.add(f"Note on {note}")
        if output.count > output.beam_count:
            self.add(f"Note on count: it is of all species, and the moments are of {beam.name}.")
        if output.fault and not self._has_named_fault:
            self._has_named_fault = True
            self.add(f"Warning: some outputs have no moments. {output.fault}")

    def _on_units(self, units: dict[str, str], names: Sequence[str]) -> None:
        by_unit: dict[str, list[str]] = {}
        for name in names if units else ():
            by_unit.setdefault(column(units, name) or "1", []).append(name)
        for unit, found in by_unit.items():
            if unit not in ("1", "m", "m rad", "C"):
                self.add(f"In {unit}: {', '.join(found)}.")

    def on_turns(self, ring: Ring | None) -> None:
        if ring is None:
            self.add(f"Note on {NO_TURNS}")
        elif ring.is_inferred:
            self.add(f"Note on {note_on_inferred_turns(ring)}")
