"""What "fully copied" rests on: all of the source is in the copy, or is named in the report."""

import json
import os
import shutil

import adios2
import h5py
import numpy as np
import pytest
from support import call, layouts, runs

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
ENUM = h5py.enum_dtype({"ion": 0, "electron": 1}, "i4")


def compare(source, dest, **options):
    """By the values alone, and with a report also for a copy that is not complete."""
    for file in dest.parent.glob("*.sha256"):
        file.unlink()
    return ops.verify(source, dest, allow_partial=True, ended=True, **options)


def said(report, *kinds):
    return " ".join(problem.message for problem in report.problems if problem.kind in kinds)


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    """An HDF5 series with one of each kind of thing."""
    path = runs.write(tmp_path_factory.mktemp("rich") / "group.h5", range(2), author="a")
    with h5py.File(path, "r+") as file:
        file["deck"] = np.arange(3)
        file.create_group("input").attrs["steps"] = 5
        iteration = file["data/1"]
        iteration.attrs.update(note="text", count=np.int32(3), limits=[0.5, 1.5])
        iteration.create_group("custom/empty")
        iteration.create_dataset("custom/kind", data=[0, 1], dtype=ENUM)
        iteration.create_group("meshes/B0").attrs.update(value=3.5, shape=np.uint64([8]))
    return path


def replace(file, path, **dataset):
    attrs = dict(file[path].attrs)
    del file[path]
    file.create_dataset(path, **dataset).attrs.update(attrs)


def link_to_source(file, source):
    del file["deck"]
    file["deck"] = h5py.ExternalLink(source, "deck")


RHO = "data/1/meshes/rho"
HDF5_EDITS = {
    "value": lambda f, _: f[RHO].write_direct(np.zeros(1), dest_sel=np.s_[7:]),
    "array removed": lambda f, _: f.pop(RHO),
    "array added": lambda f, _: f.update({"data/1/more": [1]}),
    "array type": lambda f, _: replace(f, RHO, data=f[RHO][...], dtype="f4"),
    "array shape": lambda f, _: replace(f, RHO, data=f[RHO][...].reshape(2, 4)),
    "enum names": lambda f, _: replace(f, "data/1/custom/kind", data=[0, 1], dtype="i4"),
    "constant": lambda f, _: f["data/1/meshes/B0"].attrs.modify("value", 3.0),
    "constant removed": lambda f, _: f.pop("data/1/meshes/B0"),
    "attribute": lambda f, _: f["data/1"].attrs.update(limits=[0.5, 2.5]),
    "attribute type": lambda f, _: f["data/1"].attrs.update(count=np.int64(3)),
    "attribute removed": lambda f, _: f["data/1"].attrs.pop("note"),
    "attribute added": lambda f, _: f[RHO].attrs.update(more=1),
    "root attribute": lambda f, _: f.attrs.update(author="b"),
    "root attribute removed": lambda f, _: f.attrs.pop("author"),
    "date": lambda f, _: f.attrs.update(date="2027-01-01 00:00:00 +0000"),
    "iterationFormat": lambda f, _: f.attrs.update(iterationFormat="m"),
    "iterationFormat removed": lambda f, _: f.attrs.pop("iterationFormat"),
    "snapshot added": lambda f, _: f["data"].attrs.update(snapshot=7),
    "empty group removed": lambda f, _: f.pop("data/1/custom/empty"),
    "empty group added": lambda f, _: f.create_group("data/1/nothing"),
    "iteration added": lambda f, _: f.create_group("data/2"),
    "outside array": lambda f, _: f.pop("deck"),
    "outside attribute": lambda f, _: f["input"].attrs.modify("steps", 6),
    "link to the source": link_to_source,
}


@pytest.mark.parametrize("edit", HDF5_EDITS)
def test_verify_notices_each_change_to_an_hdf5_copy(rich, tmp_path, edit):
    assert ops.convert(rich, tmp_path / "m_%T.h5").complete
    with h5py.File(tmp_path / "m_1.h5", "r+") as file:
        HDF5_EDITS[edit](file, str(rich))
    with pytest.raises(ops.VerificationError) as caught:
        compare(rich, tmp_path / "m_%T.h5")
    assert list(caught.value.report.different) == [1] and not caught.value.report.complete


def swap(old, new):
    def edit(member):
        files = [file for file in member.iterdir() if old in file.read_bytes()]
        assert files
        for file in files:
            file.write_bytes(file.read_bytes().replace(old, new))

    return edit


def add_step(member):
    io_ = adios2.Adios().declare_io("append")
    io_.set_engine(member.suffix[1:])
    with adios2.Stream(io_, str(member), "a") as stream:
        stream.write("/more", np.ones(2), [2], [0], [2])


BP_EDITS = {
    "value": swap(np.float64(1001).tobytes(), np.float64(1002).tobytes()),
    "array renamed": swap(b"/deck", b"/dock"),
    "constant": swap(np.float64(3.5).tobytes(), np.float64(3.0).tobytes()),
    "attribute": swap(np.float64(1.5).tobytes(), np.float64(2.5).tobytes()),
    "text": swap(b"text", b"test"),
    "attribute renamed": swap(b"/data/1/note", b"/data/1/nota"),
    "root attribute renamed": swap(b"/author", b"/writer"),
    "date": swap(b"2026-01-01", b"2027-01-01"),
    "outside attribute renamed": swap(b"/input/steps", b"/input/turns"),
    "step added": add_step,
    "data removed": lambda member: os.remove(member / "data.0"),
    "metadata removed": lambda member: os.remove(member / "md.0"),
    "index removed": lambda member: os.remove(member / "md.idx"),
    "file removed": shutil.rmtree,
}


@pytest.mark.parametrize("suffix", ["bp5", "bp4"])
@pytest.mark.parametrize("edit", BP_EDITS)
def test_verify_notices_each_change_to_a_bp_copy(rich, tmp_path, edit, suffix):
    assert ops.convert(rich, tmp_path / f"m_%T.{suffix}").complete
    BP_EDITS[edit](tmp_path / f"m_1.{suffix}")
    with pytest.raises(ops.VerificationError) as caught:
        compare(rich, tmp_path / f"m_%T.{suffix}")
    assert [*caught.value.report.different, *caught.value.report.missing] == [1]


def short_raw_file(file, folder):
    np.arange(100.0).tofile(folder / "raw.bin")
    file["data/0/meshes"].create_dataset(
        "ex", (200,), "f8", external=[(folder / "raw.bin", 0, 1600)]
    )


HDF5_ODDITIES = {
    "raw.bin, which is cut short": (short_raw_file, False),
    "/data/7 is an array": (lambda f, _: f.update({"data/7": np.arange(5.0)}), False),
    "T is a named datatype": (lambda f, _: f.update({"data/0/T": np.dtype("f8")}), False),
    "/U is a named datatype": (lambda f, _: f.update({"U": np.dtype("f8")}), False),
    "snapshot of /data": (lambda f, _: f["data"].attrs.create("snapshot", "note"), False),
    "attribute e as an enum": (lambda f, _: f["data/0"].attrs.create("e", 1, dtype=ENUM), True),
    "attribute r as an enum": (lambda f, _: f.attrs.create("r", 1, dtype=ENUM), True),
    "custom/empty is an empty group": (lambda f, _: f.create_group("data/0/custom/empty"), True),
    "/spare is an empty group": (lambda f, _: f.create_group("spare"), True),
    "same is a link": (lambda f, _: f.update({"data/0/same": h5py.SoftLink("meshes/rho")}), True),
}


@pytest.mark.parametrize("text", HDF5_ODDITIES)
def test_what_bp_cannot_hold_of_hdf5_is_named(tmp_path, text):
    edit, is_complete = HDF5_ODDITIES[text]
    with h5py.File(runs.write(tmp_path / "group.h5", [0]), "r+") as file:
        edit(file, tmp_path)
    for action in ops.convert, compare:
        report = action(tmp_path / "group.h5", tmp_path / "copy" / "m_%T.bp5")
        assert text in str(report) and report.complete == is_complete


def test_hdf5_keeps_empty_groups_and_an_attribute_called_snapshot(tmp_path):
    with h5py.File(runs.write(tmp_path / "group.h5", [0]), "r+") as file:
        file["data"].attrs["snapshot"] = "note"
        file.create_group("data/0/custom/empty")
    assert ops.convert(tmp_path / "group.h5", tmp_path / "m_%T.h5").complete
    with h5py.File(tmp_path / "m_0.h5") as copy:
        assert copy["data"].attrs["snapshot"] == b"note" and "data/0/custom/empty" in copy


def test_a_user_block_and_loose_json_entries_are_named(tmp_path):
    with h5py.File(tmp_path / "s.h5", "w", userblock_size=512) as file:
        file.attrs["openPMD"] = "1.1.0"
        file["data/0/meshes/rho"] = np.ones(2)
    assert "user block" in said(ops.convert(tmp_path / "s.h5", tmp_path / "a_%T.h5"), "dropped")
    path = runs.write(tmp_path / "group.json", [0])
    document = json.loads(path.read_text())
    document["data"]["0"]["note"] = [1, 2]
    path.write_text(json.dumps(document))
    assert "note is neither" in said(ops.convert(path, tmp_path / "b_%T.h5"), "dropped")


@pytest.mark.parametrize("name", ["group.bp5", "variable.bp5"])
def test_an_empty_species_in_bp_is_kept_or_named(tmp_path, name):
    def fill(w):
        w.whole("particles/e/position/x", np.ones(2))
        w.node("particles/nobody")

    layouts.write(tmp_path / name, fill, encoding=name.partition(".")[0], indices=(0,))
    report = ops.convert(tmp_path / name, tmp_path / "m_%T.h5")
    with h5py.File(tmp_path / "m_0.h5") as copy:
        assert ("data/0/particles/nobody" in copy) != ("particles/nobody" in str(report))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("group.bp5", b"/data/3/meshes/rho\0", b"/dbta/3/meshes/rho\0"),
        ("group.bp5", b"/data/3/meshes/rho\0", b"/data/3/meshes/rhn\0"),
        ("group.bp5", b"/data/3/meshes/rho\0", b"/data/3/meshds/rho\0"),
        ("group.bp5", b"/data/3/meshes/rho\0", b"/data/7/meshes/rho\0"),
        ("variable.bp5", b"/data/meshes/rho\0", b"/dbta/meshes/rho\0"),
        ("variable.bp5", b"/data/meshes/rho\0", b"/data/meshes/rhn\0"),
    ],
)
def test_a_record_whose_array_has_a_damaged_name_is_not_complete(tmp_path, name, old, new):
    source = runs.write(tmp_path / name, range(4))
    formats = source / "mmd.0"
    formats.write_bytes(formats.read_bytes().replace(old, new))
    for action in ops.convert, compare:
        assert not action(source, tmp_path / "m_%T.h5").complete


def test_a_name_that_is_damaged_in_a_later_step_only_is_not_complete(tmp_path):
    metadata = runs.write(tmp_path / "variable.bp4", range(3)) / "md.0"
    before, _, after = metadata.read_bytes().rpartition(b"/data/meshes/rhoK")
    assert before
    metadata.write_bytes(before + b"/dbta/meshes/rhoK" + after)
    report = ops.convert(tmp_path / "variable.bp4", tmp_path / "m_%T.h5")
    assert not report.complete and "meshes/rho is declared" in said(report, "dropped")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["group.bp5", "variable.bp5", "group.bp4"])
@pytest.mark.parametrize("attribute", ["result", "author"])
def test_late_root_attributes_reach_every_file(tmp_path, name, attribute):
    source, dest = runs.write(tmp_path / name, range(3), author="a"), tmp_path / "m_%T.h5"
    ops.convert(source, dest)
    runs.write(source, [3], append=True, **{"author": "a", attribute: "late"})
    with pytest.raises(ops.VerificationError, match=attribute):
        ops.verify(source, dest)
    report = ops.convert(source, dest, resume=True)
    assert report.complete and report.rewritten == [0, 1, 2]
    assert ("/author changed" in said(report, "changed")) == (attribute == "author")
    for number in range(4):
        assert ops.open(tmp_path / f"m_{number}.h5").attrs[attribute] == "late"


def test_the_date_of_an_append_rewrites_nothing(tmp_path):
    source, dest = runs.write(tmp_path / "group.bp5", range(3)), tmp_path / "m_%T.h5"
    ops.convert(source, dest)
    runs.write(source, [3], append=True, date="2026-01-02 00:00:00 +0000")
    report = ops.convert(source, dest, resume=True)
    assert report.complete and report.converted == [3] and "/date" in said(report, "changed")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["group.bp5", "variable.bp5", "group.bp4", "variable.bp4"])
def test_superseded_outputs_are_the_only_gap(tmp_path, name):
    source, dest = runs.write(tmp_path / name, range(3)), tmp_path / "m_%T.h5"
    runs.write(source, [1, 2], run=2, append=True)
    done = call("convert", source, dest)
    assert done.returncode == 0 and "only gap" in done.stdout and "fully" not in done.stdout
    assert not ops.verify(source, dest, allow_partial=True).complete
    assert "only gap" not in str(ops.convert(source, dest, every=2, overwrite=True))


def test_a_constant_that_only_a_superseded_output_has_is_named(tmp_path):
    source = tmp_path / "s.bp5"
    layouts.write(source, lambda w: (layouts.plain(w), w.constant("meshes/B0", 3.5, 8)))
    layouts.write(source, layouts.plain, append=1)
    assert "meshes/B0 is only in" in said(ops.convert(source, tmp_path / "m_%T.h5"), "dropped")


def test_a_file_based_source_has_no_end_mark(tmp_path):
    report = ops.convert(runs.write(tmp_path / "file_%T.bp5", range(2)), tmp_path / "a/m_%T.h5")
    assert report.complete and "no end mark" in str(report) and not report.has_end_mark
    report = ops.convert(runs.write(tmp_path / "group.bp5", range(2)), tmp_path / "b/m_%T.h5")
    assert "end mark" not in str(report)


def test_the_only_file_of_a_series_has_no_sibling(tmp_path):
    runs.write(tmp_path / "run" / "file_%05T.h5", [0])
    only = tmp_path / "run" / "file_00000.h5"
    assert ops.convert(only, tmp_path / "a_%T.h5").other_series == []
    runs.write(tmp_path / "run" / "file_%05T.h5", [1])
    assert ops.convert(only, tmp_path / "b_%T.h5").other_series != []


def edit_in_place(folder):
    """One value changes, and sizes and modification times stay."""
    times = runs.times_of(folder)
    old, new = (np.float64(value).tobytes() for value in (1001, 1002))
    for file in filter(os.path.isfile, times):
        if old in file.read_bytes():
            file.write_bytes(file.read_bytes().replace(old, new))
    runs.restore_times(times)


@pytest.mark.slow
@pytest.mark.parametrize("action", [ops.convert, compare])
@pytest.mark.parametrize(
    "name", ["group.bp5", "group.bp4", "group.h5", "file_%T.bp5", "file_%T.h5"]
)
@pytest.mark.parametrize("change", ["edit", "append", "rerun"])
def test_a_source_that_changes_at_the_last_moment_is_not_complete(tmp_path, name, change, action):
    source, dest = runs.write(tmp_path / "run" / name, range(5)), tmp_path / "m_%T.h5"
    if action is compare:
        ops.convert(source, dest)
    changes = {
        "edit": lambda: edit_in_place(source.parent),
        "append": lambda: runs.write(source, [5], append=True),
        "rerun": lambda: runs.write(source, range(5), run=2),
    }

    def at_the_end(done, total):
        if done == total == 5:
            changes[change]()

    try:
        report = action(source, dest, progress=at_the_end)
    except ops.ReplacedError:
        assert change != "append"
    else:
        assert not report.complete and "changed meanwhile" in str(report)


@pytest.mark.parametrize("name", ["group.bp5", "group.h5"])
def test_a_source_that_grew_since_it_was_opened_is_not_complete(tmp_path, name):
    series = ops.open(runs.write(tmp_path / name, range(2)))
    runs.write(tmp_path / name, [2], append=True, result=1.0)
    assert not ops.convert(series, tmp_path / "m_%T.h5").complete
