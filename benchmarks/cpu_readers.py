"""Us beside adios2 or h5py in one process: python cpu_readers.py PATH ENCODING REPEATS

For each kind of work it prints a line of JSON: our CPU microseconds for each iteration, the fastest
peer's, and our own Python calls. The times include opening and leave out imports.
"""

import gc
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import h5py
import numpy as np
from adios2 import bindings
from readers import NAMES

import openpmd_stream as ops

# The values of each iteration in turn.
Rows = Iterator[Sequence[np.ndarray | float]]


class Work(NamedTuple):
    path: str
    encoding: str
    numbers: list[int]
    # Of the beam's arrays, or for a table of its attributes.
    names: list[str]
    is_table: bool

    def member(self, number: int) -> str:
        return self.path.replace("%06T", f"{number:06d}")


def ours(work: Work) -> Rows:
    with ops.open(work.path) as series:
        if work.is_table:
            yield from series.table("particles/beam")[work.names].to_numpy(float)
            return
        for iteration in series:
            beam = iteration.particles["beam"]
            yield [beam[name][...] for name in work.names]


def _adios2_row(io, engine, beam: str, work: Work, step: int | None = None) -> list:
    if work.is_table:
        return [io.InquireAttribute(beam + name).Data()[0] for name in work.names]
    arrays = []
    for name in work.names:
        variable = io.InquireVariable(beam + name)
        if step is not None:
            variable.SetStepSelection((step, 1))
        arrays.append(np.empty(variable.Shape(), "u8" if name == "id" else "f8"))
        engine.Get(variable, arrays[-1], bindings.Mode.Deferred)
    engine.PerformGets()
    return arrays


def adios2_files(work: Work) -> Rows:
    for number in work.numbers:
        adios = bindings.ADIOS()
        io = adios.DeclareIO("reader")
        engine = io.Open(work.member(number), bindings.Mode.ReadRandomAccess)
        yield _adios2_row(io, engine, f"/data/{number}/particles/beam/", work)
        engine.Close()


def adios2_steps(work: Work) -> Rows:
    adios, is_group_based = bindings.ADIOS(), work.encoding == "group"
    io = adios.DeclareIO("reader")
    io.SetParameters({"StreamReader": "On"})
    engine = io.Open(work.path, bindings.Mode.Read)
    for number in work.numbers:
        engine.BeginStep()
        beam = f"/data/{number}/particles/beam/" if is_group_based else "/data/particles/beam/"
        yield _adios2_row(io, engine, beam, work)
        engine.EndStep()
        if is_group_based:
            io.RemoveAllAttributes()  # keeps it flat in time
    engine.Close()


def adios2_random(work: Work) -> Rows:
    adios = bindings.ADIOS()
    io = adios.DeclareIO("reader")
    engine = io.Open(work.path, bindings.Mode.ReadRandomAccess)
    for step in range(len(work.numbers)):
        yield _adios2_row(io, engine, "/data/particles/beam/", work, step)
    engine.Close()


def _h5py_attribute(beam, name: bytes) -> np.ndarray:
    value = np.empty(())
    h5py.h5a.open(beam, name).read(value, mtype=h5py.h5t.NATIVE_DOUBLE)
    return value


def _h5py_array(beam, name: bytes) -> np.ndarray:
    dataset = h5py.h5d.open(beam, name)
    values = np.empty(dataset.shape, dataset.dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values


def h5py_low_level(work: Work) -> Rows:
    """It takes little more than half the time of h5py's usual API."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(False, True)
    access.set_cache(0, 1, 0, 0.75)
    read, file = _h5py_attribute if work.is_table else _h5py_array, None
    for number in work.numbers:
        if file is None or work.encoding == "file":
            file = h5py.h5f.open(os.fsencode(work.member(number)), h5py.h5f.ACC_RDONLY, access)
        beam = h5py.h5g.open(file, b"data/%d/particles/beam" % number)
        yield [read(beam, name.encode()) for name in work.names]


def peers_for(work: Work) -> list[Callable[[Work], Rows]]:
    if work.path.endswith(".h5"):
        return [h5py_low_level]
    if work.encoding == "file":
        return [adios2_files]
    # Random access shows only the last value of an attribute.
    if work.encoding == "variable" and not work.is_table:
        return [adios2_steps, adios2_random]
    return [adios2_steps]


def cpu_seconds(reader: Callable[[], Rows]) -> float:
    gc.collect()
    start = time.process_time()
    for _ in reader():
        pass
    return time.process_time() - start


def our_calls(work: Work) -> int:
    package, count = os.path.dirname(ops.__file__), 0

    def note(frame, event: str, _: object) -> None:
        nonlocal count
        count += event == "call" and frame.f_code.co_filename.startswith(package)

    sys.setprofile(note)
    cpu_seconds(partial(ours, work))
    sys.setprofile(None)
    return count


def measure(work: Work, repeats: int) -> list[float]:
    readers = [partial(reader, work) for reader in (ours, *peers_for(work))]
    for got, *others in zip(*(reader() for reader in readers), strict=True):
        for expected in others:
            pairs = zip(got, expected, strict=True)
            assert all(np.array_equal(*pair) for pair in pairs), f"{work.path} is read wrongly"
    # They take turns, so that all meet any noise.
    best = 1e6 * np.min([list(map(cpu_seconds, readers)) for _ in range(repeats)], axis=0)
    return [total / len(work.numbers) for total in (best[0], min(best[1:]), our_calls(work))]


def main(path: str, encoding: str, repeats: int) -> None:
    with ops.open(path) as series:
        numbers, attrs = list(series.indices), series.at(0).particles["beam"].attrs
        summaries = [name for name, value in attrs.items() if isinstance(value, float)]
    for label, names in ("nine arrays", NAMES), ("one array", NAMES[:1]), ("the table", summaries):
        work = Work(path, encoding, numbers, names, is_table=names is summaries)
        print(json.dumps([label, *measure(work, repeats)]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
