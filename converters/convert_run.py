"""Convert every series under a run directory, keeping the folder layout."""

import argparse
import os
import re
import sys
import zlib
from collections import Counter
from pathlib import Path

import openpmd_stream as ops


def name_of(source: Path) -> str:
    return re.sub(r"_?%\d*T", "", source.stem) or "series"


def folders_for(sources: list[Path], run: Path, out: Path) -> dict[Path, Path]:
    """A folder for each series, such as monitor_h5.

    Series that would share one, as monitor.h5 and monitor_%T.h5 do, each add a checksum of their
    own path to its name. Some file systems ignore case, so names are compared without it.
    """
    plain = {
        source: out / source.parent.relative_to(run) / f"{name_of(source)}_{source.suffix[1:]}"
        for source in sources
    }
    claims = Counter(str(folder).casefold() for folder in plain.values())
    folders = {}
    for source, folder in plain.items():
        # The padding that is found may change as a run grows.
        own = re.sub(r"%\d*T", "%T", source.relative_to(run).as_posix())
        marked = folder.with_name(f"{folder.name}_{zlib.crc32(os.fsencode(own)):08x}")
        # A copy stays where it is after the other series has been deleted.
        is_marked = claims[str(folder).casefold()] > 1 or marked.exists()
        folders[source] = marked if is_marked else folder
    return folders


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
    for source, folder in folders_for(sources, run, out).items():
        destination = folder / f"{name_of(source)}_%06T.{arguments.format}"
        try:
            report = ops.convert(source, destination, resume=True, workers=arguments.workers)
        except ops.Error as error:
            print(f"{source}: FAILED: {error}")
            failed = True
            continue
        print(f"{source} -> {destination}: {'fully copied' if report.complete else report}")
        lost |= report.lost
    if not sources:
        print(f"{run} holds no series.")
    return 1 if failed or not sources else 3 if lost else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ops.Error as error:
        sys.exit(f"Error: {error}")
