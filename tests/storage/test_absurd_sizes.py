"""What is absurd is refused at once, and many of a kind cost no more than their number."""

import itertools
import random
import tracemalloc

import h5py
import numpy as np
import pytest
import xarray
from support import RING, call

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.beam import bunch
from openpmd_stream.conversion import thinning
from openpmd_stream.conversion.checksums import ChecksumFiles, Checksums, Origin
from openpmd_stream.conversion.options import hidden_path
from openpmd_stream.index.pattern import Pattern
from openpmd_stream.ring.turns import Passage, Ring
from openpmd_stream.standard import content
from openpmd_stream.storage import limits
from openpmd_stream.storage.hdf5.library import step

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

TAKERS = {
    "turns": lambda series, many: series.select(turns=many),
    "indices": lambda series, many: series.select(indices=many),
    "iterations": lambda series, many: series.to_xarray(iterations=many),
    "tracks": lambda series, many: beam.tracks(series, many),
    "footprint": lambda series, many: beam.footprint(series, ids=many),
    "histogram": lambda series, many: beam.histogram(series, ["x", "y"], bins=many),
    "slices": lambda series, many: beam.slices(series, "x", bins=many),
    "index": lambda series, many: series.at(0)["particles/beam/id"][many],
}


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def count_calls(monkeypatch, owner, name):
    made, real = [], getattr(owner, name)

    def counted(*arguments):
        made.append(None)
        return real(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return made


def write_beam(path, species=1, count=4, **options):
    with h5py.File(path, "w", **options) as file:
        file.attrs.update(openPMD="1.1.0", basePath="/data/%T/", iterationEncoding="groupBased")
        file.attrs.update(particlesPath="particles/")
        for number in range(species):
            file[f"data/0/particles/s{number}/position/x"] = np.arange(count, dtype=float)
    return path


@pytest.mark.parametrize("taker", TAKERS)
def test_a_huge_range_is_refused_without_being_listed(taker):
    series = ops.open(RING)

    def refuse(many):
        with pytest.raises(ops.Error):
            TAKERS[taker](series, many)

    refuse(range(10**12))  # imports what it needs
    for many in range(10**12), range(10**30), range(10**12, 0, -3), range(-(10**12), 1):
        assert peak_of(lambda: refuse(many)) < 2_000_000  # noqa: B023


@pytest.mark.parametrize("taker", ["turns", "indices", "iterations", "tracks", "footprint"])
def test_an_endless_iterator_is_refused(taker):
    with pytest.raises(ValueError, match="may be endless"):
        TAKERS[taker](ops.open(RING), itertools.repeat(1))


def test_ranges_and_iterators_mean_what_their_lists_do():
    series = ops.open(RING)
    for turns in range(-30, 30), range(29, 3, -5), range(0):
        expected = [series.indices[turn] for turn in sorted({turn % 30 for turn in turns})]
        assert series.select(turns=turns).indices == expected
        assert series.select(turns=iter(turns)).indices == expected
    assert series.select(indices=range(1480, 0, -51)).indices == series.indices
    with pytest.raises(KeyError, match="no readable output of turn 30"):
        series.select(turns=range(-30, 10**7))
    with pytest.raises(KeyError, match="no iteration 1531"):
        series.select(indices=range(1, 10**12, 51))


def test_absurd_turns_on_the_command_line():
    assert call("stats", RING, "--turns", f"0:{10**30}").stdout == call("stats", RING).stdout
    assert call("stats", RING, "--turns", "9" * 5000).returncode == 2


@pytest.mark.parametrize("kind", ["hard", "user block", "soft", "external", "behind a soft one"])
def test_groups_that_are_linked_twice_at_each_level_are_refused(tmp_path, monkeypatch, kind):
    path = write_beam(tmp_path / "s.h5", userblock_size=512 * (kind == "user block"))
    with h5py.File(path, "a") as file, h5py.File(tmp_path / "t.h5", "w") as other:
        group = file["data/0"]
        if kind == "external":  # older HDF5 cannot follow one from the series back into itself
            group["z"], group = h5py.ExternalLink("t.h5", "/top"), other.create_group("top")
        if kind == "behind a soft one":
            group["z"] = h5py.SoftLink("/data/1")
            group = file.create_group("data/1")
        for _ in range(30):
            below = group.create_group("a")
            links = {
                "soft": h5py.SoftLink(below.name),
                "external": h5py.ExternalLink("t.h5", below.name),
            }
            group["b"], group = links.get(kind, below), below
    monkeypatch.setattr(limits, "LINKS_TO_GROUP", 10)
    opened = count_calls(monkeypatch, step, "_link_names")
    with pytest.raises(ops.DamagedError, match="links to one group"):
        ops.open(path)[0]
    assert len(opened) < 300
    with pytest.warns(ops.ProblemWarning, match="links to one group"):
        xarray.open_datatree(path, engine="openpmd")
    for words in ["info", path], ["check", path], ["convert", path, tmp_path / "c/m_%T.h5"]:
        done = call(*words)
        assert done.returncode and "links to one group" in " ".join(
            (done.stdout + done.stderr).split()
        )


def test_thinning_unpacks_no_mask_for_each_patch(tmp_path, monkeypatch):
    monkeypatch.setattr(bunch, "PIECE", 1000)
    source = write_beam(tmp_path / "s.h5", count=6000)
    starts = np.random.default_rng(0).permutation(np.arange(0, 6006, 3, dtype="u8"))
    with h5py.File(source, "a") as file:
        patches = file.create_group("data/0/particles/s0/particlePatches")
        patches["numParticlesOffset"], patches["numParticles"] = starts, np.full_like(starts, 3)
    unpacked = count_calls(monkeypatch, thinning._Kept, "mask")
    ops.convert(source, tmp_path / "c/m_%T.h5", fraction=0.5)
    assert len(unpacked) < 100
    copy = ops.open(tmp_path / "c/m_%T.h5")[0]["particles/s0"]
    first, last = copy["position/x"][...].searchsorted([starts, starts + 3])
    assert np.array_equal(copy["particlePatches/numParticlesOffset"][...], first)
    assert np.array_equal(copy["particlePatches/numParticles"][...], last - first)


def test_each_species_is_asked_once_for_its_units(tmp_path, monkeypatch):
    asked = count_calls(monkeypatch, content, "states_normalised_units")

    def cost(species):
        asked.clear()
        xarray.open_datatree(write_beam(tmp_path / f"{species}.h5", species), engine="openpmd")
        return len(asked)

    assert cost(20) <= 4 * cost(5)


@pytest.mark.parametrize(("length", "period"), [(None, 0), (100.0, None), (100.0, 0)])
def test_a_monitor_is_found_among_hundreds_by_a_few_looks(monkeypatch, length, period):
    dice = random.Random(0)
    places = sorted([dice.uniform(0, 100) for _ in range(280)] + [0.0, 50.0, 50.0, 99.9999])
    looks = count_calls(monkeypatch, Ring, "_distance")
    ring = Ring([Passage(k, s, period) for k, s in enumerate(places)], length, 300)
    asked = [*enumerate(places), *((k, dice.uniform(-5, 205)) for k in range(200))]
    passages = [Passage(number, s, period) for number, s in asked]
    found = [ring.locate(one)[1] for one in passages]
    assert len(ring.monitors) == len(places) and len(looks) < 20 * len(passages)
    for one, which in zip(passages, found, strict=True):
        ranks = [ring._rank(one, monitor) for monitor in ring.monitors]
        assert which == ranks.index(min(ranks))


@pytest.mark.slow
def test_a_merge_does_not_hold_the_checksums_that_are_there(tmp_path):
    def entries(numbers, digit):
        paths = (f"m_{n}.bp5/{name}" for n in numbers for name in ("data.0", "md.0", "md.idx"))
        origins = {number: Origin(digit, 7) for number in numbers}
        return Checksums(dict.fromkeys(paths, str(digit) * 64), origins)

    place = Pattern(str(tmp_path), "m_", 0, ".bp5")
    files, expected = ChecksumFiles(place, None, ".tmp-"), entries(range(0, 6000, 2), 1)
    files.add(expected)
    files.merge()
    later = entries([1, 170, 171, 9999], 2)
    del later.members["m_170.bp5"]["m_170.bp5/md.0"]
    files.add(later)
    peak = peak_of(files.merge)
    expected.update(later)
    with open(files.path) as hashes, open(hidden_path(place, "iterations")) as listing:
        assert hashes.read() == expected.file_lines()
        assert listing.read() == expected.iteration_lines()
    assert files.read().members == expected.members
    assert files.member_names() == expected.members.keys()
    assert max(peak, peak_of(files.member_names)) < 3 * len(expected.file_lines())
