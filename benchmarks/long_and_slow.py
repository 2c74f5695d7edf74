"""The parts of the benchmarks with latency, with a million steps, and with a large mesh."""

import sys

from harness import (
    COMMAND,
    ENVIRONMENT,
    HERE,
    RELEASE,
    Bench,
    Input,
    largest,
    monitor,
    reading,
    run_once,
)
from report import COMPARISON, compare, table

LATENCY_MILLISECONDS = 2


def _task(name: str, series: Input) -> list[object]:
    return [sys.executable, HERE / "tasks.py", name, series.path, series.turns]


def slow_file_system(bench: Bench) -> None:
    table(f"With a model of {LATENCY_MILLISECONDS} ms of latency", COMPARISON)
    series = largest(bench)
    slow = ENVIRONMENT | bench.latency(LATENCY_MILLISECONDS)
    released = slow | bench.release()

    words, cached = reading("ours", series, 0), slow | bench.empty_cache()
    theirs = run_once(words, released)
    first = bench.measure(words, bench.empty_cache, cached)
    compare("List 122 GiB and read the last", first, RELEASE, theirs, 20)
    compare(
        "The same, opened again", bench.measure(words, environment=cached), RELEASE, theirs, 100
    )

    for work, name, kind, target in (
        ("BP5 files", "m_%06T.bp5", "file", 4),
        ("HDF5 files", "m_%06T.h5", "file", 4),
        ("variable-based BP5 steps", "m.bp5", "variable", 4),
        ("group-based HDF5 iterations", "m.h5", "group", 2),
    ):
        series = bench.input(name, kind, bench.size(500, 50), 3000)
        peers = ["api_deferred", "api_linear"] if kind == "variable" else ["api_deferred"]
        results = {
            peer: bench.measure(_task(f"one_array_{peer}", series), environment=slow)
            for peer in peers
        }
        best = min(results, key=results.__getitem__)
        ours = bench.measure(_task("one_array_ours", series), environment=slow)
        compare(f"One array from each of {series.turns} {work}", ours, best, results[best], target)

    series, copy = monitor(bench), bench.out / "m_%06T.bp5"
    words = [*COMMAND, "convert", series.path, copy]
    theirs, ours = (bench.measure(words, bench.clear, which) for which in (released, slow))
    bench.check_copy(series._replace(path=str(copy)))
    compare(f"Convert {series.turns} turns, verified", ours, RELEASE, theirs, 5)


def long_series(bench: Bench) -> None:
    series = bench.input("m.bp5", "tiny", bench.size(1_000_000, 20_000), 4)
    table(f"{series.turns} variable-based BP5 steps", COMPARISON)
    words, cached = _task("last_step_ours", series), ENVIRONMENT | bench.empty_cache()
    theirs = bench.measure(_task("last_step_adios2", series))
    first = bench.measure(words, bench.empty_cache, cached)
    compare("List them and read the last", first, "adios2", theirs, 3)
    compare(
        "The same, opened again", bench.measure(words, environment=cached), "adios2", theirs, 25
    )


def mesh_plane(bench: Bench) -> None:
    side = bench.size(256, 64)
    table(f"A plane across the last axis of a {side}³ BP5 mesh, without opening", COMPARISON)
    for work, block in ("In one block", side), ("In 64 blocks", side // 4):
        series = bench.input("m_%T.bp5", "mesh", side, block)
        results = (run_once(_task(f"plane_{name}", series)) for name in ("ours", "viewer"))
        ours, theirs = (one._replace(seconds=float(one.output.split()[-1])) for one in results)
        compare(work, ours, "openPMD-viewer", theirs, 1)
