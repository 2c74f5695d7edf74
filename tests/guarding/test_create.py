"""`create` and `guard` remove and overwrite only what they were asked to."""

import gc
import json
import os

import numpy as np
import openpmd_api as io
import pytest
from support import fingerprint, run_python
from support.plain_series import SUFFIXES, fill, write_series

import openpmd_stream as ops
from openpmd_stream.errors import ArgumentError, DestinationError

REQUESTS = {
    "write_iterations": lambda series: series.write_iterations(),
    "iterations": lambda series: series.iterations,
    "snapshots": lambda series: series.snapshots(),
}
# Those in which openpmd-api would write over an iteration that is appended again.
AT_RISK = [f"m_%T.{suffix}" for suffix in SUFFIXES] + ["m.h5", "m.json", "m.toml"]


def values(path):
    with ops.open(path) as series:
        return [iteration["meshes/rho"][0] for iteration in series]


def engine(**settings):
    return {"adios2": {"engine": settings}}


def append_to(path, how, max_steps=100):
    if how == "create":
        return ops.create(path, append=True, max_steps=max_steps)
    options = "{}" if "%T" in path.name else '{"iteration_encoding": "group_based"}'
    return ops.guard(io.Series(str(path), io.Access.append, options), max_steps)


ADIOS = {"backend": "adios2"}
NAMINGS = [
    ("m", {"backend": "hdf5"}, None, "m.h5"),
    ("m", {"backend": "json"}, None, "m"),
    ("m", ADIOS, None, "m"),
    ("m.bp", {"backend": "hdf5"}, None, "m.h5"),
    ("m.bp", {"backend": "toml"}, None, "m.bp"),
    ("m.json", {"BACKEND": "HDF5"}, None, "m.h5"),
    ("m.dat", {"backend": "hdf5"}, None, "m.dat.h5"),
    ("m.h5.h5", {}, None, "m.h5"),
    ("m.%E", {"backend": "toml"}, None, "m.toml"),
    ("m.%E", ADIOS, None, "m.bp5"),
    ("m.%E", ADIOS, "bp4", "m.bp4"),
    ("m.%E", ADIOS | {"ADIOS2": {"Engine": {"Type": "BP5"}}}, "bp4", "m.bp5"),
    ("m.bp5", {}, "bp4", "m.bp5"),
    ("m_%T", {"backend": "hdf5"}, None, "m_7.h5"),
    ("m_%T", ADIOS, None, "m_7"),
    ("m_%03T.bp", {"backend": "hdf5"}, None, "m_007.h5"),
    ("m_%T.%E", ADIOS | engine(type="bp4"), None, "m_7.bp4"),
    ("m_%00T.h5", {}, None, "m_7.h5"),
    ("m_%T_%T.h5", {}, None, "m_%T_7.h5"),
    ("m_%T_%3T.h5", {}, None, "m_7_%3T.h5"),
    ("a\\..\\m.h5", {}, None, "m.h5"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options", "environment", "written"), NAMINGS)
def test_the_file_that_is_really_written_counts(
    tmp_path, monkeypatch, name, options, environment, written
):
    if environment:
        monkeypatch.setenv("OPENPMD_ADIOS2_ENGINE", environment)
    path = tmp_path / name
    with ops.create(path, options=options) as out:
        fill(out.write_iterations()[7], 1)
    assert os.listdir(tmp_path) == [written]
    with ops.create(path, options=options, append=True) as out:
        fill(out.write_iterations()[8], 2)
    assert values(tmp_path / written) == ([1] if "%" in name.removesuffix("%E") else [1, 2])

    stems = ("m", "m_7", "m_007", "m.dat")
    ends = ("", ".bp", ".%E", ".dat", *(f".{suffix}" for suffix in SUFFIXES))
    bystanders = [tmp_path / (stem + end) for stem in stems for end in ends]
    real_suffix = os.path.splitext(written)[1]
    bystanders = [other for other in bystanders if other.suffix != real_suffix]
    for other in bystanders:
        other.write_text("mine")
    before = fingerprint(tmp_path)
    with pytest.raises(DestinationError, match="overwrite=True"):
        ops.create(path, options=options)
    assert fingerprint(tmp_path) == before
    with ops.create(path, options=options, overwrite=True) as out:
        fill(out.write_iterations()[7], 3)
    assert values(tmp_path / written) == [3]
    assert all(other.read_text() == "mine" for other in bystanders)


def test_engines_that_write_elsewhere_or_nothing_remove_nothing(tmp_path):
    write_series(tmp_path / "m.bp5", range(2))
    for kind in "nullcore", "bp3":
        with ops.create(tmp_path / "m.bp5", "group", overwrite=True, options=engine(type=kind)):
            pass
    assert values(tmp_path / "m.bp5") == [0, 1]
    with pytest.raises(DestinationError, match=r"m\.bp5\.bp exists"):
        ops.create(tmp_path / "m.bp5", options=engine(type="bp3"))


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_series_that_only_matches_the_pattern_stays(tmp_path, suffix, overwrite):
    write_series(tmp_path / f"m_%06T.{suffix}", [0, 1])
    write_series(tmp_path / f"m_2.{suffix}", range(5), "group")
    before = fingerprint(tmp_path)
    with pytest.raises(DestinationError, match="group-based") as caught:
        ops.create(tmp_path / f"m_%06T.{suffix}", overwrite=overwrite)
    assert "overwrite=True" not in str(caught.value)
    assert fingerprint(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["overwrite", "append"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("m.bp5", {"max_steps": -1}),
        ("m.bp5", {"max_steps": 0, "encoding": "group"}),
        ("m.bp5", {"encoding": "file"}),
        ("m.bp5", {"options": "{"}),
        ("m.bp5", {"options": {"backend": "netcdf"}}),
        ("m.bp5", {"options": {"unwritable": object()}}),
        ("m.bp5", {"options": {"adios2": {"use_group_table": "perhaps"}}}),
        ("m.bp5", {"options": engine(type="bp6")}),
        ("m.bp5", {"options": engine(type="hdf5")}),
        ("m.h5", {"options": ADIOS}),
        ("m_%6T.h5", {}),
        ("m_%0T.h5", {}),
        ("m_%T.h5", {"encoding": "group"}),
    ],
)
def test_wrong_arguments_change_nothing(tmp_path, name, arguments, mode):
    for existing in "m.bp5", "m.h5":
        write_series(tmp_path / existing, range(2), "group")
    write_series(tmp_path / "m_%T.h5", range(2))
    before = fingerprint(tmp_path)
    with pytest.raises((ArgumentError, ops.EncodingGuardError)):
        ops.create(tmp_path / name, **{mode: True}, **arguments)
    gc.collect()
    assert fingerprint(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("m.bp5", {"encoding": "variable"}),
        ("m.bp5", {"options": engine(type="bp4")}),
        ("m.bp5", {"options": engine(access_mode="Write")}),
        ("m.bp5", {"options": engine(parameters={"AppendAfterSteps": 1})}),
        ("m.bp5", {"options": engine(parameters={"AppendAfterSteps": "-2"})}),
        ("m.bp5", {"options": {"backend": "json"}}),
        ("m.json", {"options": {"backend": "toml"}}),
        ("m.%E", {}),
        ("m_1.h5", {}),
    ],
)
def test_an_append_that_does_not_fit_changes_nothing(tmp_path, name, arguments):
    for existing in "m.bp5", "m.json":
        write_series(tmp_path / existing, range(2), "group")
    write_series(tmp_path / "m_%T.h5", range(2))
    before = fingerprint(tmp_path)
    with pytest.raises(ArgumentError):
        ops.create(tmp_path / name, append=True, **arguments)
    gc.collect()
    assert fingerprint(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize("way", REQUESTS)
@pytest.mark.parametrize("how", ["create", "guard"])
@pytest.mark.parametrize("name", AT_RISK)
def test_an_append_never_overwrites_an_iteration(tmp_path, name, how, way):
    path, request = tmp_path / name, REQUESTS[way]
    write_series(path, range(3))
    before = fingerprint(tmp_path)
    with pytest.raises(DestinationError, match="iteration 1"), append_to(path, how) as out:
        out.author = "someone else"
        out.flush()
        request(out)[np.int64(1)]
    assert not out
    with pytest.raises(ArgumentError, match="closed"):
        request(out)[3]
    del out
    gc.collect()
    assert fingerprint(tmp_path) == before

    with append_to(path, how) as out:
        for number in 2, 3, 1, 4:
            if number < 3:
                with pytest.raises(DestinationError):
                    request(out)[number]
            else:
                request(out)[number].time = 1.0
                fill(request(out)[number], number)
    assert values(path) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("name", ["m_%T.h5", "m_%02T.h5", "m_%T.%E"])
def test_an_append_sees_other_paddings_and_later_changes(tmp_path, name):
    write_series(tmp_path / "m_%04T.h5", [1, 2])
    with ops.create(tmp_path / name, append=True) as out:
        write_series(tmp_path / "m_%04T.h5", [3])
        for number in 1, 3:
            with pytest.raises(DestinationError, match=f"m_000{number}.h5"):
                out.iterations[number]
        (tmp_path / "m_0001.h5").rename(tmp_path / "kept.h5")
        fill(out.iterations[1], 1)


@pytest.mark.parametrize("how", ["create", "guard"])
@pytest.mark.parametrize("suffix", ["h5", "json", "toml"])
def test_a_variable_based_file_without_steps_takes_no_more(tmp_path, suffix, how):
    write_series(tmp_path / f"m.{suffix}", [0], "variable")
    before = fingerprint(tmp_path)
    with append_to(tmp_path / f"m.{suffix}", how) as out, pytest.raises(DestinationError):
        out.write_iterations()[1]
    assert fingerprint(tmp_path) == before


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("encoding", ["group", "variable"])
@pytest.mark.parametrize("name", ["m.bp5", "m.bp4"])
def test_a_restart_in_bp_is_allowed(tmp_path, name, encoding):
    write_series(tmp_path / name, range(3), encoding)
    earlier = (tmp_path / name / "data.0").read_bytes()
    with ops.create(tmp_path / "m.%E", append=True) as out:
        fill(out.write_iterations()[2], 9)
    assert values(tmp_path / name) == [0, 1, 9]
    assert (tmp_path / name / "data.0").read_bytes().startswith(earlier)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_append_keeps_the_meshes_where_they_are(tmp_path, suffix):
    with ops.create(tmp_path / f"m.{suffix}") as out:
        out.meshes_path = "fields/"
        fill(out.write_iterations()[0], 0)
    with ops.create(tmp_path / f"m.{suffix}", append=True) as out:
        fill(out.write_iterations()[1], 1)
    assert values(tmp_path / f"m.{suffix}") == [0, 1]


@pytest.mark.parametrize("way", REQUESTS)
@pytest.mark.parametrize("how", ["create", "guard"])
def test_an_append_past_the_limit_changes_nothing(tmp_path, how, way):
    write_series(tmp_path / "a.b.bp5", range(3), "group")
    before = fingerprint(tmp_path)
    with append_to(tmp_path / "a.b.bp5", how, max_steps=3) as out:
        out.flush()
        with pytest.raises(ops.EncodingGuardError, match="step 4"):
            REQUESTS[way](out)[3]
        out.flush()
    del out
    gc.collect()
    assert fingerprint(tmp_path) == before

    with append_to(tmp_path / "a.b.bp5", how, max_steps=3) as out:
        with pytest.raises(ops.EncodingGuardError):
            REQUESTS[way](out)[3]
        fill(REQUESTS[way](ops.guard(out, 4))[3], 3)
    assert values(tmp_path / "a.b.bp5") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "access", "options"),
    [
        ("m_%T.h5", "create", {}),
        ("m_%T.h5", "append", {}),
        ("m_%04T.bp5", "create", {}),
        ("m_%T.%E", "create", ADIOS),
        ("m_%T.bp", "create", {"backend": "hdf5"}),
        ("m_%T", "append", ADIOS),
        ("m_%T.dat", "create", {"backend": "json"}),
    ],
)
def test_a_guard_overwrites_a_file_only_if_told_to(tmp_path, name, access, options):
    def opened(**told):
        raw = io.Series(str(tmp_path / name), getattr(io.Access, access), json.dumps(options))
        return ops.guard(raw, **told)

    with opened() as out:
        for number in 0, 1:
            fill(out.write_iterations()[number], number)
    before = fingerprint(tmp_path)
    for way in REQUESTS.values():
        with opened() as out, pytest.raises(DestinationError, match="iteration 1"):
            way(out)[1]
    gc.collect()
    assert fingerprint(tmp_path) == before
    with opened(overwrite=True) as out:
        fill(out.write_iterations()[1], 9)
    assert [values(path) for path in sorted(tmp_path.iterdir())] == [[0], [9]]


def test_a_second_guard_decides_anew_about_overwriting(tmp_path):
    path = tmp_path / "m_%T.h5"
    write_series(path, range(3))
    with ops.guard(ops.create(path, append=True), overwrite=True) as out:
        out.iterations[1].time = 1.0
        fill(ops.guard(out).iterations[1], 9)
        with pytest.raises(DestinationError):
            out.iterations[2]
    assert values(path) == [0, 9, 2]


def test_a_guard_follows_a_new_name_and_lets_read_write_change_an_iteration(tmp_path):
    write_series(tmp_path / "m_%T.h5", range(2))
    with ops.guard(io.Series(str(tmp_path / "n_%T.h5"), io.Access.create)) as out:
        out.name = "m_%T"
        with pytest.raises(DestinationError):
            out.iterations[1]
    with ops.guard(io.Series(str(tmp_path / "m_%T.h5"), io.Access.read_write)) as out:
        out.iterations[1].time = 4.0
    assert ops.open(tmp_path / "m_%T.h5")[1].attrs["time"] == 4
    assert values(tmp_path / "m_%T.h5") == [0, 1]


def test_create_refuses_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_series(tmp_path / "m.h5", [0])
    before = fingerprint(tmp_path)
    with pytest.raises(ArgumentError, match="local path"):
        ops.create(f"local://{tmp_path}/m.h5", overwrite=True)
    assert fingerprint(tmp_path) == before


def test_the_limit_counts_the_steps_of_the_real_file(tmp_path):
    write_series(tmp_path / "m", range(3), "group", ADIOS)
    out = ops.create(tmp_path / "m", max_steps=3, append=True, options=ADIOS)
    with out, pytest.raises(ops.EncodingGuardError, match="step 4"):
        out.write_iterations()[3]


NEVER_CLOSES = """
import contextlib, os, sys, openpmd_api as io, openpmd_stream as ops
os.chdir(sys.argv[1])
def raw(name, access=io.Access.append):
    return io.Series(name, access, '{"iteration_encoding": "group_based"}')
kept = []
def keep(series):
    kept.append(series)
    series.author = "someone else"
    return series
for attempt in [
    lambda: ops.create("m.bp5", append=True, max_steps=3).write_iterations()[3],
    lambda: keep(ops.create("m.bp5", append=True, max_steps=3)).iterations[3],
    lambda: keep(ops.create("m.bp5", append=True)).flush("{"),
    lambda: keep(ops.create("m.h5", append=True)).iterations[1],
    lambda: keep(ops.create("m_%T.bp4", append=True)).iterations[1],
    lambda: ops.guard(keep(raw("m.bp5")), 3).write_iterations()[3],
    lambda: ops.guard(raw("m.bp5", io.Access.append_linear), 3).snapshots()[3],
    lambda: ops.guard(raw("m.bp5"), -1),
    lambda: ops.guard(ops.create("m.bp5", append=True), -1),
]:
    with contextlib.suppress(ops.Error):
        attempt()
        sys.exit("not refused")

# These two go on after the refusal, and rely on the destructor.
goes_on = ops.create("../on.json", append=True)
unguarded = raw("../past.json")
for series in goes_on, ops.guard(unguarded):
    with contextlib.suppress(ops.Error):
        series.iterations[0]
for series in goes_on, unguarded:
    series.iterations[1].time = 1.0
"""


def test_a_refused_append_changes_nothing_when_the_process_exits(tmp_path):
    folder = tmp_path / "refused"
    for name, encoding in ("m.bp5", "group"), ("m.h5", "group"), ("m_%T.bp4", "file"):
        write_series(folder / name, range(3), encoding)
    for name in "on.json", "past.json":
        write_series(tmp_path / name, [0])
    before = fingerprint(folder)
    run_python(NEVER_CLOSES, folder)
    assert fingerprint(folder) == before
    for name in "on.json", "past.json":
        assert len(ops.open(tmp_path / name)) == 2


def test_a_writer_that_had_opened_its_files_is_closed_after_a_refusal(tmp_path):
    write_series(tmp_path / "m.bp5", range(3), "group")
    raw = io.Series(str(tmp_path / "m.bp5"), io.Access.append, 'iteration_encoding = "group_based"')
    raw.flush()
    with ops.guard(raw, 3) as out, pytest.raises(ops.EncodingGuardError):
        out.write_iterations()[3]
    assert not raw
    assert len(ops.open(tmp_path / "m.bp5", strict=True)) == 3


@pytest.mark.parametrize("suffix", ["h5", "json"])
def test_an_append_may_set_only_root_attributes(tmp_path, suffix):
    write_series(tmp_path / f"m.{suffix}", [0])
    with ops.create(tmp_path / f"m.{suffix}", append=True) as out:
        out.author = "someone else"
        out.flush()
    assert ops.open(tmp_path / f"m.{suffix}").attrs["author"] == "someone else"
