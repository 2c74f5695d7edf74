"""One output of a simulation."""

from ..text import one_line
from .groups import Group


class Iteration(Group):
    """One output. Its metadata is read on first use, and its arrays when they are indexed."""

    @property
    def index(self) -> int:
        """The iteration number."""
        return self._loader.number

    @property
    def meshes(self) -> Group:
        return Group(self._loader, "meshes")

    @property
    def particles(self) -> Group:
        return Group(self._loader, "particles")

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
