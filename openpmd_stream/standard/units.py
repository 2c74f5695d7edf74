"""Units from openPMD's `unitDimension`."""

from typing import Any

_BASE_UNITS = ("m", "kg", "s", "A", "K", "mol", "cd")
_NAMED_UNITS: dict[tuple[float, ...], str] = {
    (0, 0, 1, 1, 0, 0, 0): "C",
    (1, 1, -3, -1, 0, 0, 0): "V/m",
    (0, 1, -2, -1, 0, 0, 0): "T",
    (-3, 0, 1, 1, 0, 0, 0): "C/m^3",
    (-2, 0, 0, 1, 0, 0, 0): "A/m^2",
    (2, 1, -3, -1, 0, 0, 0): "V",
    (2, 1, -2, 0, 0, 0, 0): "J",
    (1, 1, -1, 0, 0, 0, 0): "kg m/s",
}


def units(dimension: Any) -> str:
    """The SI unit for a `unitDimension`; "1" if there is none."""
    powers = tuple(float(power) for power in dimension)
    if powers in _NAMED_UNITS:
        return _NAMED_UNITS[powers]
    pairs = zip(_BASE_UNITS, powers, strict=True)
    return " ".join(name if p == 1 else f"{name}^{p:g}" for name, p in pairs if p) or "1"
