"""The part of the benchmarks with copies in one file, fewer particles, and exports."""

from harness import COMMAND, Bench
from report import COMPARISON, compare, row, table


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
        verdict = "met" if ours.megabytes < 300 else "**missed**"
        row(f"`{' '.join([command, name, *options[:1]])}`", ours, f"300 MB: {verdict}")
