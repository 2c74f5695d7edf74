"""What a copy without %T holds, and what it says that it cannot hold."""

import h5py
import numpy as np
import openpmd_api as io
import pytest
from support import (
    REAL,
    RING,
    RING_HDF5,
    WARPX,
    call,
    everything,
    fingerprint,
    layouts,
    monitor,
    name_of,
    runs,
)
from support.compare import assert_matches_api, assert_same_series
from support.damage import spoil_last_chunk
from support.validator import validator_errors

import openpmd_stream as ops
from openpmd_stream.conversion.checksums import read_checksums
from openpmd_stream.conversion.options import OneFile
from openpmd_stream.conversion.sinks import appending
from openpmd_stream.conversion.writers import api

BOTH = pytest.mark.parametrize("suffix", ["bp5", "h5"])
QUIET = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("path", REAL, ids=name_of)
def test_real_series_are_kept_whole_and_open_in_openpmd_api(tmp_path, path, suffix):
    before, dest = fingerprint(path.parent), tmp_path / f"one.{suffix}"
    assert ops.convert(path, dest).complete and ops.verify(path, dest).complete
    copy = ops.open(dest, strict=True)
    assert copy.encoding == {"bp5": "variable", "h5": "group"}[suffix]
    assert_same_series(copy, ops.open(path).select(indices=copy.indices))
    assert copy.indices == ops.open(path).indices
    assert_matches_api(ops.open(path), dest, by_path=False)  # tests/storage does that for these
    assert len(list(tmp_path.iterdir())) == 5  # with checksums, state, list and paraview.pmd

    # Stray bytes make it write the file anew, and take each iteration over unchanged.
    place = OneFile(str(tmp_path), dest.name)
    origins = read_checksums(place).origins
    with open(dest / "data.0" if dest.is_dir() else dest, "ab") as file:
        file.write(b"tail")
    with pytest.raises(ops.VerificationError) as caught:
        ops.audit(dest)
    assert caught.value.report.changed == []
    report = ops.convert(path, dest, resume=True)
    assert not report.converted and "made anew" in str(report)
    assert read_checksums(place).origins == origins and ops.verify(path, dest, ended=True).complete
    assert fingerprint(path.parent) == before


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("way", ["plain", "small pieces", "compressed", "no adios2", "workers"])
@pytest.mark.parametrize("name", ["types.bp5", "blocks.bp5", "changing.bp5", "everything.bp4"])
def test_types_blocks_holes_and_records_that_come_and_go(tmp_path, request, name, suffix, way):
    source, dest = tmp_path / name, tmp_path / "out" / f"one.{suffix}"
    if "every" in name:
        everything.write(source, "group")
    else:
        layouts.make(tmp_path, name)
    if way == "no adios2":
        request.getfixturevalue("without_adios2")
    options = {"compress": way == "compressed", "workers": 1 + (way == "workers")}
    report = ops.convert(source, dest, memory=1000 if "small" in way else "1 MB", **options)
    assert report.complete and ops.verify(source, dest, workers=options["workers"]).complete
    if "every" not in name or way not in ("compressed", "no adios2"):  # that adds defaults
        assert_same_series(ops.open(dest), ops.open(source))
    if suffix == "bp5":
        linear = io.Series(str(dest), io.Access.read_linear).read_iterations()
        assert [iteration.iteration_index for iteration in linear] == report.converted


def series_of(path, *fills):
    """A file for each iteration, so that nothing ties them to each other."""
    for number, fill in enumerate(fills):
        series = io.Series(str(path), io.Access.create)
        writer = layouts.Writer(series.iterations[number], number)
        writer.whole("particles/e/position/x", np.arange(3.0))
        fill(series, writer)
        series.close()
    return path


def with_attribute(value):
    return lambda _, w: None if value is None else w.attribute("particles/e", "a", value)


def with_array(values):
    return lambda _, w: w.whole("particles/e/a", values)


@pytest.mark.slow
@QUIET
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("fill", "values", "kind", "words"),
    [
        (with_attribute, [1.5, None], "dropped", "attribute a of particles/e is gone"),
        (with_attribute, [1.5, "text"], "dropped", "changes its type"),
        (with_attribute, [1.5, [1.0, 2.0]], "dropped", "changes its type"),
        (with_attribute, [1.5, np.float32(2)], "changed", "type of earlier iterations"),
        (with_attribute, [[1.0, 2.0], [3.0]], "changed", "only the first"),
        (with_array, [np.ones(3), np.ones(3, "f4")], "changed", "stored as float64"),
        (with_array, [np.ones(3), np.ones(3, "i8")], "dropped", "changes its type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_variable_based_cannot_hold_is_reported(tmp_path, fill, values, kind, words, compress):
    source, dest = series_of(tmp_path / "s_%T.h5", *map(fill, values)), tmp_path / "one.bp5"
    for report in (
        ops.convert(source, dest, compress=compress),
        ops.verify(source, dest, allow_partial=True, ended=True),
    ):
        (problem,) = (one for one in report.problems if words in one.message)
        assert (problem.kind, problem.iterations) == (kind, (1,))
        assert report.complete == (kind == "changed")
    assert list(io.Series(str(dest), io.Access.read_only).iterations) == [0, 1]
    assert ops.convert(source, tmp_path / "one.h5").complete


@QUIET
@BOTH
def test_one_file_has_one_root(tmp_path, suffix):
    def first(series, _):
        series.date, series.author = runs.DATE, "one"

    def second(series, writer):
        series.author = "another"
        writer.whole("meshes/rho", np.ones(2))

    source, dest = series_of(tmp_path / "s_%T.h5", first, second), tmp_path / f"one.{suffix}"
    for report in (
        ops.convert(source, dest),
        ops.verify(source, dest, allow_partial=True, ended=True),
    ):
        kinds = {problem.message.split()[1]: problem.kind for problem in report.problems}
        assert kinds == {"date": "changed", "author": "dropped"} and not report.complete
    copy = ops.open(dest)
    assert copy.attrs["author"] == "one" and copy[1]["meshes/rho"][...].tolist() == [1, 1]
    access = io.Access.read_linear if suffix == "bp5" else io.Access.read_only
    found = [list(one.meshes) for one in io.Series(str(dest), access).read_iterations()]
    assert found == [[], ["rho"]]


@pytest.mark.slow
@pytest.mark.parametrize("path", [WARPX["2d"], WARPX["rz"], RING_HDF5], ids=name_of)
def test_the_validator_finds_no_new_error(tmp_path, path):
    for name in "c_%T.h5", "one.h5":
        ops.convert(path, tmp_path / name)
    known = set().union(*map(validator_errors, tmp_path.glob("c_*.h5")))
    assert validator_errors(tmp_path / "one.h5") <= known
    if path.suffix == ".h5":
        assert known <= validator_errors(path)


@pytest.mark.slow
@BOTH
def test_verify_names_a_changed_value_and_a_changed_root(source, tmp_path, suffix):
    dest = tmp_path / f"one.{suffix}"
    ops.convert(source, dest)
    data = dest if suffix == "h5" else dest / "data.0"
    data.write_bytes(data.read_bytes().replace(np.float64(10 + 5 / 1024).tobytes(), bytes(8)))
    if suffix == "h5":
        with h5py.File(dest, "r+") as file:
            file.attrs["softwareVersion"] = np.bytes_("made it")
    else:
        (dest / "md.0").write_bytes((dest / "md.0").read_bytes().replace(b"made up", b"made it"))
    done = call("verify", source, dest)
    assert done.returncode == 1 and "softwareVersion" in done.stdout
    assert "939 differs: particles/beam/position/x is 0.0 at [5]" in done.stdout


@pytest.mark.slow
@QUIET
@BOTH
@pytest.mark.parametrize("memory", [1000, "256 MB"])
@pytest.mark.parametrize("damaged", [1, 939])
def test_an_iteration_that_fails_halfway_is_written_again_without_its_damage(
    tmp_path, suffix, memory, damaged
):
    source = monitor.write(tmp_path / "s.h5", steps=4, particles=400)
    spoil_last_chunk(source, f"data/{damaged}/particles/beam/weighting", 100)
    dest = tmp_path / f"one.{suffix}"
    report = ops.convert(source, dest, memory=memory)
    copy = ops.open(dest)
    assert report.lost and not report.complete and copy.indices == [1, 939, 1877, 2815]
    assert len([monitor.check(one, 400) for one in copy if one.index != damaged]) == 3
    kept, step = copy[damaged].particles["beam"], damaged // monitor.STRIDE
    assert "weighting" not in kept
    assert kept["qm"][...].tolist() == monitor.expected(step, "qm", 400).tolist()
    assert_matches_api(copy, dest)
    before = fingerprint(dest) or dest.stat().st_mtime_ns
    again = ops.convert(source, dest, resume=True)
    assert not again.converted and again.lost
    assert before == (fingerprint(dest) or dest.stat().st_mtime_ns)


@BOTH
def test_a_copy_of_some_turns_counts_them(tmp_path, suffix):
    assert call("convert", RING, tmp_path / f"one.{suffix}", "--turns", "0:30:10").returncode == 0
    table = ops.open(tmp_path / f"one.{suffix}").table("particles/beam")
    assert table["turn"].tolist() == [0, 10, 20]
    assert ["Its source showed a repeat" in note for note in table.attrs["notes"]] == [True]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["one.bp5", "--shard", "1/2"], "one file has one writer"),
        (["one.bp4"], "one_%06T.bp4"),
        (["one_%06d.h5"], "one_%06T.h5"),
        (["run/monitor.bp5", "--overwrite"], "never written to"),
        (["run/monitor.bp5/one.h5"], "never written to"),
        (["notes.h5", "--overwrite"], "no openPMD series"),
        (["thesis.bp5", "--overwrite"], "no openPMD series"),
    ],
)
def test_refusals_change_nothing(source, tmp_path, words, reason):
    (tmp_path / "thesis.bp5").mkdir()
    for name in "notes.h5", "thesis.bp5/chapter.tex":
        (tmp_path / name).write_text("my only copy")
    before = fingerprint(tmp_path)
    done = call("convert", source, *words, cwd=tmp_path)
    assert done.returncode == 1 and reason in done.stderr and fingerprint(tmp_path) == before


def test_the_copy_may_not_join_a_file_based_source(tmp_path):
    source = runs.write(tmp_path / "s_%T.h5", [0, 1])
    with pytest.raises(ops.Error, match="never written to"):
        ops.convert(source, tmp_path / "s_7.h5")


@BOTH
def test_a_dry_run_writes_nothing(source, tmp_path, suffix):
    report = ops.convert(source, tmp_path / "out" / f"one.{suffix}", dry_run=True)
    assert "Would write 6 iterations to" in str(report) and not (tmp_path / "out").exists()


def test_a_compressed_copy_is_whole_across_the_reopenings_of_its_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "_STEPS_BETWEEN_REOPENINGS", 4)
    monkeypatch.setattr(appending, "_LARGEST_BATCH", 3)
    dest = tmp_path / "one.bp5"
    assert ops.convert(RING, dest, compress=True).complete and not ops.open(dest).problems
    assert_matches_api(ops.open(RING), dest)
    linear = io.Series(str(dest), io.Access.read_linear)
    assert [it.iteration_index for it in linear.read_iterations()] == ops.open(RING).indices
