"""Paths, real writers and comparisons that the tests share."""

import hashlib
import io
import subprocess
import sys
import threading
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "sample_data"
DATA = ROOT / "tests" / "data"
RING = SAMPLES / "ring_bp5_group" / "monitor.bp"
THREE_MONITORS = SAMPLES / "ring_three_monitors" / "monitor.bp4"
BEAM_LOST = SAMPLES / "ring_beam_lost" / "monitor.bp5"
RING_HDF5 = SAMPLES / "ring_hdf5" / "monitor.h5"
BP4_BEAM_LOST = DATA / "bp4_beam_lost" / "monitor.bp4"
OLD_THREE_MONITORS = DATA / "old_three_monitors" / "monitor.bp5"
WARPX = {
    "2d": DATA / "warpx_2d" / "openpmd.h5",
    "3d": DATA / "warpx_3d_blosc" / "openpmd.bp5",
    "rz": DATA / "warpx_rz" / "openpmd_%T.bp5",
    "window": DATA / "warpx_window" / "openpmd.bp5",
}
FOUR_RANKS = DATA / "four_ranks" / "beam.bp5"
REAL = [RING, THREE_MONITORS, BEAM_LOST, RING_HDF5, FOUR_RANKS, *WARPX.values()]
COMMAND = [sys.executable, "-m", "openpmd_stream"]


def name_of(path):
    return path.parent.name


def call(*words, cwd="."):
    """The command, in this process. It gives what `run` gives."""
    # Here, since the benchmarks import this package and measure their memory.
    from unittest import mock

    from openpmd_stream.cli import commands, ending, output

    words, out, err = ["openpmd-stream", *map(str, words)], io.StringIO(), io.StringIO()
    with mock.patch("sys.argv", words), chdir(cwd), redirect_stdout(out), redirect_stderr(err):
        status, last_line = ending._run(commands, words[0])
        if last_line is not None:
            output.complain(last_line)
    return subprocess.CompletedProcess(words, status, out.getvalue(), err.getvalue())


def run(*words, **options):
    """The command, as a process of its own: for its signals, limits, streams and exit."""
    words = [*COMMAND, *map(str, words)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=200, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run_python(code, *arguments, **options):
    words = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=200, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def fingerprint(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        path: (path.stat().st_mtime_ns, hashlib.sha1(path.read_bytes()).digest()) for path in files
    }


def bytes_read(action):
    """As the kernel counts them. `action` must not import anything."""

    def so_far():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = so_far()
    action()
    return so_far() - before


def helper_threads():
    return [one for one in threading.enumerate() if one.name.startswith("openpmd_stream")]
