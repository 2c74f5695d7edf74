"""A ring's monitors with made-up summaries, written through openpmd-api. Also a script."""

import json
import os
import subprocess
import sys
import time

import numpy as np

CIRCUMFERENCE, SLICES = 30.0, 100


def write(
    path,
    counts,
    places=(0,),
    period=True,
    first=0,
    encoding="variable",
    reopen=False,
    hold=None,
    append=False,
    restarts_at=0,
):
    """One output for each count, from output `first` on. `sig_x` is the output's position.

    A count of None leaves the species out. With `reopen`, the series is closed after each output,
    and a line on stdin releases the next. With `hold`, it stays open until that file exists.
    With `append`, it goes on with an existing series, as a restart does. With `restarts_at`, its
    beam comes from that turn of another run, through one more element, as ImpactX has it.
    """
    import openpmd_api as io

    settings = {"iteration_encoding": f"{'file' if '%' in str(path) else encoding}_based"}
    series = None
    for position, count in enumerate(counts, first):
        if series is None:
            access = io.Access.append if append or position > first else io.Access.create
            series = io.Series(str(path), access, json.dumps(settings))
            series.set_software("ImpactX", "made up")
        turn, monitor = divmod(position, len(places))
        iteration = series.write_iterations()[
            1 + SLICES * turn + int(places[monitor]) + monitor + bool(restarts_at) * (turn + 1)
        ]
        if count is not None:
            beam = iteration.particles["beam"]
            beam.set_attribute("s_ref", CIRCUMFERENCE * (restarts_at + turn) + places[monitor])
            beam.set_attribute("sig_x", float(position) if count else np.nan)
            beam.set_attribute("charge_C", 1e-12 * count)
            beam.set_attribute("remark", "text")
            if period:
                beam.set_attribute("period", float(turn))
            x = beam["position"]["x"]
            x.reset_dataset(io.Dataset(np.dtype("f8"), [count]))
            if count:
                x.store_chunk(np.arange(count, dtype="f8"))
        iteration.close()
        if reopen:
            series.close()
            series = None
            sys.stdin.readline()
    while hold and not os.path.exists(hold):
        time.sleep(0.02)
    if series is not None:
        series.close()
    return path


def words(path, counts, **options):
    return [sys.executable, __file__, str(path), json.dumps({"counts": counts, **options})]


def start(path, counts, **options):
    return subprocess.Popen(words(path, counts, **options), stdin=subprocess.PIPE, bufsize=0)


if __name__ == "__main__":
    write(sys.argv[1], **json.loads(sys.argv[2]))
