"""mpiexec -n 3 python write.py, with an MPI build of adios2.

Ranks write different numbers of blocks, and in idle_rank.bp4 rank 0 writes none. Iterations 20
and 50 have no arrays at all.
"""

import numpy as np
from adios2 import bindings
from mpi4py import MPI

rank = MPI.COMM_WORLD.rank
adios = bindings.ADIOS(MPI.COMM_WORLD)
for name, first_has_blocks in ("every_rank.bp4", True), ("idle_rank.bp4", False):
    io = adios.DeclareIO(name)
    io.SetEngine("BP4")
    io.SetParameters({"NumAggregators": "2", "Profile": "off"})
    engine = io.Open(name, bindings.Mode.Write)
    for index in range(0, 60, 10):
        engine.BeginStep()
        if not index:
            io.DefineAttribute("/openPMD", "1.1.0")
        io.DefineAttribute(f"/data/{index}/time", np.array(index / 2))
        starts = {0: [6] * first_has_blocks, 1: [4], 2: [2, 0]}[rank]
        if index not in (20, 50):
            shape = [6 + 2 * first_has_blocks]
            path = f"/data/{index}/particles/e/position/x"
            variable = io.DefineVariable(path, np.zeros(2), shape, [0], [2], False)
            for start in starts:
                variable.SetSelection(([start], [2]))
                engine.Put(variable, index + start + np.arange(2.0), bindings.Mode.Sync)
        engine.EndStep()
    engine.Close()
