"""The main frequency of turn-by-turn signals, as in Laskar's frequency analysis.

Arrays have a row for each particle, and a column for each turn.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

FEWEST_TURNS = 8
_NEWTON_STEPS = 2
# So many values at once stay in the processor's cache.
_VALUES_AT_ONCE = 1 << 16
_STRIDE = 32
_POWERS = np.vander(np.arange(_STRIDE, dtype=complex), 3, increasing=True).T.copy()
# A line is clear if it stands this far above the spectrum's median, which noise does not, or if
# it has this share of the power, for the sake of short signals.
_ABOVE_NOISE, _MOST_OF_THE_POWER = 4.5, 0.8
# In bins of the spectrum. Anything slower cannot be told from a drift.
_SLOWEST = 1.5
# A tune within this of a whole number is slow, and a line with this share of the power is pure.
_SLOW_TUNE, _PURE = 0.1, 0.93
# The energy's part is taken out where it has this share of the power.
_DISPERSIVE_SHARE = 0.05
# The power of a line's change in one turn, relative to its own, at a tune of 1/6.
_SLOW_STEP = 1.0


class Plane(NamedTuple):
    """`energy` is pt or pz. The values are NaN where a particle is absent."""

    position: np.ndarray
    momentum: np.ndarray | None = None
    energy: np.ndarray | None = None
    # Whether these are the coordinates of one normal mode.
    is_mode: bool = False

    def part(self, rows: np.ndarray | slice, turns: slice) -> "Plane":
        momentum, energy = (
            o if o is None else o[rows, turns] for o in (self.momentum, self.energy)
        )
        return Plane(self.position[rows, turns], momentum, energy, self.is_mode)


def spans(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each row's first stretch of values begins, and where it ends."""
    is_there = np.isfinite(position)
    first = is_there.argmax(axis=1)
    is_gap = ~is_there & (np.arange(position.shape[1]) >= first[:, None])
    return first, np.where(is_gap.any(axis=1), is_gap.argmax(axis=1), position.shape[1])


def groups(first: np.ndarray, end: np.ndarray) -> Iterator[tuple[np.ndarray, slice]]:
    """Some rows that share a span with enough turns, and that span."""
    order = np.lexsort((first, end))
    changes = np.flatnonzero(np.diff(first[order]) | np.diff(end[order])) + 1
    for rows in np.split(order, changes) if len(order) else ():
        turns = slice(int(first[rows[0]]), int(end[rows[0]]))
        length = turns.stop - turns.start
        if length >= FEWEST_TURNS:
            step = max(1, _VALUES_AT_ONCE // length)
            yield from ((rows[at : at + step], turns) for at in range(0, len(rows), step))


def tunes_of(plane: Plane) -> np.ndarray:
    """Up to where each particle is lost. NaN without a clear line, or with too few turns."""
    found = np.full(len(plane.position), np.nan)
    for rows, turns in groups(*spans(plane.position)):
        found[rows] = clear_lines(signals(plane.part(rows, turns)))
    return found


@functools.lru_cache(8)
def _window(turns: int) -> np.ndarray:
    """Hann's, with a sum of 1. It is shared, and must not be changed."""
    return np.asarray(np.sin(np.pi * (np.arange(turns) + 0.5) / turns) ** 2 * (2 / turns))


def signals(plane: Plane) -> np.ndarray:
    """Complex, centred and windowed, and zero where nothing moves. All turns must be there.

    With the momentum it turns one way only, which tells a tune q from 1 - q.
    """
    window = _window(plane.position.shape[1])

    def product(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("ij,ij,j->i", one, other, window))

    def centred(values: np.ndarray | None) -> np.ndarray:
        if values is None:
            return np.zeros(plane.position.shape)
        moved = values - values[:, :1]  # so that what is still becomes exactly 0
        moved -= np.einsum("ij,j->i", moved, window)[:, None]
        moved[~np.isfinite(moved[:, 0])] = 0
        return np.asarray(moved)

    def without(values: np.ndarray, part: np.ndarray) -> np.ndarray:
        return np.asarray(
            values - part * _ratio(product(values, part), product(part, part))[:, None]
        )

    def roundness(x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return np.asarray(1 - _ratio(product(x, p) ** 2, product(x, x) * product(p, p), 1))

    def circle(x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Shear and stretch the ellipse into a circle of radius 1."""
        weighted = x * window
        xx, xp = _dot(weighted, x), _dot(weighted, p)
        slope = _ratio(xp, xx)
        across = p - x * slope[:, None]
        weighted_across = across * window
        pp = _dot(weighted_across, across)
        is_round = (pp > 1e-16 * (pp + slope * xp)) & (xx > 0)
        # The factors are worked out for each row, and applied to its turns only once.
        to_x, to_p = np.sqrt(_ratio(1, xx)), np.sqrt(_ratio(is_round, pp))
        of_x, of_p, size = np.zeros(len(x)), np.ones(len(x)), np.ones(len(x))
        if plane.is_mode:
            of_x, of_p = _conjugate_to(x, across, np.array([to_x, to_p]))
            size = np.sqrt(_ratio(1.0 + is_round, (xx > 0) * (1 + of_x**2) + is_round * of_p**2))
        found = np.empty(x.shape, complex)
        np.multiply(weighted, (to_x * size)[:, None], found.real)
        weighted *= (-of_x * to_x * size)[:, None]
        weighted_across *= (of_p * to_p * size)[:, None]
        np.subtract(weighted, weighted_across, found.imag)
        return found

    def peak(x: np.ndarray, p: np.ndarray) -> np.ndarray:
        windowed = circle(x, p)
        return np.asarray(np.abs(_sums(_folded(windowed), np.nan_to_num(lines(windowed)))[0]))

    x, p, energy = centred(plane.position), centred(plane.momentum), plane.energy
    if energy is not None and (energy.max(axis=1) > energy.min(axis=1)).any():
        energy = centred(energy)
        square = without(centred(energy**2), energy)
        x_left, p_left = (without(without(values, energy), square) for values in (x, p))
        left = _ratio(product(x_left, x_left), product(x, x), otherwise=1)
        p_share = _ratio(product(p_left, p_left), product(p, p), otherwise=1)
        # If the energy only echoes the betatron motion, taking it out would flatten the ellipse.
        is_left = np.minimum(left, p_share) > 1e-16  # rounding errors have no shape
        is_echo = roundness(x_left, p_left) * is_left < 0.01 * roundness(x, p) - 1e-9
        is_dispersive = (np.minimum(left, p_share) < 1 - _DISPERSIVE_SHARE) & ~is_echo
        # A line of the energy that merely lies near the tune would be put in, and not taken out.
        # So its part must be slow and most of the motion, or leave a purer line behind.
        part = x - x_left
        step = np.diff(part, prepend=part[:, :1])
        is_slow = product(step, step) < _SLOW_STEP * product(part, part)
        doubted = np.flatnonzero(is_dispersive & ~(is_slow & (left < 0.6)) & (left > 1e-16))
        if len(doubted):
            cleaned, as_it_is = peak(x_left[doubted], p_left[doubted]), peak(x[doubted], p[doubted])
            is_dispersive[doubted] = cleaned > as_it_is
        x[is_dispersive], p[is_dispersive] = x_left[is_dispersive], p_left[is_dispersive]
        x[is_dispersive & (left < 1e-16)] = 0  # all of its motion was dispersive
    return circle(x, p)


def part_of_signals(windowed: np.ndarray, turns: slice) -> np.ndarray:
    """Some turns of what `signals` gave, centred and windowed on their own."""
    whole = _window(windowed.shape[1])[turns]
    window = _window(len(whole))
    part = windowed[:, turns] * (window / whole)
    part -= part.sum(axis=1)[:, None] * window
    return np.asarray(part)


def _dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of each row."""
    return np.asarray(np.einsum("ij,ij->i", one, other))


def _conjugate_to(
    x: np.ndarray, p: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The momentum with which each row's own one-turn map is a rotation, if it has such a map.

    It is given as its shares of the centred `x` and `p`, each times its `scales`. Near a
    half-integer a few turns cover little of the ellipse, so its moments miss its shape.
    """
    window = _window(x.shape[1] - 1)
    ends = x[:, :-1], p[:, :-1], x[:, 1:], p[:, 1:]
    means = [np.einsum("ij,j->i", values, window) for values in ends]
    weighted = ends[0] * window, ends[1] * window
    xx, xp, x_x, x_p, pp, p_x, p_p = (
        (_dot(weighted[j], ends[k]) - means[j] * means[k]) * scales[j] * scales[k % 2]
        for j in (0, 1)
        for k in range(j, 4)
    )
    # The map's terms, each times the same positive determinant.
    shear = (x_x * pp - p_x * xp - p_p * xx + x_p * xp) / 2
    drift, kick = p_x * xx - x_x * xp, x_p * pp - p_p * xp
    square = -drift * kick - shear**2
    is_stable = square > 1e-16
    sine = np.copysign(np.sqrt(np.where(is_stable, square, 1)), drift)
    return np.where(is_stable, shear / sine, 0), np.where(is_stable, drift / sine, 1)


def _ratio(above: np.ndarray | float, below: np.ndarray, otherwise: float = 0) -> np.ndarray:
    is_defined = below > 0
    return np.where(is_defined, above / np.where(is_defined, below, 1), otherwise)


def transform_of(windowed: np.ndarray, padding: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Tunes from 0 to 1, and each row's complex amplitudes there, in single precision."""
    rows, turns = windowed.shape
    # NumPy transforms several rows at once, but only if it need not pad them itself.
    padded = np.zeros((rows, padding * turns), np.complex64)
    padded[:, :turns] = windowed
    return np.arange(padding * turns) / (padding * turns), np.fft.fft(padded)


def lines(windowed: np.ndarray) -> np.ndarray:
    """The strongest line of each row, clear or not. Up to 0.5 if the row is real."""
    tunes, transform = transform_of(windowed)
    return _strongest(windowed, tunes, np.abs(transform))


def clear_lines(windowed: np.ndarray) -> np.ndarray:
    """The same, or NaN for noise and for a drift."""
    tunes, transform = transform_of(windowed)
    spectrum = np.abs(transform)
    found, turns = _strongest(windowed, tunes, spectrum), windowed.shape[1]
    peaks = spectrum.max(axis=1)
    some = np.sort(spectrum[:, :: -(-turns // 128)])  # which is quicker than `median`
    median = (some[:, (some.shape[1] - 1) // 2] + some[:, some.shape[1] // 2]) / 2
    is_above_noise = peaks > _ABOVE_NOISE * median
    # A real row of power 1 has two lines of a half each, and a complex one has the power 2.
    power = np.where(windowed.imag.any(axis=1), 2, 0.5)
    has_line = is_above_noise | (peaks**2 > _MOST_OF_THE_POWER * power)
    # A drift's spectrum falls all the way from 0, and a line's rises towards it.
    speed = np.nan_to_num(np.minimum(found, 1 - found))
    at = np.rint(np.outer(speed, [1, 0.35, 0.5, 0.65]) * len(tunes)).astype(int)
    # The transform of the real part, which is the position, follows from those at q and at -q.
    ahead, behind = (np.take_along_axis(transform, bins, axis=1) for bins in (at, -at))
    at_line, *below = np.abs(ahead + behind.conjugate()).T
    # Near a half-integer the position beats, and may rest for all of a short run.
    rises = (at_line > 1.3 * np.median(below, axis=0)) | ((0.5 - speed) * turns < 0.5)
    oscillates = (speed * turns >= _SLOWEST) & rises
    # A random walk has slow bumps too. A slow line is nearly pure, or far above the slower.
    is_pure = peaks**2 > _PURE * power
    is_no_walk = (speed > _SLOW_TUNE) | is_pure | (at_line > 5 * np.max(below, axis=0))
    return np.where(has_line & oscillates & is_no_walk, found, np.nan)


def _strongest(windowed: np.ndarray, tunes: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
    # A drift must not hide a weaker line.
    slowest = int(np.ceil(_SLOWEST * len(tunes) / windowed.shape[1]))
    at = slowest + spectrum[:, slowest : 1 - slowest].argmax(axis=1)
    # Near its top, the logarithm of a line is nearly a parabola.
    around = np.take_along_axis(spectrum, (at[:, None] + [-1, 0, 1]) % len(tunes), axis=1)
    before, top, after = np.log(np.maximum(around, 1e-30), dtype=float).T
    shift = _ratio(after - before, 4 * top - 2 * (before + after))
    found = tunes[at] + tunes[1] * np.clip(shift, -1, 1)
    folded = _folded(windowed)
    for _ in range(_NEWTON_STEPS):  # to the maximum of the power, between the FFT's bins
        value, first, second = _sums(folded, found)
        rise = (value.conjugate() * first).imag
        bend = (value.conjugate() * second).real - np.abs(first) ** 2
        bend += 2 * _ratio(rise**2, np.abs(value) ** 2)
        found = found + np.clip(_ratio(rise, bend) / (2 * np.pi), -tunes[1], tunes[1])
    found = np.where(windowed.imag.any(axis=1), found, np.minimum(found, 1 - found))
    return np.where(windowed.real.any(axis=1), found % 1, np.nan)


def _folded(windowed: np.ndarray) -> np.ndarray:
    """Each row as runs of `_STRIDE` turns, so that a transform needs few exponentials."""
    rows, turns = windowed.shape
    padded = np.zeros((rows, -(-turns // _STRIDE) * _STRIDE), complex)
    padded[:, :turns] = windowed
    return padded.reshape(rows, -1, _STRIDE)


def _sums(folded: np.ndarray, tunes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of signal(n) exp(-2 pi i q n), of that times n, and of that times n squared."""
    starts = _STRIDE * (np.arange(folded.shape[1]) - folded.shape[1] / 2)
    phase = -2j * np.pi * tunes
    powers = _progression(1, np.exp(phase), _STRIDE)[:, None] * _POWERS
    at_starts = _progression(np.exp(phase * starts[0]), np.exp(phase * _STRIDE), len(starts))
    plain, once, twice = (powers @ folded.swapaxes(1, 2)).swapaxes(0, 1) * at_starts
    first = starts * plain + once
    return plain.sum(axis=1), first.sum(axis=1), (starts * (first + once) + twice).sum(axis=1)


def _progression(first: np.ndarray | float, ratios: np.ndarray, length: int) -> np.ndarray:
    """A geometric one for each row. Products are several times quicker than exponentials."""
    terms = np.empty((len(ratios), length), complex)
    terms[:, 0], terms[:, 1:] = first, ratios[:, None]
    return np.asarray(terms.cumprod(axis=1))
