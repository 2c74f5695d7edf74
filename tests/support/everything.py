"""A series with one of each thing that openpmd-api can write."""

import json

import numpy as np
import openpmd_api as io

NUMBERS = [0, 10, 20]
SCALAR = io.Record_Component.SCALAR
ATTRIBUTES = {
    "flag": True,
    "whole": -70000,
    "single": np.float32(0.1),
    "complex": np.complex128(1j),
    "text": "x",
    "one_number": [1.5],
    "one_text": ["a"],
    "texts": ["a", "bc"],
    "numbers": np.array([1, 2], "u2"),
    "letters": np.array([65, 66], "i1"),
    "bytes": np.array([1, 2], "u1"),
    "comment": "made up",
}


def store(component, values, blocks=1):
    component.reset_dataset(io.Dataset(values.dtype, values.shape))
    start = 0
    for block in np.array_split(values, blocks):
        component.store_chunk(block.copy(), [start] + [0] * (values.ndim - 1), block.shape)
        start += len(block)


def _meshes(iteration, number):
    field = iteration.meshes["E"]
    field.axis_labels, field.grid_spacing = ["z", "y", "x"], [1.0, 2.0, 3.0]
    field.grid_global_offset, field.grid_unit_SI = [0.0, 0.5, -1.0], 1e-6
    field.unit_dimension = {io.Unit_Dimension.L: 1, io.Unit_Dimension.T: -3}
    store(field["x"], np.arange(24, dtype="f4").reshape(4, 3, 2) + number, blocks=2)
    field["x"].position, field["x"].unit_SI = [0.5, 0.0, 0.0], 2.0
    field["y"].reset_dataset(io.Dataset(np.dtype("f4"), [4, 3, 2]))
    field["y"].make_constant(np.float32(number))
    store(iteration.meshes["count"][SCALAR], np.arange(4) + number)
    modes = iteration.meshes["envelope"]
    modes.geometry, modes.geometry_parameters = io.Geometry.thetaMode, "m=1"
    modes.axis_labels, modes.grid_spacing = ["r", "z"], [1.0, 1.0]
    store(modes[SCALAR], np.arange(6).reshape(1, 2, 3) * 1j)


def _particles(iteration, number):
    species = iteration.particles["e"]
    species.set_attribute("s_ref", number / 4)
    for axis in "xy":
        store(species["position"][axis], np.arange(6.0) + number, blocks=3)
        species["position"][axis].unit_SI = 1e-3
        species["positionOffset"][axis].reset_dataset(io.Dataset(np.dtype("f8"), [6]))
        species["positionOffset"][axis].make_constant(0.25)
    store(species["id"][SCALAR], np.arange(6, dtype="u8") + np.uint64(2**63), blocks=3)
    species["charge"][SCALAR].reset_dataset(io.Dataset(np.dtype("f8"), [6]))
    species["charge"][SCALAR].make_constant(-1.0)
    patches = species.particle_patches
    for name, axis in ("numParticles", SCALAR), ("numParticlesOffset", SCALAR), ("offset", "x"):
        patches[name][axis].reset_dataset(io.Dataset(np.dtype("u8"), [2]))
        for patch in 0, 1:
            patches[name][axis].store(patch, np.uint64(3 * patch))
    iteration.particles["none"]["position"]["x"].make_empty(np.dtype("f8"), 1)


def write(path, encoding):
    series = io.Series(
        str(path), io.Access.create, json.dumps({"iteration_encoding": f"{encoding}_based"})
    )
    series.author, series.date = "someone", "2020-02-02 02:02:02 +0000"
    for number in NUMBERS:
        iteration = series.write_iterations()[number]
        iteration.time, iteration.time_unit_SI = number / 2, 1e-15
        for name, value in ATTRIBUTES.items():
            iteration.set_attribute(name, value)
        if path.suffix not in (".json", ".toml"):
            iteration.set_attribute("precise", np.longdouble(1) / 3)
        _meshes(iteration, number)
        _particles(iteration, number)
        iteration.close()
    series.close()
    return path
