"""Long series are listed in bulk and in few rounds, with the result of reading step by step."""

import pickle
import random
import shutil
import sys
import warnings

import numpy as np
import pytest
from support import FOUR_RANKS, fuzz, monitor, runs
from support.runs import run_of

import openpmd_stream as ops
from openpmd_stream.index import store_index
from openpmd_stream.sources.latency import counting
from openpmd_stream.storage.bp5 import store as bp5_store
from openpmd_stream.storage.detect import open_store

STEPS = 300


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    assert monitor.start(folder / "monitor.bp5", steps=STEPS, particles=5).wait() == 0
    for name in "variable.bp5", "group.bp5", "group.bp4", "variable.bp4":
        runs.write(folder / name, range(45))
        runs.write(folder / name, range(35, 80), run=2, append=True)
    monitor.write(folder / "variable_monitor.bp5", STEPS, 5, "variable")
    return folder


def listing(path):
    """All that a scan decides."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ops.ProblemWarning)
        try:
            index = ops.open(path)._view.index
        except ops.Error as error:
            return str(error)
    scan = index._scan
    places = [
        (number, scan.steps[number], scan.group(number), scan.steps.history(number))
        for number in index.numbers
    ]
    return (
        places,
        list(index.written),
        index.problems(),
        sorted(index.store._doubtful if index.format == "bp5" else ()),
    )


def step_by_step(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store_index, "FEW_STEPS", sys.maxsize)
        patch.setattr(bp5_store, "_REGULAR_RECORDS", sys.maxsize)
        patch.setenv("OPENPMD_STREAM_CACHE", "off")
        return listing(path)


@pytest.mark.slow
@pytest.mark.parametrize("pace", ["fast_disk", "slow_disk"])
@pytest.mark.parametrize("name", ["variable.bp5", "group.bp5", "group.bp4", "variable.bp4"])
def test_bulk_and_cache_change_nothing_whatever_the_bytes(
    folder, tmp_path, request, eager_cache, name, pace
):
    request.getfixturevalue(pace)
    assert [number for number, *_ in listing(folder / name)[0]] == list(range(80))
    path = shutil.copytree(folder / name, tmp_path / name)
    files = sorted(file for file in path.iterdir() if "md" in file.name)
    for seed in range(40):
        dice = random.Random(seed)
        file = dice.choice([*files, path / "md.0"])
        whole = file.read_bytes()
        file.write_bytes(fuzz.mutate(whole, dice) if seed else whole)
        assert listing(path) == listing(path) == step_by_step(path), seed
        file.write_bytes(whole)


@pytest.mark.parametrize("pace", ["fast_disk", "slow_disk"])
def test_a_batch_counts_the_names_that_each_step_does(folder, request, pace):
    request.getfixturevalue(pace)
    for path in folder / "monitor.bp5", FOUR_RANKS:
        store = open_store(str(path))
        found = store.censuses(range(len(store)))
        assert None not in found
        assert found == [store.step(position).census() for position in range(len(found))]


@pytest.mark.parametrize("name", ["monitor.bp5", "variable_monitor.bp5"])
def test_a_slow_listing_takes_few_rounds(folder, slow_disk, name):
    with counting() as counts:
        series = ops.open(folder / name, index_cache=False)
    assert monitor.check(series.at(-1), 5) == len(series) - 1 == STEPS - 1
    assert counts.rounds < STEPS / 2 and counts.reads < 3 * STEPS + 150


def test_regular_steps_share_their_requests_and_their_index(tmp_path, fast_disk):
    def cost(steps):
        path = runs.write(tmp_path / str(steps) / "variable.bp5", range(steps))
        with counting() as counts:
            series = ops.open(path)
        assert series.indices == list(range(steps)) and run_of(series[steps // 2]) == 1
        return counts.reads, len(pickle.dumps(ops.open(path)))

    (few_reads, few_bytes), (reads, size) = cost(100), cost(1000)
    assert reads < few_reads + 20 and size < few_bytes + 900 * 64


# The calls that name a path, for each file: to list and check it, and to read it too.
@pytest.mark.parametrize(("name", "checked", "read"), [("m_%T.bp5", 6, 6), ("m_%T.h5", 2, 3)])
def test_members_take_few_calls_and_few_rounds(tmp_path, slow_disk, name, checked, read):
    path = monitor.write(tmp_path / name, 100, 2)
    with counting() as counts:
        assert len(ops.open(path)) == 100
    assert counts.rounds < 50 and counts.opens + counts.stats < 100 * (checked + 0.5)
    with counting() as counts:
        assert sum(len(it["particles/beam/id"][...]) for it in ops.open(path)) == 200
    assert counts.rounds < 50 and counts.opens + counts.stats < 100 * (read + 0.5)


def write_subfiles(path, count):
    """One writer's series, whose index is then told that each of its steps is another rank's."""
    bindings = pytest.importorskip("adios2.bindings")
    adios = bindings.ADIOS()
    io = adios.DeclareIO("writer")
    io.SetEngine("BP5")
    root = {"openPMD": "1.1.0", "basePath": "/data/%T/", "meshesPath": "meshes/"}
    for name, text in root.items():
        io.DefineAttribute(f"/{name}", text)
    engine = io.Open(str(path), bindings.Mode.Write)
    rho = io.DefineVariable("/data/0/meshes/rho", np.zeros(1), [count], [0], [1], False)
    for rank in range(count):
        engine.BeginStep()
        rho.SetSelection(([rank], [1]))
        engine.Put(rho, np.array([float(rank)]), bindings.Mode.Sync)
        engine.EndStep()
    engine.Close()
    index = (path / "md.idx").read_bytes()
    header, writers, steps = index[:64], index[64:105], index[105:]
    for rank in range(count):
        header += writers[:-8] + rank.to_bytes(8, "little") + steps[41 * rank : 41 * (rank + 1)]
        if rank:
            shutil.copy(path / "data.0", path / f"data.{rank}")
    (path / "md.idx").write_bytes(header)


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
def test_one_value_looks_at_few_subfiles_and_a_closer_look_at_all(tmp_path, fast_disk):
    path = tmp_path / "s.bp5"
    write_subfiles(path, 200)
    with counting() as counts:
        assert ops.open(path)[0]["meshes/rho"][77] == 77
    assert counts.opens + counts.stats < 60
    (path / "data.77").unlink()
    with pytest.raises(ops.DamagedError, match=r"data\.77 is missing"):
        ops.open(path)[0]["meshes/rho"][77]
    series = ops.open(path)
    assert "data.77 is missing" in str(series.problems) and series[0]["meshes/rho"][78] == 78
