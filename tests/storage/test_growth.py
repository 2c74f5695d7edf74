"""Nothing grows faster than the job. Counted in requests, bytes and calls, never timed."""

import sys
import tempfile
import tracemalloc

import h5py
import numpy as np
import pytest
import xarray
from support import layouts

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.index.scan import Written
from openpmd_stream.sources.latency import counting
from openpmd_stream.storage.boxes import Box, BoxIndex, _touching, covered_cells, without_overlap
from openpmd_stream.storage.memory import MemoryArray

pytestmark = [
    pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning"),
    pytest.mark.usefixtures("fast_disk"),
]

GZIP = {"compression": "gzip", "compression_opts": 1}
# 12 MB, which is more than HDF5's cache of chunks, and than a pass keeps with `memory="1 MB"`.
MESH = np.random.default_rng(0).integers(0, 4, (1500, 1000)).astype("f8")


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        file.attrs.update(openPMD="1.1.0", basePath="/data/%T/", iterationEncoding="groupBased")
        file.attrs.update(meshesPath="meshes/", particlesPath="particles/")
        for name, values in arrays.items():
            file.create_dataset(f"data/0/{name}", data=values, **options)
    return path


def write_blocks(path, values, boxes, options=None):
    def fill(w):
        w.declare("meshes/rho", values.shape)
        for box in boxes:
            w.node("meshes/rho").store_chunk(values[box.slices].copy(), *map(list, box))

    layouts.write(path, fill, *[options] if options else [], indices=(0,))
    return path


def rho_of(path):
    return ops.open(path)[0]["meshes/rho"]


def size_of(*paths):
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return sum(file.stat().st_size for file in files)


def calls(action):
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return count


def random_boxes(count, length, longest, rank):
    random = np.random.default_rng(count)
    offsets = random.integers(0, length - longest, (count, rank)).tolist()
    extents = random.integers(1, longest + 1, (count, rank)).tolist()
    return [Box(tuple(at), tuple(n)) for at, n in zip(offsets, extents, strict=True)]


def times_written(boxes, shape):
    times = np.zeros(shape, int)
    for box in boxes:
        times[box.slices] += 1
    return times


@pytest.fixture(scope="module", params=["one", "shuffled", "lzf", "columns", "blosc columns"])
def packed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    if request.param == "blosc columns":
        boxes = [Box((0, at), (1500, 50)) for at in range(0, 1000, 50)]
        return write_blocks(folder / "s.bp5", MESH, boxes, layouts.compressed("blosc"))
    options = {
        "one": GZIP | {"chunks": MESH.shape},
        "shuffled": GZIP | {"chunks": (1500, 700), "shuffle": True},
        "lzf": {"chunks": (1500, 700), "compression": "lzf"},
        "columns": GZIP | {"chunks": (1500, 3)},
    }
    return write_hdf5(folder / "s.h5", {"meshes/rho": MESH}, **options[request.param])


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "compress"), [("h5", False), ("bp5", False), ("bp5", True)])
def test_a_copy_unpacks_once_to_write_and_once_to_compare(packed, tmp_path, suffix, compress):
    copy = tmp_path / f"m_%T.{suffix}"
    with counting() as counts:
        ops.convert(packed, copy, memory="1 MB", compress=compress)
    hashed = size_of(tmp_path)
    assert counts.bytes - hashed < 2.2 * size_of(packed) + 1.2 * size_of(tmp_path) + 200_000
    assert np.array_equal(rho_of(copy)[...], MESH)


@pytest.mark.slow
def test_verify_unpacks_once_where_the_chunks_cross(packed, tmp_path):
    ops.convert(packed, tmp_path / "m_%T.h5", compress=True)
    with counting() as counts:
        ops.verify(packed, tmp_path / "m_%T.h5", memory="1 MB")
    hashed = size_of(tmp_path)
    assert counts.bytes - hashed < 1.2 * size_of(packed, tmp_path) + 200_000


def test_chunks_and_loops_unpack_once(packed):
    for pieces in rho_of(packed).chunks("300 kB"), rho_of(packed):
        with counting() as counts:
            assert np.array_equal(np.vstack(list(pieces)), MESH)
        assert counts.bytes < 1.2 * size_of(packed)


def test_lists_unpack_once(packed):
    rows, columns = np.arange(0, 1500, 7), np.arange(0, 1500, 7) * 31 % 1000
    for key in np.s_[rows], np.s_[rows, columns], np.s_[rows, 5:900:3]:
        rho = rho_of(packed)
        with counting() as counts:
            assert np.array_equal(rho[key], MESH[key])
        assert counts.bytes < 1.2 * size_of(packed)


def test_a_copy_needs_no_temporary_folder(packed, tmp_path, monkeypatch):
    def refuse(**_):
        raise OSError("No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    ops.convert(packed, tmp_path / "m_%T.h5", memory="32 MB")
    assert np.array_equal(rho_of(tmp_path / "m_%T.h5")[...], MESH)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_large_gzip_chunk_is_never_held_whole(tmp_path, shuffle):
    values = {"meshes/rho": np.ones(4 << 20)}
    source = write_hdf5(tmp_path / "s.h5", values, chunks=(4 << 20,), shuffle=shuffle, **GZIP)
    ops.convert(source, tmp_path / "warm/m_%T.h5")
    tracemalloc.start()
    ops.convert(source, tmp_path / "m_%T.h5", memory="8 MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8_000_000


def test_damage_in_a_streamed_chunk_is_found(tmp_path):
    source = write_hdf5(tmp_path / "s.h5", {"meshes/rho": MESH}, chunks=MESH.shape, **GZIP)
    content = bytearray(source.read_bytes())
    content[len(content) // 2] ^= 1
    source.write_bytes(content)
    report = ops.convert(source, tmp_path / "m_%T.h5", memory="1 MB")
    assert not report.complete
    assert "cannot be unpacked" in str(report)


def test_verify_sees_a_chunk_that_a_sparse_copy_lacks(tmp_path):
    values, boxes = np.ones((2000, 2000)), [Box((0, 0), (4, 4)), Box((1000, 1000), (4, 4))]
    source = write_blocks(tmp_path / "s.bp5", values, boxes)
    ops.convert(source, tmp_path / "m_%T.h5")
    with h5py.File(tmp_path / "m_0.h5", "r+") as file:
        meshes = file["data/0/meshes"]
        attrs = dict(meshes.pop("rho").attrs)
        rho = meshes.create_dataset("rho", values.shape, "f8", chunks=(4, 4), fillvalue=np.nan)
        rho.attrs.update(attrs)
        rho[:4, :4] = 1
    with pytest.raises(ops.VerificationError, match=r"is nan at \[1000, 1000\]"):
        ops.verify(source, tmp_path / "m_%T.h5")


def test_moments_unpack_once(tmp_path):
    x = MESH.ravel()[:1_200_000]
    arrays = {f"particles/e/position/{axis}": x for axis in "xyz"}
    source = write_hdf5(tmp_path / "s.h5", arrays, chunks=x.shape, **GZIP)
    with counting() as counts:
        table = beam.moments(source)
    assert counts.bytes < 1.2 * size_of(source)
    assert table["x_mean"].iloc[0] == pytest.approx(x.mean())


def test_a_plane_through_many_blocks_takes_few_batches(tmp_path):
    values = layouts.ramp(0, 64, 64, 64)
    boxes = [Box((8 * i, 8 * j, 0), (8, 8, 64)) for i, j in np.ndindex(8, 8)]
    rho = rho_of(write_blocks(tmp_path / "s.bp5", values, boxes))
    rho[0, 0, 0]
    with counting() as counts:
        assert np.array_equal(rho[..., 3], values[..., 3])
    assert (counts.reads, counts.batches) == (64, 1)


def test_gaps_that_cost_more_than_a_request_are_skipped(tmp_path):
    values = layouts.ramp(0, 100, 10_000)
    rho = rho_of(write_blocks(tmp_path / "s.bp5", values, [Box((0, 0), values.shape)]))
    rho[0, 0]
    with counting() as counts:
        assert np.array_equal(rho[:, 3], values[:, 3])
    assert (counts.bytes, counts.batches) == (800, 1)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_geometry_of_irregular_boxes(rank):
    length = {1: 3000, 2: 1500, 3: 120}[rank]
    boxes = random_boxes(700, length, length // 15 if rank > 1 else 9, rank)
    written = times_written(boxes, [length] * rank) > 0
    assert covered_cells(boxes) == written.sum()
    assert np.array_equal(times_written(without_overlap(boxes), written.shape), written)
    index = BoxIndex(boxes)
    for box in boxes[:80]:
        near = [k for k, other in enumerate(boxes) if touch(box, other)]
        assert index.near(box.ranges).tolist() == near


def touch(one, other):
    axes = zip(one.ranges, other.ranges, strict=True)
    return all(a.start < b.stop and b.start < a.stop for a, b in axes)


def test_a_search_looks_at_few_boxes(monkeypatch):
    index = BoxIndex([Box((5 * i, 5 * j), (4, 4)) for i, j in np.ndindex(200, 200)])
    for _ in range(100):  # the first searches do without groups
        index.near([range(4), range(4)])
    looked_at = []

    def counted(starts, *others):
        looked_at.append(starts.shape[1])
        return _touching(starts, *others)

    monkeypatch.setattr("openpmd_stream.storage.boxes._touching", counted)
    assert index.near([range(500, 504), range(500, 504)]).tolist() == [100 * 200 + 100]
    assert sum(looked_at) < 1000


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["bp5", "h5"])
@pytest.mark.parametrize("layout", ["diagonal", "piled up"])
def test_a_copy_grows_with_its_blocks(tmp_path, layout, suffix):
    def cost(count):
        step = 9 if layout == "diagonal" else 0
        values = layouts.ramp(0, 1500, 1500)
        boxes = [Box((k * step + k % 3, k * step), (4, 4)) for k in range(count)]
        source = write_blocks(tmp_path / f"s{count}.bp5", values, boxes)
        copy = tmp_path / f"{count}" / f"m_%T.{suffix}"
        made = calls(lambda: ops.convert(source, copy))
        assert np.array_equal(rho_of(copy)[...], rho_of(source)[...], equal_nan=True)
        assert size_of(copy.parent) < 50_000 + 2000 * count
        return made

    cost(1)
    assert cost(160) < 4.5 * cost(40)


def test_steps_that_add_to_an_array_are_checked_in_turn():
    def cost(steps):
        written, values = Written(), np.empty(steps)

        def step(at):
            return {"x": MemoryArray(values, [Box((at,), (1,))])}

        def scan():
            for at in range(steps):
                assert not written.is_rewritten_by(step(at))
                written.add(step(at))
            assert all(written.is_rewritten_by(step(at)) for at in (0, steps // 2, steps - 1))

        return calls(scan)

    assert cost(1000) < 15 * cost(100)


@pytest.mark.parametrize(
    "job",
    [
        lambda path: [species.count for species in ops.open(path)[0].particles.values()],
        lambda path: ops.convert(path, path.with_suffix("") / "m_%T.bp5", compress=True),
        lambda path: xarray.open_datatree(path, engine="openpmd"),
    ],
    ids=["count", "convert", "open_datatree"],
)
def test_the_work_grows_with_the_species(tmp_path, job):
    def cost(count):
        def fill(w):
            for number in range(count):
                w.whole(f"particles/s{number}/position/x", layouts.ramp(0, 2))
                w.constant(f"particles/s{number}/positionOffset/x", 0.0, 2)

        layouts.write(tmp_path / f"s{count}.bp5", fill, indices=(0,))
        return calls(lambda: job(tmp_path / f"s{count}.bp5"))

    cost(1)
    assert cost(50) < 5.1 * cost(10)


def test_paired_lists_read_their_points_and_not_all_combinations(tmp_path):
    values = layouts.ramp(0, 100, 100, 100)
    rho = rho_of(write_blocks(tmp_path / "s.bp5", values, [Box((0, 0, 0), values.shape)]))
    line = np.arange(100)
    with counting() as counts:
        assert np.array_equal(rho[line, line, line], values[line, line, line])
    assert counts.bytes < values.nbytes / 100
    a, b = np.random.default_rng(0).integers(-100, 100, (2, 6, 20))
    keys = [np.s_[a, :, b], np.s_[::-3, a, b], np.s_[a, None, b, ...], np.s_[a, 4, b[0]]]
    for key in [*keys, np.s_[..., a, b], values % 9973 == 0, np.s_[:, values[0] % 101 == 0]]:
        assert np.array_equal(rho[key], values[key])


def test_a_mask_on_short_rows_takes_few_requests(tmp_path):
    values = layouts.ramp(0, 20_000, 3)
    rho = rho_of(write_blocks(tmp_path / "s.bp5", values, [Box((0, 0), values.shape)]))
    mask = np.arange(20_000) % 3 == 0
    with counting() as counts:
        assert np.array_equal(rho[mask], values[mask])
    assert counts.reads < 5


def test_many_small_chunks_read_as_h5py_reads_them(tmp_path):
    values = layouts.ramp(0, 301, 203)
    rho = rho_of(write_hdf5(tmp_path / "s.h5", {"meshes/rho": values}, chunks=(3, 2)))
    for key in np.s_[...], np.s_[1::2, 5:], np.s_[::4, 1::3]:
        assert np.array_equal(rho[key], values[key])
