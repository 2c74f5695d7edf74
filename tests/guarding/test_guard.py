"""The guard, on the real openpmd-api. This file also passes on 0.15 and 0.16."""

import json
import os

import numpy as np
import openpmd_api as io
import pytest
from support import call, monitor
from support.runs import API_VERSION

import openpmd_stream as ops

GROUP = '{"iteration_encoding": "group_based"}'
NEW_STEP = '{"adios2": {"engine": {"preferred_flush_target": "new_step"}}}'


def since(*version):
    return pytest.mark.skipif(version > API_VERSION, reason=f"new in openpmd-api {version}")


def fill(iteration, step):
    mesh = iteration.meshes["rho"][io.Mesh_Record_Component.SCALAR]
    mesh.reset_dataset(io.Dataset(np.dtype("f8"), [3]))
    mesh.store_chunk(np.full(3, float(step)))


def write(
    series, steps, request=lambda series: series.write_iterations(), end=lambda it: it.close()
):
    """Returns the refusal, if there was one."""
    with series:
        try:
            for step in steps:
                iteration = request(series)[step]
                fill(iteration, step)
                end(iteration)
        except ops.EncodingGuardError as error:
            return str(error)
    return None


def assert_holds(path, count):
    stored = [iteration["meshes/rho"][0] for iteration in ops.open(path, strict=True)]
    assert stored == list(range(count))


@pytest.mark.parametrize(
    ("options", "kept"),
    [({}, 100), ({"max_steps": 5}, 5), ({"max_steps": 120}, 120), ({"max_steps": None}, 130)],
)
@pytest.mark.parametrize("how", ["create", "guard"])
def test_bp5_group_based_stops_at_the_limit(tmp_path, how, options, kept):
    path = tmp_path / ("m.bp" if API_VERSION >= (0, 16) else "m.bp5")
    if how == "create":
        series = ops.create(path, "group", **options)
    else:
        series = ops.guard(io.Series(str(path), io.Access.create, GROUP), **options)
    said = write(series, range(130))
    assert_holds(path, kept)
    assert len(io.Series(str(path), io.Access.read_only).iterations) == kept
    assert "OPENPMD_BP5_GROUPENCODING_MAX_STEPS" not in os.environ
    if kept < 130:
        for word in f"step {kept + 1}", "iB so far", "10000 steps", "%T", "variable", "BP4":
            assert word in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("m_%T.bp5", "file"), ("m.bp4", "group"), ("m_%T.bp4", "file"), ("m.h5", "group"),
        ("m_%T.h5", None), ("m.json", None), ("m_%T.json", "file"),
        pytest.param("m.bp5", "variable", marks=since(0, 16)),
        pytest.param("m.bp5", None, marks=since(0, 16)),
        pytest.param("m.bp4", "variable", marks=since(0, 16)),
        pytest.param("m.toml", None, marks=since(0, 16)),
    ],
)  # fmt: skip
def test_nothing_else_is_refused(tmp_path, name, encoding):
    assert write(ops.create(tmp_path / name, encoding, max_steps=0), range(130)) is None
    assert_holds(tmp_path / name, 130)


@pytest.mark.skipif(API_VERSION >= (0, 16), reason="later versions always write steps")
def test_a_writer_that_makes_no_steps_is_not_refused(tmp_path):
    assert write(ops.create(tmp_path / "m.bp", "group", max_steps=5), range(8)) is None
    assert len(ops.open(tmp_path / "m.bp")._view.index.store) == 1


def test_zero_refuses_at_once(tmp_path):
    with pytest.raises(ops.EncodingGuardError):
        ops.create(tmp_path / "m.bp5", "group", max_steps=0)
    assert not list(tmp_path.iterdir())
    assert "step 1" in write(
        ops.guard(io.Series(str(tmp_path / "m.bp5"), io.Access.create, GROUP), 0), [0]
    )


@pytest.mark.parametrize("max_steps", [1, 3])
@pytest.mark.parametrize("by", ["options", "environment"])
@pytest.mark.parametrize(("name", "engine"), [("m.bp4", "bp5"), ("m.bp5", "bp4")])
def test_the_real_engine_counts(tmp_path, monkeypatch, name, engine, by, max_steps):
    monitor.write(
        tmp_path / name, 2, options={"adios2": {"engine": {"type": "bp5"}}}
    )  # an older run
    options = json.loads(GROUP)
    if by == "options":
        options["adios2"] = {"engine": {"type": engine}}
    else:
        monkeypatch.setenv("OPENPMD_ADIOS2_ENGINE", engine)
    series = ops.guard(
        io.Series(str(tmp_path / name), io.Access.create, json.dumps(options)), max_steps
    )
    write(series, range(5), end=lambda iteration: None)
    assert_holds(tmp_path / name, max_steps if engine == "bp5" else 5)


@since(0, 16)
@pytest.mark.parametrize(
    ("first", "later", "kept"), [("variable", "group", 2), ("group", "variable", 5)]
)
def test_a_later_change_of_encoding_counts(tmp_path, first, later, kept):
    series = ops.create(tmp_path / "m.bp5", first, max_steps=2)
    series.iteration_encoding = getattr(io.Iteration_Encoding, f"{later}_based")
    write(series, range(5))
    assert_holds(tmp_path / "m.bp5", kept)


@pytest.mark.parametrize("how", ["create", "guard"])
def test_appending_counts_earlier_steps(tmp_path, how):
    path = tmp_path / "m.bp5"
    write(ops.create(path, "group"), range(4))
    if how == "create":
        series = ops.create(path, max_steps=6, append=True)
    else:
        series = ops.guard(io.Series(str(path), io.Access.append, GROUP), 6)
    assert "step 7" in write(series, range(4, 10))
    assert_holds(path, 6)


@since(0, 17)
@pytest.mark.parametrize("max_steps", [120, None])
def test_appending_cannot_pass_the_limit_of_openpmd_api(tmp_path, max_steps):
    write(ops.create(tmp_path / "m.bp5", "group"), range(98))
    said = write(ops.create(tmp_path / "m.bp5", max_steps=max_steps, append=True), range(98, 130))
    assert "when it appends" in said
    assert_holds(tmp_path / "m.bp5", 100)


@since(0, 17)
def test_snapshots(tmp_path):
    for access, kept in (io.Access.create_linear, 3), (io.Access.create, 6):
        path = tmp_path / f"{kept}.bp5"
        write(ops.guard(io.Series(str(path), access, GROUP), 3), range(6), lambda s: s.snapshots())
        assert_holds(path, kept)


def test_iterations_that_share_a_step_and_repeated_requests_are_free(tmp_path):
    assert (
        write(ops.create(tmp_path / "a.bp5", "group", 1), range(6), lambda s: s.iterations) is None
    )
    with ops.create(tmp_path / "b.bp5", "group", 1) as series:
        assert isinstance(series, io.Series) and isinstance(
            series.write_iterations()[0], io.Iteration
        )
        fill(series.write_iterations()[0], 0)
    assert_holds(tmp_path / "b.bp5", 1)


@since(0, 16)
@pytest.mark.parametrize("how", ["series", "iteration", "default"])
def test_flushes_that_start_steps(tmp_path, how):
    series = ops.create(
        tmp_path / "m.bp5", "group", 4, options=NEW_STEP if how == "default" else None
    )
    flush = {
        "series": lambda _: series.flush(NEW_STEP),
        "iteration": lambda iteration: iteration.series_flush(NEW_STEP),
        "default": lambda iteration: iteration.close(),
    }[how]
    assert write(series, range(20), lambda s: s.iterations, flush)
    # With that default, openpmd-api's own closing ends two more steps, which have no new names.
    assert len(ops.open(tmp_path / "m.bp5")._view.index.store) <= 4 + 2 * (how == "default")


@pytest.mark.parametrize("name", ["m.bp5", "m.h5", "m_%T.bp4"])
def test_an_existing_series_is_kept_unless_overwritten(tmp_path, name):
    write(ops.create(tmp_path / name), range(5))
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ops.create(tmp_path / name)
    with pytest.raises(ValueError, match="encoding"):
        ops.create(tmp_path / name, "grouped", overwrite=True)
    assert_holds(tmp_path / name, 5)
    write(ops.create(tmp_path / name, overwrite=True), range(2))
    assert_holds(tmp_path / name, 2)


@pytest.mark.slow
def test_check_forecasts_the_metadata(tmp_path, start_writer):
    for steps in 1, 20, 200:
        start_writer(tmp_path / f"{steps}.bp5", steps=steps).wait()
    real = sum(file.stat().st_size for file in (tmp_path / "200.bp5").glob("*md.*"))
    for steps in 1, 20:
        done = call("check", tmp_path / f"{steps}.bp5", "--planned-steps", 200, "--json")
        assert done.returncode == 1
        assert json.loads(done.stdout)["forecast_bytes"] == pytest.approx(real, rel=0.1)
    assert call("check", tmp_path / "20.bp5").returncode == 0
    assert call("check", tmp_path / "200.bp5", "--max-steps", 200).returncode == 0
    passed = call("check", tmp_path / "200.bp5")
    assert passed.returncode == 1 and "encoding = f" in passed.stdout
    safe = monitor.write(tmp_path / "m.bp4")
    assert call("check", safe, "--planned-steps", 10_000).returncode == 0


@since(0, 16)
@pytest.mark.parametrize("name", ["m.bp5", "m.bp4"])
def test_variable_based_iterations_never_overwrite_each_other(tmp_path, name):
    series = ops.create(tmp_path / name, "variable")
    write(series, range(5), lambda s: s.iterations, lambda _: series.flush())
    assert_holds(tmp_path / name, 5)


def test_appending_keeps_the_engine_and_a_wrong_one_wipes_nothing(tmp_path):
    write(ops.create(tmp_path / "m.bp", options={"adios2": {"engine": {"type": "bp4"}}}), range(2))
    with pytest.raises(ValueError, match="bp6"):
        ops.create(tmp_path / "m.bp", overwrite=True, options='adios2.engine.type = "bp6"')
    write(ops.create(tmp_path / "m.bp", append=True, max_steps=1), range(2, 4))
    assert_holds(tmp_path / "m.bp", 4)
