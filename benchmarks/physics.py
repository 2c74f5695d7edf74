"""The part of the benchmarks with footprints, histograms and slices."""

import sys

from harness import HERE, Bench, Input
from report import COMPARISON, compare, row, table


def _task(name: str, series: Input) -> list[object]:
    return [sys.executable, HERE / "physics_tasks.py", name, *series]


def physics(bench: Bench) -> None:
    series = bench.input("m.bp5", "henon", bench.size(1024, 64), bench.size(10_000, 500))
    table("A footprint on the Hénon map", COMPARISON)
    ours, theirs = (bench.measure(_task(n, series)) for n in ("footprint", "footprint_nafflib"))
    compare(f"{series.particles} particles, {series.turns} turns", ours, "nafflib", theirs, 3)

    table("Memory", "Work | Ours | Target")
    large = bench.input("m.bp5", "henon", bench.size(1000, 32), bench.size(100_000, 5000))
    bunch = bench.input("m.bp5", "bunch", 1, bench.size(50_000_000, 500_000))
    for name, series, megabytes in (
        ("footprint", large, 1000),
        ("histogram", bunch, 300),
        ("slices", bunch, 300),
    ):
        ours = bench.measure(_task(name, series))
        verdict = "met" if ours.megabytes < megabytes else "**missed**"
        work = f"`{name}` of {series.particles} particles in {series.turns} outputs"
        row(work, ours, f"{megabytes} MB: {verdict}")
