"""Tables and beam physics."""

import numpy as np
import pytest
from support import BEAM_LOST, OLD_THREE_MONITORS, RING, RING_HDF5, THREE_MONITORS, WARPX, name_of
from support.beams import write_beams
from support.compare import read_with_api

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.beam.summary import summaries
from openpmd_stream.core.view import as_view


def test_table():
    series = ops.open(RING)
    table = series.select(every=10).table("particles/beam")
    assert table.index.tolist() == [1, 511, 1021] and table.index.name == "iteration"
    assert table[["turn", "count"]].to_numpy().tolist() == [[0, 200], [10, 177], [20, 176]]
    assert table.loc[511, "sig_x"] == series[511].particles["beam"].attrs["sig_x"]
    with pytest.raises(KeyError, match="particles/beam"):
        series.table("particles/bean")


def test_to_dataframe():
    species = ops.open(RING)[52].particles["beam"]
    frame = species.to_dataframe(["position", "momentum_x", "id"])
    assert list(frame) == ["position_t", "position_x", "position_y", "momentum_x", "id"]
    assert frame["id"].dtype == np.uint64 and np.array_equal(
        frame["momentum_x"], species["momentum/x"]
    )


@pytest.mark.parametrize(
    "path", [RING, THREE_MONITORS, BEAM_LOST, RING_HDF5, OLD_THREE_MONITORS], ids=name_of
)
def test_moments_match_impactx(path):
    computed, stored = beam.moments(path), ops.open(path).table("particles/beam")
    shared, enough = computed.columns.intersection(stored.columns), stored["count"] >= 10
    assert computed.attrs["convention"] == "impactx" and len(shared) > 40
    for name in shared:
        np.testing.assert_allclose(
            computed[name][enough], stored[name][enough], rtol=1e-9, err_msg=name
        )
    np.testing.assert_allclose(computed["survival"], stored["count"] / 200)


def test_moments_are_nan_once_the_beam_is_gone():
    last = beam.moments(BEAM_LOST).iloc[-1]
    assert (last["count"], last["charge_C"], last["survival"]) == (0, 0, 0)
    assert last[["sig_x", "emittance_y", "beta_x", "dispersion_x", "x_min"]].isna().all()


def test_survival_counts_from_the_start_of_the_run():
    late = ops.open(RING).select(start=1000)
    assert beam.moments(late)["survival"].iloc[0] == pytest.approx(176 / 200)
    assert summaries(as_view(late), None)["survival"].iloc[0] == pytest.approx(176 / 200)


def test_two_outputs_are_no_ring_and_a_wrong_circumference_warns(tmp_path):
    assert "turn" not in ring(tmp_path / "s.h5", [(1, 0), (9, 7)], turns=1).table("particles/beam")
    with pytest.warns(UserWarning, match="25.2 m"):
        beam.monitors(OLD_THREE_MONITORS, 7.77)


def test_moments_of_a_warpx_bunch():
    table = beam.moments(WARPX["rz"], "bunch", workers=2)
    assert table.attrs["convention"] == "standard"
    for index, (_, arrays) in read_with_api(WARPX["rz"]).items():
        c = {name.removeprefix("particles/bunch/"): values for name, values in arrays.items()}
        w, x = c["weighting"], c["position/x"] + c["positionOffset/x"]
        u, uz = (c[f"momentum/{axis}"] / (c["mass"] * 299792458) for axis in "xz")
        covariance = np.cov([x, u], aweights=w, bias=True)
        normalised = np.sqrt(np.linalg.det(covariance))
        geometric = normalised / np.average(uz, weights=w)
        wanted = {
            "z_mean": np.average(c["position/z"], weights=w), "sig_x": np.sqrt(covariance[0, 0]),
            "emittance_xn": normalised, "emittance_x": geometric, "charge_C": w @ c["charge"],
            "beta_x": covariance[0, 0] / geometric, "alpha_x": -covariance[0, 1] / normalised,
        }  # fmt: skip
        assert table.loc[index, list(wanted)].to_dict() == pytest.approx(wanted, rel=1e-9, abs=0)


def test_the_offset_is_added_only_under_the_standard(tmp_path):
    x = np.array([1.0, 3.0])
    series = write_beams(
        tmp_path / "s.h5",
        {0: ({"position/x": x, "position/t": x, "positionOffset/x": x * 0 + 10}, {})},
        "other",
    )
    with pytest.warns(UserWarning, match="convention='impactx'"):
        assert beam.moments(series)["x_mean"][0] == 12
    assert beam.moments(series, convention="impactx")["x_mean"][0] == 2


def test_pieces_merge_without_losing_precision(tmp_path):
    dice = np.random.default_rng(1)
    x, w = 1e6 + 1e-3 * np.sort(dice.normal(size=300_000)), dice.random(300_000)
    series = write_beams(tmp_path / "s.h5", {0: ({"position/x": x, "weighting": w}, {})})
    assert beam.moments(series)["sig_x"][0] == pytest.approx(
        np.sqrt(np.cov(x - 1e6, aweights=w, bias=True)), rel=1e-7
    )
    half = beam.moments(series, where=lambda p: p["position_x"] > 1e6)
    assert half["count"][0] == (x > 1e6).sum() and half["x_min"][0] == x[x > 1e6].min()


def test_tracks_follow_ids():
    series = ops.open(RING)
    tracks, last = beam.tracks(series), series.at(-1).particles["beam"].to_dataframe()
    assert dict(tracks.sizes) == {"iteration": 30, "id": 200} and tracks["id"].dtype == np.uint64
    assert np.array_equal(
        tracks["momentum_y"].sel(iteration=1480, id=last["id"].values), last["momentum_y"]
    )
    assert (
        tracks["position_x"].count("id").values.tolist()
        == series.table("particles/beam")["count"].tolist()
    )
    ids = last["id"][[7, 3]].tolist()
    assert beam.tracks(series, ids).equals(tracks.sel(id=np.array(ids, np.uint64)))


def test_tracks_that_are_refused(tmp_path):
    x = np.zeros(3)
    for series, options, message in [
        (RING, {"max_memory": "10 kB"}, "ids="),
        (RING, {"ids": [5]}, "occur in no iteration"),
        (RING, {"ids": [5, 5]}, "not unique"),
        (RING, {"ids": [9.2e18]}, "whole numbers"),
        (
            write_beams(tmp_path / "a.h5", {0: ({"position/x": x}, {})}),
            {},
            "no integer record 'id'",
        ),
        (
            write_beams(tmp_path / "b.h5", {0: ({"position/x": x, "id": np.array([1, 2, 1])}, {})}),
            {},
            "not unique",
        ),
    ]:
        with pytest.raises(ops.Error, match=message):
            beam.tracks(series, **options)


@pytest.fixture(scope="module")
def linear_map(tmp_path_factory):
    """1,000 turns with the tunes 0.31234567 and 0.71234567, and a closed-orbit offset."""
    beams, ids = {}, np.arange(4, dtype=np.uint64)
    for turn in range(1000):
        components = {"id": ids[::-1] if turn % 2 else ids}
        for axis, tune, beta, alpha in ("x", 0.31234567, 9.0, 1.5), ("y", 0.71234567, 2.0, -0.4):
            phase, size = (
                2 * np.pi * tune * turn + components["id"] * 0.3,
                1e-3 * (1 + components["id"]),
            )
            components[f"position/{axis}"] = 5e-3 + size * np.sqrt(beta) * np.cos(phase)
            components[f"momentum/{axis}"] = (
                -size / np.sqrt(beta) * (np.sin(phase) + alpha * np.cos(phase))
            )
        beams[1 + 40 * turn] = components, {"s_ref": 25.2 * turn, "period": turn}
    return write_beams(tmp_path_factory.mktemp("map") / "s.bp5", beams)


def test_tunes(linear_map):
    right = pytest.approx([0.31234567, 0.71234567], abs=1e-8)
    assert beam.tunes(linear_map)[["x", "y"]].tolist() == right
    each = beam.tunes(beam.tracks(linear_map))
    assert len(each) == 4 and all(row == right for row in each[["x", "y"]].to_numpy().tolist())


def test_tunes_refuse_aliasing_gaps_and_mixed_monitors(linear_map):
    for source in linear_map.select(every=3), beam.tracks(linear_map.select(every=3)):
        with pytest.raises(ValueError, match="allow_aliasing"):
            beam.tunes(source)
        found = beam.tunes(source, allow_aliasing=True)
        np.testing.assert_allclose(found["x"], 3 * 0.31234567, atol=1e-8)
        assert "3 times the tune" in found.attrs["notes"][-1]
    for source, message in [
        (linear_map.select(indices=linear_map.indices[:10] + linear_map.indices[11:20]), "evenly"),
        (THREE_MONITORS, "3 monitors"),
        (beam.tracks(THREE_MONITORS), "3 monitors"),
    ]:
        with pytest.raises(ops.Error, match=message):
            beam.tunes(source)


@pytest.mark.slow
@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("path", [THREE_MONITORS, OLD_THREE_MONITORS], ids=name_of)
def test_three_monitors(dest, path, converted):
    if converted:
        ops.convert(path, path := dest)
    for circumference in None, 25.2, 25.201:
        views = beam.monitors(path, circumference)
        assert [view.indices[:2] for view in views] == [[1, 54], [10, 63], [28, 81]]
        for view in views:
            assert view.table("particles/beam")["turn"].tolist() == list(range(6))
    assert beam.moments(views[2])["turn"].tolist() == list(range(6))


def test_a_thinned_copy_still_counts_turns(dest):
    ops.convert(RING, dest, every=5)
    assert ops.open(dest).table("particles/beam")["turn"].tolist() == [0, 5, 10, 15, 20, 25]


def ring(path, places, turns=6, period=False, without=()):
    """`places` has the slice number and the position of each monitor in a ring of 10 m."""
    beams = {
        100 * turn + number: (
            {"id": np.ones(1)},
            {"s_ref": 10 * turn + s} | ({"period": turn} if period else {}),
        )
        for turn in range(turns)
        for number, s in places
    }
    return write_beams(path, {index: beams[index] for index in beams if index not in without})


@pytest.mark.parametrize("period", [False, True])
@pytest.mark.parametrize(
    ("places", "without"),
    [
        ([(1, 0), (100, 10)], ()),  # at both ends of the lattice
        ([(1, 0), (30, 5)], ()),  # evenly spaced, but not in slices
        ([(1, 0), (10, 1), (20, 2), (30, 3), (40, 4)], ()),
        ([(1, 0), (10, 1), (50, 6)], (210,)),  # one output is missing
        ([(1, 0)], (201,)),
    ],
)
def test_monitor_layouts(tmp_path, places, without, period):
    views = beam.monitors(ring(tmp_path / "s.h5", places, period=period, without=without))
    assert len(views) == len(places)
    for view, (number, _) in zip(views, places, strict=True):
        turns = [turn for turn in range(6) if 100 * turn + number not in without]
        assert view.table("particles/beam")["turn"].to_dict() == {
            100 * t + number: t for t in turns
        }


def test_evenly_spaced_monitors_need_the_period_or_the_circumference(tmp_path):
    places = [(1, 0), (51, 5)]
    assert len(beam.monitors(ring(tmp_path / "a.h5", places, period=True))) == 2
    views = beam.monitors(ring(tmp_path / "b.h5", places), circumference=10)
    assert [view.table("particles/beam")["turn"].tolist() for view in views] == [list(range(6))] * 2


@pytest.mark.parametrize(
    "path", [RING, RING.parent, RING.with_name("particles_lost.bp")], ids=lambda path: path.name
)
def test_losses_are_at_the_collimator(path):
    lost = beam.losses(path)
    assert lost.index.tolist() == [12.6] and lost.attrs["circumference"] == pytest.approx(25.2)
    assert lost.iloc[0].to_dict() == pytest.approx(
        {"count": 24, "charge_C": 24e-12}, rel=1e-12, abs=0
    )


def test_losses_without_a_lost_series():
    with pytest.raises(FileNotFoundError, match="particles_lost"):
        beam.losses(OLD_THREE_MONITORS)
