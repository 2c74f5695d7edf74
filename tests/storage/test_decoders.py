"""Our decoders against what was written, and against openpmd-api and adios2."""

import re
import shutil
import struct

import numpy as np
import pytest
from support import (
    DATA,
    FOUR_RANKS,
    REAL,
    RING,
    THREE_MONITORS,
    layouts,
    monitor,
    name_of,
    run_python,
)
from support.compare import assert_matches_api, assert_matches_by_path, each_iteration

import openpmd_stream as ops
from openpmd_stream.storage.bp import step as bp_step


@pytest.mark.parametrize("name", layouts.CASES)
def test_writer_options(tmp_path, name):
    written = layouts.make(tmp_path, name)
    series = ops.open(tmp_path / name)
    assert series.indices == sorted(written)
    layouts.check_series(series, written)
    for index in [*reversed(series.indices), *series.indices]:
        layouts.check(series[index], written[index])
    assert series.problems == []


@pytest.mark.slow
@pytest.mark.parametrize("path", REAL, ids=name_of)
@pytest.mark.parametrize("strict", [True, False], ids=["strict", "lenient"])
def test_real_output_matches_openpmd_api(path, strict):
    assert_matches_api(ops.open(path, strict=strict), path)


@pytest.mark.parametrize("path", [RING, THREE_MONITORS, FOUR_RANKS], ids=name_of)
def test_real_output_matches_adios2(path):
    adios2 = pytest.importorskip("adios2")
    series, arrays, compared = ops.open(path), {}, 0
    with adios2.Stream(str(path), "r") as stream:
        for _ in stream.steps():
            for name in stream.available_variables():
                _, _, index, inner = name.split("/", 3)
                values = stream.read(name)
                assert np.array_equal(series[int(index)][inner][...], values)
                arrays.setdefault(int(index), {})[inner] = values
                compared += 1
    assert compared > 40
    assert_matches_by_path(ops.open(path), arrays)


@pytest.mark.parametrize("suffix", ["bp5", "bp4"])
def test_many_iterations_in_one_step(tmp_path, suffix):
    import openpmd_api as io

    path = tmp_path / f"s.{suffix}"
    out = io.Series(str(path), io.Access.create, '{"iteration_encoding": "group_based"}')
    for step in range(60):
        monitor.fill(out.iterations[monitor.index_of(step)], step, 20)
        out.iterations[monitor.index_of(step)].set_attribute("odd", bool(step % 2))
    out.close()
    series = ops.open(path, strict=True)
    assert len(series._view.index.store.step(0).attribute_names()) > bp_step.CROWDED
    assert [monitor.check(iteration) for iteration in series] == list(range(60))
    assert series.at(1).attrs["odd"] is np.True_
    assert series.select(every=20).map(monitor.check, workers=2) == [0, 20, 40]
    ids = {
        monitor.index_of(step): {"particles/beam/id": monitor.expected(step, "id", 20)}
        for step in range(60)
    }
    assert_matches_by_path(ops.open(path), ids)


def test_interleaved_iterations_keep_all_their_blocks(tmp_path):
    import openpmd_api as io

    out = io.Series(
        str(tmp_path / "s.bp5"), io.Access.create, '{"iteration_encoding": "group_based"}'
    )
    writers = [layouts.Writer(out.iterations[index], index) for index in range(3)]
    for row, (new, old) in enumerate([(0, 0), (1, 1), (2, 0)]):
        writers[new].declare("meshes/rho", [4, 2])
        for which in {new, old}:
            writers[which].block("meshes/rho", [row, 0], [1, 2])
        writers[new].flush("new_step")
    out.close()
    layouts.check_series(ops.open(tmp_path / "s.bp5"), dict(enumerate(writers)))


@pytest.mark.parametrize("encoding", ["group", "variable"])
@pytest.mark.parametrize("suffix", ["bp5", "bp4"])
def test_a_restart_replaces_iterations(tmp_path, suffix, encoding):
    path = tmp_path / f"s.{suffix}"
    written = layouts.write(path, encoding=encoding)
    written |= layouts.write(path, layouts.plain, encoding=encoding, indices=(20, 30, 40), append=7)
    with pytest.warns(ops.ProblemWarning, match="restart"):
        series = ops.open(path)
    layouts.check_series(series, written)
    assert [(p.kind, p.iterations) for p in series.problems] == [("replaced", (20, 30))]


def test_bp4_step_without_arrays_is_named_and_leaves_nothing_stale(tmp_path):
    def fill(w):
        w.whole("particles/e/position/x", layouts.ramp(w.seed, 0 if w.seed == 10 else 4))
        w.attribute("particles/e", "label", ["changed once", str(min(w.seed, 10))])

    written = layouts.write(tmp_path / "s.bp4", fill, encoding="variable")
    with pytest.warns(ops.ProblemWarning):
        series = ops.open(tmp_path / "s.bp4")
    assert series.indices == [0, 20, 30]
    assert [problem.iterations for problem in series.problems] == [(10,)]
    layouts.check(series[30], written[30])
    layouts.check_series(series, {index: written[index] for index in (0, 20, 30)})


def test_format_comes_from_the_bytes(tmp_path):
    shutil.copytree(THREE_MONITORS, tmp_path / "a.bp5")
    shutil.copy(monitor.write(tmp_path / "b.h5"), tmp_path / "b.dat")
    assert [ops.open(tmp_path / name).format for name in ("a.bp5", "b.dat")] == ["bp4", "hdf5"]


@pytest.mark.parametrize(
    ("offset", "byte", "cause"),
    [(36, 1, "big-endian"), (37, 6, "BP6"), (38, 3, r"BP5\.3"), (33, ord("8"), r"2\.8")],
)
def test_unknown_layouts_are_refused(source, offset, byte, cause):
    content = bytearray((source / "md.idx").read_bytes())
    content[offset] = byte
    (source / "md.idx").write_bytes(content)
    with pytest.raises(ops.Error, match=cause):
        ops.open(source)


@pytest.mark.parametrize(("operator", "cause"), [(99, "unknown operator"), (6, "sz.*[Ii]nstall")])
def test_operators_that_we_lack(tmp_path, operator, cause):
    def fill(w):
        w.whole("meshes/rho", layouts.ramp(0, 500))

    layouts.write(tmp_path / "s.bp5", fill, layouts.compressed("blosc"), indices=(0,))
    with open(tmp_path / "s.bp5" / "data.0", "r+b") as data:
        data.write(bytes([operator]))
    with pytest.raises(ops.Error, match=cause):
        ops.open(tmp_path / "s.bp5")[0]["meshes/rho"][...]
    for iteration in each_iteration(ops.open(tmp_path / "s.bp5"), [0]):
        with pytest.raises(ops.Error, match=cause):
            iteration["meshes/rho"][...]


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize(("name", "count"), [("every_rank.bp4", 8), ("idle_rank.bp4", 6)])
def test_bp4_from_several_ranks(name, count):
    series = ops.open(DATA / "three_ranks_bp4" / name)
    found = {it.index: it["particles/e/position/x"][...].tolist() for it in series}
    assert found == {index: list(range(index, index + count)) for index in (0, 10, 30, 40)}
    assert [p.iterations for p in series.problems if p.kind == "unreadable"] == [(20, 50)]


def test_more_subfiles_than_may_be_open(tmp_path):
    """Without MPI there is one subfile, so the blocks are told to lie in links to it."""

    def fill(w):
        w.declare("meshes/rho", [400])
        for cell in range(400):
            w.node("meshes/rho").store_chunk(np.full(1, float(cell)), [cell], [1])

    path = tmp_path / "s.bp4"
    layouts.write(path, fill, indices=(0,))
    for number in range(1, 400):
        (path / f"data.{number}").hardlink_to(path / "data.0")
    numbers = iter(range(400))
    in_subfile_zero = rb"\x07\0{4}(?=\x04\x01\x18\0\x01\0{7}\x90\x01)"
    metadata = (path / "md.0").read_bytes()
    metadata = re.sub(
        in_subfile_zero, lambda _: b"\x07" + struct.pack("<I", next(numbers)), metadata
    )
    (path / "md.0").write_bytes(metadata)
    code = """
import resource, sys, openpmd_stream as ops
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
print(ops.open(sys.argv[1])[0].meshes["rho"][...].tolist() == list(range(400)))
"""
    assert next(numbers, None) is None and run_python(code, path) == "True"
