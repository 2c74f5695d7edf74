"""Arrays of many blocks, also as many MPI ranks would write them."""

import struct
from pathlib import Path

import numpy as np


def write(path: str, rank: int, side: int, writers: int) -> None:
    """An array of `side` blocks along each axis, in which each cell holds its flat index.

    It is "particles/beam/position/x" with 100 cells in a block, or the mesh "E/x" with 4³.
    """
    from adios2 import bindings

    adios = bindings.ADIOS()
    io = adios.DeclareIO("blocks")
    io.SetEngine(path.rpartition(".")[2])
    io.SetParameters({"StatsLevel": "0", "StripeSize": "8"})
    name, block = ("particles/beam/position/x", 100) if rank == 1 else ("meshes/E/x", 4)
    name, record = f"/data/0/{name}", f"/data/0/{name}".removesuffix("/x")
    texts = {"/openPMD": "1.1.0", "/basePath": "/data/%T/", "/iterationEncoding": "groupBased"}
    texts |= {
        "/iterationFormat": "/data/%T/",
        f"/{name.split('/')[3]}Path": name.split("/")[3] + "/",
    }
    numbers = {"/openPMDextension": np.uint32(0), f"{name}/unitSI": 1.0}
    numbers |= {f"/data/0/{key}": 1.0 for key in ("time", "dt", "timeUnitSI")}
    numbers |= {f"{record}/unitDimension": np.zeros(7), f"{record}/timeOffset": 0.0}
    if rank > 1:
        texts |= {f"{record}/geometry": "cartesian", f"{record}/dataOrder": "C"}
        texts[f"{record}/axisLabels"] = list("zyx")
        numbers |= {f"{record}/{key}": np.ones(3) for key in ("gridSpacing", "gridGlobalOffset")}
        numbers |= {f"{record}/gridUnitSI": 1.0, f"{name}/position": np.zeros(3)}
    for key, value in (texts | numbers).items():
        io.DefineAttribute(key, value if key in texts else np.array(value))
    values = np.arange((side * block) ** rank, dtype="f8").reshape([side * block] * rank)
    variable = io.DefineVariable(name, values, values.shape, [0] * rank, [block] * rank)
    engine = io.Open(path, bindings.Mode.Write)
    for corners in np.array_split(block * np.array(list(np.ndindex(*[side] * rank))), writers):
        engine.BeginStep()
        for corner in corners.tolist():
            variable.SetSelection((corner, [block] * rank))
            cells = values[tuple(slice(at, at + block) for at in corner)].copy()
            engine.Put(variable, cells, bindings.Mode.Sync)
        engine.EndStep()
    engine.Close()
    if writers > 1:
        steps_as_writers(Path(path), writers)


def steps_as_writers(folder: Path, count: int) -> None:
    """Makes one BP5 step of all, as if each were an MPI rank's. Only the metadata changes."""
    index, metadata = (folder / "md.idx").read_bytes(), (folder / "md.0").read_bytes()
    variables, attributes, positions = [], [], []
    for start, _, _, position in struct.iter_unpack("<9x4Q", index[-41 * count :]):
        middle, size = struct.unpack_from("<2Q", metadata, start + 8)
        variables.append(metadata[start + 24 : (middle := start + 24 + middle)])
        attributes.append(metadata[middle : middle + size])
        positions.append(position)
    blocks = variables + attributes
    step = _u64(*map(len, blocks)) + b"".join(blocks)
    (folder / "md.0").write_bytes(_u64(len(step)) + step)
    records = b"w" + _u64(24 + 8 * count, count, 1, 1, *[0] * count)
    records += b"s" + _u64(24 + 8 * count, 0, 8 + len(step), 0, *positions)
    (folder / "md.idx").write_bytes(index[:64] + records)


def _u64(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}Q", *numbers)
