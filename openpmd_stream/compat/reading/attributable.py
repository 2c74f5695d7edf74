"""What every object has: attributes, as the Python types that openpmd-api gives, and a path."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ...real_api import real_openpmd_api
from .handover import Handover

api = real_openpmd_api()

_LETTER = np.dtype("b")
_SPECIAL_METHODS = ("__getitem__", "__contains__", "__iter__", "__len__", "__repr__")
# These see to the real series themselves.
_NOT_FORWARDED = ("Series.read_iterations", "Series.close")


class Origin(NamedTuple):
    """What the objects of one series know of it. They do not hold it, so that they pickle small."""

    # As the script gave it, but without the secrets of a URL.
    path: str
    access: Any
    format: str
    encoding: str
    handover: Handover


@dataclass(frozen=True)
class AttributablePath:
    directory: str
    series_name: str
    series_extension: str
    group: list[str]
    access: Any

    @property
    def file_path(self) -> str:
        return self.directory + self.series_name + self.series_extension

    @property
    def openPMD_path(self) -> str:
        return "/" + "/".join(self.group)


def path_within(path: str, group: list[str], access: Any) -> AttributablePath:
    folder, name = os.path.split(path.rstrip("/"))
    return AttributablePath(os.path.join(folder or ".", ""), *os.path.splitext(name), group, access)


def attribute(name: str, convert: Callable[[Any], Any] = lambda value: value) -> Any:
    """A property that stands for the attribute `name`."""

    def refuse(_: object, __: object) -> None:
        raise api.ErrorNoSuchAttribute(f"Attribute '{name}' can not be set (read-only).")

    return property(lambda self: convert(self.get_attribute(name)), refuse)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def floats(value: Any) -> list[float]:
    return [float(item) for item in as_list(value)]


def _forwarding(name: str, own: Any) -> Any:
    """The method or property `own`, which goes to the real object after a handover."""
    is_property = isinstance(own, property)
    function = own.fget if is_property else own

    @functools.wraps(function)
    def either(self: Any, /, *arguments: Any, **named: Any) -> Any:
        real = self._real()
        if real is None or not hasattr(type(real), name):
            return function(self, *arguments, **named)
        found = getattr(real, name)
        return found if is_property else found(*arguments, **named)

    return property(either, own.fset) if is_property else either


def _forward_after_handover(kind: Any) -> Any:
    for name, own in list(vars(kind).items()):
        is_public = not name.startswith("_") or name in _SPECIAL_METHODS
        is_code = isinstance(own, property | FunctionType)
        if is_public and is_code and f"{kind.__name__}.{name}" not in _NOT_FORWARDED:
            setattr(kind, name, _forwarding(name, own))
    return kind


@_forward_after_handover
class Attributable:
    """A subclass has the name of the real class that it stands for."""

    _origin: Origin

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(__package__):  # and not a script's subclass
            _forward_after_handover(cls)

    @property
    def _handover(self) -> Handover:
        return self._origin.handover

    def _real_in(self, series: Any) -> Any:
        """The object of the real `series` that this one stands for."""
        return series

    def _real(self) -> Any:
        """None before a handover, and for what openpmd-api has dropped."""
        series = self._handover.series
        if series is None:
            return None
        try:
            return self._real_in(series)
        except IndexError:
            return None

    @property
    def _attrs(self) -> Mapping[str, Any]:
        return {}

    @property
    def _group(self) -> list[str]:
        """The names that lead here from the root of the file."""
        return []

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this, so a script's tests against the real classes hold."""
        kind = type(self)
        is_ours = kind.__module__.startswith(__package__)  # and not a script's subclass
        return getattr(api, kind.__name__, kind) if is_ours else kind

    def __getattr__(self, name: str) -> Any:
        kind = type(self).__name__
        if not name.startswith("_") and hasattr(self.__class__, name):
            raise AttributeError(
                f"openpmd_stream's stand-in for openpmd-api lacks {kind}.{name}. It only reads: "
                "to change a series, open it with Access.read_write."
            )
        raise AttributeError(f"{kind!r} object has no attribute {name!r}")

    @property
    def attributes(self) -> list[str]:
        return sorted(self._attrs)

    @property
    def attribute_dtypes(self) -> dict[str, np.dtype]:
        return {name: _dtype_of(value) for name, value in sorted(self._attrs.items())}

    def contains_attribute(self, name: str, /) -> bool:
        return name in self._attrs

    def get_attribute(self, name: str, /) -> Any:
        attrs = self._attrs
        if name not in attrs:
            raise api.ErrorNoSuchAttribute(name)
        value = _as_python(attrs[name])
        # Only in JSON and TOML does openpmd-api tell a list of one from a single value.
        is_single = isinstance(value, list) and len(value) == 1
        return value[0] if is_single and self._origin.format not in ("json", "toml") else value

    comment = attribute("comment")

    def my_path(self) -> AttributablePath:
        return path_within(self._origin.path, self._group, self._origin.access)

    def series_flush(self, backend_config: Any = "{}") -> None:
        """There is nothing to do, since values are read when they are asked for."""

    iteration_flush = series_flush


def _as_python(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        return value
    values = np.ravel(value)
    if values.dtype == _LETTER:  # C++'s char
        items = list(values.tobytes().decode("latin-1"))
    elif values.dtype.char in "gG":
        items = values.astype(complex if values.dtype.kind == "c" else float).tolist()
    else:
        items = values.tolist()
    return items if np.ndim(value) else items[0]


def _dtype_of(value: Any) -> np.dtype:
    is_number = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"
    return np.dtype(value.dtype.char) if is_number else _LETTER
