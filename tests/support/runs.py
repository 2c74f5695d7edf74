"""Tiny series in which every value says which run wrote it, and for which iteration."""

import json
import os
from pathlib import Path

import numpy as np
import openpmd_api as io

API_VERSION = tuple(map(int, io.__version__.split(".")[:2]))
# Each name gives the format, and the encoding by its first word.
KINDS = [
    "group.bp5", "variable.bp5", "file_%T.bp5", "group.bp4", "variable.bp4", "file_%T.bp4",
    "group.h5", "file_%T.h5", "group.json", "file_%T.json", "group.toml",
]  # fmt: skip
# One date for all runs, so that nothing but their values tells them apart.
DATE = "2026-01-01 00:00:00 +0000"


def value(run, number):
    return 1000.0 * run + number


def write(path, numbers, run=1, cells=8, append=False, software=None, date=DATE, **root):
    encoding = "variable" if "variable" in Path(path).name else "group"
    settings = {"iteration_encoding": f"{'file' if '%' in str(path) else encoding}_based"}
    # With a plain %T, openpmd-api refuses to append past 10 files. Creating adds files too.
    access = io.Access.append if append and "%" not in str(path) else io.Access.create
    series = io.Series(str(path), access, json.dumps(settings))
    series.date = date
    if software:
        series.set_software(software, "made up")
    for name, content in root.items():
        series.set_attribute(name, content)
    for number in numbers:
        iteration = series.write_iterations()[number]
        rho = iteration.meshes["rho"][io.Record_Component.SCALAR]
        rho.reset_dataset(io.Dataset(np.dtype("f8"), [cells]))
        rho.store_chunk(np.full(cells, value(run, number)))
        iteration.close()
    series.flush()
    series.close()
    return path


def run_of(iteration):
    """The run that wrote it. Its values must be those of its own number."""
    (found,) = set(iteration["meshes/rho"][...].tolist())
    run, number = divmod(found, 1000)
    assert number == iteration.index
    return int(run)


def runs_in(series):
    return {iteration.index: run_of(iteration) for iteration in series}


def times_of(folder):
    return {path: path.stat() for path in Path(folder).rglob("*")}


def restore_times(times):
    """As `cp -p` and `rsync -t` would leave them."""
    for path, status in times.items():
        if path.exists():
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
