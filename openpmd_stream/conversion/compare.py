"""Read a file of the copy back, and compare every byte and attribute with its draft."""

from collections.abc import Iterator

import numpy as np

from ..errors import DamagedError, UnsupportedError
from ..model.bookkeeping import BOOLEANS, SNAPSHOT, is_bookkeeping, with_booleans
from ..storage.base import Array, Tree, Value
from ..storage.boxes import Box, split
from ..storage.detect import open_store, release, require_finished
from .draft import Draft, has_holes, pieces, written_cells
from .options import Target

_MOST_DIFFERENCES = 5
_COMPARED_AS_BYTES = 64 << 10
_COMPARED_AT_ONCE = 1 << 20  # small enough for both sides to stay in the processor's cache


def differences(draft: Draft, path: str, target: Target, ignored: set[str]) -> list[str]:
    """The first few. `ignored` names root attributes. Damage to the source raises."""
    try:
        copy = _stored_tree(path)
        found: list[str] = []
        for difference in _compare(draft, copy, target, ignored):
            found.append(difference)
            if len(found) == _MOST_DIFFERENCES:
                break
        return found
    except (DamagedError, UnsupportedError) as error:
        if path not in str(error):
            raise
        return [f"the copy is unreadable: {error}"]
    finally:
        release(path)


def _stored_tree(path: str) -> Tree:
    store = require_finished(path) or open_store(path)
    if len(store) != 1 or store.step(0).fault:
        raise DamagedError(f"{path} has {len(store)} steps or a broken index, not one whole step.")
    if fault := next(store.faults(), store.repair):
        raise DamagedError(fault)
    return store.step(0).read([""])


def _compare(draft: Draft, copy: Tree, target: Target, ignored: set[str]) -> Iterator[str]:
    for node in {**draft.attrs, **copy.attrs}:
        if is_bookkeeping(node):
            continue
        wanted = draft.attrs.get(node, {})
        stored = dict(
            with_booleans(copy.attrs.get(node, {}), copy.attrs.get(BOOLEANS + node)).items()
        )
        for name in {**wanted, **stored}:
            if name in wanted and name in stored and same_value(wanted[name], stored[name]):
                continue
            if (not node and name in ignored) or (node, name) == ("/data", SNAPSHOT):
                continue
            if name not in wanted and (node, name) in draft.added:
                continue
            label = f"attribute {name} of {draft.short(node) or 'the series'}"
            if name not in stored or name not in wanted:
                yield f"{label} is only in the {'source' if name in wanted else 'copy'}"
            else:
                yield f"{label} is {stored[name]!r:.80} and should be {wanted[name]!r:.80}"
    for node in {**draft.arrays, **copy.arrays}:
        if node not in copy.arrays or node not in draft.arrays:
            side = "source" if node in draft.arrays else "copy"
            yield f"{draft.short(node)} is only in the {side}"
        elif difference := _compare_arrays(draft.arrays[node], copy.arrays[node], target):
            yield f"{draft.short(node)} {difference}"


def same_value(wanted: Value, stored: Value) -> bool:
    if type(wanted) is type(stored) is np.float64 and wanted == stored and wanted:
        return True
    if isinstance(wanted, str | list) or isinstance(stored, str | list):
        return type(wanted) is type(stored) and bool(wanted == stored)
    one, other = np.asarray(wanted), np.asarray(stored)
    return (
        one.dtype == other.dtype and one.shape == other.shape and _first_change(one, other) is None
    )


def _first_change(one: np.ndarray, other: np.ndarray) -> int | None:
    """The flat position of the first cell whose bits differ."""
    if one.nbytes <= _COMPARED_AS_BYTES and one.tobytes() == other.tobytes():
        return None
    one, other = one.reshape(-1), other.reshape(-1)
    if one.dtype.char in "gG":  # the padding bytes of a long double hold anything
        changed = (one != other) & ~(np.isnan(one) & np.isnan(other))
        return int(changed.argmax()) if changed.any() else None
    unit = np.dtype(np.uint64 if one.itemsize % 8 == 0 else np.uint8)
    changed = np.ascontiguousarray(one).view(unit) != np.ascontiguousarray(other).view(unit)
    return int(changed.argmax()) * unit.itemsize // one.itemsize if changed.any() else None


def _compare_arrays(wanted: Array, stored: Array, target: Target) -> str | None:
    if (stored.dtype, stored.shape) != (wanted.dtype, wanted.shape):
        return f"is {stored.dtype} {stored.shape} and should be {wanted.dtype} {wanted.shape}"
    boxes = list(pieces(wanted, target))
    if target.format != "hdf5" and written_cells(stored) != written_cells(wanted):
        return "has other cells written than the source"
    if target.format == "hdf5" and has_holes(wanted):
        boxes += pieces(stored, target)  # the filled cells too
    plain = len(wanted.shape) == 1 and not (wanted.compressed or stored.compressed)
    for piece in boxes:
        cells = _COMPARED_AT_ONCE // wanted.dtype.itemsize
        for box in split(piece, cells) if plain else [piece]:
            if difference := _compare_box(wanted, stored, box):
                return difference
    return None


def _compare_box(wanted: Array, stored: Array, box: Box) -> str | None:
    right, found = wanted.read(box.ranges), stored.read(box.ranges)
    if (at := _first_change(right, found)) is None:
        return None
    cell = [int(a + b) for a, b in zip(box.offset, np.unravel_index(at, box.extent), strict=True)]
    return f"is {found.flat[at]} at {cell} and should be {right.flat[at]}"
