"""BP5's fixed structs and type codes (DataType in common/ADIOSTypes.h), and FFS's type names."""

import struct

import numpy as np

# A block's format id, and its length without this header and without padding.
BLOCK_HEAD = struct.Struct("<12sQ4x")
# The words in the bit field, a pointer to it, and the size of the writer's data in this step.
VARIABLES_HEAD = struct.Struct("<3Q")

LONG_DOUBLE, STRING = 11, 14
DTYPES: dict[int, np.dtype] = {
    code: np.dtype(name)
    for code, name in {
        1: "i1", 2: "i2", 3: "i4", 4: "i8", 5: "u1", 6: "u2", 7: "u4", 8: "u8", 9: "f4", 10: "f8",
        11: "g", 12: "c8", 13: "c16", 15: "i1",
    }.items()
}  # fmt: skip
_KINDS = {
    "integer": "i", "unsigned integer": "u", "float": "f", "complex4": "c", "complex8": "c",
    "char": "i",
}  # fmt: skip


def is_long_double(type_name: str, size: int) -> bool:
    """Of a struct field. Ask this first, since `field_dtype` would give this machine's."""
    return type_name == "float" and size == 16


def field_dtype(type_name: str, size: int) -> np.dtype | None:
    """The dtype of a struct field, or None if it is not a number."""
    try:
        return np.dtype(f"{_KINDS[type_name]}{size}")
    except (KeyError, TypeError):
        return None
