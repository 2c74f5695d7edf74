"""Measure openpmd_stream beside its peers, and print Markdown tables. Linux only.

The full run needs a C compiler, 25 GB of disk, and 10 GB of memory for the peers.
`--quick` uses small inputs, on which the ratios are far from the targets. Name parts to run only
those, as in `make bench ARGS=cpu_bp`.
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from harness import (
    COMMAND,
    COMPARISON,
    ENVIRONMENT,
    HERE,
    Bench,
    Input,
    compare,
    evict,
    largest,
    monitor,
    reading,
    row,
    run_once,
    table,
    verdict,
)

MOMENTS = """
import sys
from openpmd_stream import beam
table = beam.moments(sys.argv[1], workers=int(sys.argv[2]))
assert len(table) == int(sys.argv[3]) and (table["sig_x"] > 0).all()
"""
OPEN_EACH = """
import sys
import openpmd_stream as ops
counts = []
for path in ops.find(sys.argv[1]):
    with ops.open(path) as series:
        counts.append(len(series))
assert counts == [int(sys.argv[2])] * int(sys.argv[3])
"""
LATENCY_MILLISECONDS = 2


def bulk(bench: Bench) -> Input:
    return bench.input("m.bp5", "variable", bench.size(556, 30), 100_000)


def formats(bench: Bench) -> dict[str, tuple[Input, list[str]]]:
    long, short = bench.size(10_000, 300), bench.size(1000, 100)
    return {
        "BP4 group-based": (bench.input("m.bp4", "adios2", long, 200), ["adios2_steps"]),
        "BP5 variable-based": (
            bench.input("m.bp5", "variable", long, 200),
            ["adios2_steps", "adios2_random", "api_linear"],
        ),
        "BP5 file-based": (
            bench.input("m_%06T.bp5", "file", short, 3000),
            ["adios2_random", "api_deferred"],
        ),
        "HDF5 group-based": (bench.input("m.h5", "group", short, 3000), ["h5py", "api_deferred"]),
        "HDF5 file-based": (
            bench.input("m_%06T.h5", "file", short, 3000),
            ["h5py", "api_deferred"],
        ),
    }


def read_group_based(bench: Bench) -> None:
    series = monitor(bench)
    table(f"Reading {series.turns} BP5 group-based turns", COMPARISON)
    ours = bench.read("ours", series, 50)
    for peer in "api_deferred", "adios2_steps":
        compare("Every 50th", ours, peer, bench.read(peer, series, 50), 150, 200)


def convert_group_based(bench: Bench) -> None:
    series, copy = monitor(bench), bench.out / "m_%06T.bp5"
    table(f"Converting {series.turns} BP5 group-based turns", COMPARISON)
    pipe = bench.write(
        [sys.executable, "-m", "openpmd_api.pipe", "--infile", series.path, "--outfile", copy]
    )
    bench.check_copy(series._replace(path=str(copy)))
    compare("Verified", bench.convert(series), "openpmd-pipe", pipe, 60, 50)
    compare("`--no-verify`", bench.convert(series, "--no-verify"), "openpmd-pipe", pipe, 100)


def unchanged_script(bench: Bench) -> None:
    series, script = monitor(bench), HERE / "api_script.py"
    table("An openpmd-api script that takes `to_df()`, under `run`", COMPARISON)
    theirs, ours = (
        bench.measure([*start, script, *series, 50])
        for start in ([sys.executable], [*COMMAND, "run"])
    )
    compare(f"Every 50th of {series.turns} turns", ours, "under `python`", theirs, 30)


def _cpu_rows(bench: Bench, label: str, name: str, encoding: str, targets: Sequence[float]) -> None:
    """The targets are for nine arrays, one array and the table."""
    series = bench.input(name, encoding, bench.size(300, 30), 3000)
    words = [sys.executable, HERE / "cpu_readers.py", series.path, encoding, bench.size(5, 1)]
    for line, target in zip(run_once(words).output.splitlines(), targets, strict=True):
        work, ours, theirs, calls = json.loads(line)
        faster = theirs / ours
        goal = f"{target:g}x: {verdict(faster >= target)}"
        times = (f"{microseconds:.0f} µs" for microseconds in (ours, theirs))
        row(f"{label}, {work}", *times, f"{faster:.3g}x", f"{calls:.0f}", goal)


def cpu_bp(bench: Bench) -> None:
    table("CPU time for each iteration of BP", "Work | Ours | adios2 | Faster | Our calls | Target")
    _cpu_rows(bench, "BP5 files", "m_%06T.bp5", "file", (3, 3, 8))
    _cpu_rows(bench, "Variable-based BP5", "m.bp5", "variable", (1.5, 1.5, 8))
    _cpu_rows(bench, "Group-based BP4", "m.bp4", "group", (1.5, 2, 2))


def cpu_hdf5(bench: Bench) -> None:
    table("CPU time for each iteration of HDF5", "Work | Ours | h5py | Faster | Our calls | Target")
    _cpu_rows(bench, "HDF5 files", "m_%06T.h5", "file", (3, 3, 8))
    _cpu_rows(bench, "Group-based HDF5", "m.h5", "group", (2, 1.3, 2))


def killed_hdf5(bench: Bench) -> None:
    table("Searching the HDF5 file of a killed run, from a cold cache", COMPARISON)
    for turns, particles in (
        (bench.size(1000, 150), 3000),
        (150 + bench.size(250, 0), bench.size(100_000, 3000)),
    ):
        series = bench.input("m.h5", "killed", turns, particles)
        ours, plain = (
            bench.measure(_task(name, series), partial(evict, series.path))
            for name in ("search_ours", "read_through")
        )
        compare(f"{turns} turns of {particles} particles", ours, "a plain read", plain)


def throughput(bench: Bench) -> None:
    series = bulk(bench)
    table(f"{series.turns} iterations of 7.2 MB", COMPARISON)
    plain = bench.read("plain", series, 1)
    compare("Read every array", bench.read("ours", series, 1), "plain reads", plain, 0.7)
    one, two = (
        bench.measure([sys.executable, "-c", MOMENTS, series.path, n, series.turns]) for n in (1, 2)
    )
    compare("`beam.moments`", one, "plain reads", plain, 1 / 1.5)
    compare("`beam.moments`, 2 workers", two, "1 worker", one, 1.7)
    copied = bench.write(["sh", "-c", f"cp -r {shlex.join([series.path, str(bench.out)])} && sync"])
    compare(
        "Convert, `--no-verify`",
        bench.convert(series, "--no-verify"),
        "`cp` and `sync`",
        copied,
        0.6,
    )
    compare(
        "Convert, 2 workers",
        bench.convert(series, "--workers", 2),
        "1 worker",
        bench.convert(series),
        1.6,
    )


def other_formats(bench: Bench) -> None:
    table("Other formats, against the fastest peer", COMPARISON)
    for name, (series, peers) in formats(bench).items():
        for task, every in ("every 50th", 50), ("all", 1):
            best, peer = min((bench.read(peer, series, every), peer) for peer in peers)
            compare(
                f"{name}, {task} of {series.turns}",
                bench.read("ours", series, every),
                peer,
                best,
                1,
            )


def _task(name: str, series: Input) -> list[object]:
    return [sys.executable, HERE / "tasks.py", name, series.path, series.turns]


def slow_file_system(bench: Bench) -> None:
    slow = ENVIRONMENT | bench.latency(LATENCY_MILLISECONDS)
    table(f"With a model of {LATENCY_MILLISECONDS} ms of latency", COMPARISON)
    for work, name, kind, target in (
        ("BP5 files", "m_%06T.bp5", "file", 5),
        ("HDF5 files", "m_%06T.h5", "file", 5),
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

    table("With the same latency, and no peer", "Work | Ours")
    words, cached = reading("ours", largest(bench), 0), slow | bench.empty_cache()
    row("List 122 GiB and read the last", bench.measure(words, bench.empty_cache, cached))
    row("The same, opened again", bench.measure(words, environment=cached))
    series, copy = monitor(bench), bench.out / "m_%06T.bp5"
    ours = bench.measure([*COMMAND, "convert", series.path, copy], bench.clear, slow)
    bench.check_copy(series._replace(path=str(copy)))
    row(f"Convert {series.turns} turns, verified", ours)


def listing(bench: Bench) -> None:
    count, turns = bench.size(300, 30), 5
    kinds = ("m.bp5", "group"), ("m.bp5", "variable"), ("m.bp4", "group"), ("m.h5", "group")
    inputs = [bench.input(*kind, turns, 100) for kind in (*kinds, ("m_%06T.h5", "file"))]
    bench.clear()
    for run in range(count):
        shutil.copytree(Path(inputs[run % len(inputs)].path).parent, bench.out / f"run{run}")
    table(f"`ls` of {count} small series", COMPARISON)
    words = [*COMMAND, "ls", bench.out, "--json"]
    loop = [sys.executable, "-P", "-c", OPEN_EACH, bench.out, turns, count]
    ours, theirs = bench.measure(words), bench.measure(loop)
    assert [one["iterations"] for one in json.loads(ours.output)] == [turns] * count
    compare("On a local disk", ours, "a loop that opens each", theirs, 1)
    slow = ENVIRONMENT | bench.latency(LATENCY_MILLISECONDS)
    ours, work = bench.measure(words, environment=slow), f"At {LATENCY_MILLISECONDS} ms of latency"
    compare(work, ours, "that loop on a local disk", theirs, 0.5)
    compare(work, ours, "that loop at the same latency", bench.measure(loop, environment=slow))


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


def many_blocks(bench: Bench) -> None:
    table("Reading an array of many blocks", COMPARISON)
    for work, rank, side in (
        ("particles", 1, bench.size(100_000, 1000)),
        ("a mesh", 3, bench.size(47, 10)),
    ):
        for engine, writers in ("bp5", 1), ("bp5", bench.size(4096, 64)), ("bp4", 1):
            series = bench.input(f"m.{engine}", f"blocks{rank}d", side, writers)
            ours, theirs = (bench.measure(_task(f"blocks_{n}", series)) for n in ("ours", "api"))
            ranks = f" from {writers} ranks" if writers > 1 else ""
            name = f"{side**rank} blocks of {work} in {engine.upper()}{ranks}"
            compare(name, ours, "openpmd-api", theirs, 1)


def _analysis(name: str, series: Input) -> list[object]:
    return [sys.executable, HERE / "physics_tasks.py", name, *series]


def physics(bench: Bench) -> None:
    series = bench.input("m.bp5", "variable", bench.size(4000, 100), 1000)
    table("Moments of a small bunch", COMPARISON)
    ours = bench.measure([sys.executable, "-c", MOMENTS, series.path, 1, series.turns])
    work = f"{series.particles} particles, {series.turns} turns"
    compare(work, ours, "reading its arrays", bench.read("ours", series, 1), 0.4)

    series = bench.input("m.bp5", "henon", bench.size(1024, 64), bench.size(10_000, 500))
    table("A footprint on the Hénon map", COMPARISON)
    ours, theirs = (bench.measure(_analysis(n, series)) for n in ("footprint", "footprint_nafflib"))
    compare(f"{series.particles} particles, {series.turns} turns", ours, "nafflib", theirs, 3)

    table("Memory", "Work | Ours | Target")
    large = bench.input("m.bp5", "henon", bench.size(1000, 32), bench.size(100_000, 5000))
    bunch = bench.input("m.bp5", "bunch", 1, bench.size(50_000_000, 500_000))
    for name, series, megabytes in (
        ("footprint", large, 715),
        ("histogram", bunch, 300),
        ("slices", bunch, 300),
    ):
        ours = bench.measure(_analysis(name, series))
        work = f"`{name}` of {series.particles} particles in {series.turns} outputs"
        row(work, ours, f"{megabytes} MB: {verdict(ours.megabytes < megabytes)}")


def shapes(bench: Bench) -> None:
    series = bench.input("m.bp", "sparse", bench.size(10_000, 300), 100)
    table(f"Converting {series.turns} turns of {series.particles} particles", COMPARISON)
    one, files = (
        bench.write([*COMMAND, "convert", series.path, bench.out / name])
        for name in ("m.bp5", "m_%06T.bp5")
    )
    compare("Into one BP5 series", one, "into files", files, 1)

    bunch = bench.input("m.bp5", "protons", 1, bench.size(50_000_000, 500_000))
    table(f"One iteration of {bunch.particles} particles", "Command | Ours | Target")
    for command, name, *options in (
        ("convert", "m.bp5", "--where", "abs(x) < sig_x"),
        ("convert", "m_%T.h5", "--where", "abs(x) < sig_x"),
        ("convert", "m.h5", "--fraction", "0.01"),
        ("export", "m.parquet"),
        ("export", "m.h5"),
    ):
        ours = bench.write([*COMMAND, command, bunch.path, bench.out / name, *options])
        met = verdict(ours.megabytes < 300)
        row(f"`{' '.join([command, name, *options[:1]])}`", ours, f"300 MB: {met}")


def fields(bench: Bench) -> None:
    side = bench.size(800, 64)
    series = bench.input("m_%T.bp5", "mesh", side, side // 4)
    table(f"A {side}³ mesh of doubles", "Command | Ours | Target")
    smaller = ["--box", f"z=0:{side // 2}", "--stride", "2", "--dtype", "float32"]
    for command, name, *options in (
        ("convert", "m_%T.bp5", *smaller),
        ("convert", "m.h5", "--dtype", "float32"),
    ):
        ours = bench.write([*COMMAND, command, series.path, bench.out / name, *options])
        met = verdict(ours.megabytes < 300)
        row(f"`{' '.join([command, name, *options])}`", ours, f"300 MB: {met}")
    ours = bench.measure([*COMMAND, "stats", series.path])
    row("`stats`", ours, f"300 MB: {verdict(ours.megabytes < 300)}")


def growth(bench: Bench) -> None:
    small, large = (
        bench.input("m.bp", "sparse", bench.size(n, n // 20), 100) for n in (1000, 10_000)
    )
    table(
        "Ten times the turns",
        f"Work | {small.turns} turns | {large.turns} turns | Time | Memory | Target",
    )
    for work, measure in {
        "Every 50th": lambda series: bench.read("ours", series, 50),
        "Read all": lambda series: bench.read("ours", series, 1),
        "Convert, verified": bench.convert,
    }.items():
        few, many = measure(small), measure(large)
        time, memory = many.seconds / few.seconds, many.megabytes - few.megabytes
        met = verdict(time <= 12 and memory <= 20)
        row(work, few, many, f"{time:.1f}x", f"{memory:+.0f} MB", f"12x, +20 MB: {met}")


def full_size(bench: Bench) -> None:
    series = largest(bench)
    table(f"{series.turns} BP5 group-based turns of 100,000 particles", "Work | Ours")
    row("List all and read the last", bench.read("ours", series, 0))
    row("The same from a cold cache", bench.read("ours", series, 0, cold=True))
    row("Read every 250th", bench.read("ours", series, 250))
    row("`convert --every 250`", bench.convert(series, "--every", 250))
    script = [*COMMAND, "run", HERE / "api_script.py", *series, 250]
    row("`to_df()` of every 250th, by an openpmd-api script under `run`", bench.measure(script))
    row("`stats`", bench.measure([*COMMAND, "stats", series.path]))
    code = "import sys, xarray; xarray.open_dataset(sys.argv[1]).isel(iteration=[0, -1]).load()"
    row(
        "`open_dataset`, and load two turns",
        bench.measure([sys.executable, "-c", code, series.path]),
    )


def requests(bench: Bench) -> None:
    table("Requests", "Series | Listing, per iteration | Reading one (bytes beyond its arrays)")
    for name, (series, _) in ({"BP5 group-based": (monitor(bench), [])} | formats(bench)).items():
        row(
            name, run_once([sys.executable, HERE / "requests_count.py", series.path]).output.strip()
        )


def live(bench: Bench) -> None:
    table(
        "Following a writer",
        "Series | Median lag | 99th percentile | Memory after a tenth | At the end",
    )
    for name, kind, steps in (
        ("m.bp5", "variable", 5000),
        ("m_%06T.bp5", "file", 5000),
        ("m.bp4", "group", 500),
    ):
        bench.clear()
        steps = bench.size(steps, 100)
        result = run_once([sys.executable, HERE / "live_lag.py", bench.out / name, kind, steps])
        row(f"{name[-3:].upper()} {kind}-based, {steps} steps", result.output.strip())


def start_up(bench: Bench) -> None:
    table("Starting", "Work | Result")
    script = bench.folder / "empty.py"
    bench.folder.mkdir(parents=True, exist_ok=True)
    script.touch()
    row("`python` with an empty script", bench.measure([sys.executable, script]))
    row("`openpmd-stream run` with that script", bench.measure([*COMMAND, "run", script]))
    for code in "import numpy", "import openpmd_stream", "from openpmd_stream import open":
        row(f"`{code}`", bench.measure([sys.executable, "-c", code]))
    row("`openpmd-stream --help`", bench.measure([*COMMAND, "--help"]))


def plot(bench: Bench) -> None:
    curves: dict[str, list[tuple[float, ...]]] = {}
    for turns in 125, 250, 500, 1000:
        series = monitor(bench, turns)
        for name, reader in {
            "openpmd_stream": "ours",
            "openpmd-api": "api_deferred",
            "adios2": "adios2_steps",
        }.items():
            curves.setdefault(name, []).append((series.turns, *bench.read(reader, series, 50)[:2]))
    longest = bench.input("m.bp", "sparse", bench.size(10_000, 500), 100)
    curves["openpmd_stream"].append((longest.turns, *bench.read("ours", longest, 50)[:2]))
    run_once(
        [sys.executable, HERE / "scaling_plot.py", bench.folder / "scaling.png", json.dumps(curves)]
    )
    print(f"\nThe plot is {bench.folder / 'scaling.png'}.")


PARTS = [
    read_group_based,
    convert_group_based,
    unchanged_script,
    cpu_bp,
    cpu_hdf5,
    killed_hdf5,
    throughput,
    other_formats,
    slow_file_system,
    listing,
    long_series,
    mesh_plane,
    many_blocks,
    physics,
    shapes,
    fields,
    growth,
    full_size,
    requests,
    live,
    start_up,
]


def main() -> None:
    parts = {part.__name__: part for part in (*PARTS, plot)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"some of {', '.join(parts)}; by default all but plot"
    )
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--folder", type=Path, help="keep the inputs here, for later runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    if "plot" in arguments.parts and not arguments.folder:
        parser.error("plot needs --folder, where it saves the picture")
    folder = (arguments.folder or Path(tempfile.mkdtemp(prefix="openpmd-bench-"))).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        for part in [parts[name] for name in arguments.parts] or PARTS:
            part(Bench(folder, arguments.quick))
    finally:
        shutil.rmtree(folder / "data" / "out" if arguments.folder else folder, ignore_errors=True)


if __name__ == "__main__":
    main()
