"""Scan a series' metadata once, and build the groups that were asked for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray

from ..core.component import loader_of
from ..core.description import sample_iterations
from ..core.groups import Iteration
from ..core.view import View
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..reduce.columns import Alike, take_alike, turns_of
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..ring.turns import Ring, passage, turn_columns
from ..sources.url import Url
from ..storage.base import within
from ..storage.formats import TEXT_FORMATS
from .arrays import ReadOptions, RecentIterations
from .leaves import Leaf, MeshLeaf, SpeciesLeaf, storable
from .options import OpenOptions

_ITERATIONS = "iterations"


def open_leaf(source: Any, group: str | None, request: OpenOptions) -> xarray.Dataset:
    view = request.select(source)
    name = (group or "").strip("/")
    if not name:
        choices = [choice for choice in _sampled_groups(view) if choice != _ITERATIONS]
        if len(choices) > 1:
            raise ArgumentError(
                f"{view.path} holds several groups. Pass group= one of {', '.join(choices)}, "
                f"{_ITERATIONS}, or use xarray.open_datatree."
            )
        name = choices[0] if choices else _ITERATIONS
    found = _build(view, lambda path: path == name, request)
    if not found:
        raise _unknown_group(view, name)
    found[name].attrs = storable(view.attrs) | found[name].attrs
    _name_source(found[name], view)
    return found[name]


def open_groups(source: Any, group: str | None, request: OpenOptions) -> dict[str, xarray.Dataset]:
    view = request.select(source)
    top = (group or "").strip("/")
    found = _build(view, lambda path: not top or within(path, top), request)
    if top and not found:
        raise _unknown_group(view, top)
    groups = {"/": xarray.Dataset(attrs=storable(view.attrs))}
    for path, dataset in found.items():
        inner = "/" + path.removeprefix(top).lstrip("/")
        groups.setdefault(inner.rpartition("/")[0] or "/", xarray.Dataset())
        groups[inner] = dataset
    for dataset in groups.values():
        _name_source(dataset, view)
    return groups


def _name_source(dataset: xarray.Dataset, view: View) -> None:
    """Otherwise xarray would note the URL as it was typed, with any secret in it."""
    if isinstance(view.path, Url):
        dataset.encoding["source"] = str(view.path)


def _groups_in(children: dict[str, list[str]]) -> list[str]:
    kinds = (kind for kind in ("meshes", "particles") if kind in children)
    return [_ITERATIONS, *(f"{kind}/{name}" for kind in kinds for name in children[kind])]


def _sampled_groups(view: View) -> list[str]:
    contents = (loader_of(one).content() for one in sample_iterations(view))
    return list(dict.fromkeys(name for one in contents for name in _groups_in(one.children)))


def _unknown_group(view: View, name: str) -> UnknownKeyError:
    return UnknownKeyError(
        f"{view.label} has no group {name!r}; {nearest(name, _sampled_groups(view))}."
    )


class _Seen(NamedTuple):
    iteration: Iteration
    turn: dict[str, int]
    groups: list[str]


class _Leaves(Reducer[_Seen, None, dict[str, Leaf]]):
    """Shows the iterations to the leaves of the groups that they have."""

    def __init__(
        self, wanted: Callable[[str], bool], request: OpenOptions, ring: Ring | None
    ) -> None:
        self._wanted, self._request, self._ring = wanted, request, ring
        self._leaves: dict[str, Leaf] = {}

    def _leaves_of(self, groups: list[str]) -> list[Leaf]:
        names = list(filter(self._wanted, groups))
        for name in names:
            if name not in self._leaves:
                self._leaves[name] = _new_leaf(name, self._request)
        return [self._leaves[name] for name in names]

    def take(self, alike: Alike) -> np.ndarray | None:
        """The first and the last are left, and show the leaves all that these have in common."""
        if len(alike.numbers) <= 2:
            return None
        turns = turns_of(self._ring, alike.numbers, alike.paths())
        if turns is None:
            return None
        leaves = self._leaves_of(_groups_in(alike.outline.children))
        found = [leaf.columns(alike) for leaf in leaves]
        if any(columns is None for columns in found):
            return None
        for leaf, columns in zip(leaves, found, strict=True):
            leaf.see_between(alike, (columns or {}) | turns)
        return alike.numbers[[0, -1]]

    def start(self) -> None:
        pass

    def measure(self, iteration: Iteration) -> _Seen:
        turn = turn_columns(self._ring, passage(iteration) if self._ring else None)
        loader = loader_of(iteration)
        groups, lost = _groups_in(loader.content().children), loader.content().outline.lost
        for path in lost:  # this names it. Its group goes without this iteration.
            loader.content().attrs(path)
        return _Seen(iteration, turn, [group for group in groups if group not in lost])

    def merge(self, state: None, number: int, part: _Seen) -> None:
        for leaf in self._leaves_of(part.groups):
            leaf.see(part.iteration, part.turn)

    def finish(self, state: None) -> dict[str, Leaf]:
        """In the order in which they first appear, wherever they were first seen."""
        leaves = [(name, leaf) for name, leaf in self._leaves.items() if leaf.numbers]
        return dict(sorted(leaves, key=lambda one: (min(one[1].numbers), one[0])))


def _new_leaf(name: str, request: OpenOptions) -> Leaf:
    if name.startswith("meshes/"):
        return MeshLeaf(name, request)
    if name.startswith("particles/"):
        return SpeciesLeaf(name, request)
    return Leaf("", request)


def _build(
    view: View, wanted: Callable[[str], bool], request: OpenOptions
) -> dict[str, xarray.Dataset]:
    reducer = _Leaves(wanted, request, find_ring(view))
    leaves = run(view, reducer, numbers=take_alike(view, reducer.take))
    # The content of a text format includes its values, which would pile up.
    iterations = RecentIterations(view, keeps_any=view.index.format not in TEXT_FORMATS)
    datasets = {}
    for name, leaf in leaves.items():
        reading = ReadOptions(iterations, np.sort(leaf.numbers), request.most_bytes)
        dataset = leaf.dataset(reading)
        if request.iteration is not None:
            dataset = _single(dataset)
        datasets[name] = dataset if request.keeps_coords else dataset.reset_coords()
        datasets[name].set_close(iterations.close)
    if datasets:
        found = [(str(n), one) for data in datasets.values() for n, one in data.variables.items()]
        stored = [name for name, one in found if "path" in one.attrs or name == "time"]
        request.require_scalable(stored, [name for name, _ in found], view.path)
    return datasets


def _single(dataset: xarray.Dataset) -> xarray.Dataset:
    single = dataset.isel(iteration=0).drop_vars("valid", errors="ignore")
    for variable in single.variables.values():
        variable.encoding.get("preferred_chunks", {}).pop("iteration", None)
    return single
