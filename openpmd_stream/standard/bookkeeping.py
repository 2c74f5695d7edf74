"""The attributes that openpmd-api and we add to a file for our own use."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..codes.impactx import with_periods
from ..storage.base import Attributes

# "<prefix>/path/of/attribute" marks a uint8 as a bool.
BOOLEANS = "__is_boolean__"
# "<prefix>/path/of/group" is rewritten in each step in which the group exists.
GROUP_TABLE = "__openPMD_groups"
INTERNAL = "__openPMD_internal"
# On the base path: the iterations that a step completes.
SNAPSHOT = "snapshot"

THINNED = "openpmdStreamFilters"
FULL_BEAM_NOTE = (
    "stored summaries: they describe the full beam, of which this copy holds only some particles."
)

# On a mesh: the boxes, strides and types that it has been through.
REDUCED = "openpmdStreamReductions"

UNFINISHED = "openpmdStreamUnfinished"
RENUMBERED = "openpmdStreamNumbering"
# Each names the iteration that it is about.
MARKS = UNFINISHED, RENUMBERED
TURNS = "openpmdStreamTurns"
# On an iteration: the restarts up to it at which the particles may have got new ids.
NEW_IDS = "openpmdStreamNewIds"


class Recorded(NamedTuple):
    """What a copy says of its turns, since some of them may not be enough to tell."""

    # In metres.
    circumference: float
    is_inferred: bool = False
    # The hidden file of a copy also has the length of a ring whose turns are stored.
    overrides_period: bool = False

    def as_text(self) -> str:
        return json.dumps(
            {"version": 1, "circumference": self.circumference, "inferred": self.is_inferred}
        )


def recorded_turns(root: Attributes) -> Recorded | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        stated = json.loads(root[TURNS])
        length = float(stated["circumference"])
        if stated["version"] == 1 and 0 < length < math.inf:
            return Recorded(length, bool(stated["inferred"]), overrides_period=True)
    return None


def is_bookkeeping(node: str) -> bool:
    return node.startswith((BOOLEANS, GROUP_TABLE, INTERNAL))


def with_booleans(attrs: Attributes, marks: Attributes | None) -> Attributes:
    if not marks:
        return attrs
    return {
        name: np.bool_(value) if name in marks and isinstance(value, np.uint8) else value
        for name, value in attrs.items()
    }


def earlier_filters(attrs: Mapping[str, Any]) -> list[Any]:
    """Those that a species with these attributes has been through, first to last."""
    return _history(attrs, THINNED, "filters")


def earlier_reductions(attrs: Mapping[str, Any]) -> list[Any]:
    """Those that a mesh with these attributes has been through, first to last."""
    return _history(attrs, REDUCED, "reductions")


def _history(attrs: Mapping[str, Any], name: str, key: str) -> list[Any]:
    if name not in attrs:
        return []
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return list(json.loads(attrs[name])[key])
    return [{}]  # something was done, though it does not say what


def _conditions(attrs: Mapping[str, Any]) -> list[Any]:
    """The `where` of each earlier filter that has one. True stands for one that is not known."""
    found = (not isinstance(one, dict) or one.get("where", True) for one in earlier_filters(attrs))
    return list(filter(None, found))


def note_on_vanishing(attrs: Mapping[str, Any]) -> list[str]:
    """Empty unless the species holds only the particles that met a condition."""
    note = "this copy was filtered, so a particle that is gone may be filtered out, and not lost"
    return [note] if _conditions(attrs) else []


def why_losses_are_unknown(attrs: Mapping[str, Any]) -> str | None:
    """None if the particles that vanish are lost. A filter by id keeps the same ones throughout."""
    names = {name for one in _conditions(attrs) for name in re.findall(r"\b[^\W\d]\w*", str(one))}
    return None if names <= {"id", "and", "or", "not", "in", "xor"} else note_on_vanishing(attrs)[0]


def mark_for(number: int) -> str:
    return json.dumps({"version": 1, "iteration": number})


def is_marked(attrs: Attributes, number: int) -> bool:
    """In a variable-based series, later iterations show the attribute too."""
    mark = attrs.get(UNFINISHED)
    return isinstance(mark, str) and mark == mark_for(number)


def numbering_mark(number: int, method: str) -> str:
    return json.dumps({"version": 1, "iteration": number, "method": method})


def numbering_in(attrs: Attributes, number: int) -> str | None:
    """How the iteration was numbered, if that was not by its writer."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        mark = json.loads(attrs[RENUMBERED])
        return str(mark["method"]) if mark["iteration"] == number else None
    return None


def has_mark(attrs: Attributes, name: str, number: int) -> bool:
    return is_marked(attrs, number) if name == UNFINISHED else bool(numbering_in(attrs, number))


def new_ids_mark(numbers: Sequence[int]) -> str:
    return json.dumps({"version": 1, "iterations": numbers})


def new_ids_in(attrs: Attributes) -> tuple[int, ...]:
    with suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return tuple(map(int, json.loads(attrs[NEW_IDS])["iterations"]))
    return ()


class Renumbered(NamedTuple):
    """What an iteration was in its own part of a restarted run."""

    number: int
    # How many periods the run had been through before that part began to count.
    periods: int

    def applied(self, node: str, attrs: Attributes, number: int) -> Attributes:
        """A node's attributes, as they are in the iteration with this `number`."""
        if node.startswith("particles/") and node.count("/") == 1:
            return with_periods(attrs, self.periods)
        if not node and is_marked(attrs, self.number):
            attrs = {**attrs, UNFINISHED: mark_for(number)}
        if not node and (method := numbering_in(attrs, self.number)):
            attrs = {**attrs, RENUMBERED: numbering_mark(number, method)}
        return attrs
