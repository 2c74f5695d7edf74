"""What a search's findings come to: which iterations are given, their numbers, and what is lost."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence

from ...sizes import format_size
from ..base import SEARCHED, Rescued
from ..memory import spread
from .search import Search, Whole
from .superblock import Superblock

_SAMPLES = 4
# So many known numbers in a row must have one interval, for the unknown ones to go on with it.
_REGULAR_NUMBERS = 4
# Small arrays are packed out of order, but not across so many iterations.
_MOST_INTERLEAVED = 8


def rescued_by(
    search: Search, block: Superblock, size: int, known: Mapping[str, int] | None = None
) -> Rescued:
    """With `known`, which were given earlier, it adds only iterations that have true numbers."""
    is_closed, order = not block.writer_active, _in_order(search)
    whole = [address for address in order if address in search.whole]
    # HDF5 has written the last changes to an iteration only once a later one is on the disk too.
    last = whole[-1:] if is_closed else whole[-2:-1]
    given = order if is_closed else order[: order.index(last[0]) + 1] if last else []
    went_back = not is_closed and _has_gone_back(list(search.whole.values()))
    if known is None:
        iterations, guessed, numbering = _numbered(given if whole else [], search)
    else:
        iterations, guessed, numbering = dict(known), [], ""
        may_be_rewritten = search.was_reopened and max(whole, default=0) < block.end
        for address in [] if went_back or may_be_rewritten else given:
            if address not in search.names or address not in search.whole:
                break
            iterations[search.names[address]] = address
    kept = [search.whole[at] for at in iterations.values() if at in search.whole]
    size = max(size, block.end) if is_closed else size
    rest = size - max((one.end for one in kept), default=0)
    is_listed = any(address in search.whole for address in search.names)
    lost = {int(name) for name in search.names.values() if is_listed} - set(map(int, iterations))
    return Rescued(
        iterations,
        list(search.attribute_places.values()),
        guessed,
        numbering,
        sorted(int(name) for name, at in iterations.items() if at not in search.whole),
        sorted(lost),
        _loss(kept, rest, size, is_closed),
        went_back and known is None,
        spread([one.sample for one in kept if one.sample], _SAMPLES),
    )


def _in_order(search: Search) -> list[int]:
    """The addresses of all iterations that we know of, whole or not, in the order of writing.

    Values are added at the end of the file, but a header may lie in room that has become free. So
    an iteration without known values goes by the first sign that the others bear out.
    """
    placed = sorted((one.end, at) for at, one in search.whole.items() if one.sample)
    others = search.broken() | {at for at, one in search.whole.items() if not one.sample}
    numbers = {at: int(name) for at, name in search.names.items()}
    order: list[tuple[int, bool, float, int]] = [(end, False, 0, at) for end, at in placed]
    signs: list[Mapping[int, float]] = [numbers, search.name_offsets, search.times]
    for sign in signs:
        scale = [(sign[at], end) for end, at in placed if at in sign]
        if scale and all(one[0] < later[0] for one, later in itertools.pairwise(scale)):
            for at in [at for at in others if math.isfinite(sign.get(at, math.nan))]:
                before = bisect.bisect(scale, (sign[at], 0))
                # Those with values that lack this sign are the latest.
                end = max(scale[before - 1][1], at * (before == len(scale))) if before else 0
                order.append((end, True, sign[at], at))
                others.remove(at)
    return [at for *_, at in sorted(order + [(at, False, 0, at) for at in others])]


def _has_gone_back(found: Sequence[Whole]) -> bool:
    """Whether the writer has added to an iteration after it had begun to fill others."""
    extents = sorted(one.extent for one in found if one.extent)
    if any(later[0] < one[1] for one, later in itertools.pairwise(extents)):
        return True
    starts = sorted(one.start for one in found)
    between = (bisect.bisect(starts, one.end) - bisect.bisect(starts, one.start) for one in found)
    return max(between, default=0) >= _MOST_INTERLEAVED


def _numbered(given: Sequence[int], search: Search) -> tuple[dict[str, int], list[int], str]:
    """The address of each by its name, the numbers that are ours, and how we chose them."""
    names = [search.names.get(address) for address in given]
    true = [int(name) for name in names if name]
    intervals = {later - one for one, later in itertools.pairwise(true[-_REGULAR_NUMBERS:])}
    is_regular = len(true) >= _REGULAR_NUMBERS and len(intervals) == 1 and min(intervals) > 0
    interval = min(intervals) if is_regular else 1
    taken = set(map(int, search.names.values()))
    iterations: dict[str, int] = {}
    guessed, number = [], -1
    for address, name in zip(given, names, strict=True):
        if name and name not in iterations:
            number = int(name)
        else:
            number = (number + interval) % 2**64 if number >= 0 else 0
            while number in taken:
                number = (number + 1) % 2**64
            taken.add(number)
            guessed.append(number)
            name = str(number)
        iterations[name] = address
    how = f"on in steps of {interval} from the known number before them" if true else "from 0"
    return iterations, guessed, f"in the order of writing, counting {how}" if guessed else ""


def share_of(rest: int, size: int) -> str:
    return f"the last {format_size(rest)} of its {format_size(size)} ({rest / max(size, 1):.0%})"


def _loss(kept: Sequence[Whole], rest: int, size: int, is_closed: bool) -> str:
    found = "1 iteration is whole" if len(kept) == 1 else f"{len(kept)} iterations are whole"
    if declined := [one.declined for one in kept if one.declined]:
        found += f", but {len(declined)} of them have {declined[0]}, which cannot be read from it"
    if is_closed:
        return (
            f"The file was searched: {found}. Whatever else it held is lost, in "
            f"{share_of(rest, size)} or outside the iterations. Restore a backup into another "
            "folder."
        )
    return (
        f"{SEARCHED}: {found}. If the run was killed, the outputs in {share_of(rest, size)} are "
        "lost, and so is anything outside the iterations but the attributes that were found."
    )
