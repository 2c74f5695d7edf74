"""How the metadata of a BP5 group-based series will grow."""

from typing import NamedTuple

from ..errors import UNREADABLE
from ..storage.base import Store
from ..storage.bp.withdrawn import WithdrawnStep
from ..storage.bp5.step import Bp5Step

WHY = (
    "BP5 repeats every earlier iteration's variables in each step of a group-based series, so its "
    "metadata grows with the square of the steps, and openpmd-api and adios2 load all of it."
)
_STEPS_TRIED = 8


class Forecast(NamedTuple):
    steps: int
    metadata_bytes: int
    last_step_bytes: int
    growth_per_step: int

    def at(self, steps: int) -> int:
        """The bytes of metadata after so many steps, if they are like the latest."""
        more = max(steps - self.steps, 0)
        grown = self.growth_per_step * more * (more + 1) // 2
        return self.metadata_bytes + more * self.last_step_bytes + grown


def forecast(store: Store) -> Forecast:
    size = growth = 0
    latest = range(len(store))[-_STEPS_TRIED:]
    for position in reversed(latest):
        try:
            step = store.step(position)
            step = step.stored if isinstance(step, WithdrawnStep) else step
            if isinstance(step, Bp5Step):
                size, growth = step.metadata_cost()
        except UNREADABLE:
            continue
        if growth:  # a step without arrays says nothing about the others
            break
    metadata_bytes = store.sizes()[1] or 0
    return Forecast(len(store), metadata_bytes, size, growth)
