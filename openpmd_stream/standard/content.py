"""One iteration's nodes under their standard paths, each repaired when it is first looked at."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..codes.hipace import states_normalised_units
from ..codes.impactx import path_length
from ..errors import DamagedError, UnsupportedError
from ..problems import ProblemLog
from ..sources.cache import Cache
from ..storage import limits
from ..storage.base import Array, Attributes, Tree, Value, within
from ..storage.layout import ArrayField, MatchedStep, NodeFields
from ..storage.memory import LostNode
from . import repairs
from .bookkeeping import MARKS, Renumbered, is_marked, numbering_in
from .paths import standard_paths
from .repairs import PATCHES
from .root import Root

_COPIED_UNFINISHED = (
    "copied from a file that was damaged or not closed, and may be incomplete or wrong."
)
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


class Outline:
    """An iteration's nodes under their standard paths, and all that follows from their names.

    Iterations that have the same layouts share one. Its attributes and arrays are then fields,
    which tell where each iteration's own values lie.
    """

    def __init__(self, path: str, number: int, root: Root, tree: Tree) -> None:
        self._path = path
        self.notes: list[str] = []
        try:
            stored, self.arrays, _ = standard_paths(tree, root, self.notes.append)
        except UnsupportedError as error:
            raise DamagedError(
                f"Iteration {number} of {path} is unreadable: {error}. In a copy of the series, "
                "rename one of them."
            ) from error
        self.attrs: dict[str, Attributes] = {"": {}} | stored
        self.children: dict[str, list[str]] = {"": []}
        for node in sorted({*self.attrs, *self.arrays})[1:]:
            parent, _, name = node.rpartition("/")
            if parent not in self.children:
                self._link(parent)
            if node not in self.children:
                self.children[parent].append(name)
                self.children[node] = []
        # The nodes of which only the names are known, with the cause. Each may have been a group.
        self.lost = {
            node: array.fault for node, array in self.arrays.items() if isinstance(array, LostNode)
        }
        # Variable-based only: the nodes that earlier steps had, and this one has not.
        self.vanished: list[str] = []
        # Above its records. None until somebody has looked.
        self.needs_no_repair: bool | None = None
        # The nodes that are right as they are stored, whatever values their fields have.
        self.plain: set[str] = set()
        # For the converter: what it has worked out for these iterations.
        self.plans: Cache[Hashable, Any] = Cache(4)
        self._fields: dict[str, NodeFields] = {}
        self._counted: dict[str, str | None] = {}

    def _link(self, node: str) -> None:
        if node not in self.children:
            parent, _, name = node.rpartition("/")
            if node.count("/") > limits.NESTING:
                limits.check(self._path, "nested groups", node.count("/"), limits.NESTING)
            self._link(parent)
            self.children[parent].append(name)
            self.children[node] = []

    def fields(self, node: str) -> NodeFields:
        if node not in self._fields:
            self._fields[node] = NodeFields(self.attrs.get(node, {}))
        return self._fields[node]

    @functools.cached_property
    def _arrays_by_species(self) -> dict[str, list[str]]:
        return _by_species(self.arrays)

    @functools.cached_property
    def described_by_species(self) -> dict[str, list[str]]:
        return _by_species(self.attrs)

    def counted_array(self, species: str) -> str | None:
        """The stored array whose length is the number of particles. Positions come first."""
        if species not in self._counted:
            nodes = _positions_first(species, self._arrays_by_species.get(species, []))
            self._counted[species] = next((one for one in nodes if self.arrays[one].shape), None)
        return self._counted[species]


class Content:
    """`matched` are the steps whose bytes the fields of a shared outline refer to."""

    # The iteration's path in the file.
    group = ""
    # The records that only a replaced version had.
    superseded: Sequence[str] = ()
    # Whether its writer may have been in the middle of it.
    is_left_open = False
    # How its number was chosen, if the file does not tell.
    numbering = ""

    def __init__(
        self,
        path: str,
        number: int,
        root: Root,
        outline: Outline,
        log: ProblemLog,
        own_steps: Callable[[], list[Tree]],
        matched: Sequence[MatchedStep] = (),
        renumbered: Renumbered | None = None,
    ) -> None:
        self.path, self.number, self.root, self.log = path, number, root, log
        self.renumbered = renumbered
        self.outline, self._own_steps, self._matched = outline, own_steps, matched
        self.children, self.vanished = outline.children, outline.vanished
        self._attrs: dict[str, dict[str, Value]] = {}
        self._arrays: dict[str, Array | None] = {}
        self._particle_counts: dict[str, int | None] = {}
        # The records that were declared only.
        self.without_values: list[str] = []
        for note in outline.notes:
            self._noter("")(note)
        if log.strict:
            self.inspect()

    @property
    def shares_outline(self) -> bool:
        return bool(self._matched)

    @functools.cached_property
    def steps(self) -> list[Tree]:
        """All that the iteration's own steps hold."""
        return self._own_steps()

    @functools.cached_property
    def is_normalised(self) -> bool:
        """Whether the output is in units of a plasma's frequency."""
        species = self.children.get("particles", ())
        return any(states_normalised_units(self.attrs(f"particles/{name}")) for name in species)

    @property
    def stored_arrays(self) -> dict[str, Array]:
        return {node: array for node in self.outline.arrays if (array := self._stored_array(node))}

    def _stored_array(self, node: str) -> Array | None:
        found = self.outline.arrays.get(node)
        if not isinstance(found, ArrayField):
            return found
        if node not in self._arrays:
            self._arrays[node] = found.array(self._matched[-1])
        return self._arrays[node]

    def _stored(self, node: str) -> Attributes:
        outline, matched = self.outline, self._matched
        attrs = outline.fields(node).values(matched) if matched else outline.attrs.get(node, {})
        return (
            attrs if self.renumbered is None else self.renumbered.applied(node, attrs, self.number)
        )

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

    def require(self, node: str, with_all_below: bool = False) -> None:
        """Raise if damage has taken the metadata of `node`, or of a group above it."""
        for path, fault in self.outline.lost.items():
            if within(node, path) or (with_all_below and within(path, node)):
                raise DamagedError(fault)

    def nodes_within(self, node: str) -> list[str]:
        """`node`, if it exists, and all below it."""
        if node not in self.children:
            return []
        below = (f"{node}/{name}" if node else name for name in self.children[node])
        return [node, *(path for child in below for path in self.nodes_within(child))]

    def species_with_path_length(self) -> str | None:
        """The first one that says how far its beam has come."""
        paths = (f"particles/{name}" for name in self.children.get("particles", ()))
        return next((one for one in paths if path_length(self.attrs(one)) is not None), None)

    def arrays_without_attributes(self) -> list[str]:
        return [node for node in self.outline.arrays if not self.outline.attrs.get(node)]

    def unannounced_folders(self) -> list[str]:
        root = self.root
        return [k for k in root.folders if self.children.get(k) and f"{k}Path" not in root.stored]

    def array(self, node: str) -> Array | None:
        """The node's values, stored or constant; None for a group."""
        if node in self.outline.arrays:
            return self._stored_array(node)
        if node not in self._arrays:
            if self._may_be_constant(node):
                self.attrs(node)
            self._arrays.setdefault(node, None)
        return self._arrays[node]

    def _may_be_constant(self, node: str) -> bool:
        deep_enough = node.count("/") >= (2 if node.startswith("particles/") else 1)
        return deep_enough and not self.children[node]

    def attrs(self, node: str) -> dict[str, Value]:
        attrs = self._attrs.get(node)
        if attrs is None and node in self.outline.plain and self.renumbered is None:
            attrs = self._attrs[node] = self.outline.fields(node).values(self._matched)
        elif attrs is None:
            attrs = self._attrs[node] = self._repaired(node)
        return attrs

    def _repaired(self, node: str) -> dict[str, Value]:
        stored, note, notes = self._stored(node), self._noter(node), []

        def noted(message: str) -> None:
            notes.append(message)
            note(message)

        attrs = dict(stored.items())
        self._repair(node, attrs, noted)
        is_as_stored = not notes and all(attrs[name] is stored.get(name) for name in attrs)
        if self._matched and is_as_stored and not self._is_judged_by_values(node):
            self.outline.plain.add(node)
        return attrs

    def _is_judged_by_values(self, node: str) -> bool:
        """Marks and constants are, and so a mesh of constants. Others go by names and types."""
        below = self.children.get(node, ()) if node.startswith("meshes/") else ()
        nodes = [node, *(f"{node}/{name}" for name in below)]
        described = (self.outline.attrs.get(one, {}) for one in nodes)
        return any(name in attrs for attrs in described for name in ("value", *MARKS))

    def _repair(self, node: str, attrs: dict[str, Value], note: repairs.Note) -> None:
        stored = self._stored_array(node)
        if stored is not None and stored.fault:
            self.log.add("unreadable", stored.fault, self.number)
            self.log.skip(self.number, stored.fault)
            return
        repairs.text(attrs, note)
        if not node:
            repairs.iteration(attrs, note)
            if is_marked(attrs, self.number):
                self.log.add("unfinished", _COPIED_UNFINISHED, self.number)
            if how := numbering_in(attrs, self.number):
                note(f"copied from a file that had lost the number, and numbered {how}")
        if not is_in_record(node):
            return
        kind, *names = node.split("/")
        array = stored or self._constant(node, attrs, note)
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
            arrays = [array] if array else filter(None, map(self.array, below))
            shapes = (one.shape for one in arrays if not isinstance(one, LostNode))
            names = repairs.GRID + repairs.RECORD
            repairs.raise_to_record(attrs, self._stored_below(node), names, note)
            version = self.root.text("openPMD") or "1.1.0"
            # Where damage has taken all components, only the grid tells the number of axes.
            is_lost = any(path in self.outline.lost for path in below)
            stated = np.ravel(attrs.get("gridSpacing", 1)) if is_lost else [1]
            modes = is_lost and str(attrs.get("geometry")) == "thetaMode"
            rank = next(map(len, shapes), len(stated) + modes)
            repairs.mesh(attrs, rank, version, note)
            repairs.record(attrs, note)

    def _stored_below(self, node: str) -> Iterator[Attributes]:
        return (self._stored(f"{node}/{name}") for name in self.children[node])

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
        if names[0] == "particles" and not is_patch:
            return None
        nodes = self.nodes_within("/".join(names[: 3 if is_patch else 2]))
        arrays = (array.shape for array in filter(None, map(self._stored_array, nodes)))
        described = map(self._stored, nodes)
        constants = (repairs.stated_shape(attrs) for attrs in described if "value" in attrs)
        return next(filter(None, itertools.chain(arrays, constants)), None)

    def particle_count(self, species: str) -> int | None:
        """The length of the stored arrays, positions first; failing those, of the constants."""
        if species not in self._particle_counts:
            self.require(species)
            self._particle_counts[species] = self._count_particles(species)
        return self._particle_counts[species]

    def _count_particles(self, species: str) -> int | None:
        outline = self.outline
        counted = outline.counted_array(species)
        if counted is not None:
            array: Any = outline.arrays[counted]
            return int(array.length(self._matched[-1].data) if self._matched else array.shape[0])
        for node in _positions_first(species, outline.described_by_species.get(species, [])):
            if "value" in outline.attrs[node] and (
                shape := repairs.stated_shape(self._stored(node))
            ):
                return shape[0]
        return None


def is_in_record(node: str) -> bool:
    """Whether it is a record or lies below one. A particle record lies below its species."""
    kind, depth = node.partition("/")[0], node.count("/")
    return (kind == "meshes" and depth >= 1) or (kind == "particles" and depth >= 2)


def _positions_first(species: str, nodes: Sequence[str]) -> Iterator[str]:
    for start in f"{species}/position/", f"{species}/":
        yield from (node for node in nodes if node.startswith(start))


def _by_species(nodes: Iterable[str]) -> dict[str, list[str]]:
    """The nodes, apart from patches, by their first two names."""
    found: dict[str, list[str]] = {}
    for node in nodes:
        if PATCHES not in node:
            found.setdefault("/".join(node.split("/", 2)[:2]), []).append(node)
    return found
