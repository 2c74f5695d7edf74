"""`Series`, which reads with our reader and hands all else to the real library."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

import openpmd_stream as ops

from ...errors import ArgumentError
from ...guarding.open_series import files_written, open_writer
from ...guarding.proxy import with_step_limit
from ...guarding.target import parse_options, planned_engine, setting, with_suffix_on_disk
from ...guarding.urls import is_url, shown
from ...text import printable
from .. import settings
from ..settings import say
from .attributable import (
    Attributable,
    AttributablePath,
    Handover,
    Owner,
    api,
    attribute,
    path_within,
)
from .iterations import Iteration_Container, OpenSeries, ReadIterations, Snapshots

_BACKENDS = {"bp5": "ADIOS2", "bp4": "ADIOS2", "hdf5": "HDF5", "json": "JSON", "toml": "JSON"}
_FILE_ENGINES = (None, "bp5", "bp4")


class _SeriesType(type):
    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        if cls is Series:
            return _open(*arguments, **named)
        return super().__call__(*arguments, **named)  # a script's own subclass

    def __getattr__(cls, name: str) -> Any:
        """Scripts ask the class whether a writer will have a method."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(api.Series, name)

    def __instancecheck__(cls, thing: Any) -> bool:
        return super().__instancecheck__(thing) or (cls is Series and isinstance(thing, api.Series))


class Series(Attributable, metaclass=_SeriesType):
    """Open a series as ``openpmd_api.Series`` does, and read it in bounded memory.

    With any access but reading, with an MPI communicator and for SST, you get the real library's
    `Series`. One that writes is inside a guard that limits its steps, and changes nothing else.
    The real library also reads a series that this process has open for writing.

    Parameters
    ----------
    filepath : str or path-like
        As for openpmd-api. It may also be anything that `openpmd_stream.open` takes.
    access : Access
        `read_only`, `read_random_access` or `read_linear` for our reader.
    options : str or dict, optional
        Accepted. Only `backend` is of use, where the path has no suffix.

    Examples
    --------
    >>> from openpmd_stream.compat import openpmd_api as io
    >>> series = io.Series("sample_data/ring_bp5_group/monitor.bp", io.Access.read_only)
    >>> last = list(series.iterations)[-1]
    >>> series.iterations[last].particles["beam"].to_df().shape
    (176, 12)
    """

    author = attribute("author")
    base_path = attribute("basePath")
    date = attribute("date")
    iteration_format = attribute("iterationFormat")
    machine = attribute("machine")
    meshes_path = attribute("meshesPath")
    openPMD = attribute("openPMD")
    # BeamPhysics files name their extensions, where the standard has a mask of bits.
    openPMD_extension = attribute("openPMDextension", lambda mask: 0 if type(mask) is str else mask)
    particles_path = attribute("particlesPath")
    software = attribute("software")
    software_version = attribute("softwareVersion")

    def __init__(self, filepath: Any, access: Any, options: Any = "{}") -> None:
        if not _is_reading(access):
            raise api.ErrorWrongAPIUsage(
                f"Under openpmd_stream, a subclass of Series can only read, so it cannot open "
                f"{shown(os.fspath(filepath))} with {access}. Use Series itself."
            )
        given = os.fspath(filepath)
        self._source = OpenSeries(given, _path_to_read(given, options), access, options)
        self._linear, self._is_open = ReadIterations(self._source), True
        self._handover.join_open_writers()
        if self._handover.series is not None:
            return
        try:
            self._source.open()
        except (api.Error, RuntimeError) as error:
            # In linear reading, a series need not be there before the first loop.
            if not (self._source.is_linear and isinstance(error.__cause__, OSError)):
                raise

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), self.__dict__

    @property
    def _origin(self) -> Owner:  # type: ignore[override]
        return self._source.origin

    @property
    def _handover(self) -> Handover:
        return self._source.handover

    @property
    def _attrs(self) -> Mapping[str, Any]:
        attrs = self._source.series.attrs
        mask = attrs.get("openPMDextension")
        # The short form of JSON stores no type, and openpmd-api knows this one.
        if isinstance(mask, np.int64):
            return {**attrs, "openPMDextension": mask.astype(np.uint32)}
        return attrs

    def my_path(self) -> AttributablePath:
        return path_within(self._source.given, [], self._source.access)

    @property
    def name(self) -> str:
        return self.my_path().series_name

    @property
    def backend(self) -> str:
        return _BACKENDS[self._origin.format]

    @property
    def iteration_encoding(self) -> Any:
        return getattr(api.Iteration_Encoding, f"{self._origin.encoding}_based")

    @property
    def iterations(self) -> Iteration_Container:
        return Iteration_Container(self._source)

    def snapshots(self) -> Snapshots:
        return Snapshots(self._source, self._linear)

    def read_iterations(self) -> ReadIterations:
        return self._linear

    def parse_base(self) -> None:
        self._linear.current()

    def to_df(self, *arguments: Any, **named: Any) -> Any:
        return api.Series.to_df(self, *arguments, **named)

    def to_cudf(self, *arguments: Any, **named: Any) -> Any:
        return api.Series.to_cudf(self, *arguments, **named)

    def flush(self, backend_config: Any = "{}") -> None:
        """There is nothing to do, since values are read when they are asked for."""

    def close(self) -> None:
        self._is_open = False
        self._linear = ReadIterations(self._source)
        self._source.close()

    def __bool__(self) -> bool:
        return self._is_open

    def __len__(self) -> int:
        return len(self.iterations)

    def __repr__(self) -> str:
        return (
            f"<openPMD.Series at '{self.my_path().file_path}' with {len(self)} iteration(s) and "
            f"{len(self._attrs)} attributes>"
        )


def _open(filepath: Any, access: Any, *more: Any, **named: Any) -> Any:
    if isinstance(access, api.Access) and not _is_reading(access):
        return _open_for_writing(_local(filepath), access, *more, **named)
    if not _is_for_us(filepath, access, more, named):
        return api.Series(_local(_redirected(filepath)), access, *more, **named)
    try:
        ours = type.__call__(Series, filepath, access, *more, **named)
    except (api.Error, RuntimeError) as error:
        if not isinstance(error.__cause__, ValueError) or is_url(_redirected(filepath)):
            raise
        reason = str(error)
    else:
        real = ours._real()  # noqa: SLF001 - this function makes a Series
        return ours if real is None else real
    # It is of a kind that we do not read, such as BP3.
    try:
        series = api.Series(_redirected(filepath), access, *more, **named)
    except (api.Error, RuntimeError) as error:
        raise type(error)(f"{reason}\nopenpmd-api cannot read it either: {error}") from None
    say(f"the real openpmd-api reads this, with the memory that it takes. {reason}")
    return series


def _open_for_writing(filepath: Any, access: Any, *more: Any, **named: Any) -> Any:
    """Only a series that may turn out as group-based BP5 gets the guard's proxy."""
    options = _options_among([*more, *named.values()])
    appending = access.name.startswith("append")
    files = files_written(filepath, options, creating=access.name.startswith("create"))
    series = open_writer(files, appending, lambda: api.Series(filepath, access, *more, **named))
    may_be_group_based_bp5 = (
        access != api.Access.read_write
        and series.backend == "ADIOS2"
        and series.iteration_encoding != api.Iteration_Encoding.file_based
        and planned_engine(os.fspath(filepath), options | {"backend": "adios2"}) == "bp5"
    )
    if not may_be_group_based_bp5:
        return series
    return with_step_limit(series, settings.current().max_steps, options, appending)


def _options_among(arguments: list[Any]) -> dict[str, Any]:
    """The other one that may be there is an MPI communicator."""
    for argument in arguments:
        with suppress(ArgumentError):
            return parse_options(argument)
    return {}


def _is_reading(access: Any) -> bool:
    return access in (api.Access.read_only, api.Access.read_linear)


def _redirected(filepath: Any) -> Any:
    if not isinstance(filepath, str | os.PathLike):
        return filepath
    return settings.redirected(os.fspath(filepath))


def _local(filepath: Any) -> Any:
    """The real library takes a URL for a file's name, and would show its secrets."""
    if isinstance(filepath, str | os.PathLike) and is_url(os.fspath(filepath)):
        raise ArgumentError(
            f"{shown(os.fspath(filepath))} is a URL, which openpmd-api cannot open. Give a local "
            "path, or only read it, with valid options and without a communicator."
        )
    return filepath


def _path_to_read(given: str, options: Any) -> str:
    path = settings.redirected(given)
    if path != given or not setting(parse_options(options), "backend"):
        return path
    # With a backend, the suffix may be left out.
    completed = with_suffix_on_disk(os.path.abspath(f"{path}.%E"))
    return path if os.path.splitext(path)[1] or completed.endswith("%E") else completed


def _is_for_us(filepath: Any, access: Any, more: tuple[Any, ...], named: dict[str, Any]) -> bool:
    """False for MPI and streams, and for a wrong call, which the real library then explains."""
    rest = [*more, *named.values()]
    is_usual = isinstance(filepath, str | os.PathLike) and isinstance(access, api.Access)
    if not is_usual or len(rest) > 1 or named.keys() - {"options"}:
        return False
    try:
        options = parse_options(*rest or [None])
    except ops.Error:
        return False
    return planned_engine(_redirected(filepath), options) in _FILE_ENGINES


def list_series(series: Any, longer: bool = False) -> None:
    """Print what a series holds, as openpmd-api's function of this name does.

    Parameters
    ----------
    series : Series
        An open series.
    longer : bool, default False
        Also say where it comes from, and name its iterations, meshes and species.

    Examples
    --------
    >>> from openpmd_stream.compat import openpmd_api as io
    >>> io.list_series(io.Series("sample_data/ring_hdf5/monitor.h5", io.Access.read_only))
    openPMD series: monitor
    ...
    number of particle species: 1
    """
    if not issubclass(type(series), Series):
        api.list_series(getattr(series, "__wrapped__", series), longer)
        return
    numbers, meshes, species = [], set(), set()
    for iteration in series.read_iterations():
        numbers.append(iteration.iteration_index)
        meshes.update(iteration.meshes)
        species.update(iteration.particles)
    lines = [
        f"openPMD series: {series.name}",
        f"openPMD standard: {series.openPMD}",
        f"openPMD extensions: {series.openPMD_extension}",
        "",
    ]
    if longer:
        lines += _provenance(series)
    encoding = series.iteration_encoding.name.replace("_based", "Based")
    lines.append(f"number of iterations: {len(numbers)}" + (f" ({encoding})" if longer else ""))
    if longer and numbers:
        lines.append("  all iterations: " + "".join(f"{number} " for number in numbers))
    for kind, names in ("meshes", meshes), ("particle species", species):
        lines += ["", f"number of {kind}: {len(names)}"]
        if longer and names:
            lines += [f"  all {kind}:", *(f"    {name}" for name in sorted(names))]
    print(*map(printable, lines), "", sep="\n")


def _provenance(series: Series) -> list[str]:
    def stated(name: str) -> Any:
        return series.get_attribute(name) if series.contains_attribute(name) else "unknown"

    return [
        f"data author: {stated('author')}",
        f"data created: {stated('date')}",
        f"data backend: {series.backend}",
        f"generating machine: {stated('machine')}",
        f"generating software: {stated('software')} (version: {stated('softwareVersion')})",
        f"generating software dependencies: {stated('softwareDependencies')}",
        "",
    ]
