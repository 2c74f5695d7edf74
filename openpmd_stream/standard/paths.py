"""From the paths that a file uses within an iteration to "meshes/..." and "particles/..."."""

from collections.abc import Callable

from ..errors import UnsupportedError
from ..storage.base import Tree
from . import field_maps, repairs
from .root import Root


def standard_paths(tree: Tree, root: Root, note: repairs.Note) -> Tree:
    """`tree` is relative to the iteration, whose own node is ""."""
    paths = "/".join(filter(None, (*tree.attrs, *tree.arrays)))
    if paths and "//" in f"/{paths}/":
        note("a path has an empty name in it, which is taken as '_'")
        tree = _renamed(tree, _fill_empty_names)
    if root.field_path is not None:
        folder = root.folders["meshes"]
        tree, fields = field_maps.as_meshes(tree, folder, root.holds_field_maps, note)
        tree = _renamed(tree, _renamer(fields))
    moves = _moves(tree, root, note)
    if not moves:
        return tree
    if _would_merge(tree, _renamer(moves)):
        # An unrelated group already has the standard name, so it takes another.
        aside = {kind: f"{kind}_original" for kind in root.folders}
        note("a group that is not the meshes or particles has their name, and gets _original added")
        attrs, arrays, _ = _renamed(tree, _renamer(aside | moves))
    else:
        attrs, arrays, _ = _renamed(tree, _renamer(moves))
    for target in moves.values():
        # Where the iteration itself is the species, it is the one that has the attributes.
        if not root.folders["particles"] and target.count("/") == 2:
            attrs[target.rpartition("/")[0]] = tree.attrs.get("", {})
    return Tree(attrs, arrays)


def _fill_empty_names(path: str) -> str:
    if not path:
        return path  # the iteration itself
    return "/".join(name or "_" for name in path.split("/"))


def _would_merge(tree: Tree, rename: Callable[[str], str]) -> bool:
    return any(len(set(map(rename, paths))) < len(paths) for paths in (tree.attrs, tree.arrays))


def _renamed(tree: Tree, rename: Callable[[str], str]) -> Tree:
    if _would_merge(tree, rename):
        raise UnsupportedError("two of its groups or arrays would get the same standard path")
    attrs = {rename(path): stored for path, stored in tree.attrs.items()}
    return Tree(attrs, {rename(path): array for path, array in tree.arrays.items()})


def _moves(tree: Tree, root: Root, note: repairs.Note) -> dict[str, str]:
    meshes, particles = root.folders["meshes"], root.folders["particles"]
    moves = {folder: kind for kind, folder in root.folders.items() if folder and folder != kind}
    prefix = f"{particles}/" if particles else ""
    species = None
    if root.text("openPMD") != "1.1.0" or not particles:
        below = [
            p.removeprefix(prefix) for p in (*tree.attrs, *tree.arrays) if p.startswith(prefix)
        ]
        species = repairs.lone_species_name(tree.attrs.get(particles, {}), below)
    if species:
        note(f"the particles have no species level, and are named {species!r}")
    target = f"particles/{species}" if species else "particles"
    if species and particles:
        moves[particles] = target
    if meshes and particles:
        return moves
    tops = {path.partition("/")[0] for path in (*tree.attrs, *tree.arrays) if path}
    for name in tops - {folder.partition("/")[0] for folder in (meshes, particles)}:
        is_mesh = not meshes and (particles or repairs.looks_like_mesh(tree.attrs.get(name, {})))
        moves[name] = f"meshes/{name}" if is_mesh else f"{target}/{name}"
    return moves


def _renamer(moves: dict[str, str]) -> Callable[[str], str]:
    def rename(path: str) -> str:
        old = path  # the longest match counts
        while old and old not in moves:
            old = old.rpartition("/")[0]
        return moves[old] + path[len(old) :] if old else path

    return rename
