"""Makes these folders. Run it in an empty folder, with version 0.2 and tests/ on the path."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import openpmd_api as io
from support import runs

import openpmd_stream as ops
from openpmd_stream.conversion import state

assert state.VERSION == 2


def killed(source, dest, after, **options):
    def progress(done, _):
        if done >= after:
            os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        ops.convert(source, dest, progress=progress, **options)
        os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])


killed(runs.write("files/run/file_%T.bp5", range(4)), "files/copy/m_%T.bp5", 2)
# So little memory gives each iteration a batch of its own.
source = runs.write("killed/run/variable.bp5", range(4), cells=256)
killed(source, "killed/copy/m.bp5", 2, memory=4000)
ops.convert(runs.write("grown/run/group.bp4", range(2)), "grown/copy/m.h5")
runs.write("grown/run/group.bp4", range(2, 4), append=True)

series = io.Series("where/run/beam.bp4", io.Access.create)
for number in range(3):
    beam = series.write_iterations()[number].particles["beam"]
    ids = np.arange(8, dtype="u8")
    for component, values in (beam["id"], ids), (beam["position"]["x"], ids + 10.0 * number):
        component.reset_dataset(io.Dataset(values.dtype, values.shape))
        component.store_chunk(values)
series.close()
killed("where/run/beam.bp4", "where/copy/m_%T.bp5", 1, where="id ^ 1 > 4")

for file in Path().rglob("*.state"):
    text = file.read_text().replace(os.getcwd(), "/scratch")
    assert json.loads(text)["source"].startswith("/scratch")
    file.write_text(text)
for file in Path().rglob("profiling.json"):
    file.unlink()
