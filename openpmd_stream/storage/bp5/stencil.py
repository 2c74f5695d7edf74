"""Tell many steps at once to hold the same names, without decoding any of them."""

from typing import NamedTuple

import numpy as np

from .records import leading


class Stencil(NamedTuple):
    """A step's bytes, and a mask of those that say which arrays and attributes it has."""

    data: bytes
    mask: bytes
    # Where the value of one unsigned 64-bit attribute lies.
    value_at: int

    def values_in(self, steps: np.ndarray) -> np.ndarray:
        """That attribute in each step, up to the first that differs. `steps` are bytes."""
        rows = steps.reshape(-1, len(self.data))
        unit = np.uint8 if len(self.data) % 8 else np.uint64
        changes = rows.view(unit) ^ np.frombuffer(self.data, unit)
        changes &= np.frombuffer(self.mask, unit)
        alike = rows[: leading(~changes.any(axis=1))]
        return alike[:, self.value_at : self.value_at + 8].copy().view("<u8").reshape(-1)
