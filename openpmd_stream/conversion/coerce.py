"""Bring a draft within what its writer can store, and note each thing that this changes."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..standard.bookkeeping import SNAPSHOT
from ..standard.repairs import is_utf8
from ..storage import long_double
from ..storage.base import Array, Chunk, Value, encode, fill_value, within
from ..storage.boxes import Box
from ..storage.bp4.entries import LONGEST_TEXT
from .draft import Draft, with_parents

# float16 and bool: openpmd-api drops an iteration over such lists, and BP has neither type.
_WIDER: dict[str, np.dtype] = {"e": np.dtype("f4"), "?": np.dtype("u1")}
_LIST_OF_ONE = "is a list of one, which BP4 stores as a scalar"
# Readers know these to be lists, so it makes no difference that BP4 does not.
_ALWAYS_LISTS = ("shape", "position", "gridSpacing", "gridGlobalOffset", "gridUnitSI")


class Recast(Array):
    """The values in another type, or a single value as a list of one."""

    def __init__(self, array: Array, dtype: np.dtype) -> None:
        self._array, self.dtype, self.shape = array, dtype, array.shape or (1,)
        self.compressed = array.compressed

    def read(self, picks: Sequence[range]) -> np.ndarray:
        values = self._array.read(picks if self._array.shape else [])
        return np.atleast_1d(values).astype(self.dtype)

    def blocks(self) -> list[Box]:
        return self._array.blocks() if self._array.shape else super().blocks()

    def written_cells(self) -> int | None:
        return self._array.written_cells() if self._array.shape else 1

    def parts(self, picks: Sequence[range]) -> Iterator[Chunk]:
        if not self._array.shape:
            return super().parts(picks)
        return map(self._recast_part, self._array.parts(picks))

    def _recast_part(self, part: Chunk) -> Chunk:
        def read(picks: Sequence[range]) -> np.ndarray:
            return part.read(picks).astype(self.dtype)

        return Chunk(part.key, part.box, read, part.is_packed)


def coerce(draft: Draft, kind: str) -> None:
    """`kind` is the format: "bp5", "bp4" or "hdf5"."""
    for path, array in list(draft.arrays.items()):
        _coerce_array(draft, path, array, kind)
    _coerce_groups(draft, kind)
    for path in draft.attrs:
        coerce_attributes(draft, path, kind)


def coerce_attributes(draft: Draft, path: str, kind: str) -> None:
    """Those of one node."""
    attrs = draft.attrs[path]
    names = "".join(attrs)
    has_plain_names = "/" not in names and (names + path).isascii()
    for name, value in list(attrs.items()):
        if has_plain_names and _fits_every_format(value) and name != SNAPSHOT:
            continue
        coerced, change = _coerce_attribute(value, kind)
        if kind != "hdf5" and ("/" in name or not is_utf8(name + path)):
            coerced, change = None, "has a name that BP cannot hold"
        elif kind != "hdf5" and (path, name) == ("/data", SNAPSHOT):
            coerced, change = None, "has a name that openpmd-api reserves in BP"
        elif name in _ALWAYS_LISTS and change == _LIST_OF_ONE:
            change = None
        label = f"attribute {name} of {draft.short(path) or 'the series'}"
        if coerced is None:
            del attrs[name]
            draft.dropped.append(f"{label} {change}, and is left out.")
            continue
        attrs[name] = coerced
        if change:
            draft.changed.append(f"{label} {change}.")


def coerce_to_variable_based(draft: Draft) -> None:
    """There, an iteration lies at /data itself."""
    for path in {*draft.attrs, *draft.arrays}:
        if within(path, "/data") and not within(path, draft.group):
            attrs, array = draft.attrs.pop(path, None), draft.arrays.pop(path, None)
            if attrs or array is not None:
                draft.dropped.append(
                    f"what {path} holds beside the iterations is left out: a variable-based "
                    "series has its iterations in that place. Copy to .h5, or to a name with %T."
                )
    reserved = [(draft.group, SNAPSHOT)]
    for path in draft.arrays:  # readers would take these for what is left of a constant
        if "value" in draft.attrs.get(path, {}):
            reserved += [(path, "value"), (path, "shape")]
    for path, name in reserved:
        if draft.attrs.get(path, {}).pop(name, None) is not None:
            draft.dropped.append(
                f"attribute {name} of {draft.short(path)} has a name that a variable-based series "
                "reserves, and is left out."
            )


def _fits_every_format(value: Value) -> bool:
    """A quick test that passes nearly all of a simulation's attributes."""
    if type(value) is np.ndarray:
        return value.dtype.char == "d" and value.ndim == 1 and len(value) > 1
    return type(value) in (np.float64, np.float32)


def _coerce_groups(draft: Draft, kind: str) -> None:
    named = (draft.attrs[""].get(f"{contents}Path") for contents in ("meshes", "particles"))
    folders = {f"{draft.group}/{folder.rstrip('/')}" for folder in named if folder}
    if kind == "hdf5":
        for folder in folders:  # the standard wants the group if the root names it
            draft.attrs.setdefault(folder, {})
        return
    empty = [path for path, attrs in draft.attrs.items() if not attrs and path not in draft.arrays]
    if set(empty) - folders:
        parents = with_parents(path.rpartition("/")[0] for path in [*draft.attrs, *draft.arrays])
        for path in sorted(set(empty) - folders - parents):
            draft.changed.append(f"{draft.short(path)} is an empty group, which BP cannot hold.")


def _coerce_attribute(value: Value, kind: str) -> tuple[Value, str | None]:
    if isinstance(value, str | list):
        texts = [value] if isinstance(value, str) else value
        if not texts:
            return None, "is an empty list, which openpmd-api cannot read"
        if any("\0" in text for text in texts):
            cleaned = [text.replace("\0", "\\0") for text in texts]
            return cleaned if texts is value else cleaned[0], "has its NUL bytes written as \\0"
        if kind == "bp4" and any(len(encode(text)) > LONGEST_TEXT for text in texts):
            return None, "is longer than a BP4 string may be"
        return value, None
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
        return None, "is a reference or ragged list"
    if not value.size:
        return None, "is an empty list, which openpmd-api cannot read"
    if value.dtype.kind == "U":
        return value.ravel().tolist(), f"is flattened from the shape {value.shape}"
    if not _is_number(value.dtype, kind):
        if kind == "hdf5":
            return value, f"keeps the type {value.dtype}, over which openpmd-api refuses the file"
        return None, f"has the type {value.dtype}"
    changes = []
    if value.dtype.char == "e" or (value.dtype.kind == "b" and value.ndim):
        changes.append(f"is stored as {_WIDER[value.dtype.char]}, not {value.dtype}")
        value = value.astype(_WIDER[value.dtype.char])
    if kind != "hdf5" and _is_foreign_to_bp(value.dtype):
        if long_double.OURS.itemsize > 8:
            changes.append("is stored as a double, since BP cannot name this machine's long double")
        value = value.astype(np.float64)
    if value.ndim > 1:
        changes.append(f"is flattened from the shape {value.shape}")
        value = value.ravel()
    if kind == "bp4" and value.shape == (1,):
        changes.append(_LIST_OF_ONE)
        value = value[0]
    return value, " and ".join(changes) or None


def _is_foreign_to_bp(dtype: np.dtype) -> bool:
    """Most readers would take such a long double for x86's, and we could not read it back."""
    return dtype.char == "g" and not long_double.OURS_IS_X87


def _is_number(dtype: np.dtype, kind: str) -> bool:
    return dtype.kind in "biufc" and (kind == "hdf5" or dtype.itemsize <= 16)


def _coerce_array(draft: Draft, path: str, array: Array, kind: str) -> None:
    name, dtype = draft.short(path), array.dtype
    cause = array.fault
    if kind != "hdf5" and not is_utf8(path):
        cause = "BP cannot hold its name."
    elif not (
        _is_number(dtype, kind) or (kind == "hdf5" and dtype.kind in "SV" and not dtype.hasobject)
    ):
        cause = cause or f"it has the type {dtype}."
    if cause:
        draft.dropped.append(f"{name} is left out: {cause}")
        del draft.arrays[path]
        draft.attrs.pop(path, None)
        return
    if kind == "hdf5":
        if array.has_holes():
            fill = fill_value(dtype)
            draft.changed.append(f"{name} has unwritten cells, which HDF5 stores as {fill}.")
        return
    is_enum, is_foreign = bool(dtype.metadata), _is_foreign_to_bp(dtype)
    if is_enum or is_foreign or dtype.char in _WIDER or not array.shape:
        plain = _WIDER.get(dtype.char, np.dtype(np.float64 if is_foreign else dtype.char))
        array = draft.arrays[path] = Recast(array, plain)
        draft.changed.append(f"{name} is stored as {array.dtype} of the shape {array.shape}.")
    if not array.blocks():  # BP has no variable without blocks
        if all(array.shape):
            fill = fill_value(array.dtype)
            draft.changed.append(f"{name} was never written, and is stored as the constant {fill}.")
        shape = np.array(array.shape, np.uint64)
        value = fill_value(array.dtype) if all(array.shape) else array.dtype.type(0)
        draft.attrs[path] = draft.attrs.get(path, {}) | {"value": value, "shape": shape}
        del draft.arrays[path]
