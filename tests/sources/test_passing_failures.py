"""A failing file system raises AccessError, and is never remembered as damage."""

import errno
import itertools
import os
import pickle
import resource
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support import FOUR_RANKS, run_python, runs
from support.runs import KINDS, run_of, runs_in

import openpmd_stream as ops
from openpmd_stream.sources import files
from openpmd_stream.storage.detect import release

pytestmark = pytest.mark.usefixtures("fast_disk")  # these count handles and calls


@contextmanager
def no_handles_left():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    hoard = []
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        with suppress(OSError):
            while True:
                hoard.append(os.open(os.devnull, os.O_RDONLY))
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for descriptor in hoard:
            os.close(descriptor)


def break_open_files(folder):
    """Real I/O errors: our descriptors now lead to addresses that this process has not mapped."""
    memory = os.open("/proc/self/mem", os.O_RDONLY)
    broken = 0
    for link in list(Path("/proc/self/fd").iterdir()):
        if link.exists() and link.resolve().is_relative_to(folder):
            os.dup2(memory, int(link.name))
            broken += 1
    os.close(memory)
    assert broken


@pytest.mark.parametrize("name", KINDS)
def test_running_out_of_handles_is_not_damage(tmp_path, name):
    path = runs.write(tmp_path / name, range(4))
    runs_in(ops.open(path))  # so that nothing is left to import
    series = ops.open(path)
    release("")
    actions = [lambda: ops.open(path), lambda: ops.open(tmp_path)]
    if not name.endswith((".json", ".toml")):  # once parsed, these need no handle
        actions.append(lambda: runs_in(series))
    for action in actions:
        with no_handles_left(), pytest.raises(ops.AccessError) as caught:
            action()
        assert caught.value.errno == errno.EMFILE and "ulimit" in str(caught.value)
        assert "permission" not in str(caught.value)
    assert runs_in(series) == dict.fromkeys(range(4), 1) and series.problems == []


@pytest.mark.parametrize("name", ["file_%T.bp5", "file_%T.h5"])
def test_our_own_handles_are_given_up_first(tmp_path, name):
    series = ops.open(runs.write(tmp_path / name, range(12)))
    assert [run_of(series[number]) for number in range(6)] == [1] * 6
    with no_handles_left():
        found = runs_in(series)
    assert found == dict.fromkeys(range(12), 1)


@pytest.mark.parametrize("name", [name for name in KINDS if ".bp" in name])
def test_an_io_error_is_raised_and_forgotten(tmp_path, name):
    series = ops.open(runs.write(tmp_path / name, range(3), cells=5000))
    rho = series[1]["meshes/rho"]
    assert rho[0] == 1001
    series[2]
    break_open_files(tmp_path)
    with pytest.raises(ops.AccessError) as caught:
        [component[...] for component in (rho, series[2]["meshes/rho"])]
    assert caught.value.errno == errno.EIO and not isinstance(caught.value, ops.DamagedError)
    series.close()
    assert runs_in(series) == {0: 1, 1: 1, 2: 1} and series.problems == []


def fail_read(monkeypatch, which, code):
    """No file system here fails on demand, so one system call does. Returns the calls so far."""
    calls = []

    def failing(call):
        def read(*arguments):
            calls.append(call)
            if len(calls) == which:
                raise OSError(code, os.strerror(code))
            return call(*arguments)

        return read

    monkeypatch.setattr(files, "_pread", failing(os.pread))
    monkeypatch.setattr(files, "_preadv", failing(os.preadv))
    return calls


@pytest.mark.parametrize("name", KINDS)
def test_whichever_read_fails_the_series_is_whole_afterwards(tmp_path, name, monkeypatch):
    path = runs.write(tmp_path / name, range(2), cells=1000)
    for which in itertools.count(1):
        calls, series = fail_read(monkeypatch, which, errno.EIO), None
        try:
            series = ops.open(path)
            series.refresh()
            assert runs_in(series) == {0: 1, 1: 1} and series.problems == []
        except ops.AccessError as error:
            assert error.errno == errno.EIO
            series = series if series is not None else ops.open(path)
            assert runs_in(series) == {0: 1, 1: 1} and series.problems == []
        if len(calls) < which:
            break
    assert which > 2


@pytest.mark.parametrize("name", ["group.bp5", "group.h5"])
def test_a_stale_handle_is_opened_again(tmp_path, name, monkeypatch):
    rho = ops.open(runs.write(tmp_path / name, [0], cells=5000))[0]["meshes/rho"]
    calls = fail_read(monkeypatch, 1, errno.ESTALE)
    assert rho[...].max() == 1000 and len(calls) > 1


def test_a_failure_while_hdf5_opens_a_file_is_no_crash_at_exit(tmp_path):
    code = """
import errno, itertools, os, sys, openpmd_stream as ops
from openpmd_stream.sources import files

def read(*arguments):
    if next(calls) == which:
        raise OSError(errno.EIO, "failed")
    return os.pread(*arguments)

files._pread, errors = read, []
for which in range(6):
    calls = itertools.count()
    try:
        ops.open(sys.argv[1])
    except ops.AccessError as error:
        errors.append(error)
print(len(errors) > 2)
"""
    assert run_python(code, runs.write(tmp_path / "group.h5", [0])) == "True"


def test_the_error_keeps_its_errno_between_processes():
    error = pickle.loads(pickle.dumps(ops.AccessError("m.bp5 cannot be read", errno.ESTALE, "m")))
    assert isinstance(error, OSError) and isinstance(error, ops.Error)
    assert (error.errno, error.filename, str(error)) == (errno.ESTALE, "m", "m.bp5 cannot be read")


def test_a_follower_goes_on_after_a_failure(tmp_path):
    run = ops.follow(runs.write(tmp_path / "variable.bp5", range(20)))
    assert [next(run).index for _ in range(10)] == list(range(10))
    release("")
    with no_handles_left(), pytest.raises(ops.AccessError):
        next(run)
    assert [iteration.index for iteration in run] == list(range(10, 20)) and run.problems == []


def test_a_failed_read_keeps_only_its_iteration_from_the_copy(tmp_path):
    source = runs.write(tmp_path / "run" / "variable.bp5", range(20))
    dest = tmp_path / "copy" / "m_%T.h5"

    def fail_once(done, total):
        if done == 4:
            break_open_files(source)

    with pytest.raises(ops.AccessError, match="--resume"):
        ops.convert(source, dest, progress=fail_once)
    copied = ops.open(dest).indices
    assert 19 in copied and len(copied) < 20
    assert ops.convert(source, dest, resume=True).complete


def test_subfiles_are_read_with_a_single_free_handle():
    right = ops.open(FOUR_RANKS).at(0).components()
    right = {path: component[...].tolist() for path, component in right.items()}
    release("")
    spare = os.open(os.devnull, os.O_RDONLY)
    with no_handles_left():
        os.close(spare)
        components = ops.open(FOUR_RANKS).at(0).components()
        found = {path: component[...].tolist() for path, component in components.items()}
    assert found == right
