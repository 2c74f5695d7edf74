"""Mutate our own BP or HDF5 samples, and read them under a memory and time cap.

    python tests/support/fuzz.py [hdf5] SECONDS [FIRST_SEED]

Whatever the bytes, reading must end soon, in values or in an `ops.Error`.
"""

import faulthandler
import itertools
import random
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from unittest import mock

import openpmd_stream as ops

_MEMORY_BYTES = 3 << 30
_SECONDS_EACH = 20
_LARGEST_READ = 1 << 24
_EDGES = [0, 1, 8, 255, 2**15, 2**31, 2**32 - 1, 2**32, 2**40, 2**62, 2**63, 2**64 - 2, 2**64 - 1]
_LAYOUTS = ["blocks", "changing", "one_step", "stats", "blosc", "joined", "types", "append"]


def write_samples(folder):
    from support import FOUR_RANKS, layouts

    names = [f"{name}.{suffix}" for name in _LAYOUTS for suffix in ("bp5", "bp4")]
    names += ["new_step.bp5", "old_attributes.bp5", "flush_disk.bp5"]
    for name in names:
        layouts.make(folder, name)
    layouts.write(folder / "no_arrays.bp4", layouts.no_arrays, encoding="variable")
    shutil.copytree(FOUR_RANKS, folder / "ranks.bp5")
    return sorted(folder.iterdir())


def write_hdf5_samples(folder):
    from support import RING_HDF5, hdf5_files, monitor

    for superblock in hdf5_files.DIALECTS:
        chunk = 16 if superblock < 3 else None
        hdf5_files.write_run(folder / f"run{superblock}.h5", superblock, steps=10, chunk=chunk)
    for superblock in 0, 2:
        hdf5_files.write_run(folder / f"gzip{superblock}.h5", superblock, 2, compression="gzip")
        killed = hdf5_files.Writer(folder / f"killed{superblock}.h5", superblock, cache_bytes=32768)
        killed.do(25).kill()
    monitor.write(folder / "monitor.h5", steps=3)
    shutil.copy(RING_HDF5, folder / "ring.h5")
    return sorted(folder.iterdir())


@contextmanager
def without_checksums(is_so):
    """They would stop nearly all damage before the decoder has to cope with it."""
    from openpmd_stream.storage.hdf5.metadata import Metadata

    def unchecked(self, at, size, signature, checksum_at=0):
        return self.block(at, size, signature)

    with mock.patch.object(Metadata, "checked", unchecked) if is_so else nullcontext():
        yield


def mutate(content, dice):
    content = bytearray(content)
    for _ in range(dice.choice([1, 1, 2, 8, 32])):
        at, kind = dice.randrange(len(content) or 1), dice.random()
        if kind < 0.35:
            content[at : at + 1] = bytes([dice.randrange(256)])
        elif kind < 0.75:
            width = dice.choice([2, 4, 8, 8])
            at -= at % width * dice.randrange(2)
            content[at : at + width] = dice.choice(_EDGES).to_bytes(8, "little")[:width]
        elif kind < 0.95:
            source = dice.randrange(len(content) or 1)
            piece = content[source : source + dice.choice([4, 8, 64])]
            content[at : at + len(piece)] = piece
        else:
            del content[at:]
    return content


def array_paths_in(sample):
    """Of a sample that is still whole."""
    with ops.open(sample) as series:
        paths = {path for index in series.indices for path in series[index].components()}
    assert paths, sample
    return sorted(paths)


def each_readable(series):
    """A plain loop. It may skip an iteration only if the series no longer lists it."""
    yielded = set()
    for iteration in series:
        yielded.add(iteration.index)
        yield iteration
    assert yielded >= set(series.indices), f"the loop yielded {sorted(yielded)}"


def read_values(node):
    if not hasattr(node, "dtype"):  # damage can turn an array's name into a group's
        return
    with suppress(ops.Error):
        node[...] if node.nbytes < _LARGEST_READ else next(node.chunks(4096))


def read_everything(path, array_paths):
    with ops.open(path) as series:
        # First by path, which takes a shortcut for as long as the iteration is not loaded.
        for iteration in each_readable(series):
            for array_path in array_paths:
                with suppress(ops.Error):
                    read_values(iteration[array_path])
        repr(series)
        for iteration in each_readable(series):
            with suppress(ops.Error):
                repr(iteration)
                for component in iteration.components().values():
                    dict(component.attrs)
                    read_values(component)
        list(map(str, series.problems))


def main(seconds, first_seed=0, most_runs=None, write=write_samples):
    """Returns the number of runs, and the seeds that failed."""
    warnings.simplefilter("ignore")
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        samples, end = write(Path(folder)), time.monotonic() + seconds
        array_paths = {sample: array_paths_in(sample) for sample in samples}
        import blosc2  # noqa: F401 - its address space should not count against the cap

        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + _MEMORY_BYTES, resource.RLIM_INFINITY))
        for runs in itertools.count():
            if time.monotonic() > end or runs == most_runs:
                return runs, failed
            dice = random.Random(first_seed + runs)
            sample = dice.choice(samples)
            names = ["md.idx", "md.0", "md.0", "md.0", "mmd.0", "data.0"]
            names = [name for name in names if (sample / name).exists()]
            file = sample / dice.choice(names) if names else sample
            original = file.read_bytes()
            file.write_bytes(mutate(original, dice))
            # In any order, since a constant or a missing name loads the iteration.
            paths = dice.sample(array_paths[sample], len(array_paths[sample]))
            faulthandler.dump_traceback_later(_SECONDS_EACH, exit=True)
            try:
                with without_checksums(not names and dice.random() < 0.7):
                    read_everything(sample, paths)
            except ops.Error:
                pass
            except Exception:
                failed.append(first_seed + runs)
                print(f"seed {failed[-1]}, {sample.name}/{file.name}:", traceback.format_exc(-3))
            finally:
                faulthandler.cancel_dump_traceback_later()
                file.write_bytes(original)


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    numbers = [int(word) for word in sys.argv[1:] if word != "hdf5"]
    count, findings = main(
        *numbers, write=write_hdf5_samples if "hdf5" in sys.argv else write_samples
    )
    print(f"{count} runs, {len(findings)} findings")
    sys.exit(bool(findings))
