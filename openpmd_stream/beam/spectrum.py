"""The main frequency of a turn-by-turn signal, as in Laskar's frequency analysis."""

import numpy as np

FEWEST_TURNS = 8
_PADDING = 8
_NEWTON_STEPS = 6


def signal(position: np.ndarray, momentum: np.ndarray | None) -> np.ndarray:
    """Centred and windowed, up to where the particle is lost; empty if too short or still.

    With the momentum it is complex and turns one way only, which tells a tune q from 1 - q.
    """
    finite = np.isfinite(position)
    first = int(finite.argmax())
    end = len(finite) if finite[first:].all() else first + int(finite[first:].argmin())
    if end - first < FEWEST_TURNS or not np.ptp(position[first:end]):
        return np.empty(0)
    window = np.sin(np.pi * (np.arange(end - first) + 0.5) / (end - first)) ** 2
    x = _centred(position[first:end], window)
    if momentum is None or not np.isfinite(momentum[first:end]).all():
        return np.asarray(x * window)
    p = _centred(momentum[first:end], window)
    # Shear and stretch the ellipse into a circle.
    xx = np.dot(window, x * x)
    across = p - x * np.dot(window, x * p) / xx
    pp = np.dot(window, across * across)
    if pp <= 1e-16 * np.dot(window, p * p):
        return np.asarray(x * window)
    return np.asarray((x - 1j * across * np.sqrt(xx / pp)) * window)


def _centred(values: np.ndarray, window: np.ndarray) -> np.ndarray:
    return np.asarray(values - np.average(values, weights=window))


def amplitudes(windowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tunes and their amplitudes: up to 1 for a complex signal, up to 0.5 for a real one."""
    size = _PADDING * len(windowed)
    transform = np.fft.fft if np.iscomplexobj(windowed) else np.fft.rfft
    spectrum = np.abs(transform(windowed, size))
    return np.arange(len(spectrum)) / size, spectrum


def main_tune(windowed: np.ndarray) -> float:
    if not len(windowed):
        return np.nan
    tunes, spectrum = amplitudes(windowed)
    tune = tunes[spectrum.argmax()]
    turns = np.arange(len(windowed)) - len(windowed) / 2
    for _ in range(_NEWTON_STEPS):  # to the maximum of the power, between the FFT's bins
        terms = windowed * np.exp(-2j * np.pi * tune * turns)
        value = terms.sum()
        slope = np.dot(terms, -1j * turns)
        curve = np.dot(terms, -(turns**2))
        bend = abs(slope) ** 2 + (value.conjugate() * curve).real
        if bend >= 0:
            break
        step = (value.conjugate() * slope).real / bend / (2 * np.pi)
        bin_width = tunes[1]
        tune -= np.clip(step, -bin_width, bin_width)
    return float(tune % 1)
