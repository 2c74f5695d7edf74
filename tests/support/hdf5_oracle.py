"""What our decoder makes of a whole HDF5 file, beside what h5py makes of it."""

from pathlib import Path
from unittest import mock

import h5py
import numpy as np

from openpmd_stream.storage.detect import open_store
from openpmd_stream.storage.hdf5.step import Hdf5Step


def decoded(path):
    """The file's tree, and the paths at which h5py had to step in."""
    declined, library = [], Hdf5Step.library

    def noting(self, node, cause):
        declined.append((node, str(cause)))
        return library(self, node, cause)

    with mock.patch.object(Hdf5Step, "library", noting):
        tree = open_store(str(Path(path).absolute())).step(0).read([""])
        for array in tree.arrays.values():
            array.blocks()
    return tree, declined


def _plain(value):
    """As h5py's own API gives it, with texts as we spell them."""
    if isinstance(value, h5py.Empty):
        return [] if value.dtype.kind in "SO" else np.empty(0, value.dtype)
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO":
        texts = [_plain(one) for one in value.flat]
        return np.array(texts).reshape(value.shape) if value.ndim > 1 and texts else texts
    return value


def is_same(ours, theirs):
    if isinstance(theirs, str | list):
        return type(ours) is type(theirs) and ours == theirs
    if isinstance(ours, np.ndarray) != isinstance(theirs, np.ndarray):
        return False
    if ours.dtype != theirs.dtype.newbyteorder("="):
        return False
    return ours.size == theirs.size == 0 or np.array_equal(ours, theirs, theirs.dtype.kind in "fc")


def differences(path, dice=None):
    """A line for each, and what was declined. With `dice`, it also reads a random part of each."""
    tree, declined = decoded(path)
    lines, seen = [], set()

    def compare(node, item):
        seen.add(node)
        attrs = dict(tree.attrs[node].items())
        if list(attrs) != sorted(item.attrs, key=lambda n: n.encode("utf-8", "surrogateescape")):
            lines.append(f"{node}: the attributes {list(attrs)}, not {list(item.attrs)}")
        for name in attrs.keys() & item.attrs.keys():
            if not is_same(attrs[name], _plain(item.attrs[name])):
                lines.append(f"{node}/{name}: {attrs[name]!r}, not {item.attrs[name]!r}")
        if isinstance(item, h5py.Group):
            for name in item:
                compare(f"{node}/{name}", item[name])
        elif isinstance(item, h5py.Dataset) and item.dtype.kind != "O":
            array, values = tree.arrays[node], np.asarray(_plain(item[()]))
            values = np.asarray(item[()]) if item.dtype.kind == "S" else values
            if array.shape != values.shape or not is_same(array.read_all(), values):
                lines.append(f"{node}: other values")
            if dice and values.size and values.ndim:
                starts = [dice.randrange(n) for n in values.shape]
                picks = [
                    range(at, dice.randint(at + 1, n), dice.randint(1, 4))
                    for at, n in zip(starts, values.shape, strict=True)
                ]
                if not is_same(array.read(picks), values[np.ix_(*picks)]):
                    lines.append(f"{node}: other values at {picks}")

    with h5py.File(path, "r", locking=False) as file:
        compare("", file)
    return lines + [f"{node}: only we have it" for node in tree.attrs.keys() - seen], declined
