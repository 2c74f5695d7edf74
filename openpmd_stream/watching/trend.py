"""How a column has changed over a whole run, for a sparkline."""

import math

_BARS = "▁▂▃▄▅▆▇█"
_KEPT_POINTS = 256


class Trend:
    """A whole run in fixed memory: when it is full, neighbouring points are averaged."""

    def __init__(self) -> None:
        self.first = self.last = math.nan
        self._points: list[float] = []
        self._gathering: list[float] = []
        self._per_point = 1

    def add(self, value: float) -> None:
        self.last = value
        self.first = value if math.isnan(self.first) else self.first
        self._gathering.append(value)
        if len(self._gathering) == self._per_point:
            self._points.append(_mean(self._gathering))
            self._gathering = []
        if len(self._points) == _KEPT_POINTS:
            self._points = [_mean(self._points[k : k + 2]) for k in range(0, _KEPT_POINTS, 2)]
            self._per_point *= 2

    def sparkline(self, width: int) -> str:
        points = self._points + ([_mean(self._gathering)] if self._gathering else [])
        bins = min(width, len(points))
        means = [
            _mean(points[k * len(points) // bins : (k + 1) * len(points) // bins])
            for k in range(bins)
        ]
        finite = [mean for mean in means if math.isfinite(mean)] or [0.0]
        low, span = min(finite), max(finite) - min(finite)
        span = span if span > 1e-12 * abs(low) else math.inf  # rounding noise is no trend
        return "".join(
            _BARS[round(7 * (m - low) / span)] if math.isfinite(m) else " " for m in means
        )

    def change(self) -> str:
        ratio = (self.last - self.first) / abs(self.first) if self.first else math.nan
        if not math.isfinite(ratio):
            return ""
        if abs(ratio) < 10:
            return f"{ratio:+.1%}"
        return f"{ratio + 1:.3g}x"


def _mean(values: list[float]) -> float:
    finite = [value for value in values if math.isfinite(value)]
    return sum(finite) / len(finite) if finite else math.nan
