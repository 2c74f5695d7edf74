"""Copies with `where` and `fraction`, against NumPy on the source."""

import itertools
import json

import h5py
import numpy as np
import openpmd_api as io
import pandas
import pytest
from support import DATA, RING, WARPX, beams, call, layouts
from support.compare import assert_matches_api

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.beam import bunch

SHAPES = pytest.mark.parametrize("name", ["c_%T.bp5", "c_%T.bp4", "c_%T.h5", "one.bp5", "one.h5"])
COUNT = 3000
X = np.random.default_rng(0).normal(size=COUNT)
IDS = 2**63 + (np.arange(COUNT, dtype="u8") << 24)


def write_plasma(path, ids=IDS, weights=True):
    series = io.Series(str(path), io.Access.create)
    writer = layouts.Writer(series.iterations[0], 0)
    writer.whole("particles/e/position/x", X)
    writer.whole("particles/e/momentum/x", 2 * X)
    writer.whole("particles/e/hits", np.full(COUNT, 3))
    writer.constant("particles/e/charge", -2.0, COUNT)
    writer.constant("particles/e/mass", 5.0, COUNT)
    writer.whole("particles/ion/position/y", X[:7])
    for record, power in ("momentum", 1), ("hits", 2), ("mass", 1):
        writer.attribute(f"particles/e/{record}", "macroWeighted", np.uint32(1))
        writer.attribute(f"particles/e/{record}", "weightingPower", float(power))
    if weights:
        writer.whole("particles/e/weighting", np.full(COUNT, 7, "f4"))
    if ids is not None:
        writer.whole("particles/e/id", ids)
    patches = writer.node("particles/e").particle_patches
    for record, values in ("numParticlesOffset", [1000, 0, 0]), ("numParticles", [2000, 0, 1000]):
        patches[record].reset_dataset(io.Dataset(np.dtype("u8"), [3]))
        for patch, value in enumerate(values):
            patches[record].store(patch, np.uint64(value))
    for record in "offset", "extent":
        patches[record]["x"].reset_dataset(io.Dataset(np.dtype("f8"), [3]))
        for patch in range(3):
            patches[record]["x"].store(patch, 1.0)
    series.close()
    return path


@pytest.mark.slow
@SHAPES
@pytest.mark.parametrize(("piece", "memory"), [(613, 1000), (1 << 17, "256 MB")])
def test_weights_constants_and_patches_follow(tmp_path, monkeypatch, name, piece, memory):
    monkeypatch.setattr(bunch, "PIECE", piece)
    source, dest = write_plasma(tmp_path / "s.h5"), tmp_path / "out" / name
    report = ops.convert(
        source, dest, where="x > x_mean", fraction=0.25, species="e", memory=memory
    )
    assert (
        report.verified
        and not report.complete
        and not ops.verify(source, dest, allow_partial=True).complete
    )
    copy = ops.open(dest, strict=True)[0]
    e = copy["particles/e"]
    kept = np.isin(IDS, e["id"][...])
    count, passing = kept.sum(), X.mean() < X
    assert not (kept & ~passing).any() and abs(count - passing.sum() / 4) < 60
    right = {"position/x": X[kept], "momentum/x": 8 * X[kept], "weighting": 28, "hits": 48}
    for path, values in (right | {"charge": -2, "mass": 20}).items():
        assert np.array_equal(e[path][...], np.broadcast_to(values, count)), path
    assert e["weighting"].dtype == "f4" and e["mass"].constant
    first = kept[:1000].sum()
    assert e["particlePatches/numParticlesOffset"][...].tolist() == [first, 0, 0]
    assert e["particlePatches/numParticles"][...].tolist() == [count - first, 0, first]
    assert copy["particles/ion"].count == 7
    recorded = json.loads(e.attrs["openpmdStreamFilters"])
    assert recorded == {"version": 1, "filters": [{"where": "x > x_mean", "fraction": 0.25}]}
    assert_matches_api(ops.open(dest), dest, attributes=False)


def test_the_choice_of_ids_never_changes(tmp_path):
    """Or else `verify` would fail the copies that exist."""
    ops.convert(write_plasma(tmp_path / "s.h5"), tmp_path / "one.h5", fraction=0.002)

    def splitmix(number):
        number = (number + 0x9E3779B97F4A7C15) % 2**64
        number = (number ^ number >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        number = (number ^ number >> 27) * 0x94D049BB133111EB % 2**64
        return number ^ number >> 31

    right = [number for number in IDS.tolist() if splitmix(number) < 0.002 * 2**64]
    assert ops.open(tmp_path / "one.h5")[0]["particles/e/id"][...].tolist() == right != []


@pytest.mark.slow
@pytest.mark.parametrize(
    "ids", [IDS, IDS.astype(float), None, 0 * IDS], ids=["whole", "floats", "none", "zeros"]
)
@pytest.mark.parametrize("weights", [True, False])
def test_the_charge_is_kept_also_by_a_share_of_a_share(tmp_path, ids, weights):
    paths = [write_plasma(tmp_path / "s.h5", ids, weights), tmp_path / "a.h5", tmp_path / "b.bp5"]
    for source, dest in itertools.pairwise(paths):
        ops.convert(source, dest, fraction=0.5)
        ops.verify(source, dest, allow_partial=True)
    rows = [beam.moments(path, "e").iloc[0] for path in paths]
    np.testing.assert_allclose([row["count"] for row in rows], [3000, 1500, 750], rtol=0.1)
    np.testing.assert_allclose([row["charge_C"] for row in rows], rows[0]["charge_C"], rtol=0.1)


@pytest.mark.slow
@SHAPES
def test_a_share_of_a_ring_has_the_same_particles_and_tunes(tmp_path, name):
    source, dest = beams.write_henon(tmp_path / "s.bp5", 40, 400, reach=0.6), tmp_path / name
    ops.convert(source, dest, fraction=0.1, workers=2)
    copy = ops.open(dest)
    chosen = set(copy.at(0)["particles/beam/id"][...])
    for whole, thin in zip(source, copy, strict=True):
        assert set(thin["particles/beam/id"][...]) == chosen & set(whole["particles/beam/id"][...])
    each = beam.footprint(copy)
    assert 0 < each["lost_turn"].count() < len(each) == len(chosen)
    np.testing.assert_allclose(each, beam.footprint(source).loc[each.index], atol=1e-12)


@pytest.mark.slow
@SHAPES
def test_a_filter_that_empties_some_iterations(tmp_path, name):
    where, dest = "x > 6e-3", tmp_path / name
    ops.convert(RING, dest, where=where)
    counts = [iteration["particles/beam"].count for iteration in ops.open(dest, strict=True)]
    assert counts == beam.moments(RING, where=where)["count"].tolist() and 0 in counts[1:-1]
    assert_matches_api(ops.open(dest), dest, attributes=False)
    assert "not lost" in beam.losses(dest, by="turn").attrs["notes"][-1]


@pytest.mark.slow
def test_stored_summaries_are_not_passed_off_as_the_copys(tmp_path):
    dest = tmp_path / "one.h5"
    assert call("convert", RING, dest, "--where", "abs(x) < sig_x").returncode == 0
    done = call("stats", dest, "--json")
    right = beam.moments(RING, where="abs(x) < sig_x")["sig_x"]
    np.testing.assert_allclose([row["sig_x"] for row in json.loads(done.stdout)], right)
    assert "Computed from the particles" in done.stderr
    table = ops.open(dest).table("particles/beam", ["sig_x"])
    assert table["sig_x"].equals(ops.open(RING).table("particles/beam")["sig_x"])
    assert "full beam" in table.attrs["notes"][-1]
    watched = call("watch", dest, "--json").stdout.splitlines()
    np.testing.assert_allclose([json.loads(line)["sig_x"] for line in watched], right)


@pytest.mark.slow
def test_shards_and_resuming_go_by_the_same_filter(dest):
    source, options = DATA / "dispersive_ring" / "monitor.bp5", {"where": "x > 0", "fraction": 0.5}
    ops.convert(source, dest, shard="1/2", **options)
    with pytest.raises(FileExistsError, match=r"other particles \(where x > 0, fraction 0.5\)"):
        ops.convert(source, dest, resume=True, where="x > 0")
    report = ops.convert(source, dest, resume=True, **options)
    assert len(report.present) == len(report.converted) == 24
    assert len(ops.verify(source, dest, workers=2, allow_partial=True).present) == 48


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": lambda p: p["x"] > 0}, "must be text"),
        ({"where": "x >"}, "cannot be used"),
        ({"where": "xx > 0", "species": "bunch"}, "has no 'xx'"),
        ({"where": "y > 0"}, "name it with --species"),
        ({"fraction": 0}, "above 0"),
        ({"fraction": 5}, "at most 1"),
        ({"fraction": 0.5, "species": "bnch"}, "bunch"),
        ({"species": "bunch"}, "--include"),
    ],
)
def test_a_choice_that_cannot_work_is_refused_before_anything_is_written(tmp_path, options, words):
    with pytest.raises(ops.Error, match=words):
        ops.convert(WARPX["2d"], tmp_path / "out" / "one.h5", **options)
    assert not list(tmp_path.iterdir())


def test_an_export_has_the_same_particles_as_a_copy(tmp_path):
    options = {"where": "abs(x) < sig_x", "fraction": 0.5}
    ops.convert(RING, tmp_path / "one.bp5", **options)
    ops.export(RING, tmp_path / "direct.parquet", **options)
    ops.export(tmp_path / "one.bp5", tmp_path / "of_copy.parquet")
    direct, of_copy = (
        pandas.read_parquet(tmp_path / f"{n}.parquet") for n in ("direct", "of_copy")
    )
    assert len(direct) > 1000 and direct.equals(of_copy)


def test_an_earlier_filter_does_not_change_which_share_is_kept(tmp_path):
    ops.convert(RING, tmp_path / "all.h5", where="x > -1e9", stop=2)
    ops.convert(tmp_path / "all.h5", tmp_path / "a.h5", fraction=0.1)
    ops.convert(RING, tmp_path / "b.h5", fraction=0.1, stop=2)
    one, other = (ops.open(tmp_path / n)[1]["particles/beam/id"][...] for n in ("a.h5", "b.h5"))
    assert one.tolist() == other.tolist() != []


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
def test_the_totals_of_a_beamphysics_file_are_those_of_the_copy(tmp_path):
    ops.export(RING, tmp_path / "turn.h5", stop=2)
    with h5py.File(tmp_path / "turn.h5", "r+") as file:
        names = []
        file.visit(names.append)
        (attrs,) = (file[name].attrs for name in ["/", *names] if "totalCharge" in file[name].attrs)
        attrs["numParticles"], attrs["chargeLive"] = [200], [attrs["totalCharge"]]  # as in Bmad
    ops.convert(tmp_path / "turn.h5", tmp_path / "half.h5", where="x > 0")
    (species,) = ops.open(tmp_path / "half.h5").at(0).particles.values()
    assert species.attrs["numParticles"].tolist() == [species.count] and 0 < species.count < 200
    for name in "totalCharge", "chargeLive":
        np.testing.assert_allclose(species.attrs[name], species["weight"][...].sum(), rtol=1e-12)
