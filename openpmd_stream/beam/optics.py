"""Beam parameters from a 6 x 6 covariance. docs/beam.md has the formulas."""

import numpy as np

from .accumulate import Accumulator
from .particles import AXES, coordinates
from .source import Convention


def describe(
    sums: Accumulator, convention: Convention, beta_gamma: float, rest_momentum: float
) -> dict[str, float]:
    """`beta_gamma` is for ImpactX's convention, and `rest_momentum` (m c) for the standard's."""
    mean, covariance, low, high = sums.result()
    row: dict[str, float] = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for k, name in enumerate(coordinates(convention)):
            row |= {f"{name}_mean": mean[k], f"sig_{name}": np.sqrt(covariance[k, k])}
            row |= {f"{name}_min": low[k], f"{name}_max": high[k]}
        # Momenta are divided by `reference` for angles, and by `normalising` for invariants.
        if convention == "impactx":
            reference, normalising = np.float64(1), 1 / np.float64(beta_gamma)
        else:
            reference, normalising = np.float64(abs(mean[5]) or np.nan), np.float64(rest_momentum)
        for k, axis in enumerate(AXES[convention]):
            plane = covariance[np.ix_([k, k + 3], [k, k + 3])]
            area = _area(plane)
            row[f"emittance_{axis}"] = area / reference
            row[f"emittance_{axis}n"] = area / normalising
            if axis in ("x", "y"):
                coupling, spread = covariance[[k, k + 3], 5], covariance[5, 5]
                slope = coupling / spread if spread else 0 * coupling
                sign = -1 if convention == "impactx" else 1  # pt falls as the energy rises
                row[f"dispersion_{axis}"] = sign * slope[0] * reference
                row[f"dispersion_p{axis}"] = sign * slope[1]
                if convention == "impactx":
                    plane = plane - np.outer(slope, coupling)
            area = _area(plane) or np.float64(np.nan)
            row[f"beta_{axis}"] = plane[0, 0] * reference / area
            row[f"alpha_{axis}"] = -plane[0, 1] / area
    return row


def _area(plane: np.ndarray) -> np.float64:
    return np.float64(np.sqrt(np.maximum(plane[0, 0] * plane[1, 1] - plane[0, 1] ** 2, 0)))
