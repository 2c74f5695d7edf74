"""A variable-based BP5 series through adios2's low-level bindings, laid out as openpmd-api does."""

import os
from typing import Any

import numpy as np
from adios2 import bindings

from ...errors import UNREADABLE, AccessError
from ...standard.bookkeeping import GROUP_TABLE, INTERNAL, SNAPSHOT
from ...storage.base import Value
from ..compare import same_value
from ..draft import Draft, without_number
from ..options import Target
from .adios import PARAMETERS, define, put_arrays
from .failure import leak
from .placeholders import Placeholders

# Without these, openpmd-api's linear reader stops after the first step.
_FLAGS = ("useSteps", "useModifiableAttributes")


class Appender:
    def __init__(self, path: str, target: Target, steps: int) -> None:
        self._path, self._target, self._step = path, target, steps
        self._adios = bindings.ADIOS()
        self._io = self._adios.DeclareIO("copy")
        self._io.SetEngine("BP5")
        # A step is not padded to 4 kB.
        self._io.SetParameters(PARAMETERS["bp5"] | {"StripeSize": "8"})
        mode = bindings.Mode.Append if steps else bindings.Mode.Write
        self._engine: Any = self._io.Open(os.fspath(path), mode)
        self._variables: dict[str, Any] = {}
        # The latest value of each attribute, since only changes are stored.
        self._attributes: dict[str, Value] = {}
        self._placeholders = Placeholders()

    def append(self, draft: Draft) -> None:
        held: list[np.ndarray] = []
        try:
            self._engine.BeginStep()
            self._define_attributes(draft)
            arrays = {
                without_number(path, draft.group): array for path, array in draft.arrays.items()
            }
            try:
                put_arrays(
                    self._io,
                    self._engine,
                    arrays,
                    self._target,
                    self._placeholders,
                    held,
                    self._variables,
                )
            except (*UNREADABLE, AccessError):
                self._engine.EndStep()  # a step cannot be called off; the caller cuts it away
                raise
            with self._placeholders.restored_in_step(self._path):
                self._engine.EndStep()
        except (*UNREADABLE, AccessError):
            raise
        except BaseException:
            leak(self._adios, self._engine, held)
            self._engine = None
            raise
        self._step += 1

    def _define_attributes(self, draft: Draft) -> None:
        io, latest = self._io, self._attributes
        io.RemoveAllAttributes()  # the bindings cannot declare one to be modifiable
        for name in () if latest else _FLAGS:
            io.DefineAttribute(f"{INTERNAL}/{name}", np.array(1, np.uint8))
        for path, attrs in draft.attrs.items():
            node = without_number(path, draft.group)
            for key, value in attrs.items():
                name = f"{node}/{key}"
                if name not in latest or not same_value(latest[name], value):
                    latest[name] = value
                    define(io, name, value, self._placeholders)
        # A group exists in the steps that name it here.
        step = np.array(self._step, np.uint64)
        for path in ["", *(node for node in draft.nodes() if node not in draft.arrays)]:
            name = f"{GROUP_TABLE}/{without_number(path, draft.group).lstrip('/')}"
            io.DefineAttribute(name, step)
        io.DefineAttribute(f"/data/{SNAPSHOT}", np.array([draft.number], np.uint64))

    def flush(self) -> None:
        pass  # each step is in the files when it ends

    def close(self) -> None:
        engine, self._engine = self._engine, None
        try:
            if engine is not None:
                engine.Close()
        except BaseException:
            leak(self._adios, engine)
            raise
