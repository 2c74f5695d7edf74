"""The parts of an iteration that hold other parts, and the iteration itself."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import ArgumentError, DamagedError, UnknownKeyError, nearest
from ..standard.names import flat_name, flat_names, normalise
from ..standard.repairs import PATCHES
from ..storage import limits
from ..text import one_line
from .component import Component, Node, label_of
from .grid import MeshComponent, OnGrid
from .loader import Found

if TYPE_CHECKING:
    import pandas

_NOTHING = Found.NOTHING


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


@functools.lru_cache(1024)  # a loop asks for the same paths in each iteration
def _child(parent: str, key: str) -> tuple[str, type[Component], type["Group"]]:
    """Its path, and its class if it is an array and if it is a group."""
    path = normalise(f"{parent}/{key}")
    folder, *rest = path.split("/")
    group = {"meshes": Mesh, "particles": Species}.get(folder, Group) if len(rest) == 1 else Group
    return path, MeshComponent if folder == "meshes" and rest else Component, group


class Group(Node, Mapping[str, Any]):
    """A read-only mapping of names to groups and components.

    A key may be a path, like "position/x". An unknown key raises a `KeyError` that names the
    nearest ones. Loops and `len` cover the direct children.

    Attributes
    ----------
    path : str
        Where it lies in its iteration, such as "particles/beam/position". An iteration's is "".

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
    >>> position = series[52]["particles/beam/position"]
    >>> position.path, len(position), list(position), "z" in position
    ('particles/beam/position', 3, ['t', 'x', 'y'], False)
    >>> position["x"]
    <Component particles/beam/position/x: float64 (198,)>
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # a Mapping would compare every child

    def __getitem__(self, key: str) -> Any:
        if not isinstance(key, str):
            raise self._unknown(key)
        path, component, group = _child(self.path, key)
        found = self._loader.find(path)
        if not isinstance(found, Found):
            return component(self._loader, path, found)
        if found is _NOTHING:
            raise self._unknown(key)
        return group(self._loader, path) if path else self

    def _unknown(self, key: object) -> UnknownKeyError:
        prefix = f"{self.path}/" if self.path else ""
        depth = max(str(key).strip("/").count("/"), 1)
        paths = self._loader.content().children
        below = (path.removeprefix(prefix) for path in paths if path.startswith(prefix))
        choices = [path for path in below if path and path.count("/") <= depth]
        return UnknownKeyError(f"{self._label} has no {key!r}; {nearest(str(key), choices)}.")

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, str):
            return False
        return self._loader.find(_child(self.path, key)[0]) is not _NOTHING

    def __iter__(self) -> Iterator[str]:
        return iter(self._loader.children(self.path))

    def __len__(self) -> int:
        return len(self._loader.children(self.path))

    def components(self) -> dict[str, Component]:
        """Collect every array below this group, at any depth. No values are read.

        Returns
        -------
        dict of str to Component
            The components, by their paths from this group.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> list(series[52].particles["beam"].components())
        ['id', ..., 'position/t', 'position/x', 'position/y', ..., 'weighting']
        """
        found: dict[str, Component] = {}
        lost = self._loader.content().outline.lost
        for name, child in self.items():
            if isinstance(child, Component):
                found[name] = child
            elif child.path in lost:
                found[name] = Component(
                    self._loader, child.path, self._loader.content().array(child.path)
                )
            else:
                found |= {f"{name}/{path}": leaf for path, leaf in child.components().items()}
        return found

    def __repr__(self) -> str:
        try:
            text = self._summary()
        except DamagedError as error:
            text = f"damaged. {error}"
        return one_line(f"<{type(self).__name__} {self.path or self._loader.number}: {text}>")

    def _summary(self) -> str:
        return ", ".join(self) or "empty"


class Mesh(Group, OnGrid):
    """A field with components, such as E: a `Group` that also knows its grid.

    Each component has the same grid properties, with its own `staggering`. A scalar mesh, such as
    rho, is itself such a component.

    Lengths are in `axis_units`, mostly metres. Per-axis values are in the order of the array's
    axes, whatever `dataOrder` says. A thetaMode array has one more axis, the first, for its modes.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> field = ops.open("tests/data/warpx_rz").at(-1).meshes["E"]
    >>> field.geometry, field.axis_labels, list(field)
    ('thetaMode', ('z', 'r'), ['r', 't', 'z'])
    >>> field["z"].shape, field["z"].staggering
    ((3, 32, 16), (0.5, 0.5))
    """

    def _summary(self) -> str:
        return f"{self.geometry} {self._grid_shape}, {', '.join(self)}"


class Species(Group):
    """One kind of particle: a `Group` of records, such as "position" and "weighting".

    A scalar record is its own component. Patches, if any, are under "particlePatches". `len` gives
    the number of records, and `count` that of the particles.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
    >>> beam = series[52].particles["beam"]
    >>> list(beam)
    ['id', 'momentum', 'position', 'positionOffset', 'qm', 'weighting']
    >>> len(beam), beam.count, beam["position/x"].shape
    (6, 198, (198,))
    """

    @property
    def count(self) -> int:
        """The number of (macro)particles."""
        return self._loader.watched(self._loader.content().particle_count, self.path) or 0

    def to_dataframe(
        self, columns: Sequence[str] | None = None, *, si: bool = False
    ) -> "pandas.DataFrame":
        """Read the particles into a table. Offsets and weights are columns, and not applied.

        Parameters
        ----------
        columns : sequence of str, optional
            Column names such as "position_x", paths such as "position/x", or whole records such as
            "position". By default, everything but the patches.
        si : bool, default False
            Multiply each column by its `unitSI`.

        Returns
        -------
        pandas.DataFrame
            One row for each particle, with columns named like "position_x".

        Raises
        ------
        KeyError
            If there is no such column.
        ValueError
            If a chosen component does not have one value for each particle.
        MemoryError
            If the table would not fit in memory. Choose fewer columns, or use `Component.chunks`.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> table = series[52].particles["beam"].to_dataframe(["position", "id"])
        >>> len(table), list(table.columns)
        (198, ['position_t', 'position_x', 'position_y', 'id'])
        """
        return particle_frame(self.components(), self.count, self._label, columns, si)

    def _summary(self) -> str:
        return f"{self.count} particles; {', '.join(self) or 'no records'}"


class Iteration(Group):
    """One output of a simulation: a `Group` of its meshes and particles.

    Paths in it start with "meshes/" or "particles/", whatever the file calls these. Other groups
    keep their own names. Its metadata is read on first use, and its arrays when they are indexed.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
    >>> iteration = series[52]
    >>> iteration.index, float(iteration.attrs["time"])
    (52, 0.0)
    >>> list(iteration.particles), len(iteration.meshes)
    (['beam'], 0)
    >>> iteration["particles/beam/position/x"].shape
    (198,)
    """

    @property
    def index(self) -> int:
        """The iteration number."""
        return self._loader.number

    @property
    def meshes(self) -> Group:
        """The meshes by name, if any: each a `Mesh`, or a `Component` if it is a scalar."""
        return Group(self._loader, "meshes")

    @property
    def particles(self) -> Group:
        """Each `Species` by name. The group is empty if the iteration has none."""
        return Group(self._loader, "particles")

    def __bool__(self) -> bool:
        return True

    def _summary(self) -> str:
        parts = [f"time {self.attrs['time']:g}"]
        if self.meshes:
            parts.append("meshes " + ", ".join(self.meshes))
        if self.particles:
            counts = (f"{name} ({getattr(it, 'count', 0)})" for name, it in self.particles.items())
            parts.append("particles " + ", ".join(counts))
        return "; ".join(parts)
