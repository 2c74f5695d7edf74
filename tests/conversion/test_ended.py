"""`verify` succeeds only for a complete copy, and `ended` excuses only what the run abandoned."""

import os
import time

import h5py
import numpy as np
import pytest
from support import DATA, call, run_python, runs

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
ODD = DATA / "odd"


def refusal(source, copy, **options):
    with pytest.raises(ops.VerificationError) as caught:
        ops.verify(source, copy, **options)
    assert not caught.value.report.complete
    return str(caught.value)


@pytest.mark.parametrize("options", [{"every": 2}, {"stop": 900}, {"fraction": 0.5}], ids=str)
def test_a_thinned_copy_passes_only_if_that_is_allowed(source, dest, options):
    ops.convert(source, dest, **options)
    assert "--allow-partial" in refusal(source, dest) and refusal(source, dest, ended=True)
    assert not ops.verify(source, dest, allow_partial=True).complete


@pytest.mark.parametrize(
    ("source", "given_up"),
    [
        (ODD / "killed_bp5_files" / "s_%T.bp5", "1 output that the writer did not finish"),
        (ODD / "killed_bp5_groups" / "s.bp5", "any output that the writer began"),
        (ODD / "restart_repeats_variables" / "s.bp5", "2 outputs that a restart wrote again"),
    ],
)
def test_a_killed_or_restarted_run_is_complete_once_it_has_ended(dest, source, given_up):
    ops.convert(source, dest)
    said = refusal(source, dest)
    assert "--ended" in said and "--allow-partial" not in said
    done = call("verify", source, dest, "--ended")
    assert done.returncode == 0 and given_up in done.stdout


@pytest.mark.parametrize(
    ("source", "file", "kept"),
    [
        (ODD / "last_file_cut_short" / "out_%T.h5", "out_30.h5", 1),
        (ODD / "killed_bp5_files" / "s_%T.bp5", "s_1.bp5/md.idx", 0),
        (ODD / "killed_bp5_groups" / "s.bp5", "s.bp5/data.0", 0.1),
        (ODD / "restart_repeats_variables" / "s.bp5", "s.bp5/data.0", 0.99),
    ],
)
def test_ended_excuses_no_damage(copy_of, dest, source, file, kept):
    source = copy_of(source)
    damaged = source.parent / file
    os.truncate(damaged, int(kept * damaged.stat().st_size))
    ops.convert(source, dest)
    assert "--ended" not in refusal(source, dest)
    assert "nreadable" in refusal(source, dest, ended=True)


@pytest.mark.parametrize("number", [1, 2])
def test_only_the_last_hdf5_file_may_be_left_open(tmp_path, dest, number):
    source = runs.write(tmp_path / "file_%T.h5", range(3))
    reopen = "import h5py, os, sys; f = h5py.File(sys.argv[1], 'a'); f.flush(); os._exit(0)"
    run_python(reopen, tmp_path / f"file_{number}.h5")
    assert call("convert", source, dest).returncode == call("verify", source, dest).returncode == 3
    assert call("verify", source, dest, "--ended").returncode == (0 if number == 2 else 3)


@pytest.mark.parametrize(
    ("ages", "may_go_on"),
    [
        ([1500, 900, 300], True),
        ([7200, 3600, 3590, 3580], True),
        ([90000, 89400, 88800], False),
        ([80, 70, 60], False),
        ([3600], True),
        ([-600, -700], True),
    ],
    ids=str,
)
def test_a_file_based_run_is_judged_by_its_own_intervals(tmp_path, dest, ages, may_go_on):
    source = runs.write(tmp_path / "file_%T.h5", range(len(ages)))
    for number, age in enumerate(ages):
        os.utime(tmp_path / f"file_{number}.h5", (time.time() - age,) * 2)
    assert ops.convert(source, dest).complete
    if may_go_on:
        assert "--ended" in refusal(source, dest)
    assert ops.verify(source, dest, ended=may_go_on).complete


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (np.array([1, 1.875e-7]), np.array([1, np.nextafter(1.875e-7, 1)])),
        (np.arange(3000.0), np.where(np.arange(3000) == 1500, 0.0, np.arange(3000.0))),
        (np.float32(0.5), np.float64(0.5)),
        (np.float64("nan"), -np.float64("nan")),
        (np.bytes_("a" * 300 + "b"), np.bytes_("a" * 300 + "c")),
        (np.array([b"x", b"y"]), np.array([b"x", b"z"])),
    ],
    ids=["digits", "long list", "type", "nan", "long text", "texts"],
)
def test_values_that_differ_look_different(tmp_path, one, other):
    source, copy = runs.write(tmp_path / "group.h5", [0]), tmp_path / "c" / "m_%T.h5"
    for value in one, other:
        with h5py.File(source, "r+") as file:
            file["data/0"].attrs["k"] = value
        if value is one:
            ops.convert(source, copy)
    said = refusal(source, copy).partition("attribute k of the iteration is ")[2]
    in_copy, _, rest = said.partition(" in the copy and ")
    in_source = rest.partition(" in the source")[0]
    assert in_source and in_copy.partition(" at ")[0].partition(" from ")[0] != in_source
