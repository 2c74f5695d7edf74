"""What every part of an iteration has: a path and attributes."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import DamagedError, UnknownKeyError, nearest
from ..standard.content import Content
from ..storage.base import Value
from ..text import one_line, printable

if TYPE_CHECKING:
    from .iteration import Iteration

Result = TypeVar("Result")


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
    """A place in an iteration. It pickles as that iteration's recipe and a path."""

    def __init__(self, iteration: "Iteration", path: str) -> None:
        self._owner: Iteration | None = iteration
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._iteration, self.path)

    @property
    def _iteration(self) -> "Iteration":
        assert self._owner is not None
        return self._owner

    @property
    def _content(self) -> Content:
        return self._iteration._content

    @property
    def _label(self) -> str:
        iteration = self._iteration
        where = f"iteration {iteration.index} of {iteration._log.path}"
        return one_line(f"{self.path} in {where}" if self.path else where.replace("i", "I", 1))

    def _watched(self, read: Callable[..., Result], *arguments: Any) -> Result:
        """Damage that only shows on reading also joins `series.problems`."""
        try:
            return read(*arguments)
        except DamagedError as error:
            self._iteration._log.add("unreadable", str(error), self._iteration.index)
            raise

    @property
    def attrs(self) -> Attrs:
        return Attrs(self._watched(self._content.attrs, self.path), self._label)
