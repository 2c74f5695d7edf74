"""`list_series`, whose real form is compiled and takes only the real `Series`."""

from typing import Any

from ...text import printable
from .attributable import api
from .series import Series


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
