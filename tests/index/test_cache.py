"""The index cache saves a scan, and never changes a result."""

import io
import json
import os
import pwd
import shutil

import numpy as np
import pytest
from support import fingerprint, run_python, runs
from support.runs import runs_in

import openpmd_stream as ops
from openpmd_stream.index import cache
from openpmd_stream.sources.latency import counting

STEPS = 80
pytestmark = pytest.mark.usefixtures("fast_disk", "eager_cache")
each_kind = pytest.mark.parametrize(
    "name", ["group.bp5", "variable.bp5", "group.bp4", "variable.bp4"]
)


def recalled(series):
    return series._view.index._steps_from_cache


def cached(tmp_path, name="variable.bp5", steps=STEPS):
    path = runs.write(tmp_path / "run" / name, range(steps))
    assert recalled(ops.open(path)) == 0
    return path


def change_entry(cache_folder, change):
    (entry,) = cache_folder.iterdir()
    with np.load(entry) as archive:
        arrays = dict(archive)
    facts = json.loads(arrays["facts"].tobytes())
    change(facts, arrays)
    arrays["facts"] = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    with open(entry, "wb") as file:
        np.savez(file, **arrays)


@each_kind
def test_a_second_opening_reads_few_steps(tmp_path, name):
    path = cached(tmp_path, name, 100 if name == "group.bp5" else 300)
    before = fingerprint(path.parent)
    with counting() as scanned:
        expected = runs_in(ops.open(path, index_cache=False))
    with counting() as listing:
        ops.open(path, index_cache=False)
    with counting() as again:
        series = ops.open(path)
    assert again.bytes < listing.bytes / 2 < scanned.bytes
    assert runs_in(series) == expected and series.problems == []
    assert fingerprint(path.parent) == before


@pytest.mark.filterwarnings("ignore:.*written again after a restart")
@each_kind
def test_a_growing_series_goes_on(tmp_path, name):
    path = cached(tmp_path, name)
    runs.write(path, range(STEPS - 5, STEPS + 15), run=2, append=True)
    series = ops.open(path)
    assert STEPS - 1 <= recalled(series) <= STEPS < recalled(ops.open(path))
    assert runs_in(series) == runs_in(ops.open(path)) == runs_in(ops.open(path, index_cache=False))


@each_kind
@pytest.mark.parametrize("more", [0, 10])
def test_a_rerun_with_the_same_sizes_and_times_is_scanned(tmp_path, name, more):
    path = cached(tmp_path, name)
    times = runs.times_of(path.parent)
    numbers = [*range(40), *range(41, STEPS + more + 1)]
    runs.write(path, numbers, run=2)
    runs.restore_times(times)
    series = ops.open(path)
    assert recalled(series) == 0 and runs_in(series) == dict.fromkeys(numbers, 2)


def test_a_longer_rerun_that_differs_only_between_the_samples_is_scanned(tmp_path):
    path = runs.write(tmp_path / "group.bp5", range(100, 260, 2))
    ops.open(path)
    numbers = [151 if number == 150 else number for number in range(100, 280, 2)]
    runs.write(path, numbers)
    assert ops.open(path).indices == numbers


def test_an_iteration_that_is_not_where_the_entry_says_is_named(tmp_path, cache_folder):
    path = cached(tmp_path, "group.bp5")
    change_entry(cache_folder, lambda facts, arrays: arrays["numbers"].put(30, 999))
    with pytest.raises(ops.DamagedError, match="index_cache=False"):
        ops.open(path)[999]


def test_a_user_without_a_home_folder_has_no_cache(tmp_path, monkeypatch):
    def unknown(user):
        raise KeyError(user)

    path = runs.write(tmp_path / "run" / "variable.bp5", range(STEPS))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pwd, "getpwuid", unknown)
    for name in "HOME", "XDG_CACHE_HOME", "OPENPMD_STREAM_CACHE":
        monkeypatch.delenv(name, raising=False)
    assert len(ops.open(path)) == STEPS and os.listdir() == ["run"]


@pytest.mark.slow
def test_a_cut_or_changed_entry_means_scanning_again(tmp_path, cache_folder):
    path = cached(tmp_path)
    (entry,) = cache_folder.iterdir()
    whole = entry.read_bytes()
    plain_array = io.BytesIO()
    np.save(plain_array, np.arange(3))
    contents = [whole[:size] for size in range(0, len(whole), 199)] + [plain_array.getvalue()]
    contents += [whole[:at] + b"\x5a" + whole[at + 1 :] for at in range(0, len(whole), 23)]
    for content in contents:
        entry.write_bytes(content)
        assert ops.open(path).indices == list(range(STEPS))
    assert recalled(ops.open(path))


CHANGES = {
    "a later version": lambda facts, arrays: facts.update(version=cache.VERSION + 1),
    "a missing part": lambda facts, arrays: arrays.pop("formats"),
    "parts of other lengths": lambda facts, arrays: arrays.update(codes=arrays["codes"][1:]),
    "other types": lambda facts, arrays: facts.update(store=[], names=None),
    "another kind of scan": lambda facts, arrays: facts.update(scan=["GroupScan", "/data"]),
    "a pickle": lambda facts, arrays: arrays.update(numbers=np.array([{}], object)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_odd_entry_is_replaced(tmp_path, cache_folder, change):
    path = cached(tmp_path)
    change_entry(cache_folder, CHANGES[change])
    series = ops.open(path)
    assert recalled(series) == 0 and runs_in(series) == dict.fromkeys(range(STEPS), 1)
    assert recalled(ops.open(path))


def test_another_series_entry_is_not_used(tmp_path, cache_folder):
    cached(tmp_path)
    (first,) = cache_folder.iterdir()
    other = runs.write(tmp_path / "variable.bp5", range(100, 100 + STEPS))
    ops.open(other)
    (second,) = set(cache_folder.iterdir()) - {first}
    shutil.copy(first, second)
    assert ops.open(other).indices == list(range(100, 100 + STEPS))


@pytest.mark.slow
def test_fully_copied_never_rests_on_it(tmp_path, cache_folder):
    def shift_a_number(facts, arrays):
        arrays["numbers"][30] += 1

    path = runs.write(tmp_path / "run" / "variable.bp5", range(0, 2 * STEPS, 2))
    ops.open(path)
    change_entry(cache_folder, shift_a_number)
    deceived = ops.open(path)
    assert 61 in deceived
    for k, source in enumerate([deceived, path]):
        copy = tmp_path / f"copy{k}" / "m_%T.h5"
        assert ops.convert(source, copy).complete and ops.verify(source, copy).complete
        assert runs_in(ops.open(copy)) == dict.fromkeys(range(0, 2 * STEPS, 2), 1)


@pytest.mark.parametrize("place", ["off", "file/below", "run", "run/variable.bp5/cache"])
def test_it_may_be_off_unwritable_or_out_of_bounds(tmp_path, monkeypatch, place):
    path = runs.write(tmp_path / "run" / "variable.bp5", range(STEPS))
    (tmp_path / "file").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENPMD_STREAM_CACHE", place)
    before = set(tmp_path.rglob("*"))
    assert len(ops.open(path)) == len(ops.open(path)) == STEPS
    assert set(tmp_path.rglob("*")) == before


def test_a_quick_scan_or_index_cache_false_writes_nothing(tmp_path, cache_folder, monkeypatch):
    path = runs.write(tmp_path / "variable.bp5", range(STEPS))
    ops.open(path, index_cache=False)
    monkeypatch.setattr(cache, "SAVE_AFTER_SECONDS", 1000)
    ops.open(path)
    assert not cache_folder.exists()


def test_the_entries_used_longest_ago_make_room(tmp_path, cache_folder, monkeypatch):
    paths = [cached(tmp_path / "0", steps=20)]
    (first,) = cache_folder.iterdir()
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * first.stat().st_size)
    (cache_folder / "not ours").write_bytes(bytes(100_000))
    paths.append(cached(tmp_path / "1", steps=20))
    for entry in cache_folder.iterdir():
        os.utime(entry, (0, 0))
    assert recalled(ops.open(paths[0]))
    paths.append(cached(tmp_path / "2", steps=20))
    assert len(list(cache_folder.iterdir())) == 3 and (cache_folder / "not ours").exists()
    assert [bool(recalled(ops.open(paths[k]))) for k in (0, 2, 1)] == [True, True, False]


def test_by_default_it_lies_in_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENPMD_STREAM_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    code = """
import sys, openpmd_stream as ops
from openpmd_stream.index import cache
cache.SAVE_AFTER_SECONDS = 0
ops.open(sys.argv[1])
"""
    run_python(code, runs.write(tmp_path / "variable.bp5", range(STEPS)))
    (entry,) = (tmp_path / "home" / "openpmd-stream").iterdir()
    assert entry.suffix == ".index" and entry.parent.stat().st_mode & 0o077 == 0
