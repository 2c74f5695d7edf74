"""Accelerator physics on any series, in bounded memory."""

from .loss import losses
from .rings import monitors
from .statistics import moments
from .tracking import tracks
from .tune import tunes

__all__ = ["losses", "moments", "monitors", "tracks", "tunes"]
