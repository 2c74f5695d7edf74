"""Scan a series' metadata once, and build the groups that were asked for."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray

from ..core.summary import sample_iterations
from ..errors import ArgumentError, DamagedError, UnknownKeyError, nearest
from ..problems import Problem
from ..ring.turns import find_ring, passage, turn_columns
from ..series import Series, open_series
from ..sizes import parse_size
from ..storage.base import within
from .arrays import Reading
from .attributes import storable
from .leaves import Leaf, MeshLeaf, SpeciesLeaf

_ITERATIONS = "iterations"


class Request(NamedTuple):
    dropped: frozenset[str]
    iteration: int | None
    iterations: Iterable[int] | slice | None
    scale: bool
    most_bytes: int

    @staticmethod
    def of(drop: Any, iteration: Any, iterations: Any, scale: Any, max_memory: Any) -> "Request":
        if iteration is not None and iterations is not None:
            raise ArgumentError("Give iteration= or iterations=, not both.")
        dropped = frozenset([drop] if isinstance(drop, str) else () if drop is None else drop)
        return Request(dropped, iteration, iterations, scale is not False, parse_size(max_memory))

    def view(self, source: Any) -> Series:
        series = source if isinstance(source, Series) else open_series(source)
        if isinstance(part := self.iterations, slice):
            view = series.select(start=part.start, stop=part.stop, every=part.step or 1)
        else:
            view = series.select(indices=part if self.iteration is None else [self.iteration])
        view._require_iterations()
        return view


def open_leaf(source: Any, group: str | None, request: Request) -> xarray.Dataset:
    series = request.view(source)
    name = (group or "").strip("/")
    if not name:
        choices = [choice for choice in _sampled_groups(series) if choice != _ITERATIONS]
        if len(choices) > 1:
            raise ArgumentError(
                f"{series.path} holds several groups. Pass group= one of {', '.join(choices)}, "
                f"{_ITERATIONS}, or use xarray.open_datatree."
            )
        name = choices[0] if choices else _ITERATIONS
    found = _build(series, lambda path: path == name, request)
    if not found:
        raise _unknown_group(series, name)
    found[name].attrs = storable(series.attrs) | found[name].attrs
    return found[name]


def open_groups(source: Any, group: str | None, request: Request) -> dict[str, xarray.Dataset]:
    series = request.view(source)
    top = (group or "").strip("/")
    found = _build(series, lambda path: not top or within(path, top), request)
    if top and not found:
        raise _unknown_group(series, top)
    groups = {"/": xarray.Dataset(attrs=storable(series.attrs))}
    for path, dataset in found.items():
        inner = "/" + path.removeprefix(top).lstrip("/")
        groups.setdefault(inner.rpartition("/")[0] or "/", xarray.Dataset())
        groups[inner] = dataset
    return groups


def _groups_in(children: dict[str, list[str]]) -> list[str]:
    kinds = (kind for kind in ("meshes", "particles") if kind in children)
    return [_ITERATIONS, *(f"{kind}/{name}" for kind in kinds for name in children[kind])]


def _sampled_groups(series: Series) -> list[str]:
    samples = sample_iterations(series)
    return list(dict.fromkeys(name for it in samples for name in _groups_in(it._content.children)))


def _unknown_group(series: Series, name: str) -> UnknownKeyError:
    return UnknownKeyError(
        f"{series._label} has no group {name!r}; {nearest(name, _sampled_groups(series))}."
    )


def _build(
    series: Series, wanted: Callable[[str], bool], request: Request
) -> dict[str, xarray.Dataset]:
    leaves: dict[str, Leaf] = {}
    ring = find_ring(series)
    for iteration in series:
        try:
            turn = turn_columns(ring, passage(iteration) if ring else None)
            names = _groups_in(iteration._content.children)
        except DamagedError as error:
            series._log.announce([Problem("unreadable", str(error), (iteration.index,))])
            continue
        for name in filter(wanted, names):
            if name not in leaves:
                kind = {"meshes": MeshLeaf, "particles": SpeciesLeaf}.get(
                    name.partition("/")[0], Leaf
                )
                leaves[name] = kind("" if kind is Leaf else name, request.dropped, request.scale)
            leaves[name].see(iteration, turn)
    # ImpactX stores the path length as time.
    time_unit = "m" if series._catalog.root().by_impactx else "s"
    datasets = {}
    for name, leaf in leaves.items():
        reading = Reading(series, np.array(leaf.numbers), request.scale, request.most_bytes)
        dataset = leaf.dataset(reading, time_unit)
        datasets[name] = dataset if request.iteration is None else _single(dataset)
        datasets[name].set_close(series.close)
    return datasets


def _single(dataset: xarray.Dataset) -> xarray.Dataset:
    single = dataset.isel(iteration=0).drop_vars("valid", errors="ignore")
    for variable in single.variables.values():
        variable.encoding.get("preferred_chunks", {}).pop("iteration", None)
    return single
