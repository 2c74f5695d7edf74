"""Decide what a run has to write, and refuse before writing if it should not."""

import os
import statistics
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ..errors import ArgumentError, DestinationError, Error, nearest
from ..model.member import require_whole_member
from ..model.problems import ProblemLog, name_iterations
from ..model.series import Series
from ..storage.detect import release
from .destination import Destination
from .draft import make_draft, stored_bytes
from .member import Checker
from .options import Target, matches
from .state import State

_SAMPLES = 8
# Folders and the rounding to whole disk blocks.
_OVERHEAD = {"bp5": 14_000, "bp4": 10_000, "hdf5": 12_000}
_BEST_COMPRESSION = 50
_WAYS_OUT = "Use --overwrite (overwrite=True) to replace it, or choose another destination."


class Estimate(NamedTuple):
    """Bytes for one file, from a few iterations spread over the series."""

    typical: int
    least: int


def parse_shard(shard: str | tuple[int, int] | None) -> tuple[int, int] | None:
    """Job arrays count from 0 or from 1, so shard N is taken as shard 0."""
    if shard is None:
        return None
    with suppress(ValueError, TypeError):
        part, parts = map(int, shard.split("/") if isinstance(shard, str) else shard)
        if 0 <= part <= parts and parts > 0:
            return part % parts, parts
    raise ArgumentError(
        f"The shard {shard!r} is not K/N with K from 1 to N (or from 0 to N-1), such as 3/8."
    )


def require_matching_globs(series: Series, target: Target) -> None:
    """A mistyped glob would otherwise give a copy that lacks, or has, the wrong things."""
    unmatched, paths = {*target.paths.include, *target.paths.exclude}, [""]
    iterations = iter(series)
    while unmatched and (iteration := next(iterations, None)) is not None:
        with suppress(Error):
            paths = list(iteration._content.children)
            unmatched = {glob for glob in unmatched if not any(matches(p, glob) for p in paths)}
    for glob in unmatched:
        choices = nearest(glob, filter(None, paths))
        raise ArgumentError(f"{glob!r} matches no path in {series.path}; {choices}.")


def estimate(series: Series, numbers: Sequence[int], target: Target) -> Estimate:
    sizes = []
    positions = {k * (len(numbers) - 1) // (_SAMPLES - 1) for k in range(_SAMPLES)}
    for number in (numbers[position] for position in positions if numbers):
        with suppress(Error):
            content = series._catalog.recipe(number).load(ProblemLog(series.path, quiet=True))
            sizes.append(stored_bytes(make_draft(content, target)))
    if not sizes:
        return Estimate(0, 0)
    typical = int(statistics.mean(sizes))
    least = typical // _BEST_COMPRESSION if target.compress else (typical + min(sizes)) // 2
    return Estimate(typical + _OVERHEAD[target.format], least)


def refuse_existing(destination: Destination, existing: Sequence[int]) -> DestinationError:
    return DestinationError(
        f"{destination.pattern.path} exists already, with {name_iterations(sorted(existing))}. "
        f"Use --resume (resume=True) to continue it. {_WAYS_OUT}"
    )


def reusable_members(
    series: Series, target: Target, destination: Destination, wanted: State
) -> set[int]:
    """The iterations that an earlier run of the same conversion has finished."""
    path, members, stored = target.pattern.path, destination.members(), destination.state()
    if not members or (stored is not None and stored.overwriting):
        return set()
    if stored is None:
        raise DestinationError(
            f"{path} has files, but no record of what they were made from. {_WAYS_OUT}"
        )
    if conflict := stored.conflict(wanted):
        raise DestinationError(
            f"{path} {conflict}. Repeat that command to continue it. {_WAYS_OUT}"
        )
    selected = set(series._numbers)
    strays = [
        n
        for name, n in members.items()
        if n not in selected or name != target.pattern.member_name(n)
    ]
    if strays:
        raise DestinationError(
            f"{path} holds {name_iterations(sorted(strays))}, which this conversion would not "
            f"write: the source may have been replaced by another run. {_WAYS_OUT}"
        )
    whole = sorted(n for n in members.values() if _is_whole(target.pattern.member_path(n), n))
    return set(whole) - _outdated(series, target, whole)


def _is_whole(path: str, number: int) -> bool:
    try:
        require_whole_member(path, number)
    except Error:
        return False
    finally:
        release(path)
    return os.path.exists(path)


def _outdated(series: Series, target: Target, numbers: list[int]) -> set[int]:
    """Copies of iterations that a restart has since replaced. Any other difference is refused."""
    catalog = series._catalog
    replaced = {n for p in catalog.problems() if p.kind == "replaced" for n in p.iterations}
    readable = [number for number in numbers if catalog.fault(number) is None]
    settled = [number for number in readable if number not in replaced]
    check, outdated = Checker(target, catalog.unsettled_root_attributes()), set()
    # The first alone is not enough: runs with other optics start from the same beam.
    for number in {*settled[:1], *settled[-1:], *replaced.intersection(readable)}:
        outcome = check(catalog.recipe(number))
        if outcome.differences and number not in replaced:
            raise DestinationError(
                f"Iteration {number} in {target.pattern.path} differs from the source "
                f"({outcome.differences[0]}), so the source was replaced or the copy is damaged. "
                + _WAYS_OUT
            )
        if outcome.differences:
            outdated.add(number)
        elif outcome.read:
            series._log.merge(outcome.problems)
    return outdated
