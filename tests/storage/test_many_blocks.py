"""Arrays with many blocks give what NumPy gives, and their copies keep enough of them."""

import itertools
import shutil
import struct
import sys

import numpy as np
import openpmd_api as io
import pytest
from support import DATA, layouts, many_blocks

import openpmd_stream as ops
from openpmd_stream.sources.latency import counting
from openpmd_stream.storage import detect
from openpmd_stream.storage.boxes import Box, corners, covered_cells, merge_neighbours

pytestmark = [
    pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning"),
    pytest.mark.usefixtures("fast_disk"),
]
ENGINES = ["bp5", "bp4"]
SHAPES = [(30_000,), (200, 150), (40, 30, 36)]


def write(path, shape, boxes, dtype="f8", options=None, flush_every=0):
    """Gives what a reader should see. No two cells of any blocks have the same value."""
    expected, first = np.full(shape, np.nan if np.dtype(dtype).kind in "fc" else 0, dtype), 1
    series = io.Series(str(path), io.Access.create, options or {})
    rho = series.iterations[0].meshes["rho"][io.Record_Component.SCALAR]
    rho.reset_dataset(io.Dataset(np.dtype(dtype), list(shape)))
    for count, box in enumerate(boxes, 1):
        cells = np.arange(first, first := first + np.prod(box.extent)).reshape(box.extent)
        expected[box.slices] = values = cells.astype(dtype)
        rho.store_chunk(values, *map(list, box))
        if flush_every and not count % flush_every:
            series.flush('{"adios2": {"engine": {"preferred_flush_target": "disk"}}}')
    series.close()
    return expected


def rho_of(path):
    return ops.open(path)[0]["meshes/rho"]


def grid(edges):
    sides = itertools.product(*(itertools.pairwise(map(int, axis)) for axis in edges))
    return [Box(tuple(a for a, _ in one), tuple(b - a for a, b in one)) for one in sides]


def regular(shape, side):
    return grid([[*range(0, length, side), length] for length in shape])


def boxes_for(kind, shape, dice):
    cuts = round(700 ** (1 / len(shape)))
    if kind == "regular":
        return regular(shape, shape[0] // cuts)
    boxes = grid([np.unique([0, *dice.integers(0, n, cuts), n]) for n in shape])
    if kind == "overlapping":
        grown = (np.minimum(np.add(b.extent, 2), np.subtract(shape, b.offset)) for b in boxes)
        boxes = [Box(b.offset, tuple(n.tolist())) for b, n in zip(boxes, grown, strict=True)]
    if kind != "uneven":
        boxes = [boxes[k] for k in dice.permutation(len(boxes))]
    if kind == "covered":  # by a large block, and that by small ones again
        boxes.insert(len(boxes) // 2, Box((0,) * len(shape), shape))
    return boxes[: len(boxes) * 4 // 5] if kind == "holes" else boxes


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("shape", SHAPES, ids=len)
@pytest.mark.parametrize(
    "kind", ["regular", "uneven", "shuffled", "holes", "overlapping", "covered"]
)
def test_slices_and_copies_agree_with_numpy(tmp_path, monkeypatch, engine, shape, kind):
    monkeypatch.setattr("openpmd_stream.storage.bp.array._BLOCKS_AT_ONCE", 300)
    monkeypatch.setattr("openpmd_stream.storage.bp.blocks._ROWS_AT_ONCE", 1000)
    dice, source = np.random.default_rng(len(shape)), tmp_path / f"s.{engine}"
    boxes = boxes_for(kind, shape, dice)
    expected = write(source, shape, boxes, flush_every=250)
    rho = rho_of(source)
    assert rho.blocks() == boxes
    assert np.array_equal(rho[...], expected, equal_nan=True)
    for _ in range(80):
        key = tuple(
            slice(dice.integers(n // 2), dice.integers(n // 2, n) + 1, dice.choice([1, 1, 2, 7]))
            for n in shape
        )
        assert np.array_equal(rho[key], expected[key], equal_nan=True)
    copy = tmp_path / "copy" / ("m.bp5" if engine == "bp5" else "m_%T.bp4")
    assert ops.convert(source, copy).complete
    assert np.array_equal(rho_of(copy)[...], expected, equal_nan=True)
    assert 64 <= len(rho_of(copy).blocks()) <= (len(boxes) if kind == "holes" else 256)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "c16"])
@pytest.mark.parametrize("statistics", [0, 1])
def test_each_size_of_value(tmp_path, engine, dtype, statistics):
    options = {"adios2": {"engine": {"parameters": {"StatsLevel": str(statistics)}}}}
    shape, source = SHAPES[1], tmp_path / f"s.{engine}"
    boxes = boxes_for("uneven", shape, np.random.default_rng(0))
    expected = write(source, shape, boxes, dtype, options)
    assert np.array_equal(rho_of(source)[3:, 1:], expected[3:, 1:])


@pytest.mark.parametrize("engine", ENGINES)
def test_compressed_blocks(tmp_path, engine):
    shape, source = SHAPES[2], tmp_path / f"s.{engine}"
    expected = write(source, shape, regular(shape, 5), options=layouts.compressed("blosc"))
    assert np.array_equal(rho_of(source)[1::2], expected[1::2])
    assert ops.convert(source, tmp_path / "copy/m_%T.bp5").complete


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("rank", [1, 3])
def test_a_block_costs_no_call_and_no_request(tmp_path, engine, rank):
    def cost(count):
        shape, source = (count * 2, 8, 8)[:rank], tmp_path / f"s{count}.{engine}"
        write(source, shape, regular(shape, 2))
        calls = itertools.count()
        sys.setprofile(lambda *_: next(calls))
        try:
            with counting() as counts:
                rho_of(source)[...]
        finally:
            sys.setprofile(None)
        return next(calls), counts.reads

    few, many = (200, 3200) if rank == 1 else (20, 220)
    cost(few + 1)
    (calls, reads), (more_calls, more_reads) = cost(few), cost(many)
    assert more_calls < calls + 1000 and more_reads < reads + 20


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("offset", [5000, 2**63, 2**64 - 1])
def test_one_block_of_many_lies_outside(tmp_path, engine, offset):
    source = tmp_path / f"s.{engine}"
    write(source, (5000,), regular((5000,), 7))
    metadata, word = (source / "md.0").read_bytes(), struct.pack("<Q", 7 * 601)
    assert metadata.count(word) == 1
    (source / "md.0").write_bytes(metadata.replace(word, struct.pack("<Q", offset)))
    with pytest.raises(ops.DamagedError, match="outside its shape"):
        rho_of(source)[...]


@pytest.mark.parametrize(("rank", "side"), [(1, 900), (3, 9)])
def test_many_ranks(tmp_path, rank, side):
    source = tmp_path / "s.bp5"
    many_blocks.write(str(source), rank, side, writers=300)
    series = io.Series(str(source), io.Access.read_only)
    iteration = series.iterations[0]
    theirs = (iteration.meshes["E"] if rank > 1 else iteration.particles["beam"]["position"])["x"]
    values, chunks = theirs.load_chunk(), theirs.available_chunks()
    series.close()
    assert len({one.source_id for one in chunks}) == 300
    with counting() as counts:
        ours = ops.open(source)[0]["meshes/E/x" if rank > 1 else "particles/beam/position/x"]
        assert np.array_equal(ours[...], values)
    assert counts.reads < 100
    assert ours.blocks() == [Box(tuple(one.offset), tuple(one.extent)) for one in chunks]


def arrays_in(path):
    """Of each step, with errors in place of what cannot be read."""

    def attempt(work):
        try:
            return work()
        except ops.Error as error:
            return type(error)

    def described(array):
        if array.fault or np.prod(array.shape, dtype=float) > 1e6:
            return array.shape
        return array.shape, array.blocks(), array.read_all().tobytes()

    def of_step(position):
        arrays = store.step(position).read([""]).arrays
        return {name: attempt(lambda one=one: described(one)) for name, one in arrays.items()}

    store = detect.open_store(str(path))
    return [attempt(lambda k=k: of_step(k)) for k in range(min(len(store), 3))]


def assert_decoders_agree(source, metadata, monkeypatch, threshold, trial, at):
    """On both sides of `threshold`. Trial 0 is intact, and the others have a change at `at`."""
    (source / "md.0").write_bytes(metadata)
    found = []
    for few in 0, 1000:
        monkeypatch.setattr(f"openpmd_stream.storage.{threshold}", few)
        found.append(arrays_in(source))
    assert found[0] == found[1], (trial, at)
    assert trial or all(isinstance(one, tuple) for one in found[0][0].values())


@pytest.mark.parametrize("kind", ["real", "mesh", "flushes", "compressed"])
def test_one_table_for_all_ranks_agrees_with_a_table_for_each(tmp_path, monkeypatch, kind):
    source = tmp_path / "s.bp5"
    if kind == "real":
        shutil.copytree(DATA / "four_ranks/beam.bp5", source)
    elif kind == "mesh":
        many_blocks.write(str(source), 3, 3, writers=9)
    else:
        options = layouts.compressed("blosc") if kind == "compressed" else None
        write(source, (20, 20), regular((20, 20), 5), options=options, flush_every=5)
    intact, dice = (source / "md.0").read_bytes(), np.random.default_rng(0)
    for trial in range(150):
        data, at = bytearray(intact), 8 * int(dice.integers(len(intact) // 8))
        if trial % 3 == 1:
            data[at : at + 512] = bytes(len(data[at : at + 512]))
        elif trial:
            data[at + dice.choice([0, 0, 1, 7])] = dice.choice([0, 1, 2, 8, 255])
        assert_decoders_agree(source, data, monkeypatch, "bp5.ranks.FEW_WRITERS", trial, at)


@pytest.mark.parametrize("statistics", [0, 1])
@pytest.mark.parametrize("codec", [None, "blosc"])
def test_like_sets_of_bp4_agree_with_decoding_each(tmp_path, monkeypatch, statistics, codec):
    source, options = (
        tmp_path / "s.bp4",
        {"engine": {"parameters": {"StatsLevel": str(statistics)}}},
    )
    if codec:
        options["dataset"] = {"operators": [{"type": codec}]}
    write(source, (30, 30), regular((30, 30), 5), options={"adios2": options})
    intact, dice = (source / "md.0").read_bytes(), np.random.default_rng(0)
    first = intact.index(b"/data/0/meshes/rho")
    for trial in range(150):
        data, at = bytearray(intact), first + int(dice.integers(3000))
        data[at] = dice.choice([0, 1, 4, 255]) if trial else data[at]
        assert_decoders_agree(source, data, monkeypatch, "bp4.entries._FEW_SETS", trial, at)


@pytest.mark.parametrize("name", ["m_%T.bp5", "m.bp5", "m_%T.bp4"])
@pytest.mark.parametrize("compress", [False, True], ids=["adios2", "openpmd-api"])
def test_a_copy_keeps_the_blocks_of_its_source(tmp_path, name, compress):
    shape, source, copy = (16, 16, 16), tmp_path / "s.bp5", tmp_path / "copy" / name
    write(source, shape, boxes := regular(shape, 4))
    assert ops.convert(source, copy, compress=compress).complete
    series = io.Series(str(copy), io.Access.read_linear)
    for iteration in series.read_iterations():
        chunks = iteration.meshes["rho"][io.Record_Component.SCALAR].available_chunks()
    series.close()
    assert [Box(tuple(one.offset), tuple(one.extent)) for one in chunks] == boxes


def test_a_copy_keeps_the_blocks_of_ranks(tmp_path):
    source, path = DATA / "four_ranks/beam.bp5", "particles/beam/position/x"
    ops.convert(source, tmp_path / "m.bp5")
    for old, new in zip(ops.open(source), ops.open(tmp_path / "m.bp5"), strict=True):
        assert new[path].blocks() == old[path].blocks()


def test_a_large_array_keeps_more_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("openpmd_stream.conversion.draft._BYTES_PER_BLOCK", 800)
    write(tmp_path / "s.bp5", (50_000,), regular((50_000,), 50))
    ops.convert(tmp_path / "s.bp5", tmp_path / "copy/m_%T.bp5")
    assert rho_of(tmp_path / "copy/m_%T.bp5").blocks() == regular((50_000,), 100)


def test_merged_neighbours_cover_the_same_cells():
    boxes = regular((40, 40, 40), 2)
    del boxes[777]
    merged = merge_neighbours(corners(boxes), 10)
    assert covered_cells(merged) == merged.cells() == 40**3 - 8
    assert covered_cells([*boxes, *merged.boxes()]) == 40**3 - 8
    assert len(merged.starts) < 20
