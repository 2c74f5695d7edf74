"""What the iterations in one file have to share, and how a draft is brought in line with that.

The root and all else outside the iterations exists once. In a variable-based series, a name also
keeps the type that it first had, and an attribute never goes away.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from ..standard.bookkeeping import MARKS, TURNS
from ..storage.base import Array, Attributes, Tree, Value, within
from .coerce import Recast
from .compare import are_equal, same_value
from .draft import Draft, without_number
from .options import Target

_FOLDERS = ("meshesPath", "particlesPath")
_REMEDY = "A copy with %T in its name holds it."
_CUT = (
    "has one item in some iterations, and more in others. The copy holds them all, but "
    "openpmd-api may show only the first, except with read_linear."
)


class _Form(NamedTuple):
    # NumPy's name for it, or "" for text.
    type: str
    rank: int


def _form_of(value: Value) -> _Form:
    if isinstance(value, str | list):
        return _Form("", int(isinstance(value, list)))
    return _form_of_numbers(value.dtype, len(value.shape))


@cache
def _form_of_numbers(dtype: np.dtype, rank: int) -> _Form:
    return _Form(dtype.name, rank)


def _is_list_of_one(value: Value) -> bool:
    return isinstance(value, list | np.ndarray) and len(value) == 1


class _Known(NamedTuple):
    form: _Form
    # The first iteration that had it.
    since: int
    is_list_of_one: bool = False


class Shared:
    def __init__(self, target: Target) -> None:
        self._target, self._is_variable_based = target, target.is_variable_based
        self._first: int | None = None
        self.outside = Tree({}, {})
        # Attributes there that the writer has added of its own accord.
        self.added_outside: set[tuple[str, str]] = set()
        # By the path within an iteration.
        self._attributes: dict[str, dict[str, _Known]] = {}
        self._arrays: dict[str, _Known] = {}
        # The plan of the latest draft, if that has fitted as it was. So will the next one of it.
        self._fitting_plan: bytes | None = None
        # The number of the draft that `coerce` saw last, unless it changed that.
        self._unchanged: int | None = None

    def add(
        self, number: int, attrs: Mapping[str, Attributes], arrays: Mapping[str, Array]
    ) -> None:
        """The file now has this iteration, which comes after those added so far."""
        group = f"/data/{number}"
        self._first = number if self._first is None else self._first
        for path, stored in attrs.items():
            if not within(path, group):
                self.outside.attrs[path] = {**stored, **self.outside.attrs.get(path, {})}
            elif self._is_variable_based:
                known = self._attributes.setdefault(path.removeprefix(group), {})
                for name in stored.keys() - known.keys():
                    known[name] = _Known(
                        _form_of(stored[name]), number, _is_list_of_one(stored[name])
                    )
        for path, array in arrays.items():
            if self._is_variable_based:
                self._arrays.setdefault(
                    without_number(path, group), _Known(_form_of(array), number)
                )
            elif not within(path, group):
                self.outside.arrays.setdefault(path, array)

    def add_draft(self, draft: Draft) -> None:
        if self._fits(draft):
            return
        self.add(draft.number, draft.attrs, draft.arrays)
        self._fitting_plan = draft.plan_id if self._unchanged == draft.number else None
        self.added_outside |= {one for one in draft.added if not within(one[0], draft.group)}

    def coerce(self, draft: Draft, is_source_one_file: bool = False) -> None:
        """The first iteration is what the others go by, so it is left as it is."""
        notes = len(draft.changed) + len(draft.dropped)
        if self._first is not None and self._first < draft.number:
            self._move_to_folders(draft)
            self._keep_outside(draft)
        if not (is_source_one_file and self._first == draft.number):
            self._add_outside(draft)
        if self._is_variable_based and not self._fits(draft):
            self._coerce_arrays(draft)
            self._coerce_attributes(draft)
        is_unchanged = len(draft.changed) + len(draft.dropped) == notes
        self._unchanged = draft.number if is_unchanged else None

    def _fits(self, draft: Draft) -> bool:
        return draft.plan_id is not None and draft.plan_id == self._fitting_plan

    def folders(self) -> list[str]:
        """The groups of meshes and of particles that the root names."""
        root = self.outside.attrs.get("", {})
        return [root[name].rstrip("/") for name in _FOLDERS if name in root]

    def _move_to_folders(self, draft: Draft) -> None:
        for name in _FOLDERS:
            own, shared = draft.attrs[""].get(name), self.outside.attrs[""].get(name)
            if own and shared and own != shared:
                old, new = (f"{draft.group}/{folder.rstrip('/')}" for folder in (own, shared))
                draft.move(old, new)
                draft.attrs[""][name] = shared
                draft.changed.append(f"{name} is {shared!r}, as in the first iteration.")

    def _keep_outside(self, draft: Draft) -> None:
        for path, shared in self.outside.attrs.items():
            own = draft.attrs.get(path, {})
            for name in [n for n in shared if n in own and not same_value(own[n], shared[n])]:
                own[name] = shared[name]
                label = f"attribute {name} of {path or 'the series'} differs between iterations"
                if (path, name) == ("", TURNS):
                    continue
                if (path, name) == ("", "date"):
                    draft.changed.append(f"{label}; one file keeps the first.")
                else:
                    draft.dropped.append(f"{label}, and one file keeps only the first. {_REMEDY}")
        for path, array in self.outside.arrays.items():
            if path in draft.arrays and not are_equal(draft.arrays[path], array, self._target):
                draft.arrays[path] = array
                draft.dropped.append(
                    f"{path} differs between iterations, and one file keeps only the first. "
                    + _REMEDY
                )

    def _add_outside(self, draft: Draft) -> None:
        """What other iterations have brought."""
        for path, shared in self.outside.attrs.items():
            draft.attrs[path] = {**shared, **draft.attrs.get(path, {})}
        for path, array in self.outside.arrays.items():
            draft.arrays.setdefault(path, array)
        for folder in () if self._is_variable_based else self.folders():
            draft.attrs.setdefault(f"{draft.group}/{folder}", {})

    def _coerce_arrays(self, draft: Draft) -> None:
        for path, array in list(draft.arrays.items()):
            known = self._arrays.get(without_number(path, draft.group))
            if known is None or known.since >= draft.number or known.form == _form_of(array):
                continue
            dtype, label = np.dtype(known.form.type), draft.short(path)
            if known.form.rank == len(array.shape) and _holds_all(dtype, array.dtype):
                draft.arrays[path] = Recast(array, dtype)
                draft.changed.append(f"{label} is stored as {dtype}, as in earlier iterations.")
            else:
                del draft.arrays[path]
                draft.attrs.pop(path, None)
                draft.dropped.append(
                    f"{label} changes its type or its number of axes, which a variable-based "
                    f"series cannot follow, and is left out. {_REMEDY}"
                )

    def _coerce_attributes(self, draft: Draft) -> None:
        for path in draft.nodes():
            own = draft.attrs.get(path, {})
            for name, known in self._attributes.get(path.removeprefix(draft.group), {}).items():
                if known.since >= draft.number or name in MARKS:
                    continue
                if name in own and known.form == _form_of(own[name]):
                    if known.is_list_of_one != _is_list_of_one(own[name]):
                        draft.changed.append(f"attribute {name} of {draft.short(path)} {_CUT}")
                    continue
                if name not in own and name in ("value", "shape") and path in draft.arrays:
                    continue  # readers know that an array overrides an earlier constant
                _coerce_attribute(draft, path, name, known.form)


def _holds_all(wider: np.dtype, other: np.dtype) -> bool:
    """NumPy calls a cast from int64 to float64 safe, which it is not."""
    return np.can_cast(other, wider) and wider.itemsize > other.itemsize


def _coerce_attribute(draft: Draft, path: str, name: str, form: _Form) -> None:
    """For one that is missing from the draft, or has another form than before."""
    label, own = f"attribute {name} of {draft.short(path)}", draft.attrs.get(path, {})
    cause = "is gone"
    if name in own:
        value = _converted(own.pop(name), form)
        if value is not None:
            own[name] = value
            draft.changed.append(f"{label} is stored in the type of earlier iterations.")
            return
        cause = "changes its type"
    draft.added.add((path, name))
    draft.dropped.append(
        f"{label} {cause}, which a variable-based series cannot hold: it shows an earlier "
        "iteration's value. A copy to .h5, or with %T in its name, has it right."
    )


def _converted(value: Value, form: _Form) -> Value | None:
    """None unless it stays the same."""
    items = np.atleast_1d(value)
    if (not form.type) != (items.dtype.kind == "U") or (len(items) > 1 and not form.rank):
        return None
    if not form.type:
        return items.tolist() if form.rank else str(items[0])
    if items.dtype.kind == "c" and np.dtype(form.type).kind != "c":
        return None
    with np.errstate(all="ignore"):
        cast = items.astype(form.type)
    # As Python's numbers, which compare exactly.
    is_same = all(
        a == b or (a != a and b != b) for a, b in zip(cast.tolist(), items.tolist(), strict=True)
    )
    return (cast if form.rank else cast[0]) if is_same else None
