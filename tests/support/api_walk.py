"""Walk a series in the real openpmd-api and in our stand-in side by side, and list what differs.

The names to try come from `dir` of the real objects, so one that we have forgotten shows up.
"""

import inspect
import re
from typing import NamedTuple

import numpy as np
import openpmd_api as real

WRITES = re.compile(r"(set|reset|make|store|delete|write)(_|$)")
# The walk goes on into these, and other tests cover those that change a state.
CHILDREN = {"iterations", "meshes", "particles", "particle_patches"}
ELSEWHERE = {"items", "close", "open", "parse_base", "read_iterations", "snapshots", "to_cudf"}
ELSEWHERE |= {"to_dask", "to_dask_array"}


class Difference(NamedTuple):
    where: str
    what: str
    theirs: object
    ours: object


def plain(value):
    """With the type at each level, and comparable by ==."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray):
        return kind, plain(value.dtype), value.shape, repr(value.tolist()), value.flags.writeable
    if kind == "DataFrame":
        return kind, value.index.name, [(name, plain(value[name].values.copy())) for name in value]
    if kind in ("list", "tuple", "ChunkTable"):
        return kind, [plain(item) for item in value]
    if isinstance(value, dict):
        return kind, [(key, plain(item)) for key, item in value.items()]
    if kind == "WrittenChunkInfo":
        return kind, value.offset, value.extent
    if kind == "AttributablePath":
        return kind, [getattr(value, n) for n in dir(real.AttributablePath) if n[0] != "_"]
    return kind, (value, value.isbuiltin) if isinstance(value, np.dtype) else repr(value)


def outcome(thing, action):
    try:
        result = action(thing)
        thing.series_flush()
    except Exception as error:
        return "raises", type(error).__name__
    return plain(result)


def _into_buffer(component, dtype=None):
    buffer = np.zeros(component.shape, dtype or component.dtype)
    return component.load_chunk(buffer), buffer


def _reads(component):
    shape = component.shape
    rest = (slice(None),) * (len(shape) - 1)
    keys = [(), slice(None), slice(1, -1), slice(2, 1), slice(None, None, 2), 0, -1, shape[0]]
    keys += [(..., *rest), (*rest, 0), (0,) * len(shape), (0,) * (len(shape) + 1), (..., ...)]
    keys += [..., None, (None,), [0], (0.5,), np.int64(0), (np.int64(0),)]
    for key in keys:
        yield f"[{key}]", lambda it, key=key: it[key]
    ones, half = [1] * len(shape), [n // 2 for n in shape]
    chunks = [(half,), (half, half), ([0], half), (ones, shape), ([0, *ones], [1, *ones]), ([-1],)]
    chunks.append((np.array(half), np.array(half)))
    for chunk in chunks:
        yield f"load_chunk{chunk}", lambda it, chunk=chunk: it.load_chunk(*chunk)
    yield "load_chunk(extent=)", lambda it: it.load_chunk(extent=half)
    if all(shape):
        yield "load_chunk(buffer)", _into_buffer
        yield "load_chunk(wrong buffer)", lambda it: _into_buffer(it, "V3")


def _calls(theirs, name):
    if name in ("get_attribute", "contains_attribute"):
        return [(key,) for key in [*theirs.attributes, "no such name"]]
    if name == "to_df" and isinstance(theirs, real.Series):
        return [(species,) for _, it in theirs.iterations.items() for species in it.particles][:1]
    return [(False,)] if name == "get_rank_table" else [()]


def actions(theirs):
    for function in repr, bool, len:
        yield function.__name__, function
    yield "class", lambda it: (type(it).__name__, isinstance(it, type(theirs)))
    for name in dir(theirs):
        if name[0] == "_" or WRITES.match(name) or name in CHILDREN | ELSEWHERE:
            continue
        if not inspect.isroutine(getattr(type(theirs), name)):
            yield name, lambda it, name=name: getattr(it, name)
            continue
        for words in _calls(theirs, name):
            label = f"{name}({', '.join(map(str, words))})"
            yield label, lambda it, name=name, words=words: getattr(it, name)(*words)
    if hasattr(theirs, "items"):
        yield "keys", lambda it: (list(it), [key for key, _ in it.items()])
        for key in "no such name", real.Record_Component.SCALAR, 7, *list(theirs)[:1]:
            yield f"{key!r} in", lambda it, key=key: key in it
            yield f"type of [{key!r}]", lambda it, key=key: type(it[key]).__name__
    if isinstance(theirs, real.Record_Component) and getattr(theirs, "scalar", True):
        yield from _reads(theirs)


def differences(theirs, ours, where=""):
    for label, action in actions(theirs):
        expected, found = outcome(theirs, action), outcome(ours, action)
        if expected != found:
            yield Difference(where, label, expected, found)
    children = [(name, getattr) for name in sorted(CHILDREN) if hasattr(type(theirs), name)]
    if hasattr(theirs, "items"):
        keys = [key for key in theirs if key in ours]
        if isinstance(theirs, real.Iteration_Container):
            keys = sorted({*keys[:2], *keys[-1:]})
        children += [(key, lambda it, key: it[key]) for key in keys]
    for name, get in children:
        child = get(theirs, name)
        if isinstance(child, real.Iteration):
            child.open()
        yield from differences(child, get(ours, name), f"{where}/{name}")
