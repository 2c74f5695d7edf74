"""What a file holds outside its iterations, and where it says that these lie."""

import posixpath
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ..codes import Code, code_of
from ..storage.base import Array, Attributes, Step, Tree, Value, is_number, within
from . import repairs
from .bookkeeping import BOOLEANS, SNAPSHOT, is_bookkeeping, with_booleans
from .field_maps import is_map

_FIELD_PATH = "externalFieldPath"


class Root:
    """`stored` are the root attributes as written. Steps add to them, so a Root is a snapshot."""

    def __init__(
        self, stored: Attributes, outside: Tree | Step, rewritten: frozenset[str] = frozenset()
    ) -> None:
        self.stored, self._outside = stored, outside
        # Attributes outside the iterations to which a later step gave another value.
        self.rewritten = rewritten
        pattern = self.text("basePath") or "/data/%T/"
        self.base = _before_number(pattern)
        # Some BeamPhysics files hold one bunch, with no iteration level.
        self.numbered = "%T" in pattern
        if self.base and not self.numbered:
            self.numbered = self.text("iterationEncoding") in ("groupBased", "fileBased")
        # Whether BeamPhysics' field maps take the place of the iterations.
        self.holds_field_maps = False
        self.field_path = self.text(_FIELD_PATH)
        if self.field_path is not None and isinstance(outside, Step):
            self._look_for_field_maps(self.field_path, outside)

    def __getstate__(self) -> dict[str, object]:
        return dict(vars(self))  # a copy, since another thread may cache a property meanwhile

    def _look_for_field_maps(self, pattern: str, file: Step) -> None:
        """They take the place of the iterations only in a file that has no others."""
        base = _before_number(pattern)
        has_iterations = any(
            (is_number(name) or not self.numbered) and not within(base, f"{self.base}/{name}")
            for name in file.children(self.base)
        )
        names = file.children(base)
        if names and not has_iterations:
            self.holds_field_maps, self.base = True, base
            # Maps with other names than numbers become the meshes of one iteration.
            self.numbered = "%T" in pattern and all(map(is_number, names))

    def text(self, name: str) -> str | None:
        value = self.stored.get(name)
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        return value.strip() if isinstance(value, str) else None

    @cached_property
    def variable_based(self) -> bool:
        return self.text("iterationEncoding") == "variableBased"

    @cached_property
    def code(self) -> Code:
        """The habits of the program that wrote it."""
        return code_of(self.text("software"))

    @cached_property
    def folders(self) -> dict[str, str]:
        """Where "meshes" and "particles" lie within an iteration; "" is the iteration itself."""
        folders = {}
        for kind in "meshes", "particles":
            stated = self.text(f"{kind}Path")
            folders[kind] = (
                kind if stated is None else posixpath.normpath("/" + stated.strip("/"))[1:]
            )
        return folders

    @cached_property
    def has_usual_paths(self) -> bool:
        """Whether a path in the file follows from the standard one by its first name alone."""
        meshes, particles = self.folders.values()
        apart = not (within(meshes, particles) or within(particles, meshes))
        is_plain = self.text("openPMD") == "1.1.0" and self.field_path is None
        return bool(meshes and particles and apart and is_plain)

    @cached_property
    def structure(self) -> tuple[object, ...]:
        """All that an iteration's outline takes from the root."""
        return (
            self.base,
            self.variable_based,
            self.field_path,
            self.text("openPMD"),
            *self.folders.values(),
        )

    def stored_path(self, path: str) -> str | None:
        """From an iteration's group to a standard path. None if that is not plain to see."""
        kind, slash, rest = path.partition("/")
        folder = self.folders.get(kind) if slash and self.has_usual_paths else None
        return None if folder is None else f"/{folder}/{rest}"

    @cached_property
    def repaired(self) -> tuple[dict[str, Value], list[str]]:
        """The attributes as the standard wants them, and what that took."""
        notes: list[str] = []
        attrs = repairs.root(dict(self.stored.items()), self.folders, notes.append)
        if self.field_path is not None and not self.has_maps_outside:
            repairs.withdraw(attrs, _FIELD_PATH)
            notes.append(f"{_FIELD_PATH} is set aside, since field maps are given as meshes")
        return attrs, notes

    @cached_property
    def has_maps_outside(self) -> bool:
        """Whether there are field maps that belong to no iteration."""
        return self.field_path is not None and any(map(is_map, self.extras.attrs.values()))

    @cached_property
    def extras(self) -> Tree:
        """Groups and arrays that belong to no iteration, such as a copy of the input deck."""
        tree = self._outside
        if isinstance(tree, Step):
            tree = outside_iterations(tree.read_except(self.base), self)
        attrs = dict(tree.attrs)
        attrs.pop("", {}).items()  # reading the root's attributes brings out remarks about them
        return tree._replace(attrs=attrs)

    def in_iteration(self, path: str) -> bool:
        if self.variable_based or not self.numbered:
            return within(path, self.base) and bool(path)
        below = path.removeprefix(self.base + "/")
        return below != path and is_number(below.partition("/")[0])


def _before_number(pattern: str) -> str:
    """The group "/data" for "/data/%T/". The root is ""."""
    return posixpath.normpath("/" + pattern.partition("%T")[0].strip("/")).rstrip("/")


def outside_iterations(tree: Tree, root: Root) -> Tree:
    attrs: dict[str, Attributes] = {}
    for path, stored in tree.attrs.items():
        if is_bookkeeping(path) or root.in_iteration(path):
            continue
        if path == root.base and _is_snapshot(stored.get(SNAPSHOT)):
            stored = {name: value for name, value in stored.items() if name != SNAPSHOT}
        attrs[path] = with_booleans(stored, tree.attrs.get(BOOLEANS + path))
    arrays: Mapping[str, Array] = tree.arrays
    outside = {path: arrays[path] for path in arrays if not root.in_iteration(path)}
    return Tree(attrs, outside, tree.remarks)


def _is_snapshot(value: Value) -> bool:
    """Only whole numbers are openpmd-api's own note. Anything else by that name is content."""
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu"
