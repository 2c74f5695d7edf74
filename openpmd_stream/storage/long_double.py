"""Long doubles, which BP stores as its writer's machine has them, without saying which that was.

Nearly all come from x86, whose x87 format is 10 bytes of number and 6 of anything. Windows and
Apple's processors have a plain double instead, and Linux on ARM has IEEE's 16-byte format.
"""

import numpy as np

from ..errors import UnsupportedError
from .base import Array
from .memory import UnreadableArray

OURS = np.dtype(np.longdouble)
OURS_IS_X87 = OURS.itemsize == 16 and np.finfo(OURS).nmant == 63
# `top` is padding here, and holds the sign and the exponent in IEEE's formats.
X87 = np.dtype([("digits", "<u8"), ("exponent", "<u2"), ("padding", "<u4"), ("top", "<u2")])
_SIGN, _EXPONENT, _BIAS = 0x8000, 0x7FFF, 0x3FFF
_REMEDY = "Read it, or convert it to HDF5 with openpmd-pipe, on the kind of machine that wrote it."


def read_long_doubles(path: str, raw: bytes, item_bytes: int | None = None) -> np.ndarray:
    """An attribute's values, as closely as this machine holds them. Lists may not tell a size."""
    if item_bytes == 8 or len(raw) % X87.itemsize:
        return np.frombuffer(raw, np.float64)
    if OURS_IS_X87:
        return np.frombuffer(raw, OURS)
    stored = np.frombuffer(raw, X87)
    may_be_ours = item_bytes in (None, OURS.itemsize)
    # Bytes that fit both are most likely this machine's: as x87, their padding would fit by chance.
    if may_be_ours and (not _are_x87(stored) or _look_like_ieee(stored)):
        return np.frombuffer(raw, OURS)
    if _are_x87(stored):
        return _from_x87(path, stored)
    raise UnsupportedError(f"{path} has a long double whose format cannot be told. {_REMEDY}")


def unreadable_long_doubles(label: str) -> Array:
    """For an array where ours is not x87. Its type must be known before any value is read."""
    message = f"{label} holds long doubles, whose format may not be this machine's. {_REMEDY}"
    return UnreadableArray(UnsupportedError(message))


def _are_x87(stored: np.ndarray) -> bool:
    """In that format, every number but 0 has its first binary digit set."""
    has_exponent = (stored["exponent"] & _EXPONENT) != 0
    digits = stored["digits"]
    return bool(np.where(has_exponent, digits >= np.uint64(1 << 63), digits == 0).all())


def _look_like_ieee(stored: np.ndarray) -> bool:
    """Whether the padding also makes sense as numbers of an everyday size."""
    is_everyday = abs((stored["top"] & _EXPONENT).astype(int) - _BIAS) <= 1024
    is_zero = stored == np.zeros((), X87)
    return bool(is_everyday.any() and (is_everyday | is_zero).all())


def _from_x87(path: str, stored: np.ndarray) -> np.ndarray:
    digits, exponent = stored["digits"], (stored["exponent"] & _EXPONENT).astype(np.intc)
    with np.errstate(over="ignore", under="ignore"):
        values: np.ndarray = np.ldexp(digits.astype(OURS), exponent - _BIAS - 63)
    is_finite = exponent != _EXPONENT
    if (is_finite & (digits != 0) & (np.isinf(values) | (values == 0))).any():
        raise UnsupportedError(f"{path} has a long double beyond this machine's range. {_REMEDY}")
    values[~is_finite & (digits != np.uint64(1 << 63))] = np.nan
    values[stored["exponent"] >= _SIGN] *= -1
    values.flags.writeable = False
    return values
