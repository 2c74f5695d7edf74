"""Killed runs, and files that are cut short, missing or corrupt."""

import os
import struct
import subprocess
import sys

import numpy as np
import pytest
from support import (
    BEAM_LOST,
    BP4_BEAM_LOST,
    FOUR_RANKS,
    RING,
    ROOT,
    THREE_MONITORS,
    layouts,
    monitor,
    name_of,
)
from support.compare import everything

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")


def cuts(file):
    """Shorten `file` to 20 lengths, and then remove it."""
    for length in np.linspace(file.stat().st_size - 1, 0, 20).astype(int):
        os.truncate(file, length)
        yield int(length)
    file.unlink()
    yield 0


def needed_bytes(path, file):
    """For each iteration, how much of `file` it needs, going by the whole series' index."""
    series, needs = ops.open(path), {}
    store = series._view.index.store
    for index in series.indices:
        last = series._view.index._scan.steps[index][-1]
        if file.startswith("data"):
            stored = series._view.index.reference(index).stored_arrays().values()
            arrays = [getattr(array, "decoded", array) for array in stored]
            ends = [
                block.position + np.prod(block.box.extent) * array.dtype.itemsize
                for array in arrays for block in array._blocks if block.file.path.endswith(file)
            ]  # fmt: skip
        elif store.format == "bp4":
            ends = [store._row(last).end if file == "md.0" else 0]
        elif file == "mmd.0":
            steps = [
                store.step(at).portable([]) for at in {0, *series._view.index._scan.steps[index]}
            ]
            ends = [sum(place) for step in steps for place in step._formats._places.values()]
        else:
            start, size, writers, flushes, positions_at, _ = store._record(last)
            ends = [
                start + size if file == "md.0" else positions_at + 8 * writers * (2 * flushes + 1)
            ]
        needs[index] = max(ends, default=0)
    return needs


def assert_right_or_refused(iteration, values):
    refused = 0
    for path, component in iteration.components().items():
        try:
            assert np.array_equal(component[...], values[path], equal_nan=True)
        except ops.DamagedError:
            refused += 1
    assert refused


def assert_survivors_read_and_losses_are_named(path, file):
    right = {iteration.index: everything(iteration) for iteration in ops.open(path)}
    values = {it.index: {p: a[...] for p, a in it.components().items()} for it in ops.open(path)}
    needs = needed_bytes(path, file)
    for length in cuts(path / file):
        survivors = [index for index in right if needs[index] <= length]
        try:
            series = ops.open(path)
        except ops.Error as error:
            assert not survivors and file in str(error), (length, error)
            continue
        in_part = [index for index in series.indices if index not in survivors]
        assert set(series.indices) >= set(survivors), length
        assert not in_part or file.startswith("data"), length
        for iteration in series:
            if iteration.index in survivors:
                assert everything(iteration) == right[iteration.index]
            else:
                assert_right_or_refused(iteration, values[iteration.index])
                assert any(iteration.index in problem.iterations for problem in series.problems)
        if len(survivors) < len(right):
            assert any(p.kind == "unreadable" and file in p.message for p in series.problems), (
                length
            )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "file"),
    [
        pytest.param(path, file, id=f"{name_of(path)}-{file}")
        for path in (RING, THREE_MONITORS, BEAM_LOST, FOUR_RANKS)
        for file in sorted(os.listdir(path))
    ],
)
def test_cut_files(copy_of, path, file):
    assert_survivors_read_and_losses_are_named(copy_of(path), file)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["md.idx", "md.0", "mmd.0", "data.0"])
@pytest.mark.parametrize("name", ["new_step.bp5", "new_step_variable.bp5"])
def test_an_iteration_over_several_steps_gives_no_wrong_value(tmp_path, name, file):
    layouts.make(tmp_path, name)
    assert_survivors_read_and_losses_are_named(tmp_path / name, file)


@pytest.mark.parametrize("encoding", ["group", "variable", "file"])
@pytest.mark.parametrize("suffix", ["bp5", "bp4"])
def test_killed_writer(tmp_path, start_writer, suffix, encoding):
    path = tmp_path / f"m{'_%T' * (encoding == 'file')}.{suffix}"
    assert start_writer(path, steps=4, encoding=encoding, die=True).wait() == -9
    series = ops.open(path)
    assert [monitor.check(iteration) for iteration in series] == [0, 1, 2, 3]
    assert [problem.kind for problem in series.problems] == [
        "unreadable" if encoding == "file" else "unfinished"
    ]
    with pytest.raises(ops.Error):
        ops.open(path, strict=True)


def test_outputs_past_the_last_indexed_step_are_named():
    series = ops.open(BP4_BEAM_LOST)
    assert len(series) == 11
    assert [(p.kind, p.iterations) for p in series.problems] == [("unreadable", (562, 613, 664))]


@pytest.mark.parametrize(
    ("suffix", "file"),
    [("h5", ""), ("json", ""), ("bp5", "data.0"), ("bp5", "mmd.0"), ("bp4", "md.0")],
)
def test_a_broken_member_leaves_the_others_and_does_not_shift_every(tmp_path, suffix, file):
    path = monitor.write(tmp_path / f"m_%T.{suffix}")
    os.truncate(tmp_path / f"m_939.{suffix}" / file, 8 if file == "data.0" else 200)
    series = ops.open(path)
    assert [monitor.check(iteration) for iteration in series] == [0, 2, 3, 4, 5]
    assert [problem.iterations for problem in series.problems] == [(939,)] and 939 not in series
    assert [monitor.check(iteration) for iteration in series.select(every=2)] == [0, 2, 4]
    assert series.select(every=2).problems == []
    with pytest.raises(ops.DamagedError, match="939"):
        series[939]


def test_damage_found_on_reading_joins_the_problems(source):
    series = ops.open(source)
    os.truncate(source / "data.0", 100)
    with pytest.raises(ops.DamagedError, match="cut short"):
        series[939]["particles/beam/qm"][...]
    assert [(p.kind, p.iterations) for p in series.problems] == [("unreadable", (939,))]


@pytest.mark.parametrize("step", [0, 2])
def test_one_corrupt_step_does_not_take_the_others(source, step):
    start = ops.open(source)._view.index.store._record(step).start
    with open(source / "md.0", "r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 24)
    series = ops.open(source)
    assert [monitor.check(iteration) for iteration in series] == [k for k in range(6) if k != step]
    assert "unreadable" in [problem.kind for problem in series.problems]


@pytest.mark.parametrize(("word", "claim", "what"), [(0, 1000, "dimensions"), (1, 2**40, "blocks")])
def test_claims_beyond_the_limits_are_refused(tmp_path, word, claim, what):
    layouts.write(tmp_path / "s.bp5", layouts.plain, indices=(0,))
    with open(tmp_path / "s.bp5" / "md.0", "r+b") as file:
        file.seek(48 + 56 + 8 * word)  # the first variable's slot
        file.write(struct.pack("<Q", claim))
    with pytest.raises(ops.Error, match=f"{claim} {what}, over the limit"):
        ops.open(tmp_path / "s.bp5")[0]["particles/e/position/x"][...]


def test_an_array_larger_than_memory_is_refused_and_can_be_sliced(tmp_path):
    def fill(w):
        w.declare("meshes/rho", [10**7] * 2)
        w.node("meshes/rho").store_chunk(np.ones((1, 2)), [0, 0], [1, 2])

    layouts.write(tmp_path / "s.bp5", fill)
    rho = ops.open(tmp_path / "s.bp5")[0].meshes["rho"]
    assert np.isnan(rho[0, :3]).tolist() == [False, False, True]
    with pytest.raises(MemoryError, match="chunks"):
        rho[...]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["200 0 1500", "hdf5 200 0 300"])
def test_a_short_run_of_the_fuzzer(arguments):
    words = [sys.executable, ROOT / "tests" / "support" / "fuzz.py", *arguments.split()]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, f"{words[-1]} runs, 0 findings"), (
        done.stdout + done.stderr[-2000:]
    )


@pytest.mark.parametrize(
    "name", [b"/data/0/meshes//rho", b"/data/0//meshes/rho", b"/data/0/meshes/rho/"]
)
def test_an_empty_name_in_a_path(tmp_path, name):
    layouts.write(tmp_path / "s.bp5", lambda w: w.whole("meshes/rhos", np.ones(2)), indices=(0,))
    formats = tmp_path / "s.bp5" / "mmd.0"
    formats.write_bytes(formats.read_bytes().replace(b"/data/0/meshes/rhos", name))
    series = ops.open(tmp_path / "s.bp5")
    assert [one[...].tolist() for one in series[0].components().values()] == [[1, 1]]
    assert any("empty name" in problem.message for problem in series.problems)


def test_a_format_that_claims_more_fields_than_it_has(tmp_path):
    layouts.make(tmp_path, "old_attributes.bp5")
    formats = tmp_path / "old_attributes.bp5" / "mmd.0"
    content, at = bytearray(formats.read_bytes()), 0
    while at < len(content):
        struct.pack_into("<I", content, at + 28 + 8 + 8, 2**32 - 1)
        at += 28 + struct.unpack_from("<Q", content, at + 8)[0]
    formats.write_bytes(content)
    with pytest.raises(ops.DamagedError, match="4294967295 fields"):
        ops.open(tmp_path / "old_attributes.bp5")


def test_chunks_of_an_enormous_shape_start_at_once(tmp_path):
    def fill(w):
        w.declare("meshes/rho", [10**11, 1000])
        w.node("meshes/rho").store_chunk(np.ones((1, 2)), [0, 0], [1, 2])

    layouts.write(tmp_path / "s.bp5", fill)
    assert next(ops.open(tmp_path / "s.bp5")[0].meshes["rho"].chunks(16)).tolist() == [[1, 1]]
