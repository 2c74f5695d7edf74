"""Writes the series in this folder. It needs conda-forge's openpmd-api 0.15.2.

What that version reads from them goes into expected.json.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import openpmd_api as io

SCALAR = io.Record_Component.SCALAR
NAMES = ["variable.bp5", "variable.bp4", "group.bp5", "group.bp4", "file_%T.bp5", "file_%T.bp4"]
LONG_TEXT = "variable_long_text.bp4"


def put(component, values):
    component.reset_dataset(io.Dataset(values.dtype, values.shape))
    component.store_chunk(values)


def constant(component, value, length):
    component.reset_dataset(io.Dataset(np.dtype("f8"), [length]))
    component.make_constant(value)


def fill(iteration, k):
    iteration.time = 0.5 * k
    iteration.set_attribute("flag", k % 2 == 1)
    iteration.set_attribute("text", "step " + "é" * 150 * k)
    iteration.set_attribute("words", ["a", f"b{k}", ""])
    iteration.set_attribute("numbers", np.array([k, 2], np.int32))
    iteration.set_attribute("one", np.array([k], np.float32))
    iteration.set_attribute("complex", np.complex128(k + 2j))
    if k == 1:
        iteration.set_attribute("once", 7.5)
    field = iteration.meshes["E"]
    field.axis_labels, field.grid_spacing, field.grid_global_offset = ["z", "x"], [1, 2], [k, 0]
    put(field["x"], np.arange(6.0).reshape(2, 3) + k)
    beam = iteration.particles["beam"]
    x = beam["position"]["x"]
    x.reset_dataset(io.Dataset(np.dtype("f4"), [4 + k]))
    x.store_chunk(np.full(2, k, "f4"), [0], [2])
    x.store_chunk(np.arange(2 + k, dtype="f4"), [2], [2 + k])
    constant(beam["positionOffset"]["x"], 10.0 * k, 4 + k)
    if k == 1:
        put(beam["weighting"][SCALAR], np.arange(5.0))
    else:
        constant(beam["weighting"][SCALAR], 3.0, 4 + k)
    if k != 1:  # a species of constants alone, which goes and comes back
        constant(iteration.particles["ions"]["position"]["x"], 1.5, 2)
    sometimes = iteration.particles["sometimes"]["position"]["x"]
    put(sometimes, np.ones(3)) if k == 1 else sometimes.make_empty(np.dtype("f8"), 1)


def write(name):
    options = {"adios2": {"schema": 20210209, "engine": {"usesteps": True}}}
    series = io.Series(name, io.Access.create, json.dumps(options))
    if name.startswith("variable"):
        series.iteration_encoding = io.Iteration_Encoding.variable_based
    series.set_attribute("root_flag", True)
    for k in range(3):
        iteration = series.write_iterations()[10 * k + 5]
        fill(iteration, k)
        if k == 1:
            series.set_attribute("late_flag", True)
            if name == LONG_TEXT:
                iteration.set_attribute("deck", "x" * 65_536)
        iteration.close()
    series.close()


def plain(value):
    return [repr(v) if isinstance(v, complex) else v for v in np.ravel(value).tolist()]


def read(name):
    series, found = io.Series(name, io.Access.read_linear), {}
    for iteration in series.read_iterations():
        nodes, arrays = {"": iteration}, {}
        records = {f"meshes/{key}": mesh for key, mesh in iteration.meshes.items()}
        for key, species in iteration.particles.items():
            nodes[f"particles/{key}"] = species
            records |= {f"particles/{key}/{k}": record for k, record in species.items()}
        nodes |= records
        for path, record in records.items():
            for axis, component in record.items():
                where = path if record.scalar else f"{path}/{axis}"
                nodes[where] = component
                values = np.empty(0) if component.empty else component.load_chunk()
                series.flush()
                arrays[where] = values.tolist()
        attrs = {p: {a: plain(n.get_attribute(a)) for a in n.attributes} for p, n in nodes.items()}
        attrs[""].pop("snapshot", None)  # its own note, in variable-based series
        found[iteration.iteration_index] = {"attrs": attrs, "arrays": arrays}
    return found


if __name__ == "__main__":
    for old in Path().glob("*.bp[45]"):
        shutil.rmtree(old)
    for name in *NAMES, LONG_TEXT:
        write(name)
    (text,) = {json.dumps(read(name)) for name in NAMES}
    Path("expected.json").write_text(text + "\n")
    for profile in Path().glob("*/profiling.json"):
        profile.unlink()
