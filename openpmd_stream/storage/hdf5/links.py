"""The other files that an HDF5 file's contents live in."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from h5py import h5d, h5l, h5o

from ..base import decode
from ..files import is_regular
from .handles import open_hdf5


def _candidates(owner: str, name: str) -> list[str]:
    """HDF5 looks for a linked file beside its owner, and in the working directory."""
    folder = os.path.dirname(owner)
    places = name, os.path.join(folder, name), os.path.join(folder, os.path.basename(name))
    return [owner] if name == "." else [os.path.abspath(place) for place in places]


def _virtual_sources(properties: Any) -> Iterator[tuple[str, str]]:
    if properties.get_layout() == h5d.VIRTUAL:
        for k in range(properties.get_virtual_count()):
            yield properties.get_virtual_filename(k), properties.get_virtual_dsetname(k)


def missing_virtual_source(owner: str, properties: Any) -> str | None:
    """HDF5 would read the cells of a source that is gone as zeros, without a word."""
    for name, dataset in set(_virtual_sources(properties)):
        if "%b" not in name + dataset and not _has(_candidates(owner, name), dataset):
            return f"{dataset} in {name}"
    return None


def _has(paths: list[str], dataset: str) -> bool:
    for path in filter(is_regular, paths):
        with suppress(OSError):
            return dataset in open_hdf5(path, os.stat(path).st_mtime_ns).file
    return False


def linked_files(path: str) -> set[str]:
    """Through links, virtual datasets and external storage, however deep."""
    found: set[str] = set()
    waiting = [path]
    while waiting:
        owner = waiting.pop()
        with suppress(OSError, KeyError, RuntimeError):
            places = {place for name in _names_in(owner) for place in _candidates(owner, name)}
            new = {os.path.realpath(place) for place in places if is_regular(place)} - found
            found |= new
            waiting += new
    return found


def _names_in(path: str) -> list[str]:
    handle = open_hdf5(path, os.stat(path).st_mtime_ns)
    root, links, names = handle.file["/"].id, [], []
    root.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    for name, kind in links:
        if kind == h5l.TYPE_EXTERNAL:
            names.append(decode(root.links.get_val(name)[0]))
        elif kind == h5l.TYPE_HARD and isinstance(node := h5o.open(root, name), h5d.DatasetID):
            properties = node.get_create_plist()
            names += [file for file, _ in _virtual_sources(properties)]
            names += [
                decode(properties.get_external(k)[0])
                for k in range(properties.get_external_count())
            ]
    return names
