"""Metadata files that end in zeros, as after a power cut.

To try every offset instead of a seeded choice, set OPENPMD_STREAM_EVERY_OFFSET=1.
"""

import os
import random
import shutil
import struct

import adios2
import numpy as np
import pytest
from support import FOUR_RANKS, RING, layouts, runs
from support.compare import everything

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

EVERY_OFFSET = bool(os.environ.get("OPENPMD_STREAM_EVERY_OFFSET"))
# The last one is 10 in its low byte, and the last but one 0.
INDICES = (0, 10, 256, 266)


def particles(w):
    """Over a page of data in two flushes, so that positions have several bytes."""
    w.whole("particles/e/position/x", layouts.ramp(w.seed, 600))
    w.flush("disk")
    w.whole("particles/e/position/y", layouts.ramp(w.seed + 1, 600))
    w.attribute("particles/e", "limits", [0.5, w.seed + 0.5])


def in_two_steps(w):
    w.declare("particles/e/position/x", [6])
    for start in 0, 3:
        w.block("particles/e/position/x", [start], [3])
        w.flush("new_step")


def writer(encoding="group", fill=particles, options=None, appended=(), killed=False):
    def write(path):
        layouts.write(path, fill, options, encoding, INDICES)
        if appended:
            layouts.write(path, fill, options, encoding, appended, append=7)
        if killed:
            mark_as_killed(path)

    return write


def mark_as_killed(path):
    """A writer that is killed between two steps leaves just this flag."""
    with open(path / "md.idx", "r+b") as file:
        file.seek(39 if path.suffix == ".bp5" else 38)
        file.write(b"\1")


BOTH = {
    "group": writer(),
    "variable": writer("variable"),
    "file_%T": writer(),
    "group_killed": writer(killed=True),
    "variable_killed": writer("variable", killed=True),
    "group_appended": writer(appended=(300, 310)),
    "variable_appended": writer("variable", appended=(300, 310, 320)),
    "no_table": writer(options={"use_group_table": False}),
}
WRITERS = {f"{name}.{suffix}": BOTH[name] for name in BOTH for suffix in ("bp5", "bp4")} | {
    "spanning.bp5": writer(fill=in_two_steps),
    "spanning_variable.bp5": writer("variable", in_two_steps),
    "spanning_%T.bp5": writer(fill=in_two_steps),
    "direct_io.bp5": writer(options=layouts.engine(DirectIO="on", StripeSize="1536")),
    "ranks.bp5": lambda path: shutil.copytree(FOUR_RANKS, path),
}


def offsets(content, seed):
    """Zeros do the most harm where they leave most of the last record."""
    if EVERY_OFFSET:
        return [at for at, byte in enumerate(content) if byte]  # the others repeat one of these
    dice, size = random.Random(seed), len(content)
    chosen = {*range(size - 9, size - 4), *dice.sample(range(size - 64, size), 8)}
    return sorted(chosen | {*dice.sample(range(size), 8), 0, 37, 38})


def needed_bytes(store_path, file):
    """For each iteration, how much of `file` it needs."""
    index = ops.open(store_path)._view.index
    store, needs = index.store, {}
    firsts = [steps[0] for steps in index._scan.steps.values()]
    for number, steps in index._scan.steps.items():
        # The snapshot that ends an iteration may have a step of its own.
        last = min((first for first in firsts if first > steps[0]), default=len(store)) - 1
        if store.format == "bp4":
            needs[number] = store._row(last).end if file == "md.0" else 0
        elif file == "mmd.0":
            formats = [store.step(at).portable([])._formats for at in {0, *steps}]
            needs[number] = max(sum(place) for one in formats for place in one._places.values())
        else:
            start, size, writers, flushes, positions_at, _ = store._record(last)
            index_end = positions_at + 8 * writers * (2 * flushes + 1)
            needs[number] = start + size if file == "md.0" else index_end
    return needs


def read_all(series):
    return {iteration.index: everything(iteration) for iteration in series}


def assert_zeros_are_harmless_or_named(path, folder, file, choose=offsets):
    """`folder` is the series at `path`, or one member of it."""
    whole = ops.open(path)
    right, root = read_all(whole), repr(dict(whole.attrs))
    needs = dict.fromkeys(right, 0) | needed_bytes(folder, file)
    content = (folder / file).read_bytes()
    for start in choose(content, f"{path.name}/{file}"):
        zeroed = content[:start].ljust(len(content), b"\0")
        (folder / file).write_bytes(zeroed)
        survivors = {n for n in right if zeroed[: needs[n]] == content[: needs[n]]}
        try:
            series = ops.open(path)
        except ops.DamagedError as error:
            assert not survivors and file in str(error), (start, error)
            continue
        found = read_all(series)
        assert survivors <= found.keys(), (start, series.problems)
        assert [index for index in found if found[index] != right.get(index)] == [], start
        losses = [problem for problem in series.problems if problem.kind == "unreadable"]
        if found.keys() != right.keys() or repr(dict(series.attrs)) != root:
            assert any(file in problem.message for problem in losses), (start, series.problems)
        assert "replaced" not in [problem.kind for problem in series.problems], start
    (folder / file).write_bytes(content)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_zeros_in_each_metadata_file(tmp_path, name):
    WRITERS[name](tmp_path / name)
    folder = tmp_path / name.replace("%T", str(INDICES[-1]))
    for file in ["md.idx", "md.0", "mmd.0"][: 3 if name.endswith("bp5") else 2]:
        assert_zeros_are_harmless_or_named(tmp_path / name, folder, file)


def zero_tail(file, count):
    content = file.read_bytes()
    file.write_bytes(content[:-count] + bytes(count))


def kinds(series):
    return [problem.kind for problem in series.problems]


def test_md_0_stands_in_for_a_zeroed_bp4_index_also_after_a_refresh(tmp_path):
    written = layouts.write(tmp_path / "s.bp4", particles)
    zero_tail(tmp_path / "s.bp4" / "md.idx", 100)
    series = ops.open(tmp_path / "s.bp4")
    for _ in range(2):
        assert (series.indices, kinds(series)) == (list(written), ["repaired"])
        series.refresh()


@pytest.mark.parametrize("suffix", ["bp5", "bp4"])
@pytest.mark.parametrize("encoding", ["group", "variable"])
def test_zeros_in_all_metadata_files_at_once(tmp_path, suffix, encoding):
    path = tmp_path / f"s.{suffix}"
    writer(encoding)(path)
    right, dice = read_all(ops.open(path)), random.Random(0)
    contents = {file: file.read_bytes() for file in sorted(path.glob("*md.*"))}
    compared = 0
    for _ in range(2000 if EVERY_OFFSET else 25):
        for file, content in contents.items():
            start = dice.randrange(len(content) * 2 // 3, len(content))
            file.write_bytes(content[:start].ljust(len(content), b"\0"))
        try:
            series = ops.open(path)
        except ops.DamagedError:
            continue
        found = read_all(series)
        assert found.items() <= right.items()
        assert len(found) == len(right) or "unreadable" in kinds(series)
        compared += len(found)
    assert compared


@pytest.mark.parametrize(("file", "count"), [("md.0", 8), ("md.0", 12), ("md.idx", 8)])
@pytest.mark.parametrize("encoding", ["group", "variable"])
def test_a_run_appended_after_the_zeros_does_not_hide_them(tmp_path, encoding, file, count):
    path = tmp_path / "s.bp5"
    written = layouts.write(path, particles, encoding=encoding)
    zero_tail(path / file, count)
    written |= layouts.write(path, particles, encoding=encoding, indices=(40, 50), append=1)
    series = ops.open(path)
    for iteration in series:
        layouts.check(iteration, written[iteration.index])
    if (encoding, file, count) != ("group", "md.0", 8):  # there the names give the number
        assert (series.indices, kinds(series)) == ([0, 10, 20, 40, 50], ["unreadable"])


@pytest.mark.parametrize("indices", [(1, 2, 3), (0, 1, 2), (300, 600, 900)])
def test_a_last_snapshot_that_falls_is_no_iteration(tmp_path, indices):
    written = layouts.write(tmp_path / "s.bp5", particles, encoding="variable", indices=indices)
    zero_tail(tmp_path / "s.bp5" / "md.0", 7 if indices[-1] > 255 else 8)
    series = ops.open(tmp_path / "s.bp5")
    assert (series.indices, kinds(series)) == (list(indices[:-1]), ["unreadable"])
    layouts.check(series[indices[0]], written[indices[0]])


def test_a_group_based_snapshot_that_falls_to_0_loses_nothing(tmp_path):
    written = layouts.write(tmp_path / "s.bp5", particles)
    zero_tail(tmp_path / "s.bp5" / "md.0", 8)
    series = ops.open(tmp_path / "s.bp5")
    assert (series.indices, kinds(series)) == (list(written), ["repaired"])


@pytest.mark.parametrize("suffix", ["bp5", "bp4"])
@pytest.mark.parametrize(
    ("encoding", "indices"),
    [
        ("group", (5, 10, 0)),
        ("variable", (0,)),
        ("variable", (5, 0, 10)),
        ("variable", (0, 20, 10)),
        ("variable", (0, 1000, 100)),
    ],
)
def test_iterations_out_of_order_are_no_damage(tmp_path, suffix, encoding, indices):
    path = tmp_path / f"s.{suffix}"
    written = layouts.write(path, particles, encoding=encoding, indices=indices)
    series = ops.open(path, strict=True)
    assert series.indices == sorted(indices)
    for iteration in series:
        layouts.check(iteration, written[iteration.index])


def test_an_append_may_end_with_iteration_0(tmp_path):
    layouts.write(tmp_path / "s.bp5", particles, encoding="variable")
    again = layouts.write(tmp_path / "s.bp5", particles, None, "variable", (0,), append=5)
    series = ops.open(tmp_path / "s.bp5")
    assert kinds(series) == ["replaced"]
    layouts.check(series[0], again[0])


@pytest.mark.parametrize("name", ["s.bp5", "s_%T.bp5", "s.bp4"])
@pytest.mark.parametrize("last", ["", ["a", ""], 0.0, [0.0] * 9, np.float32(0)], ids=repr)
def test_values_of_zero_are_no_damage(tmp_path, name, last):
    def fill(w):
        w.whole("particles/e/position/x", np.ones(3))
        w.whole("particles/e/position/y", np.zeros(3))
        w.flush("buffer")
        w.iteration.set_attribute("last", last)

    layouts.write(tmp_path / name, fill)
    assert len(read_all(ops.open(tmp_path / name, strict=True))) == 4


@pytest.mark.parametrize("options", [None, layouts.engine(DirectIO="on")])
def test_an_array_of_zeros_is_not_taken_for_padding(tmp_path, options):
    def fill(w):
        w.whole("meshes/a", np.ones(3))
        w.whole("meshes/b", np.zeros(1000))

    layouts.write(tmp_path / "s_%T.bp5", fill, options)
    assert len(read_all(ops.open(tmp_path / "s_%T.bp5", strict=True))) == 4


@pytest.mark.parametrize("count", [1, 2, 10])
def test_a_unit_that_ends_in_zeros(copy_of, count):
    """Before snapshots came, a step ended with its timeUnitSI."""
    path = copy_of(RING)
    zero_tail(path / "md.0", count)
    series = ops.open(path)
    assert (len(series), kinds(series)) == (29, ["unreadable"])


def test_zeros_in_old_attribute_blocks_do_not_start_a_run(tmp_path):
    written = layouts.make(tmp_path, "old_attributes_variable.bp5")
    zero_tail(tmp_path / "old_attributes_variable.bp5" / "md.0", 298)
    series = ops.open(tmp_path / "old_attributes_variable.bp5")
    assert (series.indices, kinds(series)) == ([0, 10, 20], ["unreadable"])
    layouts.check(series[0], written[0])


def test_a_writer_that_is_adding_a_record_has_lost_nothing(tmp_path):
    path = tmp_path / "s.bp5"
    writer(killed=True)(path)
    with open(path / "md.idx", "ab") as file:
        file.write(b"s" + struct.pack("<3Q", 48, (path / "md.0").stat().st_size, 0))
    series = ops.open(path)
    assert (series.indices, kinds(series)) == (list(INDICES), ["unfinished"])


def test_bp4_may_end_on_any_new_number(tmp_path):
    series = ops.open(runs.write(tmp_path / "variable.bp4", (0, 100, 200, 300, 144)))
    assert series.indices == [0, 100, 144, 200, 300] and series.problems == []


def test_a_position_that_repeats_the_one_before_is_named(tmp_path):
    source = runs.write(tmp_path / "variable.bp5", range(5))
    index = (source / "md.idx").read_bytes()
    (source / "md.idx").write_bytes(
        index.replace(struct.pack("<Q", 12288), struct.pack("<Q", 8192))
    )
    series = ops.open(source)
    assert list(runs.runs_in(series)) == [0, 1, 2, 4]
    assert [problem.iterations for problem in series.problems] == [(3,)]


def test_steps_that_all_end_in_a_zero_are_whole(tmp_path):
    with adios2.Stream(str(tmp_path / "s.bp5"), "w") as stream:
        for number in range(3):
            stream.begin_step()
            if not number:
                stream.write_attribute("/openPMD", "1.1.0")
            stream.write(f"/data/{number}/meshes/rho", np.ones(4), [4], [0], [4])
            stream.write_attribute(f"/data/{number}/chargeUnitSI", np.float64(0))
            stream.end_step()
    assert ops.open(tmp_path / "s.bp5").indices == [0, 1, 2]
