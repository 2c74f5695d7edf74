"""Attributes in forms that netCDF can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..standard.names import flat_name
from ..text import printable


def storable(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {flat_name(printable(name)): _storable(value) for name, value in attrs.items()}


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, list):
        return [printable(text) for text in value] or ""
    values = np.asarray(value)
    if values.dtype.kind not in "biuf" or not values.size:
        return printable(value)
    if values.dtype.kind == "b" or values.dtype.char in "eg":
        values = values.astype(np.int8 if values.dtype.kind == "b" else np.float64)
    return values.ravel() if values.ndim else values[()]


def unchanged(first: Mapping[str, Any], last: Mapping[str, Any]) -> dict[str, Any]:
    """One iteration's value must not pass for that of the whole series."""
    return {k: v for k, v in first.items() if k in last and np.array_equal(v, last[k])}
