"""A replacement for the module `openpmd_api`, which reads with our reader.

`Series` and `list_series` are ours. Every other name is the real library's, so its enums and errors
compare and catch as ever, and our objects pass for instances of its classes.

>>> from openpmd_stream.compat import openpmd_api as io
>>> series = io.Series("sample_data/ring_bp5_group/monitor.bp", io.Access.read_only)
>>> series.iterations[52].particles["beam"]["position"]["x"].shape
[198]
"""

import importlib
from typing import Any

from ..real_api import real_openpmd_api

# Imported on first use, since this module is made while the real one is being imported.
_HOMES = {"Series": "reading.series", "list_series": "reading.series"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__package__}.{_HOMES[name]}"), name)
    real = real_openpmd_api()
    if name == "__all__":
        return [one for one in dir(real) if not one.startswith("_")]
    return getattr(real, name)


def __dir__() -> list[str]:
    return dir(real_openpmd_api())
