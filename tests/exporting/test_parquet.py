"""Tables of particles, and of summaries, as Parquet."""

import json
from concurrent.futures import ThreadPoolExecutor

import duckdb
import h5py
import numpy as np
import pandas
import polars
import pyarrow.parquet
import pytest
from support import BEAM_LOST, DATA, FOUR_RANKS, RING, THREE_MONITORS, WARPX, call
from support.beams import write_beams

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.beam.bunch import PIECE


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "p.parquet"


def test_each_particle_of_each_turn_is_a_row(out):
    result, series = ops.export(RING, out), ops.open(RING)
    table = pandas.read_parquet(out)
    assert list(table) == ["iteration", "turn", "x", "y", "t", "px", "py", "pt", "w", "id", "qm"]
    assert (result.particles, result.iterations) == (len(table), series.indices)
    assert table["id"].dtype == np.uint64
    for turn, iteration in enumerate(series):
        rows, stored = table[table["turn"] == turn], iteration.particles["beam"]
        assert set(rows["iteration"]) == {iteration.index}
        for name, path in {"id": "id", "x": "position/x", "pt": "momentum/t"}.items():
            np.testing.assert_array_equal(rows[name], stored[path][...])


def test_the_metadata_has_the_units_and_how_it_was_made(out):
    columns = ["z", "pz", "kinetic_energy", "z - z_mean"]
    ops.export(WARPX["rz"], out, species="bunch", columns=columns, where="uz > 0", fraction=0.5)
    record = json.loads(pyarrow.parquet.read_schema(out).metadata[b"openpmd_stream"])
    assert record["version"] == 1 and record["species"] == "bunch"
    assert record["filters"] == [{"where": "uz > 0", "fraction": 0.5}]
    assert [record["units"][name] for name in columns] == ["m", "kg m/s", "eV", "m"]
    assert pandas.read_parquet(out).attrs["units"] == record["units"]


def test_filters_and_expressions_agree_with_dataframe(out):
    columns, where = ["id", "gamma", "x - x_mean", "id >> 24"], "abs(x) < sig_x"
    ops.export(RING, out, start=52, stop=53, columns=columns, where=where)
    expected = beam.dataframe(ops.open(RING)[52], columns, where=where)
    assert 0 < len(expected) < 198
    pandas.testing.assert_frame_equal(pandas.read_parquet(out)[columns], expected)


def test_a_fraction_keeps_the_same_particles_with_larger_weights(out):
    ops.export(RING, out, fraction=0.25)
    table = pandas.read_parquet(out)
    chosen = set(table["id"][table["turn"] == 0])
    assert 30 < len(chosen) < 70
    for iteration in ops.open(RING):
        rows, stored = table[table["iteration"] == iteration.index], iteration.particles["beam"]
        assert set(rows["id"]) == chosen & set(stored["id"][...])
        assert (rows["w"] == 4 * stored["weighting"][0]).all()


def test_a_fraction_scales_what_is_stored_for_a_whole_macroparticle(tmp_path, out):
    ones = np.ones(100)
    stored = {"position/x": ones, "momentum/x": 6 * ones, "weighting": 3 * ones}
    write_beams(tmp_path / "s.h5", {0: (stored, {})}, "other").close()
    with h5py.File(tmp_path / "s.h5", "r+") as file:
        file["data/0/particles/beam/momentum"].attrs.update(macroWeighted=1, weightingPower=1.0)
    columns = ["px", "momentum_x", "w", "weighting", "w * px"]
    ops.export(tmp_path / "s.h5", out, fraction=0.5, columns=columns)
    assert pandas.read_parquet(out)[columns].drop_duplicates().values.tolist() == [
        [2, 12, 6, 6, 12]
    ]


def test_three_tools_filter_a_table_by_its_row_groups(tmp_path, out):
    count = 2 * PIECE + 5
    ids = np.arange(count, dtype=np.uint64) + np.uint64(2**63 + 1)
    beams = {k: ({"id": ids, "position/x": np.arange(count) + k / 8}, {}) for k in range(5)}
    ops.export(write_beams(tmp_path / "s.h5", beams), out, workers=2)
    metadata = pyarrow.parquet.read_metadata(out)
    groups = [metadata.row_group(k).column(0).statistics for k in range(metadata.num_row_groups)]
    assert [(one.min, one.max) for one in groups] == [(0, 1), (1, 3), (3, 4)]
    query = "select id, x from read_parquet(?) where iteration = 3"
    for found in (
        pandas.read_parquet(out, filters=[("iteration", "==", 3)]),
        polars.scan_parquet(out).filter(polars.col("iteration") == 3).collect(),
        duckdb.execute(query, [str(out)]).df(),
    ):
        np.testing.assert_array_equal(found["id"].to_numpy(), ids)
        np.testing.assert_array_equal(found["x"].to_numpy(), beams[3][0]["position/x"])
    assert [path.name for path in out.parent.iterdir()] == [out.name]


def test_small_iterations_share_a_row_group(out):
    ops.export(RING, out)
    assert pyarrow.parquet.read_metadata(out).num_row_groups == 1


def test_an_executor_gives_the_same_table(tmp_path, out):
    calls = []
    ops.export(THREE_MONITORS, out)
    with ThreadPoolExecutor(2) as pool:
        other = tmp_path / "other.parquet"
        ops.export(THREE_MONITORS, other, executor=pool, progress=lambda *now: calls.append(now))
    table = pandas.read_parquet(out)
    pandas.testing.assert_frame_equal(table, pandas.read_parquet(other))
    assert len(table.groupby(["turn", "monitor"])) == 18 and calls[-1] == (18, 18)


@pytest.mark.parametrize(
    ("path", "species"),
    [(BEAM_LOST, None), (FOUR_RANKS, None), (WARPX["window"], "late"), (WARPX["3d"], "electrons")],
)
def test_empty_and_absent_species_have_no_rows(out, path, species):
    ops.export(path, out, species=species)
    counts = beam.moments(path, species)["count"]
    found = pandas.read_parquet(out).groupby("iteration").size()
    assert found.to_dict() == counts[counts > 0].to_dict()


def test_no_particle_gives_a_table_without_rows_and_says_so(out):
    result = ops.export(RING, out, where="x > 1")
    table = pandas.read_parquet(out)
    assert len(table) == 0 and table["id"].dtype == np.uint64
    assert "no particle is selected" in result.notes[-1]


def test_an_axis_that_is_not_simulated_is_left_out_with_the_reason(out):
    result = ops.export(DATA / "warpx_ionisation", out, species="N")
    table = pandas.read_parquet(out)
    assert "y" not in table and "ionizationLevel" in table and table.attrs["units"]["w"] == "m^-1"
    assert "y: left out, since the simulation has no y axis" in result.notes[0]
    with pytest.raises(ValueError, match="y is undefined"):
        ops.export(DATA / "warpx_ionisation", out, species="N", columns=["y"], overwrite=True)


def test_records_that_come_and_go_are_null_or_named(tmp_path, out):
    x, numbers = np.ones(2), np.array([1, 2])
    first, second = {"old": numbers, "iteration": numbers}, {"new": x, "iteration": 2.0 * numbers}
    beams = {k: ({"position/x": x, **more}, {}) for k, more in enumerate([first, second])}
    notes = ops.export(write_beams(tmp_path / "s.h5", beams), out).notes
    table = pyarrow.parquet.read_table(out).to_pydict()
    assert table["old"] == [1, 2, None, None] and table["iteration_record"] == [1, 2, 2, 4]
    assert [note[:9] for note in notes[-2:]] == ["old: null", "new: left"]


def test_values_that_do_not_fit_the_earlier_type_are_refused(tmp_path, out):
    beams = {0: ({"tag": np.array([1])}, {}), 1: ({"tag": np.array([1.5])}, {})}
    with pytest.raises(ValueError, match="tag is float64 in iteration 1"):
        ops.export(write_beams(tmp_path / "s.h5", beams), out)
    assert not list(out.parent.iterdir())


def test_the_command_takes_the_selections_and_expressions(out):
    words = "--monitor", 1, "--turns", "2:6", "--every", 2, "--columns", "id,hypot(x, y)"
    done = call("export", THREE_MONITORS, out, *words)
    table = pandas.read_parquet(out)
    assert done.returncode == 0 and f"{len(table)} particles from 2 iterations" in done.stdout
    assert list(table) == ["iteration", "turn", "monitor", "id", "hypot(x, y)"]
    assert table[["turn", "monitor"]].drop_duplicates().values.tolist() == [[2, 1], [4, 1]]


@pytest.mark.slow
def test_stats_writes_parquet_with_units_and_notes(tmp_path, out):
    for name in out, tmp_path / "s.csv":
        assert call("stats", RING, BEAM_LOST, "-o", name).returncode == 0
    table = pandas.read_parquet(out)
    pandas.testing.assert_frame_equal(table, pandas.read_csv(tmp_path / "s.csv"), check_dtype=False)
    assert table.attrs["units"]["sig_x"] == "m" and table.attrs["version"] == 1
    assert "summaries that the run stored" in table.attrs["notes"][0]


@pytest.mark.slow
def test_stats_replaces_its_own_table_and_no_export(out):
    ops.export(RING, out)
    before = out.read_bytes()
    assert "no table of `stats`" in call("stats", RING, "-o", out).stderr
    assert out.read_bytes() == before
    out.unlink()
    for every in 1, 10:
        assert call("stats", RING, "-o", out, "--every", every).returncode == 0
    assert len(pandas.read_parquet(out)) == 3
