"""One iteration's nodes under their standard paths, each repaired when it is first looked at."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..errors import DamagedError, UnsupportedError
from ..problems import ProblemLog
from ..storage import limits
from ..storage.base import Array, Attributes, Tree, Value
from . import repairs
from .bookkeeping import is_marked
from .paths import standard_paths
from .repairs import PATCHES
from .root import Root

_COPIED_UNFINISHED = "it was copied from a file that was not closed, and may be incomplete."
_NO_VALUES = "was declared, but no values were written for it"
_NO_SHAPE = "is a constant whose shape nothing tells, so it is read as a group with its attributes"


class Constant(Array):
    def __init__(self, label: str, value: np.generic, shape: tuple[int, ...]) -> None:
        limits.check(label, "dimensions", len(shape), limits.RANK)
        limits.check(label, "cells", math.prod(n or 1 for n in shape), limits.CELLS)
        self._label, self.value, self.shape, self.dtype = label, value, shape, value.dtype

    def read(self, picks: Sequence[range]) -> np.ndarray:
        out = limits.allocate([len(pick) for pick in picks], self.dtype, self._label)
        out[...] = self.value
        return out


class Content:
    def __init__(self, path: str, number: int, root: Root, tree: Tree, log: ProblemLog) -> None:
        self.path, self.number, self.root, self.log = path, number, root, log
        try:
            stored, self.stored_arrays, _ = standard_paths(tree, root, self._noter(""))
        except UnsupportedError as error:
            raise DamagedError(
                f"Iteration {number} of {path} is unreadable: {error}. In a copy of the series, "
                "rename one of them."
            ) from error
        self._stored: dict[str, Attributes] = {"": {}} | stored
        self.children: dict[str, list[str]] = {"": []}
        for node in sorted({*self._stored, *self.stored_arrays})[1:]:
            parent, _, name = node.rpartition("/")
            if parent not in self.children:
                self._link(parent)
            if node not in self.children:
                self.children[parent].append(name)
                self.children[node] = []
        self._attrs: dict[str, dict[str, Value]] = {}
        self._arrays: dict[str, Array | None] = dict(self.stored_arrays)
        self._particle_counts: dict[str, int | None] = {}
        # Those with arrays, and those with attributes.
        self._nodes_by_species: tuple[dict[str, list[str]], dict[str, list[str]]] | None = None
        # The iteration's path in the file, and all that its own steps hold.
        self.group = ""
        self.steps: list[Tree] = []
        # The records that only a replaced version had, and those that were declared only.
        self.superseded: list[str] = []
        self.without_values: list[str] = []
        # Variable-based only: the nodes that earlier steps had, and this one has not.
        self.vanished: list[str] = []
        # Whether its writer may have been in the middle of it.
        self.is_left_open = False
        if log.strict:
            self.inspect()

    def _link(self, node: str) -> None:
        if node not in self.children:
            parent, _, name = node.rpartition("/")
            if node.count("/") > limits.NESTING:
                limits.check(self.path, "nested groups", node.count("/"), limits.NESTING)
            self._link(parent)
            self.children[parent].append(name)
            self.children[node] = []

    def _noter(self, node: str) -> repairs.Note:
        def note(message: str) -> None:
            self.log.add("repaired", f"{node}: {message}." if node else f"{message}.", self.number)

        return note

    def inspect(self) -> None:
        """Look at every node, so that all repairs are recorded."""
        for note in self.root.repaired[1]:
            self.log.add("repaired", f"root attribute {note}.")
        for kind in self.unannounced_folders():
            self.log.add("repaired", f"root attribute {kind}Path was missing, and is '{kind}/'.")
        if self.root.has_maps_outside:
            self.log.add(
                "repaired",
                f"the field maps at {self.root.field_path} lie outside the iterations, so they are "
                "not among the meshes. A copy keeps them where they are.",
            )
        has_iteration_level = self.root.numbered and self.root.base
        for path in self.root.extras.attrs:
            parent = path.rpartition("/")[0]
            if has_iteration_level and parent == self.root.base:
                self.log.add("repaired", f"{path} is not named by a number, so it is no iteration.")
        for node in self.children:
            self.attrs(node)

    def extras(self) -> Tree:
        """What lies outside the iterations. Arrays there may have other values in each step."""
        attrs, arrays, _ = self.root.extras
        arrays = dict(arrays)
        for step in self.steps:
            arrays |= {p: a for p, a in step.arrays.items() if not self.root.in_iteration(p)}
        return Tree(attrs, arrays)

    def nodes_within(self, node: str) -> list[str]:
        """`node`, if it exists, and all below it."""
        if node not in self.children:
            return []
        below = (f"{node}/{name}" if node else name for name in self.children[node])
        return [node, *(path for child in below for path in self.nodes_within(child))]

    def arrays_without_attributes(self) -> list[str]:
        return [node for node in self.stored_arrays if not self._stored.get(node)]

    def unannounced_folders(self) -> list[str]:
        root = self.root
        return [k for k in root.folders if self.children.get(k) and f"{k}Path" not in root.stored]

    def array(self, node: str) -> Array | None:
        """The node's values, stored or constant; None for a group."""
        if node not in self._arrays:
            if self._may_be_constant(node):
                self.attrs(node)
            self._arrays.setdefault(node, None)
        return self._arrays[node]

    def _may_be_constant(self, node: str) -> bool:
        deep_enough = node.count("/") >= (2 if node.startswith("particles/") else 1)
        return deep_enough and not self.children[node] and node not in self.stored_arrays

    def attrs(self, node: str) -> dict[str, Value]:
        if node not in self._attrs:
            attrs = dict(self._stored.get(node, {}).items())
            self._repair(node, attrs, self._noter(node))
            self._attrs[node] = attrs
        return self._attrs[node]

    def _repair(self, node: str, attrs: dict[str, Value], note: repairs.Note) -> None:
        stored = self.stored_arrays.get(node)
        if stored is not None and stored.fault:
            self.log.add("unreadable", stored.fault, self.number)
            self.log.skip(self.number, stored.fault)
            return
        repairs.text(attrs, note)
        if not node:
            repairs.iteration(attrs, note)
            if is_marked(attrs, self.number):
                self.log.add("unfinished", _COPIED_UNFINISHED, self.number)
        kind, *names = node.split("/")
        record_depth = 1 if kind == "meshes" else 2  # a particle record lies below its species
        if kind not in ("meshes", "particles") or len(names) < record_depth:
            return
        array = self.stored_arrays.get(node) or self._constant(node, attrs, note)
        if array is None and not self.children[node]:
            if attrs and names[-1] != PATCHES:
                self.without_values.append(node)
                is_shapeless = isinstance(attrs.get("value"), np.generic)
                note(_NO_SHAPE if is_shapeless else _NO_VALUES)
            return
        if array is not None:
            repairs.component(attrs, note)
        if kind == "meshes":
            self._repair_mesh(node, attrs, array, note)
        elif names[1] != PATCHES:
            if len(names) == 2:
                repairs.raise_to_record(attrs, self._stored_below(node), repairs.RECORD, note)
                repairs.record(attrs, note)
        elif len(names) == 3 and not names[2].startswith("numParticles"):
            repairs.raise_to_record(attrs, self._stored_below(node), ["unitDimension"], note)
            repairs.record(attrs, note, timed=False)

    def _repair_mesh(
        self, node: str, attrs: dict[str, Value], array: Array | None, note: repairs.Note
    ) -> None:
        if array is not None:
            repairs.mesh_component(attrs, len(array.shape), note)
        if node.count("/") == 1:
            below = [f"{node}/{name}" for name in self.children[node]]
            array = array or next(filter(None, map(self.array, below)), None)
            names = repairs.GRID + repairs.RECORD
            repairs.raise_to_record(attrs, self._stored_below(node), names, note)
            version = self.root.text("openPMD") or "1.1.0"
            repairs.mesh(attrs, len(array.shape) if array else 1, version, note)
            repairs.record(attrs, note)

    def _stored_below(self, node: str) -> Iterator[Attributes]:
        return (self._stored.get(f"{node}/{name}", {}) for name in self.children[node])

    def _constant(self, node: str, attrs: dict[str, Value], note: repairs.Note) -> Array | None:
        if "value" not in attrs or self.children[node]:
            return None
        names = node.split("/")
        in_species = names[0] == "particles" and names[2] != PATCHES
        length = self.particle_count("/".join(names[:2])) if in_species else None
        needs_siblings = length is None and repairs.stated_shape(attrs) is None
        siblings_shape = self._shape_of_siblings(names) if needs_siblings else None
        if not repairs.constant(attrs, length, siblings_shape, note):
            return None
        shape = tuple(attrs["shape"].tolist())
        self._arrays[node] = constant = Constant(f"{self.path}: {node}", attrs["value"], shape)
        return constant

    def _shape_of_siblings(self, names: list[str]) -> tuple[int, ...] | None:
        """That of the other components of a mesh, or of a species' patches. Arrays come first."""
        is_patch = names[0] == "particles" and names[2] == PATCHES
        nodes = self.nodes_within("/".join(names[: 3 if is_patch else 2]))
        if names[0] == "particles" and not is_patch:
            return None
        arrays = (self.stored_arrays[node].shape for node in nodes if node in self.stored_arrays)
        described = (self._stored.get(node, {}) for node in nodes)
        constants = (repairs.stated_shape(attrs) for attrs in described if "value" in attrs)
        return next(filter(None, itertools.chain(arrays, constants)), None)

    def particle_count(self, species: str) -> int | None:
        """The length of the stored arrays, positions first; failing those, of the constants."""
        if species not in self._particle_counts:
            self._particle_counts[species] = self._count_particles(species)
        return self._particle_counts[species]

    def _count_particles(self, species: str) -> int | None:
        if self._nodes_by_species is None:
            self._nodes_by_species = _by_species(self.stored_arrays), _by_species(self._stored)
        arrays, described = (nodes.get(species, []) for nodes in self._nodes_by_species)
        prefix, position = f"{species}/", f"{species}/position/"
        for start in position, prefix:
            for node in arrays:
                if node.startswith(start) and self.stored_arrays[node].shape:
                    return self.stored_arrays[node].shape[0]
        for start in position, prefix:
            for node in described:
                if node.startswith(start) and "value" in self._stored[node]:
                    shape = repairs.stated_shape(self._stored[node])
                    if shape:
                        return shape[0]
        return None


def _by_species(nodes: Iterable[str]) -> dict[str, list[str]]:
    """The nodes, apart from patches, by their first two names."""
    found: dict[str, list[str]] = {}
    for node in nodes:
        if PATCHES not in node:
            found.setdefault("/".join(node.split("/", 2)[:2]), []).append(node)
    return found
