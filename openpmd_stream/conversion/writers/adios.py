"""BP5 and BP4 through adios2's low-level bindings."""

import os
from contextlib import suppress
from typing import Any

import numpy as np
from adios2 import bindings

from ...standard.bookkeeping import BOOLEANS
from ...storage.base import Array, Value
from ..draft import Draft, for_one_pass, pieces
from ..options import Target
from .failure import abandon
from .placeholders import Placeholders

_COMMON = {"Profile": "off", "StatsLevel": "0", "AsyncOpen": "off"}
PARAMETERS = {
    # Arrays from this size up go to the file from our memory, without a copy in between.
    "bp5": _COMMON | {"BufferChunkSize": "1Mb", "MinDeferredSize": "64Kb"},
    "bp4": _COMMON,
}


def write(draft: Draft, path: str, target: Target) -> None:
    adios = bindings.ADIOS()
    io = adios.DeclareIO("copy")
    io.SetEngine(target.format.upper())
    io.SetParameters(PARAMETERS[target.format] | target.bp4_buffer())
    placeholders = Placeholders()
    for node, attrs in draft.attrs.items():
        for name, value in attrs.items():
            define(io, f"{node}/{name}", value, placeholders)
    held: list[np.ndarray] = []  # adios2 reads a deferred array only when it flushes
    try:
        engine = io.Open(path, bindings.Mode.Write)
        engine.BeginStep()
        put_arrays(io, engine, draft.arrays, target, placeholders, held, {})
        engine.EndStep()
        engine.Close()
    except BaseException:
        abandon(path, adios, held)
        raise
    with suppress(FileNotFoundError):
        os.remove(os.path.join(path, "profiling.json"))
    placeholders.restore(path, target.format)


def define(io: Any, name: str, value: Value, placeholders: Placeholders) -> None:
    if type(value) is np.float64:
        io.DefineAttribute(name, np.array(value))
    elif isinstance(value, str | list):
        io.DefineAttribute(name, placeholders.for_text(name, value))
    elif value.dtype.kind == "b":
        io.DefineAttribute(name, np.array(value, np.uint8))
        io.DefineAttribute(BOOLEANS + name, np.array(1, np.uint8))
    else:
        io.DefineAttribute(name, placeholders.for_numbers(name, np.array(value), is_variable=False))


def put_arrays(
    io: Any,
    engine: Any,
    arrays: dict[str, Array],
    target: Target,
    placeholders: Placeholders,
    held: list[np.ndarray],
    variables: dict[str, Any],
) -> None:
    """`variables` are those of earlier steps, and get the new ones."""
    waiting, budget = 0, target.piece_cells(1)
    for name, array in arrays.items():
        variable, shape = variables.get(name), array.shape
        if variable is not None:
            variable.SetShape(shape)
        boxes, source = list(pieces(array, target)), for_one_pass(array, target)
        for box in boxes:
            if waiting >= budget and held:
                engine.PerformDataWrite()
                held.clear()
                waiting = 0
            values = source.read_all() if box.extent == shape else source.read(box.ranges)
            values = placeholders.for_numbers(name, values, is_variable=True)
            if variable is None:
                is_fixed = len(boxes) == 1 and not target.is_variable_based
                variable = variables[name] = io.DefineVariable(name, values, shape, *box, is_fixed)
            else:
                variable.SetSelection((list(box.offset), list(box.extent)))
            if target.format == "bp5":
                held.append(values)
            engine.Put(variable, values, bindings.Mode.Deferred if held else bindings.Mode.Sync)
            waiting += values.nbytes
