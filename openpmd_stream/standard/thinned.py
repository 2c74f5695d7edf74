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
