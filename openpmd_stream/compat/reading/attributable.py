"""What every object has: attributes, as openpmd-api types them, and the handover to it.

When a writer opens files that our reader has open, a handover opens the real reader first, and our
objects forward to it. So HDF5 and openpmd-api themselves decide what may be written.

What then happens rests on the real reader's state: HDF5 refuses to write a file that it has open,
shares unfinished files within a process, and openpmd-api keeps all attributes in memory.
"""

import functools
import operator
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ...errors import DestinationError
from ...guarding import open_series
from ...guarding.proxy import let_stand_ins_be_copied
from ...guarding.target import api_pattern, planned_engine
from ...real_api import real_openpmd_api

api = real_openpmd_api()

# Python's audit events that take a file's name away, and how many of their arguments are paths.
_REMOVALS = {"os.remove": 1, "os.rename": 2, "shutil.rmtree": 1}

_LETTER = np.dtype("b")
_SPECIAL_METHODS = ("__getitem__", "__contains__", "__iter__", "__len__", "__repr__")
# These see to the real series themselves.
_NOT_FORWARDED = ("Series.read_iterations", "Series.close")


class Handover:
    """Every object of a series holds it, as each of openpmd-api's keeps its series open."""

    def __init__(self, given: str, path: str, access: Any, options: Any) -> None:
        """`given` is how the script spelled the absolute `path`."""
        self._arguments = given, path, access, options
        self._given, self._path, self._access, self._options = self._arguments
        self._id_at_open = open_series.file_id(path)
        # The real Series, from the handover until it is closed.
        self.series: Any = None
        # The iterations whose files openpmd-api would have open by now.
        self.open_iterations: set[int] = set()
        self.has_given_iterations = False
        # Of the path that the script asked for, if that was redirected.
        self.redirected: Handover | None = None
        let_stand_ins_be_copied()
        open_series.readers.add(self)
        if self._id_at_open and planned_engine(path, {}) is None:
            _of_single_files.add(self)
            _watch_removals()

    def __reduce__(self) -> tuple[Any, ...]:
        return Handover, self._arguments

    @cached_property
    def files(self) -> open_series.Files | None:
        return open_series.files_read(self._path)

    def join_open_writers(self) -> None:
        if self.redirected is not None:
            with suppress(api.Error, RuntimeError):  # it is not what we are to read
                self.redirected.join_open_writers()
        if open_series.is_being_written(self):
            self._open_real()

    def make_way(self, appending: bool) -> None:
        assert self.files is not None
        path = self.files.path
        is_one_bp = planned_engine(path, {}) is not None and api_pattern(path) is None
        # An append keeps the bytes that we read, and such a series may be too large for the other.
        if self.series is not None or (appending and is_one_bp):
            return
        if self._id_at_open not in ("", open_series.file_id(self._path)):
            return  # the file that we read has been moved away
        try:
            self._open_real()
        except Exception as error:
            if open_series.Files(path).ids():
                raise DestinationError(
                    f"{path} is open for reading, so it is not opened for writing. Only "
                    f"openpmd-api can do both, and it cannot read this series: {error}\n"
                    "Write to another path."
                ) from error

    def before_removal(self, paths: list[str]) -> None:
        """The real reader goes on with the file that it has opened, where ours would raise."""
        files = self.files
        if self.series is None and files is not None:
            with suppress(Exception):  # the removal is the script's business
                if files.lie_in(paths) and files.ids() == {self._id_at_open}:
                    self._open_real()

    def _open_real(self) -> None:
        assert self.files is not None
        path = self.files.path
        spelling = self._given if os.path.abspath(self._given) == path else path
        # A new linear reader could not go to where the script's loop is.
        access = api.Access.read_only if self.has_given_iterations else self._access
        series = api.Series(spelling, access, self._options)
        for number in self.open_iterations:
            with suppress(IndexError):  # it has dropped that iteration
                series.iterations[number].open()
        self.series = series

    def close(self) -> None:
        open_series.readers.discard(self)
        _of_single_files.discard(self)
        series, self.series = self.series, None
        if series is not None:
            series.close()
        if self.redirected is not None:
            self.redirected.close()


# Only these keep their values in openpmd-api. It opens members and BP's data files when it reads.
_of_single_files: weakref.WeakSet[Handover] = weakref.WeakSet()


@cache
def _watch_removals() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _REMOVALS and _of_single_files:
            paths = list(map(os.fsdecode, arguments[: _REMOVALS[event]]))
            for handover in list(_of_single_files):
                handover.before_removal(paths)

    sys.addaudithook(hook)


class Owner(NamedTuple):
    """What the objects of one series know of it. They do not hold it, so that they pickle small."""

    # As the script gave it, but without the secrets of a URL.
    path: str
    access: Any
    format: str
    encoding: str
    is_openpmd_2: bool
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

    _origin: Owner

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

    def _copied_as(self, kind: type) -> "Attributable":
        """For the copy constructor of the real class `kind`, which this is an instance of."""
        own: Any = next(one for one in type(self).__mro__ if one.__name__ == kind.__name__)
        if own is Attributable:
            return _AttributesOf(self)
        copy: Attributable = object.__new__(own)
        vars(copy).update(vars(self))
        return copy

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


class _AttributesOf(Attributable):
    """What `Attributable(thing)` gives."""

    def __init__(self, whole: Any) -> None:
        self._whole = whole

    def __reduce__(self) -> tuple[Any, ...]:
        return _AttributesOf, (self._whole,)

    _origin = property(operator.attrgetter("_whole._origin"))
    _attrs = property(operator.attrgetter("_whole._attrs"))
    _group = property(operator.attrgetter("_whole._group"))

    def _real_in(self, series: Any) -> Any:
        return api.Attributable(self._whole._real_in(series))  # noqa: SLF001 - same base class

    def __repr__(self) -> str:
        return f"<openPMD.Attributable with '{len(self._attrs)}' attribute(s)>"


_AttributesOf.__name__ = "Attributable"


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
