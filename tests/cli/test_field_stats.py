"""`stats` of meshes, against NumPy."""

import json

import numpy as np
import openpmd_api as io
import pandas
import pytest
from click.testing import CliRunner
from support import DATA, RING, layouts

import openpmd_stream as ops
from openpmd_stream.cli import commands
from openpmd_stream.reduce import fields

RANDOM = np.random.default_rng(0).normal(size=(2, 5, 6, 7))
PLANE = RANDOM[0, 0]


def stats(*words):
    return CliRunner().invoke(commands, ["stats", *map(str, words)], catch_exceptions=False)


def rows(*words):
    return json.loads(stats(*words, "--json").stdout)


def triple(row, name):
    return [row[f"{name}_{kind}"] for kind in ("min", "max", "rms")]


def expected(values):
    return pytest.approx([values.min(), values.max(), np.sqrt(np.mean(values**2))], rel=1e-12)


def add(iteration, name, values, shape=None, labels=("r", "z"), geometry=None):
    mesh = iteration.meshes[name]
    mesh.axis_labels, mesh.grid_global_offset, mesh.grid_spacing = list(labels), [0, 0], [2, 2]
    mesh.position, mesh.geometry = [0.5, 0.5], geometry or io.Geometry.cartesian
    mesh.reset_dataset(io.Dataset(values.dtype, list(shape or values.shape)))
    mesh.store_chunk(values.copy(), [0] * values.ndim, list(values.shape))
    return mesh


@pytest.fixture
def source(tmp_path):
    series = io.Series(str(tmp_path / "s_%T.bp5"), io.Access.create)
    for number in 0, 1:
        iteration = series.iterations[number]
        add(iteration, "rho", PLANE + number).unit_SI = -2.0
        add(iteration, "fine", PLANE, (12, 14)).store_chunk(PLANE[:2].copy(), [4, 0], [2, 7])
        add(iteration, "a", PLANE + 1j)
        add(iteration, "huge", PLANE * 1e200)
        add(iteration, "counts", np.full((2, 2), 200, "u1"), (4, 4))
        add(iteration, "bad", np.array([[1, np.nan if number else np.inf]]))
        iteration.meshes["B"]["x"].reset_dataset(io.Dataset(np.dtype("f8"), [10**6] * 2))
        iteration.meshes["B"]["x"].make_constant(-3.0)
    series.close()
    return tmp_path / "s_%T.bp5"


def test_values(source, monkeypatch):
    monkeypatch.setattr(fields, "_CELLS_PER_PIECE", 10)
    first, second = rows(source)
    assert triple(second, "rho") == expected(-2 * (PLANE + 1))
    assert triple(first, "fine") == expected(PLANE[[0, 1, 2, 3, 0, 1]])
    assert triple(first, "a") == expected(abs(PLANE + 1j))
    assert [value / 1e200 for value in triple(first, "huge")] == expected(PLANE)
    assert triple(first, "counts") == [200, 200, 200]
    assert triple(first, "B_x") == [-3, -3, 3]
    result = stats(source, "--csv", "--columns", "bad")
    assert result.stdout.splitlines()[1:] == ["0,1.0,inf,inf", "1,,,"]
    assert "bad holds NaN, so its columns are NaN (iteration 1)." in result.stderr


@pytest.mark.parametrize("name", ["c.h5", "c_%T.h5"])
def test_the_filling_of_hdf5_is_left_out(tmp_path, source, name):
    ops.convert(source, tmp_path / name)
    for row in rows(tmp_path / name):
        assert triple(row, "fine") == expected(PLANE[[0, 1, 2, 3, 0, 1]])
    assert row["bad_max"] is None


@pytest.mark.parametrize("modes", [1, 3, 5])
@pytest.mark.parametrize("labels", ["rz", "zr"])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_modes_count_at_all_angles_and_by_volume(tmp_path, modes, labels, imaginary):
    values = (RANDOM[0] + imaginary * RANDOM[1])[:modes]
    series = io.Series(str(tmp_path / "s.h5"), io.Access.create)
    add(series.iterations[0], "E", values, labels=labels, geometry=io.Geometry.thetaMode)
    series.close()
    theta = np.linspace(0, 2 * np.pi, 50_000, endpoint=False)
    waves = [theta**0, np.cos(theta), np.sin(theta), np.cos(2 * theta), np.sin(2 * theta)]
    field = np.einsum("mt,mij->ijt", waves[:modes], values)
    field = abs(field) if imaginary else field
    r = np.indices(field.shape)[labels.index("r")] + 0.5
    low, high, rms = triple(rows(tmp_path / "s.h5")[0], "E")
    assert [low, high] == pytest.approx([field.min(), field.max()], rel=1e-5, abs=1e-4)
    assert rms == pytest.approx(np.sqrt(np.average(field**2, weights=r)), rel=1e-12)


def test_columns_workers_and_files(tmp_path, source):
    chosen = rows(source, "--columns", "rho_rms,B,time")
    assert list(chosen[0]) == ["iteration", "rho_rms", "B_x_min", "B_x_max", "B_x_rms", "time"]
    assert rows(source, "--workers", 2) == rows(source)
    with pytest.raises(KeyError, match="rho_rms"):
        stats(source, "--columns", "rho_rsm")
    stats(source, "-o", tmp_path / "t.parquet")
    assert pandas.read_parquet(tmp_path / "t.parquet")["rho_rms"][0] == chosen[0]["rho_rms"]


def test_particles_come_first():
    source = DATA / "warpx_rz"
    species = next(iter(ops.open(source).at(-1).particles))
    assert "E_z_rms" not in rows(source, "--species", species)[-1]
    assert rows(source, "--fields")[-1]["E_z_rms"] > 0
    assert stats(source, "--fields", "--species", species).exit_code == 2
    with pytest.raises(ValueError, match="no meshes"):
        stats(RING, "--fields")


def test_unwritten_cells_stay_out_through_copies_of_copies(tmp_path):
    layouts.write(tmp_path / "s.bp5", layouts.blocks, indices=[0])
    ops.convert(tmp_path / "s.bp5", tmp_path / "one.h5")
    ops.convert(tmp_path / "one.h5", tmp_path / "two.h5")
    ops.convert(tmp_path / "two.h5", tmp_path / "three.h5", dtype="float32")
    right, *others = (
        triple(rows(tmp_path / name, "--fields")[0], "rho")
        for name in ("s.bp5", "two.h5", "three.h5")
    )
    assert others == [pytest.approx(right)] * 2
