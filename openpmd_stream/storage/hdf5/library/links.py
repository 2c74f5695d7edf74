"""The other files that an HDF5 file's contents live in."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from h5py import h5d, h5l, h5o

from ....errors import DamagedError
from ....sources.identity import Identity, stat_of
from ....sources.paths import is_regular, real_path
from ...base import decode
from .location import Location


def _candidates(owner: str, name: str) -> list[str]:
    """HDF5 looks for a linked file beside its owner, and in the working directory."""
    if name == ".":
        return [owner]
    folder = os.path.dirname(owner)
    places = os.path.join(folder, name), name, os.path.join(folder, os.path.basename(name))
    return [os.path.abspath(place) for place in places if is_regular(place)]


def _virtual_sources(properties: Any) -> Iterator[tuple[str, str]]:
    if properties.get_layout() == h5d.VIRTUAL:
        for k in range(properties.get_virtual_count()):
            yield properties.get_virtual_filename(k), properties.get_virtual_dsetname(k)


def _raw_parts(properties: Any) -> Iterator[tuple[str, int, int]]:
    """The name, start and largest size of each raw file of external storage."""
    for k in range(properties.get_external_count()):
        name, start, size = properties.get_external(k)
        yield decode(name), start, size


def value_files(owner: str, properties: Any) -> list[str]:
    """The other files that hold a dataset's values."""
    found = [os.path.abspath(name) for name, _, _ in _raw_parts(properties)]
    for name in {name for name, _ in _virtual_sources(properties)}:
        found += _candidates(owner, name)[:1]
    return [path for path in found if path != owner]


def missing_values(owner: str, dataset: Any) -> str | None:
    """What is gone of a dataset's other files. HDF5 would read it as zeros, without a word."""
    properties = dataset.get_create_plist()
    for name, node in set(_virtual_sources(properties)):
        if "%b" not in name + node and not _has(_candidates(owner, name), node):
            return f"{node} in {name}, which is missing"
    needed = math.prod(dataset.shape) * dataset.dtype.itemsize
    for name, start, size in _raw_parts(properties):
        here = min(size, needed)
        stat = stat_of(name)
        if here and stat is None:
            return f"{name}, which is missing"
        if here and stat is not None and stat.size < start + here:
            return f"{name}, which is cut short"
        needed -= here
    return None


def _has(paths: list[str], node: str) -> bool:
    for path in paths:
        with suppress(DamagedError), _root_of(path).opened() as root:
            return node.encode() in root
    return False


def _root_of(path: str) -> Location:
    return Location(Identity(path, path))


def linked_files(path: str) -> set[str]:
    """Through links, virtual datasets and external storage, however deep."""
    found: set[str] = set()
    waiting = [path]
    while waiting:
        owner = waiting.pop()
        with suppress(DamagedError):  # a raw file is no HDF5 file
            places = {place for name in _names_in(owner) for place in _candidates(owner, name)}
            new = {real_path(place) for place in places} - found
            found |= new
            waiting += new
    return found


def _names_in(path: str) -> set[str]:
    links: list[tuple[bytes, int]] = []
    names = set()
    with _root_of(path).opened() as root:
        root.links.visit(lambda name, info: links.append((name, info.type)), info=True)
        for name, kind in links:
            if kind == h5l.TYPE_EXTERNAL:
                names.add(decode(root.links.get_val(name)[0]))
            node = h5o.open(root, name) if kind == h5l.TYPE_HARD else None
            if node is not None and isinstance(node, h5d.DatasetID):
                properties = node.get_create_plist()
                names.update(file for file, _ in _virtual_sources(properties))
                names.update(file for file, _, _ in _raw_parts(properties))
    return names
