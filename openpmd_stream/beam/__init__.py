"""Accelerator physics on any series, in bounded memory. A new analysis goes here.

Each analysis is a reducer. Nothing here draws. It may import conversion and the packages below
that.
"""

from .loss import losses
from .rings import monitors
from .statistics import moments
from .tracking import tracks
from .tune import tunes

__all__ = ["losses", "moments", "monitors", "tracks", "tunes"]
