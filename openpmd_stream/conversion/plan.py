"""Check a job's options against its source, and estimate the size of the copy."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ..core.component import loader_of
from ..core.description import sample_species
from ..core.loader import Loader
from ..core.view import View
from ..errors import UNREADABLE, AccessError, ArgumentError, nearest
from ..problems import ProblemLog
from ..storage.memory import spread
from . import writers
from .cropping import Grid, meshes_in
from .draft import stored_bytes
from .options import FieldChoice, OneFile, ParticleChoice, Target, matches

_SAMPLES = 8
_MOST_EXTENTS = 3
# Folders and the rounding to whole disk blocks.
_OVERHEAD = {"bp5": 14_000, "bp4": 10_000, "hdf5": 12_000}
_BEST_COMPRESSION = 50


class Estimate(NamedTuple):
    """Bytes for one iteration, from a few iterations spread over the series."""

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


def require_matching_globs(view: View, target: Target) -> None:
    """A mistyped glob would otherwise give a copy that lacks, or has, the wrong things."""
    unmatched, paths = {*target.paths.include, *target.paths.exclude}, [""]
    if not unmatched:
        return
    for iteration in view:
        with suppress(*UNREADABLE):
            paths = list(loader_of(iteration).content().children)
            unmatched = {glob for glob in unmatched if not any(matches(p, glob) for p in paths)}
        if not unmatched:
            return
    for glob in unmatched:
        choices = nearest(glob, filter(None, paths))
        raise ArgumentError(f"{glob!r} matches no path in {view.path}; {choices}.")


def require_particles(view: View, choice: ParticleChoice) -> None:
    """A mistyped species would otherwise give a copy with all particles."""
    if choice != ParticleChoice() and (choice.species is not None or not sample_species(view)):
        from ..beam.source import choose_species  # here, since it brings pandas

        choose_species(view, choice.species)


def require_fields(view: View, target: Target, may_grow: bool) -> None:
    """A mistyped axis would otherwise give whole meshes, and a box in the wrong unit none.

    It is enough that one mesh of one iteration fits, since windows move and meshes differ.
    """
    choice, is_readable, has_meshes, is_hit = target.fields, False, False, False
    unknown, extents = choice.labels, list[str]()
    is_reversed = any(low > high for _, low, high in choice.box)
    boxed = {label for label, *_ in choice.box}
    for iteration in view:
        with suppress(*UNREADABLE):
            meshes = meshes_in(loader_of(iteration), target)
            is_readable, has_meshes = True, has_meshes or bool(meshes)
            grids = {name: grid for name, ones in meshes.items() if (grid := Grid.of(ones))}
            by_extent: dict[str, str] = {}
            for name, grid in grids.items():
                unknown = unknown.difference(grid.labels)
                is_about_it = not boxed or boxed.intersection(grid.labels)
                is_hit |= bool(is_about_it and all(grid.cells(choice)))
                by_extent.setdefault(grid.describe(), name)
            if shown := [f"{name} has {text}" for text, name in by_extent.items()][:_MOST_EXTENTS]:
                extents[1:] = [f"In iteration {iteration.index}, {'; '.join(shown)}."]
        # A window that is still moving may yet reach the box.
        fits = is_hit or not choice.drops_cells or (may_grow and extents)
        if has_meshes and fits and not unknown and not is_reversed:
            return
    where = " ".join(extents)
    if is_reversed:
        cause = "is empty, since an axis ends before it begins"
    elif not has_meshes:
        if may_grow or not is_readable:
            return
        raise ArgumentError(
            f"{view.path} has no meshes to copy, and --box, --stride and --dtype apply only to "
            "those. For fewer iterations use --every, and for fewer particles --fraction."
        )
    elif not extents:
        raise ArgumentError(
            f"No mesh of {view.path} has a regular grid with named axes, which --box and --stride "
            "need. Leave them out."
        )
    elif unknown:
        raise ArgumentError(f"No mesh of {view.path} has the axis {min(unknown)!r}. {where}")
    else:
        cause = "holds no cell"
    box = FieldChoice(choice.box).describe()
    raise ArgumentError(f"For {view.path}, the {box} {cause}. {where}".strip())


def estimate(view: View, numbers: Sequence[int], target: Target) -> Estimate:
    sizes = []
    for number in spread(numbers, _SAMPLES):
        with suppress(*UNREADABLE, AccessError):
            loader = Loader(view.index.reference(number), ProblemLog(view.path, quiet=True))
            sizes.append(stored_bytes(writers.prepare(loader, target, "exact")))
    if not sizes:
        return Estimate(0, 0)
    typical = int(statistics.mean(sizes))
    least = typical // _BEST_COMPRESSION if target.compress else (typical + min(sizes)) // 2
    if isinstance(target.place, OneFile):  # attributes that do not change are stored once
        return Estimate(typical, least // 2)
    return Estimate(typical + _OVERHEAD[target.format], least)
