"""Measure whole processes, and print the results as Markdown tables.

This imports no NumPy: a child's peak starts at its parent's size.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
# With -P, the package in the working folder cannot hide the one that is to be measured.
COMMAND = [sys.executable, "-P", "-m", "openpmd_stream"]
# The index cache is on only where a row says so.
ENVIRONMENT = os.environ | {
    "OPENPMD_STREAM_CACHE": "off",
    "PYTHONPATH": f"{HERE.parent}:{HERE.parent / 'tests'}",
}
# The peers hang on some inputs.
TIMEOUT_SECONDS = 1800
# Quick runs are repeated, and the best is kept, since a busy machine only ever adds time.
_REPEATS, _SECONDS_OF_REPEATS = 5, 8
COMPARISON = "Work | Ours | Peer | Its result | Faster | Less memory | Target"


class Result(NamedTuple):
    seconds: float
    megabytes: float
    output: str = ""

    def __str__(self) -> str:
        return f"{self.seconds:.{2 if self.seconds > 0.1 else 3}f} s, {self.megabytes:.0f} MB"


class Input(NamedTuple):
    path: str
    turns: int
    particles: int


def run_once(words: list[object], environment: dict[str, str] = ENVIRONMENT) -> Result:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, words)), stdout=output, stderr=errors, env=environment
        )
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        watchdog.cancel()
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{words} failed after {seconds:.0f} s:\n{errors.read()[-2000:]}")
        return Result(seconds, usage.ru_maxrss * 1024 / 1e6, output.read())


def reading(reader: str, series: Input, every: int) -> list[object]:
    return [sys.executable, HERE / "readers.py", reader, *series, every]


class Bench:
    def __init__(self, folder: Path, quick: bool) -> None:
        self.folder, self.quick = folder, quick
        self.data = folder / "data"
        self.out = self.data / "out"

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def input(self, name: str, kind: str, turns: int, particles: int) -> Input:
        """Written once, and kept for later runs in the same folder."""
        home = self.data / f"{kind}-{name.rpartition('.')[2]}-{turns}-{particles}"
        if not (home / "done").exists():
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir(parents=True)
            run_once([sys.executable, HERE / "inputs.py", home / name, kind, turns, particles])
            (home / "done").touch()
            os.sync()
        if kind != "sparse":
            warm(home)
        return Input(str(home / name), turns, particles)

    def measure(
        self,
        words: list[object],
        prepare: Callable[[], None] = lambda: None,
        environment: dict[str, str] = ENVIRONMENT,
    ) -> Result:
        results: list[Result] = []
        while (
            len(results) < self.size(_REPEATS, 1)
            and sum(r.seconds for r in results) < _SECONDS_OF_REPEATS
        ):
            prepare()
            results.append(run_once(words, environment))
        return min(results)

    def latency(self, milliseconds: float) -> dict[str, str]:
        """The variables with which a process finds all inputs and outputs slow. See slow_fs.c."""
        library = self.folder / "slow_fs.so"
        run_once(["cc", "-O2", "-w", "-shared", "-fPIC", "-o", library, HERE / "slow_fs.c", "-ldl"])
        root = f"{self.data.resolve()}/"
        return {"LD_PRELOAD": str(library), "SLOW_FS_MS": str(milliseconds), "SLOW_FS_ROOT": root}

    def empty_cache(self) -> dict[str, str]:
        """The variables with which a process uses an index cache that is empty as yet."""
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        return {"OPENPMD_STREAM_CACHE": str(self.folder / "cache")}

    def read(self, reader: str, series: Input, every: int, cold: bool = False) -> Result:
        words = reading(reader, series, every)
        return self.measure(words, (lambda: evict(series.path)) if cold else lambda: None)

    def write(self, words: list[object]) -> Result:
        """For commands that fill `out`."""
        return self.measure(words, self.clear)

    def convert(self, series: Input, *options: object) -> Result:
        """The copy is checked afterwards, outside the measurement."""
        copy = self.out / "m_%06T.bp5"
        result = self.write([*COMMAND, "convert", series.path, copy, *options])
        if "--every" not in options:
            self.check_copy(series._replace(path=str(copy)))
        return result

    def check_copy(self, copy: Input) -> None:
        run_once(reading("adios2_random", copy, 7))
        self.clear()

    def clear(self) -> None:
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir(parents=True)
        os.sync()


def monitor(bench: Bench, turns: int = 1000) -> Input:
    return bench.input("m.bp5", "group", bench.size(turns, turns // 10), 3000)


def largest(bench: Bench) -> Input:
    return bench.input("m.bp", "sparse", bench.size(10_000, 500), 100_000)


def warm(folder: Path) -> None:
    """Bring a series into the page cache, so that the first contender does not pay for that."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with open(file, "rb") as opened:
            while opened.read(1 << 20):
                pass


def evict(path: str) -> None:
    """Drop a series' files from the page cache."""
    for file in Path(path).parent.rglob("*"):
        if file.is_file():
            with open(file, "rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def table(title: str, header: str) -> None:
    print(f"\n### {title}\n\n| {header} |\n|{'---|' * (header.count('|') + 1)}")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def compare(
    work: str, ours: Result, peer: str, theirs: Result, speed: float = 0, memory: float = 0
) -> None:
    faster, smaller = theirs.seconds / ours.seconds, theirs.megabytes / ours.megabytes
    target = f"{speed:g}x" + (f", {memory:g}x" if memory else "")
    met = verdict(faster >= speed and smaller >= memory)
    row(
        work,
        ours,
        peer,
        theirs,
        f"{faster:.3g}x",
        f"{smaller:.3g}x",
        f"{target}: {met}" if speed else "",
    )
