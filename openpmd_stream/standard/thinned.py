"""The attribute by which a species says that it holds only some of the simulation's particles."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

THINNED = "openpmdStreamFilters"
FULL_BEAM_NOTE = (
    "stored summaries: they describe the full beam, of which this copy holds only some particles."
)


def earlier_filters(attrs: Mapping[str, Any]) -> list[Any]:
    """Those that a species with these attributes has been through, first to last."""
    if THINNED not in attrs:
        return []
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return list(json.loads(attrs[THINNED])["filters"])
    return [{}]  # it was thinned, though it does not say how


def note_on_vanishing(attrs: Mapping[str, Any]) -> list[str]:
    """For results that take a particle which is gone from an output for a lost one."""
    if all(isinstance(one, dict) and not one.get("where", True) for one in earlier_filters(attrs)):
        return []
    return ["losses: this copy was filtered, so a particle may be filtered out, and not lost."]
