"""Convert every series under a run directory, keeping the folder layout."""

import argparse
import re
import sys
from pathlib import Path

import openpmd_stream as ops


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path, help="where the copies go; outside the run")
    parser.add_argument("--format", choices=["bp5", "bp4", "h5"], default="bp5")
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    run, out = arguments.run.resolve(), arguments.folder.resolve()
    if out.is_relative_to(run):
        parser.error("choose a folder outside the run, or the copies would be converted in turn")

    sources, failed, lost = [Path(path) for path in ops.find(run)], False, False
    for source in sources:
        name = re.sub(r"_?%\d*T", "", source.stem) or "series"
        folder = out / source.parent.relative_to(run) / f"{name}_{source.suffix[1:]}"
        try:
            report = ops.convert(
                source,
                folder / f"{name}_%06T.{arguments.format}",
                resume=True,
                workers=arguments.workers,
            )
        except ops.Error as error:
            print(f"{source}: FAILED: {error}")
            failed = True
            continue
        print(f"{source}: {'fully copied' if report.complete else report}")
        lost |= report.lost
    if not sources:
        print(f"{run} holds no series.")
    return 1 if failed or not sources else 3 if lost else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ops.Error as error:
        sys.exit(f"Error: {error}")
