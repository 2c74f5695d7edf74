"""One contender as a whole process: python readers.py READER PATH TURNS PARTICLES EVERY

It reads all nine arrays of every EVERYth turn, or of the last turn if EVERY is 0, and checks
them. Each peer has the best settings that we know of.
"""

import os
import sys
from collections.abc import Iterator

import numpy as np

NAMES = [f"{record}/{axis}" for record in ("position", "momentum") for axis in "xyt"]
NAMES += ["qm", "weighting", "id"]
STRIDE = 938
Arrays = Iterator[list[np.ndarray]]


def ours(path: str, turns: range) -> Arrays:
    import openpmd_stream as ops

    with ops.open(path) as series:
        for iteration in series.select(start=1 + STRIDE * turns.start, every=turns.step):
            beam = iteration.particles["beam"]
            yield [beam[name][...] for name in NAMES]


def _api_load(iteration) -> list[np.ndarray]:
    import openpmd_api as io

    beam, parts = iteration.particles["beam"], (name.partition("/") for name in NAMES)
    arrays = [
        beam[record][axis or io.Record_Component.SCALAR].load_chunk() for record, _, axis in parts
    ]
    iteration.close()
    return arrays


def api_deferred(path: str, turns: range) -> Arrays:
    import openpmd_api as io

    series = io.Series(path, io.Access.read_only, '{"defer_iteration_parsing": true}')
    for turn in turns:
        yield _api_load(series.iterations[1 + STRIDE * turn].open())


def api_linear(path: str, turns: range) -> Arrays:
    import openpmd_api as io

    for turn, iteration in enumerate(io.Series(path, io.Access.read_linear).read_iterations()):
        if turn in turns:
            yield _api_load(iteration)


def _adios_open(path: str, mode: str):
    from adios2 import bindings

    adios = bindings.ADIOS()
    io = adios.DeclareIO("reader")
    if mode == "Read":
        io.SetParameters({"StreamReader": "On"})
    return adios, io, io.Open(path, getattr(bindings.Mode, mode))


def _adios_load(io, engine, turn: int, step: int | None = None) -> list[np.ndarray]:
    arrays = []
    for name in NAMES:
        variable = io.InquireVariable(f"/data/{1 + STRIDE * turn}/particles/beam/{name}")
        if not variable:
            variable = io.InquireVariable(f"/data/particles/beam/{name}")
            if step is not None:
                variable.SetStepSelection((step, 1))
        arrays.append(np.empty(variable.Shape(), "u8" if name == "id" else "f8"))
        engine.Get(variable, arrays[-1], sys.modules["adios2.bindings"].Mode.Deferred)
    engine.PerformGets()
    return arrays


def adios2_steps(path: str, turns: range) -> Arrays:
    _adios, io, engine = _adios_open(path, "Read")
    for turn in range(turns[-1] + 1):
        engine.BeginStep()
        if turn in turns:
            yield _adios_load(io, engine, turn)
        engine.EndStep()
        if path.endswith(".bp4"):
            io.RemoveAllAttributes()  # keeps it flat in time and memory
    engine.Close()


def adios2_random(path: str, turns: range) -> Arrays:
    engine = None
    for turn in turns:
        if engine is None:
            _adios, io, engine = _adios_open(_member(path, turn), "ReadRandomAccess")
        yield _adios_load(io, engine, turn, turn)
        if "%" in path or turn == turns[-1]:
            engine = engine.Close()


def _member(path: str, turn: int) -> str:
    return path.replace("%06T", f"{1 + STRIDE * turn:06d}")


def h5py(path: str, turns: range) -> Arrays:
    import h5py

    file = None
    for turn in turns:
        file = file or h5py.File(_member(path, turn), "r")
        beam = file[f"data/{1 + STRIDE * turn}/particles/beam"]
        yield [beam[name][...] for name in NAMES]
        if "%" in path:
            file.close()


def plain(path: str, turns: range) -> Arrays:
    """No reader at all: the data file of a one-writer BP5 series, into arrays of the same size."""
    particles, order = int(sys.argv[4]), sorted(NAMES)
    with open(os.path.join(path, "data.0"), "rb", buffering=0) as data:
        for turn in turns:
            data.seek(turn * -(-len(NAMES) * 8 * particles // 4096) * 4096)
            arrays = {name: np.empty(particles, "u8" if name == "id" else "f8") for name in order}
            for array in arrays.values():
                data.readinto(array)
            yield [arrays[name] for name in NAMES]


def main(reader: str, path: str, total: int, particles: int, every: int) -> None:
    turns = range(0, total, every) if every else range(total - 1, total)
    for turn, arrays in zip(turns, globals()[reader](path, turns), strict=True):
        *reals, ids = arrays
        assert len(ids) == particles and int(ids[-1]) == 2**63 + particles - 1
        for k, values in enumerate(reals):
            first = turn * 10.0 + k
            assert values[0] == first and values[-1] == (particles - 1) / 1024 + first, (turn, k)


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
