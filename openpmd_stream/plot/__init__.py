"""Matplotlib figures of a series. They need no display: save one with `figure.savefig(name)`.

It draws what `beam` and `core` compute. It may import beam and the packages below that.
"""

from .maps import dynamic_aperture, frequency_map
from .meshes import mesh_slice
from .overview_page import overview
from .phase_spaces import phase_space
from .profiles import spectrum, waterfall
from .rings import loss_map, losses_by_turn, tune_spectrum
from .slicing import slices
from .trends import evolution

__all__ = [
    "dynamic_aperture",
    "evolution",
    "frequency_map",
    "loss_map",
    "losses_by_turn",
    "mesh_slice",
    "overview",
    "phase_space",
    "slices",
    "spectrum",
    "tune_spectrum",
    "waterfall",
]
