"""Read an iteration of the copy back, and compare every byte and attribute with its draft."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from ..errors import DamagedError, UnsupportedError
from ..index.pattern import Pattern
from ..standard.bookkeeping import MARKS, NEW_IDS, SNAPSHOT, TURNS, UNFINISHED, has_mark
from ..storage.base import Array, Attributes, Tree, Value, within
from ..storage.boxes import Box, covered_cells, split
from .draft import Draft, for_one_pass, pieces, with_parents
from .options import Target
from .stored import Readable

_DAMAGE = (DamagedError, UnsupportedError)
_DOUBLE = np.float64
_NUMBERS = np.ndarray, np.number
_NO_CHANGES = np.empty(0, np.intp)
_MOST_DIFFERENCES = 5
_SHOWN_LETTERS = 60
# Fewer zeros than this may be values.
_LEAST_ERASED_BYTES = 64
_COMPARED_AS_BYTES = 64 << 10
_COMPARED_AT_ONCE = 1 << 20  # small enough for both sides to stay in the processor's cache


class Difference(NamedTuple):
    """`kind` says whether writing the file again could lose anything.

    It cannot if the copy is "broken" or "unfinished", or if the source has "late" attributes
    outside the iteration. The source may also have "filled" in what the copy lacks or holds as
    zeros, or have "erased" what the copy holds, as damage does. The copy may have a "date" that the
    source never had.
    """

    kind: Literal["broken", "unfinished", "late", "filled", "erased", "date", "other"]
    text: str
    # Whether most of an array is new. Damage strikes some of its cells, and a writer all.
    is_throughout: bool = False


class History(NamedTuple):
    """How the source's attributes outside the iterations have changed as it grew."""

    # Paths such as "/author".
    rewritten: frozenset[str] = frozenset()
    # Every append sets the date anew, which is no reason to write all files again.
    dates: frozenset[str] = frozenset()


class _BrokenCopyError(Exception):
    """Damage to the copy, which is a difference. Damage to the source is not."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(f"the copy is unreadable: {cause}")


def differences(
    draft: Draft, stored: Readable, target: Target, history: History
) -> list[Difference]:
    """The first few of each kind. Damage to the source raises."""
    found: list[Difference] = []
    try:
        for difference in _compare(draft, _tree_of(stored), target, history):
            alike = (one for one in found if one._replace(text=difference.text) == difference)
            if sum(1 for _ in alike) < _MOST_DIFFERENCES:
                found.append(difference)
    except _BrokenCopyError as error:
        found.append(Difference("broken", str(error)))
    finally:
        stored.release()
    return found


def _tree_of(stored: Readable) -> Tree:
    try:
        return stored.tree()
    except _DAMAGE as error:
        raise _BrokenCopyError(error) from error


def _compare(draft: Draft, copy: Tree, target: Target, history: History) -> Iterator[Difference]:
    # A link in the copy may lead to the source, and would break when that is deleted.
    for remark in copy.remarks:
        yield Difference("other", f"{draft.short(remark.path)} in the copy {remark.text}")
    for node in {**draft.attrs, **copy.attrs}:
        own, stored = draft.attrs.get(node, {}), copy.attrs.get(node, {})
        if own.keys() != stored.keys() or changed_names(stored, own):
            yield from _compare_attributes(draft, node, stored, history)
    for node in {**draft.arrays, **copy.arrays}:
        if node not in copy.arrays or node not in draft.arrays:
            yield _on_one_side(draft, node, draft.short(node), in_source=node in draft.arrays)
            continue
        for difference in _compare_arrays(draft.arrays[node], copy.arrays[node], target):
            yield difference._replace(text=f"{draft.short(node)} {difference.text}")
    if target.format == "hdf5":  # in BP, a group exists only through what it holds
        wanted = with_parents([*draft.attrs, *draft.arrays])
        for node in sorted((wanted ^ with_parents(copy.attrs)) - {*draft.arrays, *copy.arrays}):
            yield _on_one_side(draft, node, f"group {draft.short(node)}", in_source=node in wanted)


def _on_one_side(draft: Draft, node: str, label: str, in_source: bool) -> Difference:
    if not in_source:
        return Difference("erased", f"{label} is only in the copy")
    text = f"{label} is only in the source"
    return (
        Difference("filled", text, True) if within(node, draft.group) else Difference("late", text)
    )


def _compare_attributes(
    draft: Draft, node: str, stored: Attributes, history: History
) -> Iterator[Difference]:
    wanted = draft.attrs.get(node, {})
    for name in {**wanted, **stored}:
        if name in wanted and name in stored and same_value(wanted[name], stored[name]):
            continue
        if name in stored and _may_differ(draft, node, name, stored[name], history):
            continue
        label = f"attribute {name} of {draft.short(node) or 'the series'}"
        if (node, name) == ("", TURNS):
            continue  # our own note, which depends on what was known when the copy was begun
        if name in MARKS and not any(has_mark(one, name, draft.number) for one in (stored, wanted)):
            continue  # an earlier iteration's, which a variable-based series goes on showing
        if name == UNFINISHED and not has_mark(wanted, name, draft.number):
            yield Difference(
                "unfinished", "it was copied while the source was unfinished or damaged"
            )
        elif name == NEW_IDS and name in wanted:
            yield Difference("late", "a further restart has changed what is known of its ids")
        elif name not in stored or name not in wanted:
            yield _on_one_side(draft, node, label, in_source=name in wanted)
        else:
            text = f"{label} {_contrast(stored[name], wanted[name])}"
            path = f"{node}/{name}"
            if path == "/date":
                yield Difference("date", text)
            else:
                yield Difference("late" if path in history.rewritten else "other", text)


def _contrast(stored: Value, wanted: Value, place: str = "") -> str:
    """Two values that differ, each shown in as much detail as it takes to see that."""
    if isinstance(stored, str) and isinstance(wanted, str):
        alike = itertools.takewhile(bool, map(operator.eq, stored, wanted))
        start = max(0, sum(alike) - _SHOWN_LETTERS // 2)
        place += f" from letter {start}" if start else ""
        texts = [ascii(text[start : start + _SHOWN_LETTERS]) for text in (stored, wanted)]
        return f"is {texts[0]}{place} in the copy and {texts[1]} in the source"
    one, other = np.asarray(stored), np.asarray(wanted)
    is_text = one.dtype.kind == other.dtype.kind == "U"
    if one.shape != other.shape or (one.dtype != other.dtype and not is_text):
        texts = [f"{side.dtype} of shape {side.shape}" for side in (one, other)]
    elif one.ndim:
        at = int((np.flatnonzero(one != other) if is_text else _changes(one, other))[:1].sum())
        return _contrast(stored[at], wanted[at], f" at [{at}]")
    else:
        texts = [str(stored), str(wanted)]
        if texts[0] == texts[1]:  # as two kinds of NaN are
            texts = [f"{side} (bytes {side.tobytes().hex()})" for side in (one, other)]
    return f"is {texts[0]}{place} in the copy and {texts[1]} in the source"


def _may_differ(draft: Draft, node: str, name: str, value: Value, history: History) -> bool:
    if name not in draft.attrs.get(node, {}):
        if (node, name) == ("/data", SNAPSHOT):  # openpmd-api's note of the iteration number
            return bool(np.array_equal(np.ravel(value), [draft.number]))
        return (node, name) in draft.added
    if node or not isinstance(value, str):
        return False
    if name == "iterationFormat":  # the copy may have been renamed since
        return Pattern.parse(value) is not None
    return name == "date" and value in history.dates


def changed_names(old: Attributes, new: Attributes) -> list[str]:
    """Those of `new` that `old` lacks, or has with another value."""
    changed = []
    for name, value in new.items():
        known = old.get(name)
        # Most are doubles, of which only zeros and NaN need a look at their bits.
        if type(known) is type(value) is _DOUBLE and value and value == value:
            if value != known:
                changed.append(name)
        elif known is None or not same_value(known, value):
            changed.append(name)
    return changed


def same_value(wanted: Value, stored: Value) -> bool:
    if wanted is stored:  # the decoder shares small values that have the same type and bytes
        return True
    if type(wanted) is type(stored) and isinstance(wanted, _NUMBERS):
        is_alike = wanted.dtype == stored.dtype and wanted.shape == stored.shape
        if is_alike and wanted.dtype.kind in "iuf" and wanted.itemsize <= 8:
            return bytes(wanted.data) == bytes(stored.data)
    if isinstance(wanted, str | list) or isinstance(stored, str | list):
        return type(wanted) is type(stored) and bool(wanted == stored)
    one, other = np.asarray(wanted), np.asarray(stored)
    return one.dtype == other.dtype and one.shape == other.shape and not len(_changes(one, other))


def _changes(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The flat positions of the cells whose bits differ."""
    if one.nbytes <= _COMPARED_AS_BYTES and one.tobytes() == other.tobytes():
        return _NO_CHANGES
    one, other = one.reshape(-1), other.reshape(-1)
    if one.dtype.char in "gG":  # the padding bytes of a long double hold anything
        return np.flatnonzero((one != other) & ~(np.isnan(one) & np.isnan(other)))
    unit = np.dtype(np.uint64 if one.itemsize % 8 == 0 else np.uint8)
    changed = np.ascontiguousarray(one).view(unit) != np.ascontiguousarray(other).view(unit)
    if not changed.any():
        return _NO_CHANGES
    return np.flatnonzero(changed.reshape(len(one), -1).any(axis=1))


def are_equal(one: Array, other: Array, target: Target) -> bool:
    try:
        return one is other or not _compare_arrays(one, other, target)
    except _BrokenCopyError as error:
        raise DamagedError(str(error.__cause__)) from error


def _compare_arrays(wanted: Array, stored: Array, target: Target) -> list[Difference]:
    """The first difference of each kind."""
    try:
        kind = stored.dtype, stored.shape
    except _DAMAGE as error:
        raise _BrokenCopyError(error) from error
    if kind != (wanted.dtype, wanted.shape):
        text = (
            f"is {stored.dtype} {stored.shape} in the copy and {wanted.dtype} {wanted.shape} in "
            "the source"
        )
        if 0 in wanted.shape:
            return [Difference("erased", text)]
        return [Difference("filled" if 0 in stored.shape else "other", text, True)]
    if stored.dtype.metadata != wanted.dtype.metadata:
        return [Difference("other", "has other enum names, or another text encoding")]
    if target.format != "hdf5" and stored.written_cells() != wanted.written_cells():
        return [Difference("other", "has other cells written than the source")]
    if _are_small_and_equal(wanted, stored):
        return []
    boxes = _boxes_to_compare(wanted, stored, target)
    plain = len(wanted.shape) == 1 and not (wanted.compressed or stored.compressed)
    wanted, stored = for_one_pass(wanted, target), for_one_pass(stored, target)
    first: dict[str, Difference] = {}
    compared = changed = 0
    for piece in boxes:
        cells = _COMPARED_AT_ONCE // wanted.dtype.itemsize
        for box in split(piece, cells) if plain else [piece]:
            compared += math.prod(box.extent)
            if found := _compare_box(wanted, stored, box):
                changed += found[1]
                first.setdefault(found[0].kind, found[0])
    return [one._replace(is_throughout=2 * changed > compared) for one in first.values()]


def _boxes_to_compare(wanted: Array, stored: Array, target: Target) -> list[Box]:
    """They cover every cell that is written on either side."""
    if target.format != "hdf5" or not wanted.has_holes():
        return list(pieces(wanted, target))
    boxes = list(pieces(stored, target))  # with the filled cells
    written_anywhere = covered_cells([*wanted.blocks(), *stored.blocks()])
    if written_anywhere is None or written_anywhere != stored.written_cells():
        boxes += pieces(wanted, target)
    return boxes


def _are_small_and_equal(wanted: Array, stored: Array) -> bool:
    """A shortcut for the usual array. What it does not pass is compared piece by piece."""
    if math.prod(wanted.shape) * wanted.dtype.itemsize > _COMPARED_AS_BYTES:
        return False
    right = wanted.read_all()
    try:
        return stored.read_all().tobytes() == right.tobytes()
    except _DAMAGE as error:
        raise _BrokenCopyError(error) from error


def _compare_box(wanted: Array, stored: Array, box: Box) -> tuple[Difference, int] | None:
    """The first difference, and how many cells differ."""
    right = wanted.read(box.ranges)
    try:
        found = stored.read(box.ranges)
    except _DAMAGE as error:
        raise _BrokenCopyError(error) from error
    changes = _changes(right, found)
    if not len(changes):
        return None
    at = changes[0]
    cell = [int(a + b) for a, b in zip(box.offset, np.unravel_index(at, box.extent), strict=True)]
    text = _contrast(found.flat[at], right.flat[at], f" at {cell}")
    # Zeros that begin or end within a cell leave a part of it.
    in_copy, in_source = (side.reshape(-1)[changes].view(np.uint8) for side in (found, right))
    if (
        in_source.size >= _LEAST_ERASED_BYTES
        and not in_source[right.itemsize : -right.itemsize].any()
    ):
        return Difference("erased", text), len(changes)
    return Difference("other" if in_copy.any() else "filled", text), len(changes)
