"""Read, follow, convert and analyse openPMD series in bounded memory."""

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

if TYPE_CHECKING:
    from .conversion.convert import convert
    from .conversion.report import Report
    from .conversion.verify import verify
    from .guarding.create import create
    from .guarding.proxy import guard
    from .live import follow
    from .model.component import Component
    from .model.groups import Mesh, Species
    from .model.iteration import Iteration
    from .model.locate import find
    from .model.problems import Problem
    from .model.series import Series, open

__version__ = "0.1.0"
__all__ = [
    "AccessError",
    "Component",
    "DamagedError",
    "EncodingGuardError",
    "Error",
    "Iteration",
    "Mesh",
    "Problem",
    "ProblemWarning",
    "ReplacedError",
    "Report",
    "Series",
    "Species",
    "VerificationError",
    "convert",
    "create",
    "find",
    "follow",
    "guard",
    "open",
    "verify",
]

# Each name is imported on first use, so that `import openpmd_stream` and `--help` stay quick.
_HOMES = {
    "Component": "model.component",
    "Iteration": "model.iteration",
    "Mesh": "model.groups",
    "Problem": "model.problems",
    "Report": "conversion.report",
    "Series": "model.series",
    "Species": "model.groups",
    "convert": "conversion.convert",
    "create": "guarding.create",
    "find": "model.locate",
    "follow": "live",
    "guard": "guarding.proxy",
    "open": "model.series",
    "verify": "conversion.verify",
}


def __getattr__(name: str) -> Any:
    if name in ("beam", "plot"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
