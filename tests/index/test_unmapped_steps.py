"""Each step belongs to an iteration, or is named as unreadable."""

import struct

import numpy as np
import openpmd_api as io
import pytest
from support import layouts

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

EVERY_THIRD = layouts.engine(FlushStepsCount="3")
TABLES = pytest.mark.parametrize("table", [{}, {"use_group_table": False}], ids=["table", "none"])
SUFFIXES = pytest.mark.parametrize("suffix", ["bp5", "bp4"])


def same(w):
    w.whole("meshes/rho", layouts.ramp(w.seed, 4))


def shrinking(w):
    w.whole("meshes/rho", layouts.ramp(w.seed, 10 - w.seed))


def growing(w):
    w.whole("meshes/rho", layouts.ramp(w.seed, 1 + w.seed))


def other_records(w):
    w.whole(f"meshes/r{w.seed % 3}", layouts.ramp(w.seed, 4))


FILLS = pytest.mark.parametrize("fill", [same, shrinking, growing, other_records])


def kinds(series):
    return sorted({problem.kind for problem in series.problems})


def lost_steps(series):
    messages = [p.message for p in series.problems if "of unknown iterations" in p.message]
    return sum(int(message.split()[0]) for message in messages)


def assert_reads(series, written, indices):
    assert series.indices == list(indices)
    for iteration in series:
        layouts.check(iteration, written[iteration.index])


def flip(file, text, at, occurrence=0, bits=1):
    content = bytearray(file.read_bytes())
    starts = [k for k in range(len(content)) if content.startswith(text, k)]
    content[starts[occurrence] + at] ^= bits
    file.write_bytes(content)


def write_steps(path, encoding, steps):
    """With adios2 itself, for what openpmd-api refuses. In a step, lists are arrays."""
    adios2 = pytest.importorskip("adios2")
    base = "/data" if encoding == "variable" else "/data/%T/"
    root = {"/openPMD": "1.1.0", "/basePath": base, "/iterationEncoding": f"{encoding}Based"}
    adios = adios2.Adios()
    settings = adios.declare_io("test")
    settings.set_engine(path.suffix[1:])
    with adios2.Stream(settings, str(path), "w") as stream:
        for step in [root | steps[0], *steps[1:]]:
            stream.begin_step()
            for name, value in step.items():
                if isinstance(value, list):
                    stream.write(name, np.array(value, float), [len(value)], [0], [len(value)])
                else:
                    stored = value if isinstance(value, str) else np.array([value])
                    settings.define_attribute(name, stored)
            stream.end_step()


def group_step(number, values):
    return {f"/data/{number}/meshes/rho": values, f"/data/{number}/time": float(number)}


def variable_step(number, values):
    return {"/data/meshes/rho": values, "/data/snapshot": np.uint64(number)}


def rho(series, number):
    return series[number].meshes["rho"][...].tolist()


@TABLES
@FILLS
def test_bp4_steps_without_a_snapshot_are_named_and_not_merged(tmp_path, fill, table):
    written = layouts.write(tmp_path / "s.bp4", fill, EVERY_THIRD | table, "variable", range(8))
    series = ops.open(tmp_path / "s.bp4")
    assert_reads(series, written, [0, 3, 6])
    assert lost_steps(series) == 5


@TABLES
@FILLS
def test_group_based_steps_need_no_snapshot(tmp_path, fill, table):
    written = layouts.write(tmp_path / "s.bp4", fill, EVERY_THIRD | table, "group", range(8))
    assert_reads(ops.open(tmp_path / "s.bp4", strict=True), written, range(8))


def test_a_copy_without_those_steps_is_not_complete(tmp_path):
    layouts.write(tmp_path / "s.bp4", same, EVERY_THIRD, "variable", range(4))
    assert not ops.convert(tmp_path / "s.bp4", tmp_path / "copy" / "c_%T.h5").complete


def record_by_record(w):
    for path in "meshes/a", "particles/e/position/x", "meshes/b":
        w.flush("new_step")
        w.whole(path, layouts.ramp(w.seed, 3))


def overlapping(w):
    w.declare("meshes/rho", [6])
    w.block("meshes/rho", [0], [4])
    w.flush("new_step")
    w.block("meshes/rho", [2], [4])


@pytest.mark.parametrize("fill", [record_by_record, overlapping])
@pytest.mark.parametrize(
    ("name", "encoding"), [("s.bp5", "group"), ("s.bp5", "variable"), ("s_%T.bp5", "file")]
)
def test_an_iteration_that_spans_steps_is_joined(tmp_path, name, encoding, fill):
    written = layouts.write(tmp_path / name, fill, encoding=encoding)
    assert_reads(ops.open(tmp_path / name, strict=True), written, written)


@pytest.mark.parametrize("encoding", ["group", "variable"])
def test_it_is_joined_without_a_group_table_too(tmp_path, encoding):
    options = {"use_group_table": False}
    written = layouts.write(tmp_path / "s.bp5", layouts.flushing("new_step"), options, encoding)
    assert_reads(ops.open(tmp_path / "s.bp5", strict=True), written, written)


@SUFFIXES
@TABLES
@pytest.mark.parametrize("fill", [same, other_records])
def test_a_flipped_bit_in_the_name_of_a_snapshot(tmp_path, suffix, fill, table):
    path = tmp_path / f"s.{suffix}"
    written = layouts.write(path, fill, table, "variable", range(1, 4))
    for step in range(3):
        for at in 2, 8:
            original = (path / "md.0").read_bytes()
            flip(path / "md.0", b"/data/snapshot", at, step)
            series = ops.open(path)
            assert_reads(series, written, [index for index in written if index != step + 1])
            assert lost_steps(series) == 1
            (path / "md.0").write_bytes(original)


def test_an_only_step_without_its_snapshot_is_not_iteration_0(tmp_path):
    layouts.write(tmp_path / "s.bp5", same, encoding="variable", indices=[7])
    flip(tmp_path / "s.bp5" / "md.0", b"/data/snapshot", 8)
    with pytest.raises(ops.DamagedError, match="1 step is lost"):
        ops.open(tmp_path / "s.bp5")


@SUFFIXES
@pytest.mark.parametrize("fill", [same, other_records])
@pytest.mark.parametrize("first", [0, 1])
def test_a_flipped_bit_in_the_encoding(tmp_path, suffix, fill, first):
    path = tmp_path / f"s.{suffix}"
    layouts.write(path, fill, encoding="variable", indices=range(first, 3))
    flip(path / "md.0", b"variableBased", 9)
    if first:
        with pytest.raises(ops.DamagedError, match="2 steps are lost"):
            ops.open(path)
        return
    series = ops.open(path)
    assert (series.indices, lost_steps(series)) == ([0], 2)
    assert [one[0] for one in series[0].components().values()] == [1]


@pytest.mark.parametrize(("suffix", "file"), [("bp5", "mmd.0"), ("bp4", "md.0")])
@TABLES
@pytest.mark.parametrize("fill", [same, other_records])
@pytest.mark.parametrize(("number", "bits"), [(3, 1), (3, 2), (2, 1), (3, 4)])
def test_an_array_under_another_iterations_number(
    tmp_path, suffix, file, table, fill, number, bits
):
    path = tmp_path / f"s.{suffix}"
    written = layouts.write(path, fill, table, indices=range(4))
    (record,) = written[number].data
    flip(path / file, f"/data/{number}/{record}".encode(), 6, bits=bits)
    series = ops.open(path)
    assert (series.indices, lost_steps(series)) == ([0, 1, 2, 3], 1)
    for index in {0, 1, 2, 3} - {number}:
        layouts.check(series[index], written[index])


@SUFFIXES
def test_a_step_that_rewrites_a_closed_iteration_unannounced(tmp_path, suffix):
    steps = [group_step(1, [2, 2]), group_step(2, [1, 1]), {"/data/1/meshes/rho": [9, 9]}]
    write_steps(tmp_path / f"s.{suffix}", "group", steps)
    series = ops.open(tmp_path / f"s.{suffix}")
    assert (rho(series, 1), lost_steps(series)) == ([2, 2], 1)


@SUFFIXES
def test_a_step_may_add_a_record_to_a_closed_iteration(tmp_path, suffix):
    steps = [group_step(0, [1, 1]), group_step(1, [2, 2]), {"/data/0/meshes/late": [9]}]
    write_steps(tmp_path / f"s.{suffix}", "group", steps)
    series = ops.open(tmp_path / f"s.{suffix}")
    assert (sorted(series[0].meshes), lost_steps(series)) == (["late", "rho"], 0)


@SUFFIXES
def test_a_step_with_arrays_and_no_iteration(tmp_path, suffix):
    steps = [group_step(0, [1]), {"/data/meshes/rho": [9]}, group_step(1, [2])]
    write_steps(tmp_path / f"s.{suffix}", "group", steps)
    series = ops.open(tmp_path / f"s.{suffix}")
    assert (series.indices, lost_steps(series)) == ([0, 1], 1)


@pytest.mark.parametrize("fill", [same, shrinking])
@pytest.mark.parametrize("encoding", ["group", "variable"])
def test_a_number_that_one_run_writes_twice_is_replaced(tmp_path, encoding, fill):
    """openpmd-api refuses to, so iteration 7 is renamed afterwards."""
    path = tmp_path / "s.bp5"
    written = layouts.write(path, fill, encoding=encoding, indices=(1, 2, 7, 8))
    snapshots = [b"/data/snapshot\0" + struct.pack("<Q", number) for number in (7, 1)]
    for file in path / "md.0", path / "mmd.0":
        file.write_bytes(file.read_bytes().replace(*snapshots).replace(b"/data/7", b"/data/1"))
    series = ops.open(path)
    assert [(p.kind, p.iterations) for p in series.problems] == [("replaced", (1,))]
    assert_reads(series, written | {1: written[7]}, [1, 2, 8])


def write_with_reopening(path, encoding, change):
    series = io.Series(str(path), io.Access.create, {"iteration_encoding": f"{encoding}_based"})
    written = {}
    for index in 1, 2:
        iteration = series.write_iterations()[index]
        written[index] = layouts.Writer(iteration, index)
        same(written[index])
        iteration.close()
        if index == 1:
            iteration.open()
            change(written[index])
            iteration.close()
    series.close()
    return written


@pytest.mark.parametrize(
    ("change", "problems"),
    [(other_records, []), (lambda w: w.block("meshes/rho", [0], [2]), ["replaced"])],
)
def test_a_reopened_group_based_iteration_gets_the_changes(tmp_path, change, problems):
    written = write_with_reopening(tmp_path / "s.bp5", "group", change)
    series = ops.open(tmp_path / "s.bp5")
    assert_reads(series, written, [1, 2])
    assert kinds(series) == problems


def test_what_a_reopened_variable_based_iteration_adds_does_not_go_to_the_next(tmp_path):
    written = write_with_reopening(tmp_path / "s.bp5", "variable", other_records)
    series = ops.open(tmp_path / "s.bp5")
    layouts.check(series[2], written[2])
    assert lost_steps(series) == 1


def test_a_last_step_with_only_attributes_of_an_iteration(tmp_path):
    write_steps(tmp_path / "s.bp5", "variable", [variable_step(1, [1]), {"/data/time": 2.0}])
    series = ops.open(tmp_path / "s.bp5")
    assert (series.indices, lost_steps(series)) == ([1], 1)


@pytest.mark.parametrize("encoding", ["group", "variable"])
@pytest.mark.parametrize("name", ["/comment", "comment"])
@SUFFIXES
def test_a_step_with_only_root_attributes_is_no_loss(tmp_path, suffix, encoding, name):
    step = group_step if encoding == "group" else variable_step
    write_steps(tmp_path / f"s.{suffix}", encoding, [step(1, [1]), {name: "late"}])
    series = ops.open(tmp_path / f"s.{suffix}")
    assert (series.indices, series.attrs["comment"]) == ([1], "late")
    assert "unreadable" not in kinds(series)


@SUFFIXES
@pytest.mark.parametrize("encoding", ["group", "variable"])
def test_appends_without_iterations_are_no_loss_and_their_dates_are_kept(
    tmp_path, suffix, encoding
):
    path = tmp_path / f"s.{suffix}"
    written = layouts.write(path, same, encoding=encoding)
    dates = [ops.open(path).attrs["date"], "2031-01-01 00:00:00 +0000", "2032-01-01 00:00:00 +0000"]
    for date in dates[1:]:
        appended = io.Series(
            str(path), io.Access.append, {"iteration_encoding": f"{encoding}_based"}
        )
        appended.set_attribute("date", date)
        appended.close()
    series = ops.open(path, strict=True)
    assert_reads(series, written, written)
    assert series.attrs["date"] == dates[-1]
    assert series._view.index.earlier_dates() == set(dates)
