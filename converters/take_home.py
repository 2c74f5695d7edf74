"""Make a copy of a ring's monitor that is small enough to take home: one file, fewer particles."""

import argparse
import sys
from pathlib import Path

import openpmd_stream as ops


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path, help="where the copy goes")
    parser.add_argument("--particles", type=int, default=1000, help="about how many to keep")
    parser.add_argument("--format", choices=["h5", "bp5"], default="h5")
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()

    with ops.open(arguments.source) as series:
        # Every turn is kept, since tunes need them all. The same particles are kept in each.
        counts = {name: species.count for name, species in series.at(0).particles.items()}
        most = max(counts.values(), default=0)
        report = ops.convert(
            series,
            arguments.folder / f"monitor.{arguments.format}",
            fraction=arguments.particles / most if most > arguments.particles else None,
            resume=True,
            workers=arguments.workers,
        )
        print(report)
        for name in counts:  # what the simulation says of the full beam
            series.table(f"particles/{name}").to_csv(arguments.folder / f"{name}_summaries.csv")
    return 3 if report.lost else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ops.Error as error:
        sys.exit(f"Error: {error}")
