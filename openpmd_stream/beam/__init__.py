"""Accelerator physics on any series, in bounded memory. A new analysis goes here.

Each analysis is a reducer. Nothing here draws. It may import live, guarding and the packages
below those.
"""

from .frequency_map import footprint
from .histograms import histogram
from .linear_optics import optics
from .loss import losses
from .slicing import slices
from .source import monitors
from .statistics import moments
from .table import dataframe
from .tracking import tracks
from .tune import tunes

__all__ = [
    "dataframe",
    "footprint",
    "histogram",
    "losses",
    "moments",
    "monitors",
    "optics",
    "slices",
    "tracks",
    "tunes",
]
