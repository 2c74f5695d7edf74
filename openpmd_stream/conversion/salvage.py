"""Take what is damaged out of a draft, so that the rest of its iteration can be copied."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from ..core.loader import Loader
from ..errors import DamagedError
from ..standard.bookkeeping import UNFINISHED, mark_for
from ..storage.base import Array
from ..storage.bp.array import BlockArray, as_block_array
from ..storage.memory import UnreadableArray
from .cropping import needed_cells
from .draft import Draft, for_one_pass, pieces
from .options import ParticleChoice, PathFilter, Target

Result = TypeVar("Result")


def with_second_try(work: Callable[[bool], Result]) -> Result:
    """Some damage shows only in the values. `work` is then told to look at all of them first."""
    try:
        return work(False)
    except DamagedError:
        return work(True)


def leave_out_damage(draft: Draft, loader: Loader, target: Target, is_thorough: bool) -> None:
    """Raises if no value is left. The copy is marked, so that a restored source replaces it."""
    first, has_values = None, False
    needed = needed_cells(draft, loader, target)

    def damage_in(path: str, array: Array) -> DamagedError | None:
        return _damage_in(needed(path, array), target, is_thorough)

    for path, array in list(draft.arrays.items()):
        error = None if array.fault else damage_in(path, array)
        if error is None:
            has_values |= not array.fault and all(array.shape)
            continue
        first, rest = first or error, _intact_blocks(array, partial(damage_in, path))
        draft.arrays[path] = rest or UnreadableArray(error)
        if rest is not None:
            has_values = True
            draft.dropped.append(f"a part of {draft.short(path)} is left out: {error}")
        loader.log.add("unreadable", str(error), draft.number)
    lost = loader.content().outline.lost
    if lost and not has_values and target.paths == PathFilter():
        raise DamagedError(next(iter(lost.values())))
    # A particle filter needs all records of a species.
    if first and not (has_values and target.particles == ParticleChoice()):
        raise first
    failed = target.damage_in(draft.number)
    for problem in failed:
        loader.log.add("unreadable", problem.message, draft.number)
    if first or lost or failed:
        draft.attrs[draft.group][UNFINISHED] = mark_for(draft.number)


def has_lost_values(draft: Draft, loader: Loader) -> bool:
    is_damaged = any(problem.kind == "unreadable" for problem in loader.log.problems())
    return is_damaged and draft.is_marked


def _damage_in(array: Array, target: Target, is_thorough: bool) -> DamagedError | None:
    try:
        array.require_bytes()
        source = for_one_pass(array, target)
        for box in pieces(array, target) if is_thorough else ():
            source.read(box.ranges)
    except DamagedError as error:
        return error
    return None


def _intact_blocks(array: Array, damage_in: Callable[[Array], DamagedError | None]) -> Array | None:
    """The same array, with holes in place of its damaged blocks. None if it has no others."""
    try:
        whole = as_block_array(array)
    except DamagedError:
        return None
    # Where blocks overlap, one that is gone would bare the older values below it.
    if not whole or whole.may_overlap:
        return None
    blocks = whole.stored_blocks

    def of(rows: np.ndarray | slice) -> BlockArray:
        return BlockArray(whole.label, whole.dtype, whole.shape, blocks.take(rows))

    files, starts, sizes = blocks.ranges(whole.dtype.itemsize)
    is_intact = starts + sizes <= np.array([file.size() for file, _ in blocks.files])[files]
    # Only unpacking can show further damage.
    for row in np.flatnonzero(is_intact & blocks.are_packed).tolist():
        is_intact[row] = damage_in(of(slice(row, row + 1))) is None
    return of(np.flatnonzero(is_intact)) if is_intact.any() else None
