"""The moments of some particles: their sums, the optics that follow, and the row of a table.

The covariance is of the three positions, and then of their momenta.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..codes.base import AXES
from ..codes.hipace import NORMALISED
from .bunch import SPEED_OF_LIGHT, SPINS, Bunch, Particles

# A product of this width stays in the processor's cache, and BLAS starts no threads for it that
# would compete with the other workers.
_BLOCK = 512
_BLOCKS_AT_ONCE = 16
_SAMPLED = 64

_SYMPLECTIC = np.block([[np.zeros((3, 3)), np.eye(3)], [-np.eye(3), np.zeros((3, 3))]])

Rows = np.ndarray | slice
# The columns that only a beam along x or y has, which shows once its particles have been seen.
ACROSS_Z = ("dispersion_z", "dispersion_pz", "betatron_emittance_z")
NO_AXIS = "the particles travel along no axis. Name one with axis= (--axis)"


class Accumulator:
    """Sums are always taken about a mean, so a large offset costs no precision."""

    def __init__(self, size: int) -> None:
        self.count, self.weight = 0, 0.0
        self._mean, self._scatter = np.zeros(size), np.zeros((size, size))
        self._low, self._high = np.full(size, np.inf), np.full(size, -np.inf)

    def add(self, columns: Sequence[np.ndarray], weights: np.ndarray) -> None:
        """`columns` has an array for each quantity."""
        self.count += len(weights)
        weight = float(weights.sum())
        if not weight:
            return
        self._low = np.minimum(self._low, [column.min() for column in columns])
        self._high = np.maximum(self._high, [column.max() for column in columns])
        with np.errstate(invalid="ignore"):
            near_mean = _rough_mean(columns, weights)
            products = _products(columns, near_mean, weights)
            rest = products[-1, :-1] / weight
            scatter = products[:-1, :-1] - np.outer(rest, rest) * weight
            shift = (near_mean - self._mean) + rest
            total = self.weight + weight
            self._scatter += scatter + np.outer(shift, shift) * (self.weight * weight / total)
            self._mean += shift * (weight / total)
        self.weight = total

    def result(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Mean, covariance, minimum and maximum; NaN if there was no weight."""
        if not self.weight:
            nothing = np.full_like(self._mean, np.nan)
            return nothing, np.full_like(self._scatter, np.nan), nothing, nothing
        return self._mean, self._scatter / self.weight, self._low, self._high


def _rough_mean(columns: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """From a sample that has the heaviest particle. It is exact if all values are the same."""
    rows = np.append(np.arange(0, len(weights), -(-len(weights) // _SAMPLED)), weights.argmax())
    sample = np.array([column[rows] for column in columns], np.float64)
    shares = np.abs(weights[rows]) / (np.abs(weights[rows]).sum() or 1)
    return np.asarray(sample[:, -1] + (sample - sample[:, -1:]) @ shares)


def _products(columns: Sequence[np.ndarray], origin: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sums of all products of the columns less `origin`, and a last one of ones."""
    size, count = len(columns) + 1, len(weights)
    block = min(_BLOCK, count)
    width = block * min(_BLOCKS_AT_ONCE, -(-count // block))
    (values, scaled), total = np.empty((2, size, width)), np.zeros((size, size))
    values[-1] = 1
    for first in range(0, count, width):
        rows = slice(first, first + width)
        filled = len(weights[rows])
        for k, column in enumerate(columns):
            np.subtract(column[rows], origin[k], out=values[k, :filled])
        end = -(-filled // block) * block  # the last block is filled up with zeros
        values[:, filled:end] = scaled[:, filled:end] = 0
        np.multiply(values[:, :filled], weights[rows], out=scaled[:, :filled])
        left, right = (
            one.reshape(size, -1, block).swapaxes(0, 1)
            for one in (scaled[:, :end], values[:, :end])
        )
        total += (left @ right.swapaxes(1, 2)).sum(axis=0)
    return total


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


def regression(
    covariance: np.ndarray, rows: Sequence[int], on: int
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes of some quantities against another, and their covariance without that part."""
    coupling, spread = covariance[rows, on], covariance[on, on]
    slopes = coupling / spread if spread else 0 * coupling
    return slopes, covariance[np.ix_(rows, rows)] - np.outer(slopes, coupling)


def twiss(
    covariance: np.ndarray,
    axes: str,
    along: int,
    reference: float,
    normalising: float,
    is_relative: bool,
) -> dict[str, float]:
    """Momenta are divided by `reference` for angles, and by `normalising` for invariants."""
    row: dict[str, float] = {}
    for k, axis in enumerate(axes):
        plane = plane_of(covariance, k)
        row[f"emittance_{axis}"] = area(plane) / reference
        row[f"emittance_{axis}n"] = area(plane) / normalising
        if k != along:
            slope, betatron = regression(covariance, [k, k + 3], along + 3)
            row[f"betatron_emittance_{axis}"] = area(betatron) / reference
            # Without a spread there is no dispersion to see. ImpactX then stores 0.
            if not (is_relative or covariance[along + 3, along + 3]):
                slope = np.full(2, np.nan)
            sign = -1 if is_relative else 1  # pt falls as the energy rises
            row[f"dispersion_{axis}"] = sign * slope[0] * reference
            row[f"dispersion_p{axis}"] = np.nan if np.isnan(reference) else sign * slope[1]
            if is_relative:
                plane = betatron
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


class Moments(NamedTuple):
    row: dict[str, Any]
    # Why some of its values are NaN. Each begins with the names that it is about.
    notes: list[str]
    # The axis along which these particles travel, if they do.
    axis: str | None


class MomentSums:
    """`axis` is the beam's direction, if the user has named it."""

    def __init__(self, bunch: Bunch, axis: str | None = None) -> None:
        self._bunch, self._reader, self._axis = bunch, bunch.reader, axis
        self._is_relative = self._reader.is_relative
        self._spins = [name for name, path in SPINS.items() if path in self._reader.components]
        # In ImpactX's convention the energy is linear in pt, and so needs no sums of its own.
        energies = [] if self._is_relative else ["gamma", "kinetic_energy"]
        self._names = [*bunch.coordinates, *self._spins, *energies]
        # Particles with times of their own may have been recorded at one place. The sums of those
        # times and of the velocities then give the bunch's length, and come last.
        self.has_times = not self._is_relative and "time" in self._reader.components
        self.sums = Accumulator(len(self._names) + 4 * self.has_times)
        self._charge = self._mass = 0.0

    def add(self, piece: Particles, rows: Rows) -> None:
        weights = piece["w"][rows]
        columns = [piece[name] for name in self._names]
        if self.has_times:
            columns += [*map(piece.velocity, "xyz"), piece.arrival_time()]
        self.sums.add([column[rows] for column in columns], weights)
        self._charge += _total(piece.charge(), rows, weights)
        self._mass += _total(piece.mass(), rows, weights)

    def divisors(self) -> tuple[int | None, float, float]:
        """The beam's direction, and the momenta that give geometric and normalised emittances."""
        if self._is_relative:
            return 2, 1.0, 1 / (self._reader.reference("beta_gamma_ref") or np.nan)
        mean, covariance, _, _ = self.sums.result()
        along = "xyz".index(self._axis) if self._axis else direction(mean, covariance)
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
            row |= twiss(covariance, axes, planes, reference, normalising, self._is_relative)
            row |= eigen_emittances(covariance, normalising)
        stats = {name: (mean[k], spreads[k]) for k, name in enumerate(self._names)}
        if self._is_relative:
            beta_gamma = self._reader.reference("beta_gamma_ref")
            stats |= energies_from_pt(beta_gamma, self._reader.rest_energy, *stats["pt"])
        for name in "gamma", "kinetic_energy":
            row[f"{name}_mean"], row[f"sig_{name}"] = stats[name]
        for name in self._spins:  # ImpactX has only these spellings for them
            row[f"mean_{name}"], row[f"sigma_{name}"] = stats[name]
        row["bunch_length"] = self._bunch_length(along, mean, spreads)
        notes = self._notes(along) if self.sums.weight else []
        if self.sums.count and not self.sums.weight:
            notes.append("every moment: the particles have no weight.")
        for k, name in enumerate(self._bunch.coordinates if self.sums.weight else ()):
            if not np.isfinite(mean[k]) and not self._bunch.why_undefined(name):
                notes.append(f"{name}, and what needs it: a particle's value is not finite.")
        if self._is_at_fixed_place(along):
            name = axes[along or 0]
            lengthwise = [f"sig_{name}", f"emittance_{name}", f"emittance_{name}n"]
            lengthwise += ["emittance_1", "emittance_2", "emittance_3"]
            row |= dict.fromkeys(lengthwise, np.nan)
            notes.append(
                f"{', '.join(lengthwise)}: the particles were recorded as they passed one {name}. "
                "Use bunch_length, or the quantity `time`."
            )
            if reason := self._bunch.why_undefined("kinetic_energy"):
                notes.append(f"bunch_length: it needs the particles' speed, and {reason}.")
        axis = None if along is None or not self.sums.weight else axes[along]
        return Moments(row, notes, axis)

    def _is_at_fixed_place(self, along: int | None) -> bool:
        _, _, low, high = self.sums.result()
        if not self.has_times or along is None:
            return False
        # Particles that were moved to one place are there only to within rounding.
        return bool(high[along] - low[along] <= 1e-9 * SPEED_OF_LIGHT * (high[-1] - low[-1]))

    def lengthwise(self) -> str | None:
        """The quantity that tells the bunch's head from its tail: "t", an axis, or "time"."""
        along = self.divisors()[0]
        if self._is_at_fixed_place(along):
            return "time"
        return None if along is None else AXES[self._reader.convention][along]

    def _bunch_length(self, along: int | None, mean: np.ndarray, spreads: np.ndarray) -> float:
        if along is None:
            return np.nan
        if self._is_relative:
            return float(length_from_t(self._reader.reference("beta_gamma_ref"), spreads[along]))
        if self._is_at_fixed_place(along):
            return float(abs(mean[-4:][along]) * spreads[-1])
        return float(spreads[along])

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
            reason = self._bunch.why_no_charge() or "a particle's charge or weight is not finite"
            notes.append(f"charge_C: {reason}.")
        if along is None:
            lacks_momenta = any(map(self._bunch.why_undefined, self._bunch.coordinates[3:]))
            reason = "the direction of travel needs the momenta" if lacks_momenta else NO_AXIS
            notes.append(f"geometric emittances, beta, dispersion and bunch_length: {reason}.")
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


def length_from_t(reference: Any, spread: Any) -> Any:
    """The rms length from the spread of t = c·Δt, where `reference` is beta_gamma_ref."""
    return spread * reference / np.hypot(1, reference)


def derived(stored: Any, rest_energy: float) -> dict[str, Any]:
    """The columns of `moments` that follow from stored ones, and are not stored themselves.

    `stored` is a table, or one output's attributes.
    """

    def numbers(*names: str) -> list[Any]:
        values = [column(stored, name) for name in names]
        return values if all(np.asarray(one).dtype.kind in "iuf" for one in values) else []

    found: dict[str, Any] = {}
    if given := numbers("beta_gamma_ref", "pt_mean", "sig_pt"):
        for name, (centre, width) in energies_from_pt(given[0], rest_energy, *given[1:]).items():
            found |= {f"{name}_mean": centre, f"sig_{name}": width}
    if given := numbers("beta_gamma_ref", "sig_t"):
        found["bunch_length"] = length_from_t(*given)
    for axis in "xy":
        if given := numbers(f"sig_{axis}", f"dispersion_{axis}", "sig_pt", f"beta_{axis}"):
            size, dispersion, spread, beta = given
            # The stored beta is the square of the size without dispersion, over this emittance.
            square = np.maximum(size**2 - np.nan_to_num(dispersion * spread) ** 2, 0)
            with np.errstate(divide="ignore", invalid="ignore"):
                found[f"betatron_emittance_{axis}"] = np.where(size == 0, 0, square / beta)[()]
    return {name: values for name, values in found.items() if name not in stored}


def column(columns: Any, name: str) -> Any:
    """Of a table or a mapping, under any of its spellings. None if it is not there."""
    return next((columns[one] for one in spellings(name) if one in columns), None)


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
    """Of those columns that `moments` and `slices` give."""
    length, weight = bunch.unit("x"), bunch.unit("w")
    per = "" if weight in ("", "1", "C", NORMALISED) else f" {weight}"
    by_pattern = {
        "count|survival|transmission|turn|monitor|alpha_.|dispersion_p.": "1",
        "sig_delta_uncorrelated": "1",
        "charge_C": NORMALISED if weight == NORMALISED else f"C{per}",
        "current": f"A{per}",
        "weight": weight,
        "s_ref|bunch_length|beta_.|dispersion_.": length,
        r"(betatron_)?emittance_\w+": f"{length} rad",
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
