"""Read, follow, convert and analyse openPMD series in bounded memory.

This file lists the public names, and may import every package but cli. docs/architecture.md says
what goes where.
"""

# The packages conversion, exporting and guarding are not called convert, export and guard, since
# importing those would replace the functions of the same names.

import importlib
from typing import TYPE_CHECKING, Any

from .errors import (
    AccessError,
    DamagedError,
    EncodingGuardError,
    Error,
    ProblemWarning,
    ReplacedError,
    VerificationError,
)
from .version import __version__ as __version__

if TYPE_CHECKING:
    from .conversion.audit import Audit, audit
    from .conversion.convert import convert
    from .conversion.report import Report
    from .conversion.verify import verify
    from .core.component import Component
    from .core.groups import Group, Iteration, Mesh, Species
    from .exporting.export import export
    from .guarding.create import create
    from .guarding.proxy import guard
    from .index.locate import find
    from .live import Follower, follow
    from .problems import Problem
    from .series import Series, open

__all__ = [
    "AccessError",
    "Audit",
    "Component",
    "DamagedError",
    "EncodingGuardError",
    "Error",
    "Follower",
    "Group",
    "Iteration",
    "Mesh",
    "Problem",
    "ProblemWarning",
    "ReplacedError",
    "Report",
    "Series",
    "Species",
    "VerificationError",
    "audit",
    "convert",
    "create",
    "export",
    "find",
    "follow",
    "guard",
    "open",
    "verify",
]

# Each name is imported on first use, so that `import openpmd_stream` and `--help` stay quick.
_HOMES = {
    "Audit": "conversion.audit",
    "Component": "core.component",
    "Follower": "live",
    "Group": "core.groups",
    "Iteration": "core.groups",
    "Mesh": "core.groups",
    "Problem": "problems",
    "Report": "conversion.report",
    "Series": "series",
    "Species": "core.groups",
    "audit": "conversion.audit",
    "convert": "conversion.convert",
    "create": "guarding.create",
    "export": "exporting.export",
    "find": "index.locate",
    "follow": "live",
    "guard": "guarding.proxy",
    "open": "series",
    "verify": "conversion.verify",
}


def __getattr__(name: str) -> Any:
    if name in ("beam", "compat", "plot"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
