"""One output of a simulation."""

from ..text import one_line
from .groups import Group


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

    def __repr__(self) -> str:
        parts = [f"time {self.attrs['time']:g}"]
        if self.meshes:
            parts.append("meshes " + ", ".join(self.meshes))
        if self.particles:
            counts = (f"{name} ({getattr(it, 'count', 0)})" for name, it in self.particles.items())
            parts.append("particles " + ", ".join(counts))
        return one_line(f"<Iteration {self.index}: {'; '.join(parts)}>")
