"""What every part of an iteration has: a path and attributes."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import UnknownKeyError, nearest
from ..storage.base import Value
from ..text import printable
from .loader import Loader


class Attrs(Mapping[str, Value]):
    """Read-only attributes: `str`, lists of `str`, and NumPy scalars and arrays as stored."""

    def __init__(self, values: Mapping[str, Value], label: str) -> None:
        self._values, self._label = values, label

    def __getitem__(self, name: str) -> Value:
        if name not in self._values:
            raise UnknownKeyError(
                f"{self._label} has no attribute {name!r}; {nearest(str(name), self._values)}."
            )
        value = self._values[name]
        return list(value) if isinstance(value, list) else value

    def get(self, name: str, default: Any = None) -> Value:
        return self[name] if name in self._values else default

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return printable(repr(dict(self._values)))


class Node:
    """A place in an iteration. It pickles as that iteration's recipe and a path.

    Attributes
    ----------
    path : str
        Where it lies in its iteration, such as "particles/beam/position". An iteration's is "".
    """

    def __init__(self, loader: Loader, path: str = "") -> None:
        self._loader = loader
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._loader, self.path)

    @property
    def _label(self) -> str:
        return self._loader.label(self.path)

    @property
    def attrs(self) -> Attrs:
        """The attributes, as a read-only mapping.

        Values are `str`, lists of `str`, or NumPy scalars and arrays of the stored type.
        """
        return Attrs(self._loader.attrs(self.path), self._label)


def loader_of(node: Node) -> Loader:
    """For the layers above, which need more of an iteration than users are promised."""
    return node._loader  # noqa: SLF001 - the one way behind a node


def label_of(node: Node) -> str:
    """How an error message names it."""
    return loader_of(node).label(node.path)
