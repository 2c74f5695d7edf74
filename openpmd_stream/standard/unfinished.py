"""The attribute by which a copied iteration says that its source was still open for writing."""

import json

from ..storage.base import Attributes

UNFINISHED = "openpmdStreamUnfinished"


def mark_for(number: int) -> str:
    return json.dumps({"version": 1, "iteration": number})


def is_marked(attrs: Attributes, number: int) -> bool:
    """In a variable-based series, later iterations show the attribute too."""
    mark = attrs.get(UNFINISHED)
    return isinstance(mark, str) and mark == mark_for(number)
