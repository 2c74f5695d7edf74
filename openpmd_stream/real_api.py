"""The real openpmd-api, also where `compat.install` has put our module under its name."""

from typing import Any


def real_openpmd_api() -> Any:
    import openpmd_api  # noqa: TID251 - the one import of it

    return getattr(openpmd_api, "__wrapped__", openpmd_api)
