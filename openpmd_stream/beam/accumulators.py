"""The moments of some particles: their sums, the optics that follow, and the row of a table.

The covariance is of the three positions, and then of their momenta. Sums and optics are of one
bunch, or of several along a first axis, and each bunch gets the same digits either way.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..codes.base import AXES
from ..codes.hipace import NORMALISED
from .bunch import SPEED_OF_LIGHT, SPINS, Bunch, Particles

# So many particles at once stay in the processor's cache.
_AT_ONCE = 8192
# For a product with more terms BLAS starts threads, which would compete with the other workers.
_MOST_TERMS = 1 << 18
_SAMPLED = 64
_ROUNDING = 1e-14

_SYMPLECTIC = np.block([[np.zeros((3, 3)), np.eye(3)], [-np.eye(3), np.zeros((3, 3))]])

Rows = np.ndarray | slice
# The columns that only a beam along x or y has, which shows once its particles have been seen.
ACROSS_Z = ("dispersion_z", "dispersion_pz", "betatron_emittance_z")
NO_AXIS = "the particles travel along no axis. Name one with axis= (--axis)"


class Sums(NamedTuple):
    """The scatter is the covariance times the weight."""

    weight: Any
    mean: np.ndarray
    scatter: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        return np.asarray(self.scatter / np.asarray(self.weight)[..., None, None])


class Accumulator:
    """Sums are always taken about a mean, so a large offset costs no precision."""

    def __init__(self, size: int) -> None:
        self.count, self.weight = 0, 0.0
        nothing = np.full(size, np.nan)
        self._sums = Sums(np.nan, nothing, np.full((size, size), np.nan), nothing, nothing)

    def add(self, columns: Sequence[np.ndarray], weights: np.ndarray) -> None:
        """`columns` has an array for each quantity."""
        self.count += len(weights)
        if not len(weights):
            return
        old, new = self._sums, Sums(*(one[0] for one in sums_of(columns, weights, [len(weights)])))
        if not new.weight:
            return
        if self.weight:
            total = old.weight + new.weight
            with np.errstate(invalid="ignore", divide="ignore"):
                shift = new.mean - old.mean
                between = np.outer(shift, shift) * (old.weight * new.weight / total)
                new = Sums(
                    total,
                    old.mean + shift * (new.weight / total),
                    old.scatter + (new.scatter + between),
                    np.minimum(old.low, new.low),
                    np.maximum(old.high, new.high),
                )
        self._sums, self.weight = new, float(new.weight)

    def result(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Mean, covariance, minimum and maximum; NaN if there was no weight."""
        sums = self._sums
        if self.count and not self.weight and not np.isnan(sums.weight):  # the weights cancel
            return Accumulator(len(sums.mean)).result()
        return sums.mean, sums.covariance, sums.low, sums.high


def _spans(counts: Sequence[int]) -> list[slice]:
    edges = [0, *itertools.accumulate(counts)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def sums_of(columns: Sequence[np.ndarray], weights: np.ndarray, counts: Sequence[int]) -> Sums:
    """Of bunches that lie end to end, with `counts` particles. None of them is empty."""
    spans, size = _spans(counts), len(columns)
    starts = np.array([rows.start for rows in spans])
    low, high = np.empty((2, len(counts), size))
    for k, column in enumerate(columns):
        low[:, k], high[:, k] = (one.reduceat(column, starts) for one in (np.minimum, np.maximum))
    weight = np.array([weights[rows].sum() for rows in spans])
    heaviest = starts + [weights[rows].argmax() for rows in spans]
    are_equal = np.minimum.reduceat(weights, starts) == weights[heaviest]
    with np.errstate(invalid="ignore", divide="ignore"):
        sampled = starts[:, None] + np.outer(counts, np.arange(_SAMPLED)) // _SAMPLED
        origins = _rough_means(columns, weights, np.column_stack([sampled, heaviest]))
        height = -(-(size + 1) // 4) * 4  # BLAS is quickest with rows in fours
        room = np.empty((2, height, min(max(counts), _AT_ONCE)))
        room[:, size:], room[0, size] = 0, 1
        products = np.zeros((len(counts), height, size))
        for rows, origin, is_equal, total in zip(
            spans, origins.tolist(), are_equal.tolist(), products, strict=True
        ):
            _add_products(total, columns, origin, None if is_equal else weights, rows, room)
        products *= np.where(are_equal, weights[heaviest], 1)[:, None, None]
        rest = products[:, size] / weight[:, None]
        scatter = products[:, :size] - rest[:, None] * rest[..., None] * weight[:, None, None]
        return Sums(weight, origins + rest, scatter, low, high)


def _rough_means(
    columns: Sequence[np.ndarray], weights: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """From samples that end with the heaviest particle. Exact if all values are the same."""
    sample = np.array([column[rows] for column in columns], np.float64)
    shares = np.abs(weights[rows])
    moved = ((sample - sample[..., -1:]) * shares).sum(axis=-1) / shares.sum(axis=-1)
    return np.asarray((sample[..., -1] + np.where(shares.any(axis=-1), moved, 0)).T)


def _add_products(
    total: np.ndarray,
    columns: Sequence[np.ndarray],
    origin: Sequence[float],
    weights: np.ndarray | None,
    rows: slice,
    room: np.ndarray,
) -> None:
    """The weighted sums of the products of the columns less `origin`, and then of each alone."""
    size, block = len(columns), 1 << (_MOST_TERMS // total.size).bit_length() - 1
    for first in range(rows.start, rows.stop, room.shape[2]):
        end = min(first + room.shape[2], rows.stop)
        values = left = room[0, :, : end - first]
        for k, column in enumerate(columns):
            np.subtract(column[first:end], origin[k], values[k], dtype=np.float64)
        if weights is not None:
            left = room[1, :, : end - first]
            left[size] = weights[first:end]
            np.multiply(values[:size], left[size], left[:size])
        for at in range(0, end - first, block):
            total += left[:, at : at + block] @ values[:size, at : at + block].T


def directions(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The axis along which a beam travels, or -1: its mean momentum is more than the others' rms.

    It is also more than half of its own spread, unlike that of particles which only oscillate.
    """
    momenta = np.nan_to_num(mean[..., 3:6])
    spreads = np.nan_to_num(np.diagonal(covariance, 0, -2, -1)[..., 3:6])
    axis = np.abs(momenta).argmax(axis=-1)
    is_own = np.arange(3) == axis[..., None]
    rivals = np.where(is_own, spreads / 4, momenta**2 + spreads)
    return np.where((momenta**2).max(axis=-1) > rivals.max(axis=-1), axis, -1)


def plane_of(covariance: np.ndarray, axis: int) -> np.ndarray:
    return covariance[..., axis:6:3, axis:6:3]


def area(plane: np.ndarray) -> Any:
    """0 for particles on a line, whatever rounding has left of the determinant."""
    product = plane[..., 0, 0] * plane[..., 1, 1]
    square = product - np.square(plane[..., 0, 1])
    return np.sqrt(np.where(square < _ROUNDING * np.abs(product), 0, square))


def _or_nan(values: Any) -> Any:
    """NaN in place of 0."""
    return np.where(values == 0, np.nan, values)[()]


def regression(
    covariance: np.ndarray, rows: Sequence[int], on: int
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes of some quantities against another, and their covariance without that part."""
    coupling, spread = covariance[..., rows, on], covariance[..., on, on, None]
    slopes = coupling / np.where(spread == 0, np.inf, spread)
    own = covariance[..., rows, :][..., rows]
    rest = own - slopes[..., None] * coupling[..., None, :]
    return slopes, np.where(np.abs(rest) < _ROUNDING * np.abs(own), 0, rest)


def twiss(
    covariance: np.ndarray,
    axes: str,
    along: int,
    reference: Any,
    normalising: Any,
    is_relative: bool,
) -> dict[str, Any]:
    """Momenta are divided by `reference` for angles, and by `normalising` for invariants."""
    row: dict[str, Any] = {}
    for k, axis in enumerate(axes):
        plane = plane_of(covariance, k)
        size = area(plane)
        row[f"emittance_{axis}"], row[f"emittance_{axis}n"] = size / reference, size / normalising
        if k != along:
            slope, betatron = regression(covariance, [k, k + 3], along + 3)
            row[f"betatron_emittance_{axis}"] = area(betatron) / reference
            if is_relative:  # pt falls as the energy rises
                slope, plane, size = -slope, betatron, area(betatron)
            else:  # without a spread there is no dispersion to see, but ImpactX then stores 0
                slope[covariance[..., along + 3, along + 3] == 0] = np.nan
            row[f"dispersion_{axis}"] = slope[..., 0] * reference
            row[f"dispersion_p{axis}"] = np.where(np.isnan(reference), np.nan, slope[..., 1])[()]
        size = _or_nan(size)
        row[f"beta_{axis}"] = plane[..., 0, 0] * reference / size
        row[f"alpha_{axis}"] = -plane[..., 0, 1] / size
    return row


def eigen_emittances(covariance: np.ndarray, normalising: Any) -> dict[str, Any]:
    """Normalised, and ascending as ImpactX has them."""
    is_finite = np.isfinite(covariance[..., :6, :6]).all(axis=(-2, -1))
    phase_space = np.where(is_finite[..., None, None], covariance[..., :6, :6], 0)
    # Positions and momenta may be 20 orders apart. This balances them, and is symplectic.
    sizes = np.sqrt(np.abs(np.diagonal(phase_space, 0, -2, -1)))
    has_area = sizes[..., :3] * sizes[..., 3:] > 0
    ratios = np.sqrt(np.where(has_area, sizes[..., 3:], 1) / np.where(has_area, sizes[..., :3], 1))
    scale = np.concatenate([ratios, 1 / ratios], axis=-1)
    balanced = phase_space * (scale[..., None] * scale[..., None, :])
    values = np.sort(np.abs(np.linalg.eigvals(balanced @ _SYMPLECTIC)))
    values[~is_finite] = np.nan
    return {f"emittance_{k + 1}": values[..., 2 * k] / normalising for k in range(3)}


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

    def _columns(self, piece: Particles) -> list[np.ndarray]:
        columns = [piece[name] for name in self._names]
        if self.has_times:
            columns += [*map(piece.velocity, "xyz"), piece.arrival_time()]
        return columns

    def add(self, piece: Particles, rows: Rows) -> None:
        weights = piece["w"][rows]
        self.sums.add([column[rows] for column in self._columns(piece)], weights)
        self._charge += _total(piece.charge(), rows, weights)
        self._mass += _total(piece.mass(), rows, weights)

    def of_each(self, joined: Particles, counts: Sequence[int]) -> list[np.ndarray]:
        """The charge, the mass and the `Sums` of bunches like this one that lie end to end."""
        weights = joined["w"]
        sums = sums_of(self._columns(joined), weights, counts)
        totals = [
            np.array([_total(values, rows, weights[rows]) for rows in _spans(counts)])
            if isinstance(values, np.ndarray)
            else values * sums.weight
            for values in (joined.charge(), joined.mass())
        ]
        return [*(0.0 + one for one in totals), *sums]

    def columns_of(
        self, counts: np.ndarray, summed: Sequence[np.ndarray], beta_gamma: Any, rest_energy: Any
    ) -> tuple[dict[str, Any], np.ndarray]:
        """The rows for what `of_each` gave, and which bunches have the notes and axis of this one.

        The rows of the others mean nothing. The last two arguments are of the reference particle.
        """
        charge, mass, sums = summed[0], summed[1], Sums(*summed[2:])
        along = self.divisors()[0]
        with np.errstate(divide="ignore", invalid="ignore"):
            result = sums.mean, sums.covariance, sums.low, sums.high
            row = {"count": counts, "charge_C": charge, "weight": sums.weight}
            row |= self._optics(result, along, mass, sums.weight, beta_gamma, rest_energy)
        is_alike = (np.isfinite(sums.mean) == np.isfinite(self.sums.result()[0])).all(axis=1)
        is_alike &= (sums.weight != 0) & (np.isnan(charge) == np.isnan(self._charge))
        if not (self._is_relative or self._axis):
            is_alike &= directions(*result[:2]) == (-1 if along is None else along)
        return row, is_alike & (bool(self.sums.weight) and not self.has_times)

    def divisors(self) -> tuple[int | None, float, float]:
        """The beam's direction, and the momenta that give geometric and normalised emittances."""
        mean, covariance, _, _ = self.sums.result()
        along = self._along(mean, covariance)
        beta_gamma = self._reader.reference("beta_gamma_ref")
        return along, *self._divisors(mean, along, self._mass, self.sums.weight, beta_gamma)

    def _along(self, mean: np.ndarray, covariance: np.ndarray) -> int | None:
        if self._is_relative:
            return 2
        along = "xyz".index(self._axis) if self._axis else int(directions(mean, covariance))
        return None if along < 0 else along

    def _divisors(
        self, mean: np.ndarray, along: int | None, mass: Any, weight: Any, beta_gamma: Any
    ) -> tuple[Any, Any]:
        if self._is_relative:
            return 1.0, 1 / _or_nan(beta_gamma)
        reference = np.nan if along is None else _or_nan(np.abs(mean[..., 3 + along]))
        return reference, _or_nan(mass / _or_nan(weight) * SPEED_OF_LIGHT)

    def _optics(
        self,
        result: Sequence[np.ndarray],
        along: int | None,
        mass: Any,
        weight: Any,
        beta_gamma: Any,
        rest_energy: Any,
    ) -> dict[str, Any]:
        mean, covariance, low, high = result
        reference, normalising = self._divisors(mean, along, mass, weight, beta_gamma)
        spreads = np.sqrt(np.maximum(np.diagonal(covariance, 0, -2, -1), 0))
        mean, spreads, low, high = mean.T, spreads.T, low.T, high.T
        axes, row = AXES[self._reader.convention], dict[str, Any]()
        for k, name in enumerate(self._bunch.coordinates):
            row |= {f"{name}_mean": mean[k], f"sig_{name}": spreads[k]}
            row |= {f"{name}_min": low[k], f"{name}_max": high[k]}
        planes = 2 if along is None else along
        row |= twiss(covariance, axes, planes, reference, normalising, self._is_relative)
        row |= eigen_emittances(covariance, normalising)
        stats = {name: (mean[k], spreads[k]) for k, name in enumerate(self._names)}
        if self._is_relative:
            stats |= energies_from_pt(beta_gamma, rest_energy, *stats["pt"])
        for name in "gamma", "kinetic_energy":
            row[f"{name}_mean"], row[f"sig_{name}"] = stats[name]
        for name in self._spins:  # ImpactX has only these spellings for them
            row[f"mean_{name}"], row[f"sigma_{name}"] = stats[name]
        if along is None:
            row["bunch_length"] = np.nan
        elif self._is_relative:
            row["bunch_length"] = length_from_t(beta_gamma, spreads[along])
        elif self._is_at_fixed_place(along):
            row["bunch_length"] = abs(mean[-4:][along]) * spreads[-1]
        else:
            row["bunch_length"] = spreads[along]
        return row

    def moments(self) -> Moments:
        result = mean, covariance, _, _ = self.sums.result()
        along, axes = self._along(mean, covariance), AXES[self._reader.convention]
        beta_gamma = self._reader.reference("beta_gamma_ref")
        row = {"count": self.sums.count, "charge_C": self._charge, "weight": self.sums.weight}
        with np.errstate(divide="ignore", invalid="ignore"):
            row |= self._optics(
                result, along, self._mass, self.sums.weight, beta_gamma, self._reader.rest_energy
            )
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
        if not self.has_times or along is None:
            return False
        _, _, low, high = self.sums.result()
        # Particles that were moved to one place are there only to within rounding.
        return bool(high[along] - low[along] <= 1e-9 * SPEED_OF_LIGHT * (high[-1] - low[-1]))

    def lengthwise(self) -> str | None:
        """The quantity that tells the bunch's head from its tail: "t", an axis, or "time"."""
        along = self.divisors()[0]
        if self._is_at_fixed_place(along):
            return "time"
        return None if along is None else AXES[self._reader.convention][along]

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
    kinetic = reference * reference / (np.hypot(1, reference) + 1) - reference * mean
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
