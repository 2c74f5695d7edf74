"""One output of a simulation."""

from typing import Any

from ..index.recipe import Recipe
from ..problems import ProblemLog
from ..standard.content import Content
from ..storage.base import Array
from ..text import one_line
from .groups import Group


class Iteration(Group):
    """One output. Its metadata is read on first use, and its arrays when they are indexed."""

    def __init__(self, recipe: Recipe, log: ProblemLog) -> None:
        # No reference to itself: a cycle would keep it alive after the loop has moved on.
        self._owner, self.path = None, ""
        self._recipe, self._log = recipe, log
        self._loaded: Content | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        log = ProblemLog(self._log.path, self._log.strict, quiet=True)
        return Iteration, (self._recipe.portable(), log)

    @property
    def _iteration(self) -> "Iteration":
        return self

    @property
    def _content(self) -> Content:
        if self._loaded is None:
            self._loaded = self._watched(self._recipe.load, self._log)
        return self._loaded

    def _peek(self, path: str) -> Array | bool:
        """Reaching a stored array needs no attributes, and decoding those is most of the work."""
        if self._loaded is not None or self._log.strict:
            return False
        return self._watched(self._recipe.peek, path)

    @property
    def index(self) -> int:
        """The iteration number."""
        return self._recipe.number

    @property
    def meshes(self) -> Group:
        return Group(self, "meshes")

    @property
    def particles(self) -> Group:
        return Group(self, "particles")

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        parts = [f"time {self.attrs['time']:g}"]
        if self.meshes:
            parts.append("meshes " + ", ".join(self.meshes))
        if self.particles:
            counts = (f"{name} ({getattr(it, 'count', 0)})" for name, it in self.particles.items())
            parts.append("particles " + ", ".join(counts))
        return one_line(f"<Iteration {self.index}: {'; '.join(parts)}>")
