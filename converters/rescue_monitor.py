"""Rescue a beam monitor that is too large to open: copy every nth turn, and tabulate all turns."""

import argparse
import sys
from pathlib import Path

import openpmd_stream as ops
from openpmd_stream import beam


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path, help="where the copy goes")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()

    with ops.open(arguments.source) as series:
        # With several monitors in one series, "every nth output" would rotate through them.
        monitors, lost = beam.monitors(series), False
        for number, monitor in enumerate(monitors):
            folder = arguments.folder / (f"monitor_{number}" if len(monitors) > 1 else "")
            report = ops.convert(
                monitor.select(every=arguments.every),
                folder / "monitor_%06T.bp5",
                resume=True,
                workers=arguments.workers,
            )
            print(report)
            lost |= report.lost
            for species in monitor.at(0).particles:
                monitor.table(f"particles/{species}").to_csv(folder / f"{species}_summaries.csv")
    return 3 if lost else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ops.Error as error:
        sys.exit(f"Error: {error}")
