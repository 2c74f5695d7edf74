"""Write one input of the benchmarks: python inputs.py PATH KIND TURNS PARTICLES"""

import itertools
import os
import sys

import numpy as np
import sparse_monitor
from support import beams, many_blocks, monitor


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


def write_tiny_steps(path: str, steps: int) -> None:
    """Variable-based, with four particles, as a storage ring's test particles give."""
    from adios2 import bindings

    adios = bindings.ADIOS()
    io = adios.DeclareIO("monitor")
    io.SetEngine("BP5")
    io.SetParameters(
        {"StatsLevel": "0", "AggregationType": "EveryoneWritesSerial", "StripeSize": "8"}
    )
    engine = io.Open(path, bindings.Mode.Write)
    texts = {"openPMD": "1.1.0", "basePath": "/data/%T/", "particlesPath": "particles/"}
    for name, text in (texts | {"iterationEncoding": "variableBased"}).items():
        io.DefineAttribute(f"/{name}", text)
    position = "/data/particles/beam/position"
    numbers = {"/openPMDextension": np.uint32(0), f"{position}/unitDimension": np.eye(7)[0]}
    numbers |= dict.fromkeys(["/data/time", f"{position}/timeOffset"], 0.0)
    numbers |= dict.fromkeys(["/data/dt", "/data/timeUnitSI", f"{position}/x/unitSI"], 1.0)
    for name, value in numbers.items():
        io.DefineAttribute(name, np.array(value))
    x = np.arange(4) / 4
    variable = io.DefineVariable(f"{position}/x", x, [4], [0], [4], True)
    for step in range(steps):
        engine.BeginStep()
        for group in "/", "/data", "/data/particles", "/data/particles/beam", position:
            io.DefineAttribute(f"__openPMD_groups{group}", np.array(step, "u8"))
        io.DefineAttribute("/data/snapshot", np.array([1 + 10 * step], "u8"))
        io.DefineAttribute("/data/particles/beam/s_ref", np.array(25.0 * step))
        engine.Put(variable, x + step, bindings.Mode.Sync)
        engine.EndStep()
        io.RemoveAllAttributes()
    engine.Close()


def write_mesh(path: str, side: int, block: int) -> None:
    """One iteration with a cube of doubles, in which each cell holds its last index."""
    import openpmd_api as io

    series = io.Series(path, io.Access.create)
    mesh = series.iterations[0].meshes["E"]
    mesh.axis_labels, mesh.grid_spacing, mesh.grid_global_offset = list("zyx"), [1] * 3, [0] * 3
    mesh["x"].position = [0.5] * 3
    mesh["x"].reset_dataset(io.Dataset(np.dtype("f8"), [side] * 3))
    for corner in itertools.product(range(0, side, block), repeat=3):
        values = np.ones([block] * 3) * np.arange(corner[2], corner[2] + block)
        mesh["x"].store_chunk(values, list(corner), [block] * 3)
    series.close()


def write_bunch(path: str, particles: int) -> None:
    """One iteration of a Gaussian bunch, written a million particles at a time."""
    import openpmd_api as io

    series, dice = io.Series(path, io.Access.create), np.random.default_rng(0)
    series.set_software("ImpactX", "made up")
    species = series.iterations[0].particles["beam"]
    for record, axis in itertools.product(["position", "momentum"], "xyt"):
        species[record][axis].reset_dataset(io.Dataset(np.dtype("f8"), [particles]))
        for first in range(0, particles, 10**6):
            values = dice.normal(size=min(10**6, particles - first))
            species[record][axis].store_chunk(values, [first], values.shape)
            series.flush('{"adios2": {"engine": {"preferred_flush_target": "disk"}}}')
    series.close()


def write_protons(path: str, particles: int) -> None:
    """One output of ImpactX, with the ids and the reference particle that an export needs."""
    dice = np.random.default_rng(0)
    paths = [f"{record}/{axis}" for record in ("position", "momentum") for axis in "xyt"]
    components = {name: dice.normal(0, 1e-3, particles) for name in paths}
    components["id"] = np.arange(particles, dtype=np.uint64) + np.uint64(2**63)
    components["weighting"] = np.full(particles, 100.0)
    attrs = {"beta_gamma_ref": 0.8, "mass_ref": 1.67262e-27, "charge_ref": 1.60218e-19}
    beams.write_beams(path, {1: (components, attrs | {"s_ref": 0, "t_ref": 0, "period": 0})})


def main(path: str, kind: str, turns: int, particles: int) -> None:
    os.environ["OPENPMD_BP5_GROUPENCODING_MAX_STEPS"] = "0"
    if kind == "sparse":
        sparse_monitor.write(path, turns, particles, fill_every=1 if particles < 1000 else 250)
    elif kind == "tiny":
        write_tiny_steps(path, turns)
    elif kind == "henon":
        beams.write_henon(path, turns, particles)
    elif kind == "bunch":
        write_bunch(path, particles)
    elif kind == "protons":
        write_protons(path, particles)
    elif kind == "mesh":
        write_mesh(path, side=turns, block=particles)
    elif kind in ("blocks1d", "blocks3d"):
        many_blocks.write(path, rank=int(kind[-2]), side=turns, writers=particles)
    elif kind == "killed":
        monitor.start(path, steps=turns, particles=particles, die=True).wait()
    elif kind == "adios2":
        write_bp4(path, turns, particles)
    else:
        monitor.write(path, turns, particles, kind)


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
