"""The smallest series that openpmd-api writes, in each of its formats."""

import json

import numpy as np
import openpmd_api as io

SUFFIXES = ["bp5", "bp4", "h5", "json", "toml"]


def fill(iteration, value, cells=3):
    mesh = iteration.meshes["rho"][io.Mesh_Record_Component.SCALAR]
    mesh.reset_dataset(io.Dataset(np.dtype("f8"), [cells]))
    mesh.store_chunk(np.full(cells, float(value)))
    iteration.close()


def write_series(path, numbers, encoding=None, options=None, cells=3):
    """With openpmd-api alone."""
    chosen = {"iteration_encoding": f"{encoding}_based"} if encoding else {}
    series = io.Series(str(path), io.Access.create, json.dumps((options or {}) | chosen))
    for number in numbers:
        fill(series.write_iterations()[number], number, cells)
    series.close()
