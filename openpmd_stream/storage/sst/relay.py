"""A script that reads an SST stream with ADIOS2, for the process that has started it.

ADIOS2 waits without letting go of Python's lock, cannot safely be given a timeout, and may abort
when its peer dies. Here that holds up no timeout and no Ctrl-C.

The request "next" gets a step, or "disconnected". Once the writer has closed, it gets the position
of the writer's last step, or "closed" if that is unknown. A variable's name with an offset and an
extent gets its values. Either may get a RuntimeError instead.
"""

import os
import pickle
import re
import socket
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from adios2 import bindings

_GROUP_TABLE = "__openPMD_groups/"
# The bindings cannot pass long doubles.
_DTYPES = {
    "float": "f4", "double": "f8", "float complex": "c8", "double complex": "c16", "char": "i1",
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip


class Log:
    """ADIOS2's messages. Only they tell of steps that were discarded after the last that came."""

    def __init__(self) -> None:
        os.unsetenv("SstVerbose")  # it would override the other
        os.putenv("SstCPVerbose", "3")
        self._text, stderr = os.pipe()
        for end in self._text, stderr:
            os.set_blocking(end, False)  # a full pipe loses messages, and holds nothing up
        os.dup2(stderr, 2)
        self.last_position: int | None = None

    def read(self) -> None:
        with suppress(BlockingIOError):
            found = re.search(rb"(\d+) was the final timestep", os.read(self._text, 1 << 20))
            self.last_position = int(found[1]) if found else self.last_position


class StreamEngine:
    def __init__(self, contact_file: str) -> None:
        self._log = Log()
        self._name, self._adios = contact_file.removesuffix(".sst"), bindings.ADIOS()
        self._io = self._adios.DeclareIO("stream")
        self._io.SetEngine("SST")
        # With preloading, the writer would send each step whole, whatever is read of it.
        self._io.SetParameters({"OpenTimeoutSecs": "1", "SpeculativePreloadMode": "OFF"})
        self._engine: Any = None
        self._is_in_step = False

    def advance(self) -> object:
        if self._engine is None:
            self._engine = self._io.Open(self._name, bindings.Mode.Read)
        self._log.read()
        try:
            self._end_step()
        except RuntimeError:  # it repeats a read that a dead writer has not answered
            return "disconnected"
        # With a timeout, ADIOS2 2.12 crashes or hangs if a step comes just as the time is up.
        status = self._engine.BeginStep()
        self._log.read()
        if status == bindings.StepStatus.EndOfStream:
            return "closed" if self._log.last_position is None else self._log.last_position
        if status != bindings.StepStatus.OK:
            return "disconnected"
        self._is_in_step, position = True, self._engine.CurrentStep()
        return position, self._attributes(position), self._variables(position)

    def _attributes(self, position: int) -> dict[str, Any]:
        """None stands for a value that cannot be passed."""
        found: dict[str, Any] = {}
        for name, facts in self._io.AvailableAttributes().items():
            if name.startswith(_GROUP_TABLE) and facts["Value"] != str(position):
                continue  # a group of earlier steps
            attribute, found[name] = self._io.InquireAttribute(name), None
            if facts["Type"] == "string":
                values = attribute.DataString()
            elif facts["Type"] in _DTYPES:
                values = np.array(attribute.Data()).view(_DTYPES[facts["Type"]])
            else:
                continue
            found[name] = values[0] if attribute.SingleValue() else values
        return found

    def _variables(self, position: int) -> dict[str, Any]:
        """The dtype, the shape and the blocks; or for what cannot be read, the name of its type."""
        found: dict[str, Any] = {}
        for name, facts in self._io.AvailableVariables().items():
            if facts["Type"] not in _DTYPES or not facts["Shape"]:
                found[name] = facts["Type"]
                continue
            listed = self._engine.BlocksInfo(name, position)
            blocks = [(_numbers(block["Start"]), _numbers(block["Count"])) for block in listed]
            found[name] = _DTYPES[facts["Type"]], _numbers(facts["Shape"]), blocks
        return found

    def read(self, name: str, offset: list[int], extent: list[int], fill: np.generic) -> np.ndarray:
        variable, values = self._io.InquireVariable(name), np.full(extent, fill)
        variable.SetSelection((offset, extent))
        self._engine.Get(variable, values, bindings.Mode.Sync)
        return values

    def _end_step(self) -> None:
        if self._is_in_step:
            self._is_in_step = False
            self._engine.EndStep()

    def close(self) -> None:
        if self._engine is not None:
            self._end_step()
            self._engine.Close()


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def main(contact_file: str, descriptor: str) -> None:
    messages = socket.socket(fileno=int(descriptor)).makefile("rwb")
    reader = StreamEngine(contact_file)
    try:
        while True:
            request = pickle.load(messages)
            try:
                reply = reader.advance() if request == "next" else reader.read(*request)
            except Exception as error:  # ADIOS2 has many kinds, and colours their messages
                plain = re.sub(r"\x1b\[[\d;]*m", "", str(error)).rpartition("> : ")[2]
                reply = RuntimeError(" ".join(plain.split()).rstrip("."))
            pickle.dump(reply, messages, pickle.HIGHEST_PROTOCOL)
            messages.flush()
    except (EOFError, OSError):
        reader.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
