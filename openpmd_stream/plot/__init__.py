"""Matplotlib figures of a series. They need no display: save one with `figure.savefig(name)`.

It draws what `beam` and `core` compute. It may import beam and the packages below that.
"""

from .figures import evolution, loss_map, mesh_slice, phase_space, tune_spectrum
from .overview_page import overview

__all__ = ["evolution", "loss_map", "mesh_slice", "overview", "phase_space", "tune_spectrum"]
