"""What a search's findings come to: which iterations are given, their numbers, and what is lost."""

import itertools
import math
from collections.abc import Mapping, Sequence

from ...sizes import format_size
from ..base import SEARCHED, Rescued
from ..memory import spread
from .search import Search, Whole

_SAMPLES = 4
# So many known numbers in a row must have one interval, for the unknown ones to go on with it.
_REGULAR_NUMBERS = 4


def rescued_by(
    search: Search, size: int, is_closed: bool, known: Mapping[str, int] | None = None
) -> Rescued:
    """With `known`, which were given earlier, it adds only iterations that have true numbers."""
    order = _in_order(search)
    # HDF5 has written the last changes to an iteration only once a later one is on the disk too.
    given = order if is_closed else order[:-1]
    went_back = not is_closed and _has_gone_back(order)
    if known is None:
        iterations, guessed, numbering = _numbered(given, search)
    else:
        iterations, guessed, numbering = dict(known), [], ""
        waiting = min(search.names.keys() - search.whole.keys(), default=math.inf)
        for one in [] if went_back else given:
            if one.address not in search.names or one.address > waiting:
                break
            iterations[search.names[one.address]] = one.address
    kept = [search.whole[at] for at in iterations.values() if at in search.whole]
    reach = max((one.end for one in kept), default=0)
    missing = (search.incomplete | search.whole.keys()) - set(iterations.values())
    is_listed = any(address in search.whole for address in search.names)
    lost = {int(name) for name in search.names.values() if is_listed} - set(map(int, iterations))
    return Rescued(
        iterations,
        list(search.attribute_places.values()),
        guessed,
        numbering,
        sorted(lost),
        _loss(len(iterations), sum(at < reach for at in missing), size - reach, size, is_closed),
        went_back and known is None,
        spread([one.sample for one in kept if one.sample], _SAMPLES),
    )


def _in_order(search: Search) -> list[Whole]:
    order = sorted(search.whole.values(), key=lambda one: one.end)
    times = [one.time for one in order]
    # Small iterations may lie in room that has become free. A time that advances is surer.
    if (
        len(set(times)) == len(times) > 1
        and times[0] < times[-1]
        and not any(map(math.isnan, times))
    ):
        order.sort(key=lambda one: one.time)
    return order


def _has_gone_back(order: Sequence[Whole]) -> bool:
    """Whether the writer has added to an iteration after it had begun to fill another."""
    extents = sorted(one.extent for one in order if one.extent)
    return any(later[0] < one[1] for one, later in itertools.pairwise(extents))


def _numbered(given: Sequence[Whole], search: Search) -> tuple[dict[str, int], list[int], str]:
    """The address of each by its name, the numbers that are ours, and how we chose them."""
    names = [search.names.get(one.address) for one in given]
    true = [int(name) for name in names if name]
    intervals = {later - one for one, later in itertools.pairwise(true[-_REGULAR_NUMBERS:])}
    is_regular = len(true) >= _REGULAR_NUMBERS and len(intervals) == 1 and min(intervals) > 0
    interval = min(intervals) if is_regular else 1
    taken = set(map(int, search.names.values()))
    iterations: dict[str, int] = {}
    guessed, number, later = [], -1, iter(true)
    following = next(later, math.inf)
    for one, name in zip(given, names, strict=True):
        if name:
            number, following = int(name), next(later, math.inf)
        else:
            number += interval if number >= 0 else 1
            while number in taken:  # that of an iteration which is not whole
                number += interval
            if number >= min(following, 2**64):
                continue
            guessed.append(number)
        iterations.setdefault(name or str(number), one.address)
    how = f"on in steps of {interval} from the known number before them" if true else "from 0"
    return iterations, guessed, f"in the order of writing, counting {how}" if guessed else ""


def _loss(count: int, gaps: int, rest: int, size: int, is_closed: bool) -> str:
    found = "1 iteration is" if count == 1 else f"{count} iterations are"
    among = f", and {gaps} among or before them could not be placed or are not" if gaps else ""
    share = f"the last {format_size(rest)} of its {format_size(size)} ({rest / max(size, 1):.0%})"
    if is_closed:
        return (
            f"The file was searched: {found} whole{among}. Whatever else it held is lost, in "
            f"{share} or outside the iterations. Restore a backup into another folder."
        )
    return (
        f"{SEARCHED}: {found} whole{among}. If the run was killed, the outputs in {share} are "
        "lost, and so is anything outside the iterations but the attributes that were found."
    )
