"""One iteration."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from .attributable import attribute
from .node import Node
from .records import Mesh_Container, Particle_Container


class Iteration(Node):
    """It holds no file and no values. Opening and closing it matter only to a handover."""

    time = attribute("time", float)
    dt = attribute("dt", float)
    time_unit_SI = attribute("timeUnitSI", float)

    @property
    def _attrs(self) -> Mapping[str, Any]:
        if self._origin.encoding != "variable" or not self._origin.format.startswith("bp"):
            return super()._attrs
        return {"snapshot": np.uint64(self._number), **super()._attrs}

    @property
    def meshes(self) -> Any:
        return self._face(Mesh_Container, self._node.meshes)

    @property
    def particles(self) -> Any:
        return self._face(Particle_Container, self._node.particles)

    def open(self) -> Self:
        self._note_open_file()
        return self

    def close(self, flush: bool = True) -> None:
        self._handover.open_iterations.discard(self._number)

    def __repr__(self) -> str:
        seconds = self.time * self.time_unit_SI
        return f"<openPMD.Iteration at t = '{seconds:e} s' with {len(self._attrs)} attributes>"


class IndexedIteration(Iteration):
    @property
    def iteration_index(self) -> int:
        return self._number
