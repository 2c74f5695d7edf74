"""The particles of one species as a DataFrame."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ..errors import ArgumentError, UnknownKeyError, nearest
from ..standard.names import flat_name, flat_names
from ..standard.repairs import PATCHES
from ..storage import limits
from .component import Component
from .node import label_of

if TYPE_CHECKING:
    import pandas


def particle_paths(paths: Iterable[str], columns: Sequence[str] | None, label: str) -> list[str]:
    """Those of a species' components that `columns` name, by path, flat name or record."""
    paths = [path for path in paths if not path.startswith(PATCHES)]
    if columns is None:
        return paths
    by_name: dict[str, list[str]] = {}
    by_flat_name: dict[str, list[str]] = {}
    for path in paths:
        for name in {path, path.partition("/")[0]}:
            by_name.setdefault(name, []).append(path)
        by_flat_name.setdefault(flat_name(path), []).append(path)
    chosen: list[str] = []
    for name in [columns] if isinstance(columns, str) else columns:
        found = by_name.get(name) or by_flat_name.get(name)
        if not found:
            choices = nearest(name, map(flat_name, paths))
            raise UnknownKeyError(f"{label} has no column {name!r}; {choices}.")
        chosen += found
    return list(dict.fromkeys(chosen))


def particle_frame(
    components: Mapping[str, Component],
    count: int,
    label: str,
    columns: Sequence[str] | None,
    si: bool,
) -> "pandas.DataFrame":
    import pandas

    names = flat_names(particle_paths(components, columns, label), label)
    chosen = {name: components[path] for name, path in names.items()}
    for component in chosen.values():
        if component.shape != (count,):
            raise ArgumentError(
                f"{label_of(component)} has the shape {component.shape}, not one value for each of "
                f"{count} particles. Leave it out with columns=."
            )
    size = sum(component.nbytes for component in chosen.values())
    limits.require_memory(size, label, "Choose fewer columns=, or read in chunks.")
    data = {name: component.read(si=si) for name, component in chosen.items()}
    return pandas.DataFrame(data, copy=False)
