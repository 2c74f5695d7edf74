"""A series is the run that was opened: a read gives its values, or raises ReplacedError."""

import os
import pickle
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import openpmd_api as io
import pytest
import xarray
from hypothesis import settings, stateful
from hypothesis import strategies as st
from support import runs
from support.runs import KINDS, run_of, runs_in

import openpmd_stream as ops
from openpmd_stream.index import store_index
from openpmd_stream.index.locate import open_index
from openpmd_stream.sources import identity, latency


def rerun(path, how, numbers=range(4), run=2, cells=8):
    folder = path.parent
    times = runs.times_of(folder)
    if how == "moved aside":
        folder.rename(tempfile.mkdtemp(dir=folder.parent))
    elif how == "wiped":
        shutil.rmtree(folder)
    runs.write(path, numbers, run, cells)
    runs.restore_times(times)


WAYS = ["in place", "moved aside", "wiped"]
EARLIER_RUN = 999


class Reruns(stateful.RuleBasedStateMachine):
    """Whatever happens at the path, each held object keeps to the run that it came from.

    With `earlier`, the series at the path is the later part of a restarted run. That part has the
    iterations from 1 on, and the earlier one has 0 and 1.
    """

    name = earlier = None
    held = stateful.Bundle("held")

    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp())
        self.path = self.top / "diags" / self.name
        self.run, self.count, self.cells, self.aside = 1, 3, 8, None
        # Counts the times that the files were replaced or moved. Until then reads must succeed.
        self.epoch = 0
        self.first, self.source = 0, self.path
        if self.earlier:
            before = runs.write(self.top / "before" / self.earlier, range(2), EARLIER_RUN)
            self.first, self.source = 1, [self.path, before]
        runs.write(self.path, range(self.first, self.count))

    def teardown(self):
        shutil.rmtree(self.top)

    @stateful.rule()
    def append(self):
        runs.write(self.path, [self.count], self.run, self.cells, append=True)
        self.count += 1

    @stateful.rule(
        how=st.sampled_from(WAYS), more=st.sampled_from([0, 2]), cells=st.sampled_from([8, 20])
    )
    def run_again(self, how, more, cells):
        self.epoch += 1
        self.run, self.count, self.cells = self.epoch + 1, self.count + more, cells
        rerun(self.path, how, range(self.first, self.count), self.run, cells)

    @stateful.rule()
    def swap_with_another_run(self):
        if self.aside is None:
            self.aside = 0, 3, 8
            runs.write(self.top / "other" / self.name, range(self.first, 3), run=0)
        os.rename(self.top / "diags", self.top / "spare")
        os.rename(self.top / "other", self.top / "diags")
        os.rename(self.top / "spare", self.top / "other")
        now = self.run, self.count, self.cells
        self.aside, (self.run, self.count, self.cells) = now, self.aside
        self.epoch += 1

    @stateful.rule(target=held, part=st.sampled_from(["series", "iteration", "array", "xarray"]))
    def open(self, part):
        series = ops.open(self.source)
        expected = {n: self.run if n >= self.first else EARLIER_RUN for n in range(self.count)}
        assert runs_in(ops.open(self.source)) == expected
        thing = {
            "series": lambda: series,
            "iteration": lambda: next(reversed(series)),
            "array": lambda: series[1]["meshes/rho"],
            "xarray": lambda: xarray.open_dataset(
                self.source, engine="openpmd", cache=False, iterations=slice(self.first, None)
            ),
        }[part]()
        return thing, self.run, self.epoch

    @stateful.rule(target=held, source=held)
    def send(self, source):
        thing, run, epoch = source
        with suppress(ops.ReplacedError):
            return pickle.loads(pickle.dumps(thing)), run, epoch
        assert epoch != self.epoch
        return stateful.multiple()

    @stateful.rule(source=held)
    def close(self, source):
        if hasattr(source[0], "close"):
            source[0].close()

    @stateful.rule(source=held, refresh=st.booleans())
    def read(self, source, refresh):
        thing, run, epoch = source
        try:
            if refresh and isinstance(thing, ops.Series):
                thing.refresh()
                assert epoch != self.epoch or len(thing) == self.count
            is_whole = isinstance(thing, ops.Series)
            assert runs_behind(thing) == (
                {run, EARLIER_RUN} if self.earlier and is_whole else {run}
            )
        except ops.ReplacedError:
            assert epoch != self.epoch, "an append is not a replacement"


def runs_behind(thing):
    if isinstance(thing, ops.Series):
        return set(runs_in(thing).values())
    if isinstance(thing, ops.Iteration):
        return {run_of(thing)}
    values = thing["rho"].values if isinstance(thing, xarray.Dataset) else thing[...]
    return set((values[~np.isnan(values)] // 1000).tolist())


@pytest.fixture(params=["fast", "ahead and cached"])
def pace(request, monkeypatch):
    if request.param != "fast":
        request.getfixturevalue("slow_disk")
        request.getfixturevalue("eager_cache")
        # The series are too short to show their pace.
        monkeypatch.setattr(latency, "FEWEST_WAITS", 0)
        monkeypatch.setattr(store_index, "FEW_STEPS", 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*replaced iteration 1. .* is read")
@pytest.mark.parametrize(
    ("name", "earlier"),
    [*((name, None) for name in KINDS), *zip(KINDS[:8], KINDS[::-1], strict=False)],
)
def test_no_interleaving_gives_another_run(name, earlier, pace):
    machine = type("Reruns", (Reruns,), {"name": name, "earlier": earlier})
    stateful.run_state_machine_as_test(
        machine, settings=settings(max_examples=12, stateful_step_count=25)
    )


@pytest.mark.parametrize("name", ["group.bp5", "file_%T.h5"])
def test_an_earlier_part_keeps_its_own_identity(tmp_path, name):
    early = runs.write(tmp_path / "early" / name, range(4))
    series = ops.open([early, runs.write(tmp_path / "late" / name, range(4, 6), run=3)])
    rerun(early, "in place")
    assert run_of(series[4]) == 3
    with pytest.raises(ops.ReplacedError):
        run_of(series[1])


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("name", KINDS)
def test_a_rerun_with_the_same_sizes_and_times_is_told(tmp_path, name, how):
    path = runs.write(tmp_path / "diags" / name, range(4))
    series = ops.open(path)
    rho, sent = series[2]["meshes/rho"], pickle.dumps(series[3])
    rerun(path, how)
    with suppress(ops.ReplacedError):  # an open file may still hold the first run
        assert rho[0] == runs.value(1, 2)
    series.close()
    with pytest.raises(ops.ReplacedError, match="new run"):
        series.refresh()
    with suppress(ops.ReplacedError):  # JSON and TOML may still be in memory
        assert run_of(series[1]) == 1
    with suppress(ops.ReplacedError):
        assert run_of(pickle.loads(sent)) == 1
    assert set(runs_in(ops.open(path)).values()) == {2}


@pytest.mark.parametrize("name", KINDS)
def test_a_longer_rerun_that_starts_alike_is_no_append(tmp_path, name):
    path = runs.write(tmp_path / name, range(4))
    series = ops.open(path)
    runs.write(path, [0, 1], run=1)
    runs.write(path, [2, 3, 4, 5], run=2, append=True)
    with pytest.raises(ops.ReplacedError):
        series.refresh()


@pytest.mark.parametrize("name", KINDS)
def test_appending_and_changing_permissions_are_no_replacement(tmp_path, name):
    path = runs.write(tmp_path / name, range(3))
    series = ops.open(path)
    rho, sent = series[1]["meshes/rho"], pickle.dumps(series)
    for file in tmp_path.rglob("*"):
        file.chmod(file.stat().st_mode | 0o020)
    assert rho[0] == 1001
    runs.write(path, [3, 4], append=True)
    series.close()
    assert rho[0] == 1001 and runs_in(pickle.loads(sent)) == {0: 1, 1: 1, 2: 1}
    assert series.refresh() == [3, 4] and runs_in(series) == dict.fromkeys(range(5), 1)


@pytest.mark.parametrize("name", ["group.bp5", "file_%T.h5"])
def test_workers_raise_for_a_replaced_series(tmp_path, name):
    series = ops.open(runs.write(tmp_path / "diags" / name, range(4)))
    assert len(series) == 4
    rerun(tmp_path / "diags" / name, "moved aside")
    series.close()
    with pytest.raises(ops.ReplacedError):
        series.map(run_of, workers=2)


def test_a_larger_rerun_never_overruns_a_buffer(tmp_path):
    path = runs.write(tmp_path / "diags" / "file_%T.h5", range(12))
    held = [iteration["meshes/rho"] for iteration in ops.open(path)]
    rerun(path, "in place", range(12), cells=100_000)
    for rho in held:
        with pytest.raises(ops.ReplacedError):
            rho[...]


def test_a_restart_replaces_only_the_files_that_it_writes(tmp_path):
    series = ops.open(runs.write(tmp_path / "file_%T.bp5", range(4)))
    runs.write(tmp_path / "file_%T.bp5", [2, 3], run=2, append=True)
    assert run_of(series[1]) == 1
    with pytest.raises(ops.ReplacedError):
        series[2]


def test_a_file_that_is_tidied_away_is_only_missing(tmp_path):
    series = ops.open(runs.write(tmp_path / "file_%T.h5", range(4)))
    os.remove(tmp_path / "file_0.h5")
    with pytest.warns(ops.ProblemWarning, match="removed"):
        assert runs_in(series) == {1: 1, 2: 1, 3: 1}


@pytest.mark.parametrize("link", ["external", "virtual"])
def test_a_linked_file_belongs_to_the_run(tmp_path, link):
    def write_values(content):
        with h5py.File(tmp_path / "new.h5", "w") as file:
            file["values"] = np.full(4, content)
        shutil.copyfile(tmp_path / "new.h5", tmp_path / "values.h5")

    write_values(1.0)
    with h5py.File(runs.write(tmp_path / "group.h5", [0]), "r+") as file:
        if link == "external":
            file["data/0/linked"] = h5py.ExternalLink("values.h5", "values")
        else:
            layout = h5py.VirtualLayout((4,), "f8")
            layout[:] = h5py.VirtualSource("values.h5", "values", (4,))
            file.create_virtual_dataset("data/0/linked", layout)
    linked = ops.open(tmp_path / "group.h5")[0]["linked"]
    assert linked[0] == 1
    write_values(2.0)
    with pytest.raises(ops.ReplacedError):
        linked[0]
    assert ops.open(tmp_path / "group.h5")[0]["linked"][0] == 2


def test_dask_tells_runs_and_working_folders_apart(tmp_path, monkeypatch):
    def opened():
        return xarray.open_dataset("file_%T.bp5", engine="openpmd", chunks={})["rho"]

    parts = []
    for run in 1, 2:
        runs.write(tmp_path / str(run) / "file_%T.bp5", [0], run)
        monkeypatch.chdir(tmp_path / str(run))
        parts.append(opened())
    assert xarray.concat(parts, "run").values[:, 0, 0].tolist() == [1000, 2000]
    runs.write("file_%T.bp5", [0], run=3)
    assert opened().data.name != parts[1].data.name
    views = [ops.open(tmp_path / run / "file_%T.bp5").to_xarray(chunks={}) for run in "12"]
    assert (views[1]["rho"] - views[0]["rho"]).values.max() == 2000


def test_dask_tells_groups_apart(tmp_path):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.attrs["openPMD"] = "1.1.0"
        for name, content in ("e", 1.0), ("i", 11.0):
            file[f"data/0/particles/{name}/position/x"] = np.full(3, content)
    with pytest.warns(ops.ProblemWarning):
        groups = xarray.open_groups(tmp_path / "s.h5", engine="openpmd", chunks={})
    gap = groups["/particles/i"].position_x - groups["/particles/e"].position_x
    assert gap.values.tolist() == [[10, 10, 10]]


def test_a_copy_that_has_got_as_far_as_the_data_is_a_replacement(tmp_path):
    series = ops.open(runs.write(tmp_path / "a" / "file_%T.bp5", range(3)))
    runs.write(tmp_path / "b" / "file_%T.bp5", range(3), run=2)
    shutil.copy2(tmp_path / "b/file_1.bp5/data.0", tmp_path / "a/file_1.bp5/data.0")
    with pytest.raises(ops.ReplacedError):
        series[1]


@pytest.mark.parametrize("name", ["group.bp5", "group.h5"])
def test_new_permissions_do_not_hide_a_rerun(tmp_path, name):
    series = ops.open(runs.write(tmp_path / "diags" / name, range(4)))
    rerun(tmp_path / "diags" / name, "in place")
    for file in tmp_path.rglob("*"):
        file.chmod(file.stat().st_mode | 0o020)
    with pytest.raises(ops.ReplacedError):
        runs_in(series)


@pytest.mark.filterwarnings("ignore:.*the writer has not closed")
@pytest.mark.parametrize("name", ["group.h5", "group.json"])
def test_looking_in_the_middle_of_an_append_does_no_harm(tmp_path, name):
    series = ops.open(runs.write(tmp_path / name, range(3)))
    appender = io.Series(str(tmp_path / name), io.Access.append)
    for step in appender.flush, appender.write_iterations()[3].close, appender.close:
        step()
        with suppress(ops.AccessError):
            series.refresh()
            assert run_of(series[1]) == 1
    series.refresh()
    assert series.indices == [0, 1, 2, 3] and series.problems == []


def test_an_append_that_many_threads_notice_counts_once(tmp_path, monkeypatch):
    path = runs.write(tmp_path / "group.h5", range(3))
    found = open_index(str(path)).store.identity
    runs.write(path, [3], append=True)
    meeting, stat_of = threading.Barrier(4, timeout=60), identity.stat_of
    one_by_one, require_appended = threading.Lock(), found.require_appended

    def after_all_have_noticed(*arguments):
        meeting.wait()
        with one_by_one:
            require_appended(*arguments)

    monkeypatch.setattr(found, "require_appended", after_all_have_noticed)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(found.check, [str(path)] * 4, [stat_of(str(path))] * 4))
    assert found.appends == 1
