"""The parts of an iteration that hold other parts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import UnknownKeyError, nearest
from .component import Component
from .grid import MeshComponent, OnGrid
from .node import Node

if TYPE_CHECKING:
    import pandas


class Group(Node, Mapping[str, Any]):
    """A mapping of names to groups and components. A key may be a path, like "position/x"."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # a Mapping would compare every child

    def _below(self, key: str) -> str:
        return f"{self.path}/{key.strip('/')}".strip("/")

    def __getitem__(self, key: str) -> Any:
        content = self._content
        if key not in self:
            start = len(self.path) + 1 if self.path else 0
            paths = (
                p[start:] for p in content.children if p.startswith(self.path + "/" * bool(start))
            )
            depth = str(key).strip("/").count("/")
            choices = [path for path in paths if path and path.count("/") <= max(depth, 1)]
            raise UnknownKeyError(f"{self._label} has no {key!r}; {nearest(str(key), choices)}.")
        path = self._below(key)
        if not path:
            return self
        kind, depth = path.partition("/")[0], path.count("/")
        if self._watched(content.array, path) is not None:
            return (MeshComponent if kind == "meshes" else Component)(self._iteration, path)
        return {("meshes", 1): Mesh, ("particles", 1): Species}.get((kind, depth), Group)(
            self._iteration, path
        )

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._below(key) in self._content.children

    def __iter__(self) -> Iterator[str]:
        return iter(self._content.children.get(self.path, ()))

    def __len__(self) -> int:
        return len(self._content.children.get(self.path, ()))

    def components(self) -> dict[str, Component]:
        """Every array below this group, by its path from here."""
        found: dict[str, Component] = {}
        for name, child in self.items():
            if isinstance(child, Component):
                found[name] = child
            else:
                found |= {f"{name}/{path}": leaf for path, leaf in child.components().items()}
        return found

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path}: {', '.join(self) or 'empty'}>"


class Mesh(Group, OnGrid):
    """A mesh with components, such as E. A scalar mesh is a component with the same properties."""

    def __repr__(self) -> str:
        return f"<Mesh {self.path}: {self.geometry} {self._grid_shape}, {', '.join(self)}>"


class Species(Group):
    """The records of one kind of particle. Patches, if any, are under "particlePatches"."""

    @property
    def count(self) -> int:
        """The number of (macro)particles."""
        return self._watched(self._content.particle_count, self.path) or 0

    def to_dataframe(
        self, columns: Sequence[str] | None = None, *, si: bool = False
    ) -> "pandas.DataFrame":
        """A row for each particle, with columns named like "position_x".

        `columns` takes those names, paths such as "position/x", and whole records.
        """
        from .tables import particle_frame

        return particle_frame(self, columns, si)

    def __repr__(self) -> str:
        return f"<Species {self.path}: {self.count} particles; {', '.join(self) or 'no records'}>"
