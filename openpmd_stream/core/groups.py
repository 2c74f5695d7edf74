"""The parts of an iteration that hold other parts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import UnknownKeyError, nearest
from ..standard.names import normalise
from ..storage.base import Array
from ..text import one_line
from .component import Component
from .grid import MeshComponent, OnGrid
from .loader import Found
from .node import Node
from .particle_table import particle_frame

if TYPE_CHECKING:
    import pandas


class Group(Node, Mapping[str, Any]):
    """A mapping of names to groups and components. A key may be a path, like "position/x"."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # a Mapping would compare every child

    def _below(self, key: str) -> str:
        return normalise(f"{self.path}/{key}")

    def __getitem__(self, key: str) -> Any:
        if not isinstance(key, str):
            raise self._unknown(key)
        path = self._below(key)
        found = self._loader.find(path)
        if found is Found.NOTHING:
            raise self._unknown(key)
        if not path:
            return self
        is_mesh = path.startswith("meshes/")
        if isinstance(found, Array):
            kind = MeshComponent if is_mesh else Component
            return kind(self._loader, path, found)
        is_top_level = path.count("/") == 1
        if is_top_level and is_mesh:
            return Mesh(self._loader, path)
        if is_top_level and path.startswith("particles/"):
            return Species(self._loader, path)
        return Group(self._loader, path)

    def _unknown(self, key: object) -> UnknownKeyError:
        prefix = self.path and self.path + "/"
        depth = max(str(key).strip("/").count("/"), 1)
        paths = self._loader.content().children
        below = (path.removeprefix(prefix) for path in paths if path.startswith(prefix))
        choices = [path for path in below if path and path.count("/") <= depth]
        return UnknownKeyError(f"{self._label} has no {key!r}; {nearest(str(key), choices)}.")

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._loader.find(self._below(key)) is not Found.NOTHING

    def __iter__(self) -> Iterator[str]:
        return iter(self._loader.children(self.path))

    def __len__(self) -> int:
        return len(self._loader.children(self.path))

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
        return one_line(f"<{type(self).__name__} {self.path}: {', '.join(self) or 'empty'}>")


class Mesh(Group, OnGrid):
    """A mesh with components, such as E. A scalar mesh is a component with the same properties."""

    def __repr__(self) -> str:
        components = ", ".join(self)
        return one_line(f"<Mesh {self.path}: {self.geometry} {self._grid_shape}, {components}>")


class Species(Group):
    """The records of one kind of particle. Patches, if any, are under "particlePatches"."""

    @property
    def count(self) -> int:
        """The number of (macro)particles."""
        return self._loader.watched(self._loader.content().particle_count, self.path) or 0

    def to_dataframe(
        self, columns: Sequence[str] | None = None, *, si: bool = False
    ) -> "pandas.DataFrame":
        """A row for each particle, with columns named like "position_x".

        `columns` takes those names, paths such as "position/x", and whole records.
        """
        return particle_frame(self.components(), self.count, self._label, columns, si)

    def __repr__(self) -> str:
        records = ", ".join(self) or "no records"
        return one_line(f"<Species {self.path}: {self.count} particles; {records}>")
