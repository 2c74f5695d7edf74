"""Emittances and Twiss parameters from a 6 x 6 covariance. docs/beam.md has the formulas.

The covariance is of the three positions, and then of their momenta.
"""

import numpy as np

_SYMPLECTIC = np.block([[np.zeros((3, 3)), np.eye(3)], [-np.eye(3), np.zeros((3, 3))]])


def direction(mean: np.ndarray, covariance: np.ndarray) -> int | None:
    """The axis along which a beam travels: its mean momentum is more than the rms of the others.

    It is also more than half of its own spread, unlike that of particles which only oscillate.
    """
    momenta, spreads = np.nan_to_num(mean[3:6]), np.nan_to_num(np.diagonal(covariance)[3:6])
    axis = int(np.abs(momenta).argmax())
    others = np.delete(momenta**2 + spreads, axis)
    return axis if momenta[axis] ** 2 > max(others.max(), spreads[axis] / 4) else None


def plane_of(covariance: np.ndarray, axis: int) -> np.ndarray:
    return covariance[axis:6:3, axis:6:3]


def area(plane: np.ndarray) -> np.float64:
    return np.float64(np.sqrt(np.maximum(plane[0, 0] * plane[1, 1] - plane[0, 1] ** 2, 0)))


def twiss(
    covariance: np.ndarray,
    axes: str,
    along: int,
    reference: float,
    normalising: float,
    is_impactx: bool,
) -> dict[str, float]:
    """Momenta are divided by `reference` for angles, and by `normalising` for invariants."""
    row: dict[str, float] = {}
    for k, axis in enumerate(axes):
        plane = plane_of(covariance, k)
        row[f"emittance_{axis}"] = area(plane) / reference
        row[f"emittance_{axis}n"] = area(plane) / normalising
        if k != along:
            coupling, spread = covariance[[k, k + 3], along + 3], covariance[along + 3, along + 3]
            # Without a spread there is no dispersion to see. ImpactX then stores 0.
            slope = 0 * coupling if is_impactx and not spread else coupling / (spread or np.nan)
            sign = -1 if is_impactx else 1  # pt falls as the energy rises
            row[f"dispersion_{axis}"] = sign * slope[0] * reference
            row[f"dispersion_p{axis}"] = np.nan if np.isnan(reference) else sign * slope[1]
            if is_impactx:
                plane = plane - np.outer(slope, coupling)
        size = area(plane) or np.float64(np.nan)
        row[f"beta_{axis}"] = plane[0, 0] * reference / size
        row[f"alpha_{axis}"] = -plane[0, 1] / size
    return row


def eigen_emittances(covariance: np.ndarray, normalising: float) -> dict[str, float]:
    """Normalised, and ascending as ImpactX has them."""
    names = "emittance_1", "emittance_2", "emittance_3"
    phase_space = covariance[:6, :6]
    if not np.isfinite(phase_space).all():
        return dict.fromkeys(names, np.nan)
    # Positions and momenta may be 20 orders apart. This balances them, and is symplectic.
    sizes = np.sqrt(np.abs(np.diagonal(phase_space)))
    has_area = sizes[:3] * sizes[3:] > 0
    ratios = np.sqrt(np.where(has_area, sizes[3:], 1) / np.where(has_area, sizes[:3], 1))
    scale = np.concatenate([ratios, 1 / ratios])
    balanced = phase_space * np.outer(scale, scale)
    values = np.sort(np.abs(np.linalg.eigvals(balanced @ _SYMPLECTIC)))
    return dict(zip(names, values[::2] / normalising, strict=True))
