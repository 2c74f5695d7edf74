"""The linear one-turn map, fitted to tracks, and its normal modes.

Tracks are arrays by coordinate, particle and turn, with NaN where a value is absent. The six
coordinates are position and momentum in the two planes across the beam, and in the one along it.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .spectrum import Plane

# A fit goes by a sample of so many particles, over the first so many turns.
SAMPLED_PARTICLES, SAMPLED_TURNS = 512, 1024
# Ids are numbered in their high bits. Multiplying by this spreads them evenly.
MIXER = np.uint64(0x9E3779B97F4A7C15)

_TIME, _ENERGY = 4, 5
_MOST_STEPS = 8192
# The innermost particles are tried first, since their motion is the most linear.
_CORES = (0.2, 0.5, 0.9, 1.0)
# The shares of the steps that are tried until the cavity's kick is fitted this well.
_AROUND_THE_MIDDLE, _LINEAR_KICK = (1.0, 0.3, 0.1, 0.03), 1e-5
# Fewer particles have too few amplitudes to tell a cubic term from a linear one.
_ENOUGH_PARTICLES = 12
# Relative to the coordinates' spread: rounding, and the most that a map may leave unexplained.
_EXACT, _WORST_RESIDUAL = 1e-10, 0.3
# A term is left out if less than this share of it is independent of the earlier ones.
_INDEPENDENT, _INDEPENDENT_NONLINEAR = 1e-6, 1e-3
# In standard errors. Those are too small, since the residuals of one track are correlated.
_SIGNIFICANT = 15
_MOST_GROWTH = 0.05


class OneTurnMap(NamedTuple):
    """Whatever the tracks do not determine is NaN."""

    matrix: np.ndarray
    # Where the map is linearised: the closed orbit.
    orbit: np.ndarray
    # How the four transverse coordinates of the closed orbit change with the sixth.
    dispersion: np.ndarray
    tunes: np.ndarray
    # A column for each mode. A particle is at Re(vectors @ a), where |a|² is twice the action.
    vectors: np.ndarray
    # The rms share of the transverse motion that the fit does not explain.
    residual: float
    # The same share of the energy's change in a turn. It is 0 if the energy stays.
    kick_residual: float = 0.0
    # With synchrotron motion: the map that takes the energy for a parameter.
    coasting: "OneTurnMap | None" = None

    @property
    def is_coupled(self) -> bool:
        """Whether the two transverse planes are."""
        return bool(np.nan_to_num(self.matrix[2:4, :2]).any())

    def amplitudes(self, tracks: np.ndarray) -> np.ndarray:
        """The complex amplitude of each mode, by particle and turn. It is 0 for one without."""
        modes = np.flatnonzero(np.isfinite(self.tunes))
        rows = _coordinates_of(modes)
        moved = tracks[rows] - self.orbit[rows, None, None]
        if 2 not in modes and np.isfinite(self.orbit[_ENERGY]):
            moved -= self.dispersion[rows, None, None] * (tracks[_ENERGY] - self.orbit[_ENERGY])
        vectors = self.vectors[rows][:, modes]
        basis = np.stack([vectors.real, vectors.imag], axis=2).reshape(len(rows), -1)
        scale = np.abs(basis).max(axis=1)
        # A product for each particle, since BLAS would start threads for one of them all.
        inverse = np.linalg.inv(basis / scale[:, None]) / scale
        normal = (inverse @ moved.swapaxes(0, 1)).swapaxes(0, 1)
        found = np.zeros((3, *tracks.shape[1:]), complex)
        found.real[modes], found.imag[modes] = normal[::2], -normal[1::2]
        return found

    def planes(self, tracks: np.ndarray) -> list[Plane]:
        """The motion in the two transverse modes. All turns must be there."""
        modes, energies = self.amplitudes(tracks), tracks[[_ENERGY, _ENERGY]]
        if self.coasting is not None:
            # Far out in the bucket, or outside it, the cavity's kick is not linear in the time.
            other = self.coasting.amplitudes(tracks)
            is_better = (self._misfit(other) < self._misfit(modes))[:, :, None]
            modes[:2] = np.where(is_better, other[:2], modes[:2])
            energies = np.where(is_better, energies, (self.vectors[_ENERGY, 2] * modes[2]).real)
        moved = (modes - modes.mean(axis=2, keepdims=True)).view(float)
        sizes = np.sqrt(np.einsum("ijk,ijk->ij", moved, moved))  # only their ratios count
        leak = np.clip(10 * self.residual, 1e-9, 1e-4)
        found = plain_planes(tracks)
        for k in np.flatnonzero(np.isfinite(self.tunes[:2])):
            # What an error of the fit lets through from a coupled mode is no motion of this one.
            is_coupled = np.nan_to_num(self.vectors[2 * k]) != 0
            modes[k, sizes[k] < leak * sizes[is_coupled].max(axis=0)] = 0
            found[k] = Plane(modes[k].real, -modes[k].imag, energies[k], is_mode=True)
        return found

    def _misfit(self, modes: np.ndarray) -> np.ndarray:
        turn = np.exp(2j * np.pi * np.nan_to_num(self.tunes[:2]))[:, None, None]
        return np.asarray((modes[:2, :, 1:] - turn * modes[:2, :, :-1]).var(axis=2))


def plain_planes(tracks: np.ndarray) -> list[Plane]:
    """The motion along the two axes across the beam, for where no map fits."""
    return [Plane(tracks[row], tracks[row + 1], tracks[_ENERGY]) for row in (0, 2)]


def sample_of(ids: np.ndarray, most: int = SAMPLED_PARTICLES) -> np.ndarray:
    """The places of those that a fit goes by. The order of the ids does not matter."""
    return np.argsort(ids.astype(np.uint64) * MIXER)[:most]


def fit_map(tracks: np.ndarray) -> OneTurnMap | None:
    """None unless the tracks determine a stable map, and follow it."""
    tracks = tracks[:, :, :SAMPLED_TURNS]
    is_finite = np.isfinite(tracks)
    is_stored = is_finite.any(axis=(1, 2))
    is_there = is_finite[is_stored].all(axis=0) & is_stored.any()
    is_step = is_there[:, 1:] & is_there[:, :-1]
    if not is_step.any():
        return None
    particles, turns = np.nonzero(is_step)
    if len(turns) > 4 * _MOST_STEPS:  # at random, since a stride could be in step with a tune
        some = np.random.default_rng(0).choice(len(turns), 4 * _MOST_STEPS, replace=False)
        particles, turns = particles[some], turns[some]
    before, after = tracks[:, particles, turns].T, tracks[:, particles, turns + 1].T
    moves = (before != after).any(axis=0) & is_stored
    across = _coordinates_of(np.flatnonzero(moves[:4].reshape(2, 2).all(axis=1)))
    if not across:
        return None
    has_spread = is_stored[_ENERGY] and np.ptp(before[:, _ENERGY]) > 0
    steps = before, after, particles
    coasting = _fit(*steps, across, [*across, _ENERGY]) if has_spread else None
    coasting = coasting or _fit(*steps, across, across)
    every = [*across, _TIME, _ENERGY]
    if not moves[_TIME:].all():
        return coasting
    # A long bunch reaches past where the cavity's kick is linear, or into the next bucket.
    delays = np.abs([before[:, _TIME], after[:, _TIME]] - np.median(before[:, _TIME])).max(axis=0)
    fits = []
    for share in _AROUND_THE_MIDDLE:
        near = delays <= np.quantile(delays, share)
        if fitted := _fit(before[near], after[near], particles[near], every, every):
            fits.append(fitted._replace(coasting=coasting))
            if fitted.kick_residual < _LINEAR_KICK:
                break
    if fits:
        return min(fits, key=lambda one: one.kick_residual)
    return coasting and coasting._replace(kick_residual=1.0)


def _coordinates_of(planes: np.ndarray | list[int]) -> list[int]:
    return [2 * int(plane) + row for plane in planes for row in (0, 1)]


def _fit(
    before: np.ndarray, after: np.ndarray, particles: np.ndarray, rows: list[int], given: list[int]
) -> OneTurnMap | None:
    """The coordinates `rows` after a turn, from those `given` before it. Those begin alike."""
    before, after, size = before[:, given], after[:, rows], len(rows)
    for core, count in _cores(before, particles):
        centre, scale = before[core].mean(axis=0), before[core].std(axis=0)
        if not (np.isfinite(scale) & (scale > 1e-13 * np.abs(centre))).all():
            continue
        # The optics are those of the reference energy, if the beam has it.
        if len(given) > size and abs(centre[-1]) < 3 * scale[-1]:
            centre[-1] = 0
        start, end = (before[core] - centre) / scale, (after[core] - centre[:size]) / scale[:size]
        fitted = _linearised(start, end, count >= _ENOUGH_PARTICLES)
        if fitted is None:
            continue
        matrix, orbit, residuals = fitted
        modes = _modes(matrix[:, :size], scale)
        # The energy hardly changes in a turn, so its residual is held against that change.
        kick_residual = 0.0
        if _TIME in rows:
            kick_residual = float(residuals[-1] / ((end - start)[:, -1].std() or np.nan))
        residual = float(residuals[np.array(rows) < _TIME].max())
        if modes is None or residual > _WORST_RESIDUAL or not kick_residual < _WORST_RESIDUAL:
            continue
        found = OneTurnMap(
            matrix=np.full((6, 6), np.nan),
            orbit=np.full(6, np.nan),
            dispersion=np.full(4, np.nan),
            tunes=np.full(3, np.nan),
            vectors=np.full((6, 3), np.nan, complex),
            residual=residual,
            kick_residual=kick_residual,
        )
        planes, across = [row // 2 for row in rows[::2]], [row for row in rows if row < _TIME]
        found.matrix[np.ix_(rows, given)] = matrix * scale[:size, None] / scale
        found.orbit[given] = centre + orbit * scale
        found.tunes[planes], found.vectors[np.ix_(rows, planes)] = modes
        if _ENERGY in given:
            found.dispersion[across] = (_dispersion(matrix) * scale[:-1] / scale[-1])[: len(across)]
        return found
    return None


def _cores(points: np.ndarray, particles: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """The steps of ever more particles, from the innermost on, and how many particles those are."""
    _, owners = np.unique(particles, return_inverse=True)
    distances = np.abs(points - np.median(points, axis=0))
    usual = np.quantile(distances, 0.75, axis=0)
    reach = np.zeros(owners.max() + 1)
    np.maximum.at(reach, owners, (distances / np.where(usual > 0, usual, np.inf)).max(axis=1))
    ranks = np.argsort(np.argsort(reach))
    counts = {min(len(reach), max(int(s * len(reach)), _ENOUGH_PARTICLES)) for s in _CORES}
    for count in sorted(counts):
        yield np.flatnonzero(ranks[owners] < count)[:_MOST_STEPS], count


def _terms(points: np.ndarray, degree: int) -> np.ndarray:
    """All products of up to so many coordinates, the lowest first."""
    found: dict[tuple[int, ...], np.ndarray] = {(): np.ones(len(points), points.dtype)}
    for order in range(1, degree + 1):
        for factors in itertools.combinations_with_replacement(range(points.shape[1]), order):
            found[factors] = found[factors[:-1]] * points[:, factors[-1]]
    return np.array(list(found.values())).T


def _independence(terms: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(np.diagonal(np.linalg.qr(terms, "r"))) / np.linalg.norm(terms, axis=0))


def _linearised(
    start: np.ndarray, end: np.ndarray, may_be_cubic: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The matrix at the fixed point, that point, and each coordinate's rms residual."""
    count, size, given = len(start), end.shape[1], start.shape[1]
    degree, terms = 1, _terms(start, 1)
    if count < 2 * (given + 1) or _independence(terms).min() < _INDEPENDENT:
        return None
    variances = np.linalg.inv(terms.T @ terms).diagonal()[1:]
    factors, kept = np.linalg.lstsq(terms, end, rcond=None)[0], np.arange(given + 1)
    residuals = (end - terms @ factors).std(axis=0)
    # Sextupoles, octupoles and chromaticity would otherwise shift the linear terms.
    if may_be_cubic and residuals.max() > _EXACT:
        terms = _terms(start, 3)
        if count > 4 * terms.shape[1] and terms.any(axis=0).all():
            more = np.union1d(kept, np.flatnonzero(_independence(terms) > _INDEPENDENT_NONLINEAR))
            better = np.linalg.lstsq(terms[:, more], end, rcond=None)[0]
            left = (end - terms[:, more] @ better).std(axis=0)
            if (left < 0.7 * residuals).any():
                degree, factors, kept, residuals = 3, better, more, left
                variances = (np.linalg.pinv(terms[:, more])[1 : given + 1] ** 2).sum(axis=1)
    orbit = np.zeros(given)
    for _ in range(6):  # Newton's method, with derivatives from a step along the imaginary axis
        images = _terms(orbit + 1e-30j * np.eye(given), degree)[:, kept] @ factors
        matrix = images.imag.T * 1e30
        miss = images[0].real - orbit[:size]
        orbit[:size] += np.linalg.lstsq(np.eye(size) - matrix[:, :size], miss, rcond=None)[0]
        if degree > 1 and np.abs(orbit).max() > 10:  # the polynomial says nothing that far out
            return _linearised(start, end, may_be_cubic=False)
    # Equal tunes mix at the least coupling, so that which is only noise has to go.
    is_real = np.abs(matrix) > _SIGNIFICANT * np.outer(residuals, np.sqrt(variances)) + 1e-13
    for one, other in itertools.combinations(range(0, given, 2), 2):
        there = slice(one, one + 2), slice(other, other + 2)
        if not (is_real[there].any() or is_real[there[::-1]].any()):
            matrix[there] = matrix[there[::-1]] = 0
    return matrix, orbit, residuals


def _modes(matrix: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The tune and the eigenvector of each plane's mode. None if one does not oscillate."""
    count = len(matrix) // 2
    is_linked = matrix.reshape(count, 2, count, 2).any(axis=(1, 3)) | np.eye(count, dtype=bool)
    is_linked = np.linalg.matrix_power(is_linked | is_linked.T, 2)
    tunes, vectors = np.empty(count), np.zeros((2 * count, count), complex)
    for planes in map(np.flatnonzero, np.unique(is_linked, axis=0)):
        rows = _coordinates_of(planes)
        values, columns = np.linalg.eig(matrix[np.ix_(rows, rows)])
        if (np.abs(values.imag) < 1e-7).any() or (np.abs(np.abs(values) - 1) > _MOST_GROWTH).any():
            return None
        # A mode is named after the plane that has most of its action.
        shares = (columns * np.linalg.inv(columns).T).real.reshape(len(planes), 2, -1).sum(axis=1)
        orders = map(list, itertools.permutations(np.flatnonzero(values.imag > 0)))
        for plane, mode in zip(
            planes, max(orders, key=lambda o: shares[:, o].trace()), strict=True
        ):
            value, vector = values[mode], np.zeros(2 * count, complex)
            vector[rows] = columns[:, mode] * scale[rows]
            areas = (vector[::2].conjugate() * vector[1::2]).imag
            if areas[plane] < 0:  # this tells q from 1 - q
                value, vector = value.conjugate(), vector.conjugate()
            vector *= np.exp(-1j * np.angle(vector[2 * plane])) / np.sqrt(abs(areas.sum()))
            tunes[plane], vectors[:, plane] = np.angle(value) / (2 * np.pi) % 1, vector
    return tunes, vectors


def _dispersion(matrix: np.ndarray) -> np.ndarray:
    """The closed orbit for a unit of energy. With a cavity, at the time at which it gives none."""
    change = matrix - np.eye(*matrix.shape)
    if len(matrix) == matrix.shape[1]:
        change = np.delete(change, -2, axis=0)  # the time may slip
    return np.asarray(np.linalg.lstsq(change[:, :-1], -change[:, -1], rcond=None)[0])
