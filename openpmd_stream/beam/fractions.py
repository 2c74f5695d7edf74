"""The emittance that holds a given fraction of the beam, which takes a second pass."""

import math
from numbers import Real

import numpy as np

from ..errors import ArgumentError
from . import optics
from .filters import Selected
from .reader import AXES
from .tally import Tally

# Amplitudes, relative to the rms emittance, are counted in bins that are 0.1% wide.
_LOWEST, _HIGHEST, _STEP = math.log(1e-9), math.log(1e12), 1e-3
_BINS = int((_HIGHEST - _LOWEST) / _STEP)


def checked_fraction(fraction: object) -> float | None:
    if fraction is None:
        return None
    if not (isinstance(fraction, Real) and 0.01 <= float(fraction) <= 1):
        raise ArgumentError(f"fraction is from 0.01 to 1, such as 0.99, not {fraction!r}.")
    return float(fraction)


def fractional_emittances(selected: Selected, tally: Tally, fraction: float) -> dict[str, float]:
    """For each plane, the smallest ellipse of the rms shape around that share of the weight."""
    mean, covariance, _, _ = tally.sums.result()
    _, reference, normalising = tally.divisors()
    axes = AXES[selected.bunch.reader.convention]
    areas = [optics.area(optics.plane_of(covariance, k)) for k in range(3)]
    counts = {k: np.zeros(_BINS) for k in range(3) if areas[k] > 0}
    for piece, rows in selected if counts else ():
        for k, weights in counts.items():
            (xx, xp), (_, pp) = optics.plane_of(covariance, k) / areas[k] ** 2
            x, p = piece[axes[k]][rows] - mean[k], piece[f"p{axes[k]}"][rows] - mean[k + 3]
            amplitudes = np.maximum(pp * x * x - 2 * xp * x * p + xx * p * p, math.exp(_LOWEST))
            bins = np.minimum((np.log(amplitudes) - _LOWEST) / _STEP, _BINS - 1).astype(np.intp)
            weights += np.bincount(bins, piece["w"][rows], _BINS)
    row: dict[str, float] = {}
    percent = f"{100 * fraction:.10g}".replace(".", "p")
    for k, axis in enumerate(axes):
        held = areas[k] * (_quantile(counts[k], fraction) if k in counts else 1)
        row[f"emittance_{axis}_{percent}"] = held / reference
        row[f"emittance_{axis}n_{percent}"] = held / normalising
    return row


def _quantile(weights: np.ndarray, fraction: float) -> float:
    within = np.cumsum(weights)
    # Rounding must not push 99 of 100 equal weights below 0.99.
    at = int(np.argmax(within >= fraction * within[-1] * (1 - 1e-12)))
    return math.exp(_LOWEST + (at + 0.5) * _STEP)
