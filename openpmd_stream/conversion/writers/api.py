"""BP5 and BP4 through openpmd-api: for compression, and where adios2 has no wheel."""

import json
import os
from contextlib import suppress
from typing import Any

import numpy as np

from ...real_api import real_openpmd_api
from ...standard.repairs import PATCHES
from ...storage.base import Array, Value, encode
from ..draft import Draft, for_one_pass, pieces
from ..options import Target
from . import codecs
from .api_limits import RAW_TEXT, is_component, place_in_api
from .failure import abandon

io = real_openpmd_api()

_SET_BY_SERIES = ("basePath", "iterationEncoding", "iterationFormat")


def options_for(target: Target) -> dict[str, Any]:
    engine = {
        "type": target.format,
        "parameters": {"Profile": "off", "StatsLevel": "0", "BufferChunkSize": "1Mb"}
        | target.bp4_buffer(),
        "preferred_flush_target": "disk",
    }
    operators = [codecs.BLOSC] if codecs.codec_for(target) == "blosc" else []
    return {"adios2": {"engine": engine, "dataset": {"operators": operators}}}


def write(draft: Draft, path: str, target: Target) -> None:
    pattern = os.path.join(os.path.dirname(path), target.place.name)
    series = io.Series(pattern, io.Access.create, json.dumps(options_for(target)))
    try:
        fill(series, draft, target)
        series.close()
    except BaseException:
        abandon(path, series)
        raise
    with suppress(FileNotFoundError):
        os.remove(os.path.join(path, "profiling.json"))


def fill(series: Any, draft: Draft, target: Target) -> None:
    root = draft.attrs[""]
    for name, value in root.items():
        if name in RAW_TEXT and isinstance(value, str):
            setattr(series, name, encode(value))
        elif name not in _SET_BY_SERIES:
            _set(series, name, value)
    iterations = series.write_iterations() if target.is_variable_based else series.iterations
    iteration = iterations[draft.number]
    nodes = {"": series, "/data": series.iterations, draft.group: iteration}
    for path in sorted({*draft.attrs, *draft.arrays} - {""}):
        attrs = draft.attrs.get(path, {})
        if path not in nodes:
            nodes[path] = _node(
                iteration, place_in_api(draft, path) or [], is_component(draft, path)
            )
        if path in draft.arrays:
            nodes[path].reset_dataset(_dataset(draft.arrays[path], target))
        elif is_component(draft, path):
            _declare_constant(nodes[path], attrs["value"], np.ravel(attrs["shape"]).tolist())
        for name, value in attrs.items():
            _set(nodes[path], name, value)
    waiting = 0
    for path, array in draft.arrays.items():
        source = for_one_pass(array, target)
        for box in pieces(array, target):
            # It compares dtypes by identity.
            values = source.read(box.ranges).view(array.dtype.char)
            io.Record_Component.store_chunk(nodes[path], values, list(box.offset), list(box.extent))
            waiting += values.nbytes
            if waiting >= target.piece_cells(1):
                series.flush()
                waiting = 0
    iteration.close()


def _dataset(array: Array, target: Target) -> Any:
    dtype, shape = np.dtype(array.dtype.char), list(array.shape)
    if codecs.codec_for(target) == "bzip2" and codecs.shrinks_with_bzip2(array, target):
        options = {"adios2": {"dataset": {"operators": [codecs.BZIP2]}}}
        return io.Dataset(dtype, shape, json.dumps(options))
    return io.Dataset(dtype, shape)


def _node(iteration: Any, place: list[str], component: bool) -> Any:
    kind, *names = place
    node = getattr(iteration, kind)
    for depth, name in enumerate(names):
        in_species = kind == "particles" and depth == 1
        node = node.particle_patches if in_species and name == PATCHES else node[name]
    record_depth = 1 if kind == "meshes" else 2 + (PATCHES in names[1:2])
    return node[io.Record_Component.SCALAR] if component and len(names) == record_depth else node


def _declare_constant(component: Any, value: np.generic, shape: list[int]) -> None:
    component.reset_dataset(io.Dataset(value.dtype, shape))
    if all(shape):
        io.Record_Component.make_constant(component, np.array(value))


def _set(node: Any, name: str, value: Value) -> None:
    if isinstance(value, list):
        node.set_attribute(name, list(map(encode, value)))
    elif isinstance(value, np.int8 | np.uint8):  # as buffers, these two are refused
        node.set_attribute(name, int(value), value.dtype)
    else:
        node.set_attribute(name, np.array(value) if isinstance(value, np.ndarray) else value)
