"""What `check` says of series that are unfinished, or of which nothing can be read."""

import json
import os
import shutil
import threading

import h5py
import pytest
from click.testing import CliRunner
from support import DATA, RING_HDF5, layouts, monitor, run

import openpmd_stream as ops
from openpmd_stream.cli import commands
from openpmd_stream.guarding.inspection import inspect

NAMES = ["m.bp5", "m.bp4", "m.h5", "m.json", "m.toml", "m_%T.bp5", "m_%T.bp4", "m_%T.h5"]


def check(path):
    """Whether it fails, and its verdict if it prints one."""
    done = CliRunner().invoke(commands, ["check", str(path), "--json"])
    assert done.exception is None or isinstance(done.exception, ops.Error | SystemExit)
    return done.exit_code, json.loads(done.stdout) if done.stdout else None


def leave_open(path):
    """The file as it is after a flush, when its writer ends without closing it."""
    with h5py.File(path, "r+", libver="earliest") as file:
        file.flush()
        shutil.copyfile(path, path.with_suffix(".open"))
    os.replace(path.with_suffix(".open"), path)


def test_a_killed_hdf5_run_is_named_and_fails():
    done = run("check", DATA / "hdf5_killed" / "monitor.h5", "--wait", "--timeout=0", "--json")
    verdict = json.loads(done.stdout)
    assert done.returncode == 1 and not verdict["readable"] and not verdict["exceeded"]
    assert "has not closed" in verdict["unfinished"][0]["message"]
    assert "has not closed" in done.stderr and "No iteration" in done.stderr


@pytest.mark.parametrize(
    ("name", "file", "numbers"), [("m.h5", "m.h5", [1, 939, 1877]), ("m_%T.h5", "m_939.h5", [939])]
)
def test_an_unclosed_hdf5_file_that_can_be_read_is_named_and_passes(tmp_path, name, file, numbers):
    path = monitor.write(tmp_path / name, steps=3)
    status, verdict = check(path)
    assert (status, verdict["unfinished"], verdict["readable"]) == (0, [], True)
    leave_open(tmp_path / file)
    status, verdict = check(path)
    assert (status, verdict["damage"], verdict["readable"]) == (0, [], True)
    assert [problem["iterations"] for problem in verdict["unfinished"]] == [numbers]


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_wrecked_series_fails_and_never_opens_as_empty(tmp_path, name):
    path = monitor.write(tmp_path / name, steps=2)
    files = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    for kept, is_cut in (0, True), (0, False), (100, True), (100, False):
        for file, whole in files.items():
            file.write_bytes(whole[:kept] + bytes(0 if is_cut else len(whole[kept:])))
        with pytest.raises(ops.Error), ops.open(path) as series:
            series.at(0)
        if "%T" not in name:  # each look at a wrecked set of files waits a second for its writer
            assert check(path)[0] == 1


def test_it_fails_if_every_listed_iteration_is_unreadable(tmp_path):
    path = monitor.write(tmp_path / "m.h5", steps=2)
    with h5py.File(path) as file:
        headers = [h5py.h5o.get_info(group.id).addr for group in file["data"].values()]
    with path.open("r+b") as file:
        for at in headers:
            file.seek(at)
            file.write(bytes(16))
    status, verdict = check(path)
    assert (status, verdict["readable"]) == (1, False) and verdict["damage"]


def test_toml_that_is_cut_after_its_attributes_is_not_an_empty_series(tmp_path):
    path = tmp_path / "m.toml"
    layouts.write(path, layouts.plain)
    attributes = "[attributes]" + path.read_text().partition("\n[attributes]")[2]
    path.write_text(attributes + "\n[data]\n")
    assert (ops.open(path).indices, ops.open(path).problems) == ([], [])
    path.write_text(attributes)
    with pytest.raises(ops.DamagedError, match="cut short"):
        ops.open(path)


def test_the_whole_verdict_on_a_killed_run_comes_from_one_inspection(tmp_path):
    path = tmp_path / "m.bp5"
    assert monitor.start(path, steps=3, die=True).wait() != 0
    verdict = inspect(path, wait=False, timeout=None)
    assert (verdict.forecast.steps, verdict.damage, verdict.is_readable) == (3, (), True)
    assert [problem.kind for problem in verdict.unfinished] == ["unfinished"]
    status, printed = check(path)
    assert (status, printed["unfinished"][0]["message"]) == (0, verdict.unfinished[0].message)


def test_waiting_lasts_until_an_hdf5_run_can_be_read(tmp_path):
    path = shutil.copy(DATA / "hdf5_killed" / "monitor.h5", tmp_path)
    closed = shutil.copy(RING_HDF5, tmp_path / "closed.h5")
    closing = threading.Timer(0.5, os.replace, (closed, path))
    closing.start()
    verdict = inspect(path, wait=True, timeout=60)
    closing.join()
    assert verdict.is_readable and verdict.writer_closed
