"""The attributes that openpmd-api adds to BP files for its own use (ADIOS2Auxiliary.hpp)."""

import numpy as np

from ..storage.base import Attributes

# "<prefix>/path/of/attribute" marks a uint8 as a bool.
BOOLEANS = "__is_boolean__"
# "<prefix>/path/of/group" is rewritten in each step in which the group exists.
GROUP_TABLE = "__openPMD_groups"
INTERNAL = "__openPMD_internal"
# On the base path: the iterations that a step completes.
SNAPSHOT = "snapshot"


def is_bookkeeping(node: str) -> bool:
    return node.startswith((BOOLEANS, GROUP_TABLE, INTERNAL))


def with_booleans(attrs: Attributes, marks: Attributes | None) -> Attributes:
    if not marks:
        return attrs
    return {
        name: np.bool_(value) if name in marks and isinstance(value, np.uint8) else value
        for name, value in attrs.items()
    }
