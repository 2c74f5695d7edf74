"""A beam monitor with known values, written through openpmd-api. Also a script, to run live."""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np

COMPONENTS = [f"{record}/{axis}" for record in ("position", "momentum") for axis in "xyt"]
COMPONENTS += ["qm", "weighting"]
SUMMARIES = [
    f"{kind}_{u}"
    for kind in ("mean", "min", "max", "sigma")
    for u in ("x", "y", "t", "px", "py", "pt")
]
SUMMARIES += [f"{kind}_{u}" for kind in ("emittance", "alpha", "beta", "dispersion") for u in "xyt"]
SUMMARIES += [
    f"{name}_ref"
    for name in [
        "beta",
        "gamma",
        "beta_gamma",
        "s",
        "x",
        "y",
        "z",
        "t",
        "px",
        "py",
        "pz",
        "pt",
        "mass",
        "charge",
    ]
]
# As in ImpactX, iteration numbers count slices of elements, not turns.
STRIDE = 938


def index_of(step):
    return 1 + STRIDE * step


def expected(step, component, particles):
    """Binary fractions, which also survive the 15 digits that TOML is written with."""
    if component == "id":
        return np.arange(particles, dtype=np.uint64) + np.uint64(2**63)
    return np.arange(particles) / 1024 + (step * 10.0 + COMPONENTS.index(component))


def fill(iteration, step, particles):
    import openpmd_api as io

    iteration.time = 238.0 * step
    beam = iteration.particles["beam"]
    for k, name in enumerate(SUMMARIES):
        beam.set_attribute(name, step + k / 128)
    for axis in "xyt":
        offset = beam["positionOffset"][axis]
        offset.reset_dataset(io.Dataset(np.dtype("float64"), [particles]))
        offset.make_constant(float(step))
    for component in ["id", *COMPONENTS]:
        record, _, axis = component.partition("/")
        values = expected(step, component, particles)
        target = beam[record][axis or io.Record_Component.SCALAR]
        target.reset_dataset(io.Dataset(values.dtype, [particles]))
        target.store_chunk(values)


def write(
    path,
    steps=6,
    particles=20,
    encoding="group",
    first=0,
    delay=0,
    options=None,
    die=False,
    log=None,
):
    """With `first`, it appends. With `die`, the process is killed in the step after the last."""
    import openpmd_api as io

    settings = {"iteration_encoding": f"{'file' if '%' in str(path) else encoding}_based"}
    access = io.Access.append if first else io.Access.create
    series = io.Series(str(path), access, json.dumps(settings | (options or {})))
    series.set_software("ImpactX", "made up")
    for step in range(first, first + steps + die):
        iteration = series.write_iterations()[index_of(step)]
        fill(iteration, step, particles)
        series.flush()
        if step == first + steps:
            os.kill(os.getpid(), 9)
        iteration.close()
        if log:
            log(step)
        time.sleep(delay)
    series.close()
    return path


def start(path, **options):
    """A writer in a process of its own."""
    words = [sys.executable, __file__, str(path), json.dumps(options)]
    return subprocess.Popen(words, stderr=subprocess.DEVNULL)


def check(iteration, particles=20):
    step, rest = divmod(iteration.index - 1, STRIDE)
    beam = iteration.particles["beam"]
    assert not rest
    assert iteration.attrs["time"] == 238.0 * step
    assert [beam.attrs[name] for name in SUMMARIES] == [
        step + k / 128 for k in range(len(SUMMARIES))
    ]
    assert len(iteration.components()) == len(COMPONENTS) + 4
    assert np.array_equal(beam["positionOffset/x"][...], np.full(particles, step))
    for name in ["id", *COMPONENTS]:
        assert np.array_equal(beam[name][...], expected(step, name, particles))
    return step


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("options", type=json.loads, help="the arguments of write(), as JSON")
    arguments = parser.parse_args()
    os.environ["OPENPMD_BP5_GROUPENCODING_MAX_STEPS"] = "0"
    write(arguments.path, **arguments.options)
