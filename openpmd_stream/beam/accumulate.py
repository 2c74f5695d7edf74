"""Weighted means and covariances, merged piece by piece (Chan, Golub and LeVeque's update)."""

import numpy as np


class Accumulator:
    """Sums are always taken about a mean, so a large offset costs no precision."""

    def __init__(self, size: int) -> None:
        self.count, self.weight = 0, 0.0
        self._mean, self._scatter = np.zeros(size), np.zeros((size, size))
        self._low, self._high = np.full(size, np.inf), np.full(size, -np.inf)

    def add(self, columns: np.ndarray, weights: np.ndarray) -> None:
        """`columns` has a row for each quantity, and is overwritten."""
        self.count += len(weights)
        weight = float(weights.sum())
        if not weight:
            return
        self._low = np.minimum(self._low, columns.min(axis=1))
        self._high = np.maximum(self._high, columns.max(axis=1))
        # einsum, since BLAS would start threads that compete with the other workers.
        first = columns[:, 0].copy()
        columns -= first[:, None]
        mean = np.einsum("ij,j->i", columns, weights) / weight
        columns -= mean[:, None]
        scatter = np.zeros_like(self._scatter)
        for k, column in enumerate(columns):
            scatter[k, k:] = scatter[k:, k] = np.einsum("ij,j->i", columns[k:], column * weights)
        shift = (first - self._mean) + mean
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
