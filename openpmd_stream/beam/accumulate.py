"""Weighted means and covariances, merged piece by piece (Chan, Golub and LeVeque's update)."""

from collections.abc import Sequence

import numpy as np

# A product of this width stays in the processor's cache, and BLAS starts no threads for it that
# would compete with the other workers.
_BLOCK = 512
_BLOCKS_AT_ONCE = 16
_SAMPLED = 64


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
