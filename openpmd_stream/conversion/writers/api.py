"""BP5 and BP4 through openpmd-api: for compression, and where adios2 has no wheel."""

import json
import os
from typing import Any

import numpy as np

from ...errors import ArgumentError
from ...real_api import real_openpmd_api
from ...standard.repairs import PATCHES
from ...storage.base import Array, Value, encode
from ..draft import Draft, for_one_pass, pieces
from ..options import Target
from . import codecs
from .api_limits import RAW_TEXT, is_component, place_in_api
from .bp import PARAMETERS, BpAppender

io = real_openpmd_api()

_SET_BY_SERIES = ("basePath", "iterationEncoding", "iterationFormat")
# A Series keeps about 40 kB for each step until it is closed.
_STEPS_BETWEEN_REOPENINGS = 256


class Appender(BpAppender):
    def __init__(self, path: str, target: Target, steps: int) -> None:
        if target.is_variable_based and io.__version__.startswith("0.15."):
            raise ArgumentError(
                f"openpmd-api {io.__version__} would write {target.place.path} in a layout that "
                "later versions cannot read. Upgrade it, or copy to .h5 or to a name with %T."
            )
        super().__init__(path, target)
        self._exists, self._steps_since_opening = steps > 0, 0

    def _write_step(self, draft: Draft) -> None:
        if self._steps_since_opening >= _STEPS_BETWEEN_REOPENINGS:
            self.close()
        if self._writer is None:
            # For a member it wants the pattern, and fills in the number itself.
            name = self._path
            if not self._target.is_variable_based:
                name = os.path.join(os.path.dirname(name), self._target.place.name)
            access = io.Access.append if self._exists else io.Access.create
            self._writer = io.Series(name, access, json.dumps(_options(self._target)))
            self._exists, self._steps_since_opening = True, 0
        self._steps_since_opening += 1
        _fill(self._writer, draft, self._target)

    def _close_writer(self) -> None:
        self._writer.close()


def _options(target: Target) -> dict[str, Any]:
    engine = {
        "type": target.format,
        "parameters": PARAMETERS | {"BufferChunkSize": "1Mb"} | target.bp4_buffer(),
        "preferred_flush_target": "disk",
    }
    operators = [codecs.BLOSC] if codecs.codec_for(target) == "blosc" else []
    encoding = {"iteration_encoding": "variable_based"} if target.is_variable_based else {}
    adios = {"engine": engine, "dataset": {"operators": operators}}
    # It cannot tell the backend from a suffix in upper case.
    return {"backend": "adios2", "adios2": adios, **encoding}


def _fill(series: Any, draft: Draft, target: Target) -> None:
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
