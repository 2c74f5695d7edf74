"""The moments of some particles of a bunch: their sums, and the row of a table that they give."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..standard.units import NORMALISED
from . import optics
from .accumulate import Accumulator
from .particles import SPINS, Bunch, Particles
from .reader import AXES, SPEED_OF_LIGHT

Rows = np.ndarray | slice
NAME_AN_AXIS = " Name one with axis= (--axis) to have them all the same."


class Moments(NamedTuple):
    row: dict[str, Any]
    # Why some of its values are NaN. Each begins with the names that it is about.
    notes: list[str]
    # The axis along which these particles travel, if they do.
    axis: str | None


class Tally:
    """`axis` is the beam's direction, if the user has named it."""

    def __init__(self, bunch: Bunch, axis: str | None = None) -> None:
        self._bunch, self._reader, self._axis = bunch, bunch.reader, axis
        self._is_impactx = self._reader.convention == "impactx"
        self._spins = [name for name, path in SPINS.items() if path in self._reader.components]
        # In ImpactX's convention the energy is linear in pt, and so needs no sums of its own.
        energies = [] if self._is_impactx else ["gamma", "kinetic_energy"]
        self._names = [*bunch.coordinates, *self._spins, *energies]
        self.sums = Accumulator(len(self._names))
        self._charge = self._mass = 0.0

    def add(self, piece: Particles, rows: Rows) -> None:
        weights = piece["w"][rows]
        self.sums.add([piece[name][rows] for name in self._names], weights)
        self._charge += _total(piece.charge(), rows, weights)
        self._mass += _total(piece.mass(), rows, weights)

    def divisors(self) -> tuple[int | None, float, float]:
        """The beam's direction, and the momenta that give geometric and normalised emittances."""
        if self._is_impactx:
            return 2, 1.0, 1 / (self._reader.reference("beta_gamma_ref") or np.nan)
        mean, covariance, _, _ = self.sums.result()
        along = "xyz".index(self._axis) if self._axis else optics.direction(mean, covariance)
        reference = np.nan if along is None else abs(mean[3 + along]) or np.nan
        rest = self._mass / self.sums.weight * SPEED_OF_LIGHT if self.sums.weight else 0
        return along, float(reference), rest or np.nan

    def moments(self) -> Moments:
        mean, covariance, low, high = self.sums.result()
        along, reference, normalising = self.divisors()
        axes = AXES[self._reader.convention]
        row = {"count": self.sums.count, "charge_C": self._charge, "weight": self.sums.weight}
        with np.errstate(divide="ignore", invalid="ignore"):
            spreads = np.sqrt(np.maximum(np.diagonal(covariance), 0))
            for k, name in enumerate(self._bunch.coordinates):
                row |= {f"{name}_mean": mean[k], f"sig_{name}": spreads[k]}
                row |= {f"{name}_min": low[k], f"{name}_max": high[k]}
            planes = 2 if along is None else along
            row |= optics.twiss(covariance, axes, planes, reference, normalising, self._is_impactx)
            row |= optics.eigen_emittances(covariance, normalising)
        stats = {name: (mean[k], spreads[k]) for k, name in enumerate(self._names)}
        if self._is_impactx:
            beta_gamma = self._reader.reference("beta_gamma_ref")
            stats |= energies_from_pt(beta_gamma, self._reader.rest_energy, *stats["pt"])
        for name in "gamma", "kinetic_energy":
            row[f"{name}_mean"], row[f"sig_{name}"] = stats[name]
        for name in self._spins:  # ImpactX has only these spellings for them
            row[f"mean_{name}"], row[f"sigma_{name}"] = stats[name]
        notes = self._notes(along) if self.sums.weight else []
        if self.sums.count and not self.sums.weight:
            notes.append("every moment: the particles have no weight.")
        for k, name in enumerate(self._bunch.coordinates if self.sums.weight else ()):
            if not np.isfinite(mean[k]) and not self._bunch.why_undefined(name):
                notes.append(f"{name}, and what needs it: a particle's value is not finite.")
        if self._is_at_fixed_place(along, low, high):
            name = axes[along or 0]
            lengthwise = [f"sig_{name}", f"emittance_{name}", f"emittance_{name}n"]
            lengthwise += ["emittance_1", "emittance_2", "emittance_3"]
            row |= dict.fromkeys(lengthwise, np.nan)
            notes.append(
                f"{', '.join(lengthwise)}: the particles were recorded as they passed one {name}. "
                "The bunch's length is in the quantity `time`."
            )
        axis = None if along is None or not self.sums.weight else axes[along]
        return Moments(row, notes, axis)

    def _is_at_fixed_place(self, along: int | None, low: np.ndarray, high: np.ndarray) -> bool:
        has_times = not self._is_impactx and "time" in self._reader.components
        return bool(has_times and along is not None and low[along] == high[along])

    def _notes(self, along: int | None) -> list[str]:
        notes = []
        for name in self._bunch.coordinates:
            if reason := self._bunch.why_undefined(name):
                notes.append(f"{name}, and what needs it: {reason}.")
        if reason := self._bunch.why_undefined("gamma"):
            notes.append(f"gamma, and the normalised emittances: {reason}.")
        if reason := self._bunch.why_undefined("kinetic_energy"):
            notes.append(f"kinetic_energy: {reason}.")
        if np.isnan(self._charge):
            notes.append("charge_C: the species does not say its charge, and no monitor beside it.")
        if along is None:
            notes.append(
                "geometric emittances, beta and dispersion: the particles travel along no axis."
                + NAME_AN_AXIS
            )
        return notes


def _total(values: np.ndarray | float, rows: Rows, weights: np.ndarray) -> float:
    if isinstance(values, np.ndarray):
        return float(np.einsum("i,i", values[rows], weights))
    return values * float(weights.sum())


def energies_from_pt(
    reference: Any, rest_energy: float, mean: Any, spread: Any
) -> dict[str, tuple[Any, Any]]:
    """The mean and the spread of gamma and of the kinetic energy, in ImpactX's convention.

    `reference` is beta_gamma_ref, and the last two are of pt. They may be columns.
    """
    kinetic = reference**2 / (np.hypot(1, reference) + 1) - reference * mean
    return {
        "gamma": (1 + kinetic, reference * spread),
        "kinetic_energy": (kinetic * rest_energy, reference * spread * rest_energy),
    }


def split_statistic(column: str) -> tuple[str, str] | None:
    """Into a quantity and "mean", "sig", "min" or "max". Either of ImpactX's spellings will do."""
    if match := re.fullmatch(r"(sig|sigma|mean|min|max)_(.+)", column):
        return match[2], match[1].replace("sigma", "sig")
    match = re.fullmatch(r"(.+)_(mean|min|max)", column)
    return (match[1], match[2]) if match else None


def spellings(column: str) -> Sequence[str]:
    """ImpactX has sig_x and x_mean, and lately sigma_x and mean_x too."""
    quantity, statistic = split_statistic(column) or (None, None)
    if statistic == "sig":
        return column, f"sig_{quantity}", f"sigma_{quantity}"
    return (
        (column, f"{quantity}_{statistic}", f"{statistic}_{quantity}") if statistic else (column,)
    )


def units_of(bunch: Bunch, columns: Iterable[str]) -> dict[str, str]:
    """Of those columns that `Tally.moments` gives."""
    length, weight = bunch.unit("x"), bunch.unit("w")
    charge = NORMALISED if weight == NORMALISED else "C" if weight in ("1", "C") else f"C {weight}"
    by_pattern = {
        "count|survival|transmission|turn|monitor|alpha_.|dispersion_p.": "1",
        "charge_C": charge,
        "weight": weight,
        "s_ref|beta_.|dispersion_.": length,
        r"emittance_\w+": f"{length} rad",
    }
    found = {}
    for column in columns:
        quantity, _ = split_statistic(column) or ("", "")
        if bunch.has(quantity):
            found[column] = bunch.unit(quantity)
        for pattern, unit in by_pattern.items():
            if re.fullmatch(pattern, column):
                found[column] = unit
    return found
