"""Write one input of the benchmarks: python inputs.py PATH KIND TURNS PARTICLES"""

import os
import sys

import numpy as np
import sparse_monitor
from support import monitor


def write_bp4(path: str, turns: int, particles: int) -> None:
    """Group-based through adios2, since openpmd-api's BP4 writer slows down with every step."""
    from adios2 import bindings

    adios = bindings.ADIOS()
    io = adios.DeclareIO("monitor")
    io.SetEngine("BP4")
    io.SetParameters({"StatsLevel": "0"})
    engine = io.Open(path, bindings.Mode.Write)
    for turn in range(turns):
        engine.BeginStep()
        numbers, texts = sparse_monitor.attributes(turn, particles)
        for name, value in (numbers | texts).items():
            io.DefineAttribute(name, value if name in texts else np.array(value))
        for name in sparse_monitor.NAMES:
            values, shape = monitor.expected(turn, name, particles), [particles]
            where = f"/data/{monitor.index_of(turn)}/particles/beam/{name}"
            engine.Put(
                io.DefineVariable(where, values, shape, [0], shape), values, bindings.Mode.Sync
            )
        engine.EndStep()
        io.RemoveAllAttributes()
        io.RemoveAllVariables()
    engine.Close()


def main(path: str, kind: str, turns: int, particles: int) -> None:
    os.environ["OPENPMD_BP5_GROUPENCODING_MAX_STEPS"] = "0"
    if kind == "sparse":
        sparse_monitor.write(path, turns, particles, fill_every=1 if particles < 1000 else 250)
    elif path.endswith(".bp4"):
        write_bp4(path, turns, particles)
    else:
        monitor.write(path, turns, particles, kind)


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
