"""Which columns `watch` shows, and whether their names mean anything."""

from collections.abc import Sequence

from ...beam.summary import Reading, Summary
from ...core.component import label_of
from ...core.groups import Iteration
from ...errors import ArgumentError, UnknownKeyError, nearest
from ...ring.turns import PLACES, Passage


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


def layout(values: Sequence[str], first: Reading, has_turn: bool, has_monitor: bool) -> list[str]:
    """Scripts count the columns, so a turn that is not stored and the monitor come last."""
    early = ["turn"] if isinstance(first.attrs.get("period"), float) else []
    late = ["turn"] if has_turn else []
    if has_monitor:
        late.append("monitor")
    named = [name for name in values if name not in PLACES]
    return list(dict.fromkeys(["iteration", *early, "count", *named, *late]))
