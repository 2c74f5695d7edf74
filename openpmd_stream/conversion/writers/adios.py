"""BP5 and BP4 through adios2's low-level bindings, laid out as openpmd-api does."""

import os
from typing import Any

import numpy as np
from adios2 import bindings

from ...standard.bookkeeping import BOOLEANS, GROUP_TABLE, INTERNAL, SNAPSHOT
from ...storage.base import Array, Value
from ..compare import changed_names
from ..draft import Draft, for_one_pass, pieces, without_number
from ..options import Target
from .bp import PARAMETERS, SOURCE_ERRORS, BpAppender
from .placeholders import Placeholders

# Without these, openpmd-api's linear reader stops after the first step.
_FLAGS = ("useSteps", "useModifiableAttributes")


def _parameters(target: Target) -> dict[str, str]:
    parameters = PARAMETERS | {"AsyncOpen": "off"} | target.bp4_buffer()
    if target.format == "bp5":
        # Arrays from this size up go to the file from our memory, without a copy in between.
        parameters |= {"BufferChunkSize": "1Mb", "MinDeferredSize": "4Kb"}
    if target.is_variable_based:
        parameters["StripeSize"] = "8"  # a step is not padded to 4 kB
    return parameters


class Appender(BpAppender):
    def __init__(self, path: str, target: Target, steps: int) -> None:
        super().__init__(path, target)
        self._step = steps
        self._adios = bindings.ADIOS()
        self._io = self._adios.DeclareIO("copy")
        self._io.SetEngine(target.format.upper())
        self._io.SetParameters(_parameters(target))
        self._variables: dict[str, Any] = {}
        # The latest value of each attribute, since only changes are stored.
        self._attributes: dict[str, dict[str, Value]] = {}
        # The entries in the table of groups that the latest draft had, with the id of its plan.
        self._groups: tuple[bytes | None, list[str]] = None, []
        self._placeholders = Placeholders()
        # adios2 reads a deferred array only when it flushes.
        self._deferred: list[np.ndarray] = []

    def _write_step(self, draft: Draft) -> None:
        if self._target.is_variable_based:
            self._begin_step()
            self._define_changes(draft)
            arrays = {without_number(path, draft.group): one for path, one in draft.arrays.items()}
        else:
            for node, attrs in draft.attrs.items():
                for name, value in attrs.items():
                    self._define(f"{node}/{name}", value)
            self._begin_step()
            arrays = draft.arrays
        try:
            self._put(arrays)
        except SOURCE_ERRORS:
            if self._target.is_variable_based:
                self._writer.EndStep()  # a step cannot be called off; the caller cuts it away
            raise
        if self._target.is_variable_based:  # it is read back while it is open
            with self._placeholders.restored_in_step(self._path):
                self._writer.EndStep()
        else:
            self._writer.EndStep()
        self._deferred.clear()
        self._step += 1

    def _begin_step(self) -> None:
        if self._writer is None:
            mode = bindings.Mode.Append if self._step else bindings.Mode.Write
            self._writer = self._io.Open(os.fspath(self._path), mode)
        self._writer.BeginStep()

    def _close_writer(self) -> None:
        self._writer.Close()
        if not self._target.is_variable_based:
            self._placeholders.restore(self._path, self._target.format)

    def _define_changes(self, draft: Draft) -> None:
        io, latest = self._io, self._attributes
        io.RemoveAllAttributes()  # the bindings cannot declare one to be modifiable
        for name in () if latest else _FLAGS:
            io.DefineAttribute(f"{INTERNAL}/{name}", np.array(1, np.uint8))
        group = draft.group
        for path, attrs in draft.attrs.items():
            node = without_number(path, group)
            known = latest.setdefault(node, {})
            for key in changed_names(known, attrs):
                known[key] = attrs[key]
                self._define(f"{node}/{key}", attrs[key])
        if draft.plan_id is None or draft.plan_id != self._groups[0]:
            paths = ["", *(node for node in draft.nodes() if node not in draft.arrays)]
            names = [f"{GROUP_TABLE}/{without_number(path, group).lstrip('/')}" for path in paths]
            self._groups = draft.plan_id, names
        # A group exists in the steps that name it here.
        step = np.array(self._step, np.uint64)
        for name in self._groups[1]:
            io.DefineAttribute(name, step)
        io.DefineAttribute(f"/data/{SNAPSHOT}", np.array([draft.number], np.uint64))

    def _define(self, name: str, value: Value) -> None:
        define, placeholders = self._io.DefineAttribute, self._placeholders
        if type(value) is np.float64:
            define(name, np.array(value))
        elif isinstance(value, str | list):
            define(name, placeholders.for_text(name, value))
        elif value.dtype.kind == "b":
            define(name, np.array(value, np.uint8))
            define(BOOLEANS + name, np.array(1, np.uint8))
        else:
            define(name, placeholders.for_numbers(name, np.array(value), is_variable=False))

    def _put(self, arrays: dict[str, Array]) -> None:
        engine, target, deferred = self._writer, self._target, self._deferred
        waiting, budget = 0, target.piece_cells(1)
        for name, array in arrays.items():
            variable, shape = self._variables.get(name), array.shape
            if variable is not None:
                variable.SetShape(shape)
            boxes, source = list(pieces(array, target)), for_one_pass(array, target)
            for box in boxes:
                if waiting >= budget and deferred:
                    engine.PerformDataWrite()
                    deferred.clear()
                    waiting = 0
                values = source.read_all() if box.extent == shape else source.read(box.ranges)
                values = self._placeholders.for_numbers(name, values, is_variable=True)
                if variable is None:
                    is_fixed = len(boxes) == 1 and not target.is_variable_based
                    variable = self._io.DefineVariable(name, values, shape, *box, is_fixed)
                    self._variables[name] = variable
                else:
                    variable.SetSelection((list(box.offset), list(box.extent)))
                if target.format == "bp5":
                    deferred.append(values)
                mode = bindings.Mode.Deferred if deferred else bindings.Mode.Sync
                engine.Put(variable, values, mode)
                waiting += values.nbytes
