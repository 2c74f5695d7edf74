"""The objects within an iteration, and the containers among them."""

from collections.abc import Iterator, Mapping
from typing import Any

from .attributable import Attributable, Origin, api


class Node(Attributable):
    """`node` is a `Group` or a `Component` of the iteration `number`."""

    def __init__(self, origin: Origin, number: int, node: Any) -> None:
        self._origin, self._number, self._node = origin, number, node

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._origin, self._number, self._node)

    @property
    def _attrs(self) -> Mapping[str, Any]:
        attrs: Mapping[str, Any] = self._node.attrs
        return attrs

    @property
    def _group(self) -> list[str]:
        return ["data", str(self._number), *filter(None, self._node.path.split("/"))]

    def _real_in(self, series: Any) -> Any:
        real = series.iterations[self._number]
        # After a handover, a loop gives iterations without a node.
        names = [] if self._node is None else filter(None, self._node.path.split("/"))
        for depth, name in enumerate(names):
            if name == "particlePatches":
                real = real.particle_patches
            else:
                real = real[name] if depth else getattr(real, name)
        is_its_component = getattr(real, "scalar", False) and not isinstance(self, Container)
        return real[api.Record_Component.SCALAR] if is_its_component else real

    def _note_open_file(self) -> None:
        if self._origin.encoding == "file":
            self._handover.open_iterations.add(self._number)

    def _face(self, kind: type["Node"], node: Any) -> Any:
        return kind(self._origin, self._number, node)


class Container(Node):
    """As in openpmd-api, it is no `Mapping`, and an unknown key raises IndexError."""

    _item: type[Node]

    def _shows(self, name: str) -> bool:
        """Whether this child of the node is an entry."""
        return True

    def _names(self) -> list[str]:
        return sorted(filter(self._shows, self._node))

    def _child(self, name: str) -> Any:
        return self._face(self._item, self._node[name])

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"{type(self).__name__} takes a name, not {name!r}.")
        if name not in self:
            raise unknown_key(name)
        return self._child(name)

    def __contains__(self, name: object) -> bool:
        is_one_name = isinstance(name, str) and name != "" and "/" not in name  # ours take paths
        return is_one_name and name in self._node and self._shows(str(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((name, self[name]) for name in self._names())

    def _ipython_key_completions_(self) -> list[str]:
        return self._names()

    def __repr__(self) -> str:
        return describe_container(type(self).__name__, len(self), len(self._attrs))


def unknown_key(key: object) -> IndexError:
    return IndexError(f"Key '{key}' does not exist (read-only).")


def describe_container(kind: str, entries: int, attributes: int) -> str:
    counted = "1 entry" if entries == 1 else f"{entries} entries"
    return f"<openPMD.{kind} with {counted} and {attributes} attribute(s)>"
