"""Our HDF5 decoder gives what h5py gives, or declines. A layout gives what the decoder gives."""

import itertools
import os
import random

import h5py
import numpy as np
import pytest
from support import DATA, SAMPLES, differential, hdf5_files, hdf5_oracle, monitor, run_python
from support.hdf5_files import DIALECTS, check, number_of, write_run

import openpmd_stream as ops
from openpmd_stream.sources.latency import counting

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

REAL = [
    path
    for folder in (SAMPLES, DATA)
    for path in sorted(folder.rglob("*.h5"))
    if not any(word in str(path.relative_to(folder)) for word in ("killed", "cut", "state_v"))
]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 9))]
)
@pytest.mark.parametrize("superblock", DIALECTS)
def test_a_generated_file_is_decoded_as_h5py_reads_it(tmp_path, superblock, seed):
    dice = random.Random(f"{superblock} {seed}")
    path = hdf5_files.write_random(tmp_path / "f.h5", dice, superblock)
    assert hdf5_oracle.differences(path, dice) == ([], [])


def test_real_output_is_decoded_as_h5py_reads_it(tmp_path):
    paths = [*REAL, monitor.write(tmp_path / "m.h5", particles=5000)]
    assert len(paths) > 1
    assert [hdf5_oracle.differences(path, random.Random(1)) for path in paths] == [([], [])] * len(
        paths
    )


@pytest.mark.parametrize("superblock", [0, 2])
def test_deep_indexes_and_heaps(tmp_path, superblock):
    with hdf5_files.create(tmp_path / "f.h5", superblock) as file:
        file.create_dataset("many", data=np.arange(9000.0), chunks=(2,))
        file.create_dataset("cube", data=np.arange(8000).reshape(20, 20, 20), chunks=(3, 2, 1))
        group = file.create_group("group")
        for k in range(2500):
            file[f"{k:0200}"] = group
    assert hdf5_oracle.differences(tmp_path / "f.h5", random.Random(1)) == ([], [])


@pytest.mark.parametrize("padding", ["STR_NULLTERM", "STR_NULLPAD", "STR_SPACEPAD"])
def test_texts_lose_their_padding_as_in_h5py(tmp_path, padding):
    with hdf5_files.create(tmp_path / "f.h5", 0) as file:
        kind = h5py.h5t.C_S1.copy()
        kind.set_size(6)
        kind.set_strpad(getattr(h5py.h5t, padding))
        texts = np.array([b"ab  ", b"abc   ", b"a\0b", b"abcdef", b""], "S6")
        space = h5py.h5s.create_simple(texts.shape)
        h5py.h5a.create(file.id, b"texts", kind, space).write(texts, mtype=kind)
    assert hdf5_oracle.differences(tmp_path / "f.h5") == ([], [])


def with_holes(file):
    file.create_dataset("odd", (9,), "f8", chunks=(3,), fillvalue=7.0)[:3] = 1


UNUSUAL = {
    "big-endian": lambda file: file.create_dataset("odd", data=np.arange(3, dtype=">f8")),
    "lzf": lambda file: file.create_dataset("odd", data=np.arange(30.0), compression="lzf"),
    "fletcher": lambda file: file.create_dataset("odd", data=np.arange(30.0), fletcher32=True),
    "holes": with_holes,
    "never written": lambda file: file.create_dataset("odd", (9,), "i4", fillvalue=3),
    "soft link": lambda file: file.update(odd=h5py.SoftLink("/plain")),
    "texts": lambda file: file.create_dataset("odd", data=np.array([b"a", b"bc"])),
    "attribute": lambda file: file.create_group("odd").attrs.create("a", np.ones(2, ">i4")),
}


@pytest.mark.parametrize("kind", UNUSUAL)
@pytest.mark.parametrize("superblock", [0, 2])
def test_h5py_reads_just_what_is_declined(tmp_path, superblock, kind):
    with hdf5_files.create(tmp_path / "f.h5", superblock) as file:
        file["plain"] = np.arange(4.0)
        UNUSUAL[kind](file)
    lines, declined = hdf5_oracle.differences(tmp_path / "f.h5", random.Random(1))
    assert (lines, [path for path, _ in declined]) == ([], ["/odd"])


@pytest.mark.parametrize("options", [{"userblock_size": 512}, {}])
def test_a_user_block_and_the_new_chunk_indexes_go_to_h5py(tmp_path, options):
    with hdf5_files.create(tmp_path / "f.h5", 0 if options else 3, **options) as file:
        file.create_dataset("a/b", data=np.arange(40.0), chunks=(7,), compression="gzip")
    lines, declined = hdf5_oracle.differences(tmp_path / "f.h5", random.Random(1))
    assert not lines and declined


@pytest.mark.parametrize("name", ["s.h5", "s_%T.h5"])
def test_usual_files_are_read_without_h5py(tmp_path, name):
    code = "import sys, openpmd_stream as ops\nseries = ops.open(sys.argv[1])\n"
    code += "print(sum(it['particles/beam/weighting'][0] for it in series), 'h5py' in sys.modules)"
    assert run_python(code, write_run(tmp_path / name, 2, steps=3)) == "3001.5 False"


def test_groups_that_are_linked_twice_at_each_level_are_refused_at_once(tmp_path):
    with h5py.File(write_run(tmp_path / "s.h5", 0, steps=1), "a") as file:
        group = file["data/5"]
        for _ in range(30):
            group["b"] = group = group.create_group("a")
    with pytest.raises(ops.DamagedError, match="links to one group"):
        list(ops.open(tmp_path / "s.h5")[5])


def test_any_changed_byte_of_the_newer_dialect_s_metadata_is_noticed_or_harmless(tmp_path):
    path = write_run(tmp_path / "s.h5", 2, steps=1, chunk=None)
    content, noticed = path.read_bytes(), 0
    with h5py.File(path) as file:
        starts = [file[f"data/5/particles/beam/{n}"].id.get_offset() for n in hdf5_files.COMPONENTS]
    for at in range(48, len(content), 7):
        if any(start <= at < start + 320 for start in starts):
            continue
        with differential.changed(
            path, content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]
        ):
            try:
                series = ops.open(path, strict=True)
                assert check(series.at(0)) == 0 and series.attrs["comment"] == "a test"
            except ops.DamagedError:
                noticed += 1
    assert noticed > 300


SERIES = [(name, superblock) for name in ("s.h5", "s_%T.h5") for superblock in (0, 2)]


def write_series(folder, name, superblock):
    return write_run(folder / name, superblock, steps=24, count=46, falling=True)


@pytest.mark.parametrize(("name", "superblock"), SERIES)
def test_a_whole_series_matches_and_gives_the_same(tmp_path, name, superblock):
    path = write_series(tmp_path, name, superblock)
    assert differential.count_matches(path) >= 12
    assert not differential.differences(
        path, differential.questions(differential.array_paths(path))
    )
    assert [check(it, 46 - k) for k, it in enumerate(ops.open(path))] == list(range(24))


@pytest.mark.parametrize(("name", "superblock"), SERIES)
def test_a_loop_that_changes_its_mind_still_finds_everything(tmp_path, name, superblock):
    for step, iteration in enumerate(ops.open(write_run(tmp_path / name, superblock, steps=40))):
        assert iteration["particles/beam/position/x"][...][0] == 1000 * step
        if step % 9 == 8:
            assert "spin" not in iteration.particles["beam"] and check(iteration) == step
    assert any(not layout.has_attributes for layout in differential.known_layouts())


@pytest.mark.usefixtures("fast_disk")
def test_rare_layouts_that_are_known_cost_no_further_reads(tmp_path):
    path, reads = write_run(tmp_path / "s.h5", 0, steps=100), []
    with h5py.File(path, "a") as file:
        file[f"data/{number_of(95)}/particles/beam"].attrs["odd"] = 1.0
    with differential.knowing([]):
        for _ in range(2):
            series = ops.open(path)
            with counting() as counts:
                assert series.table("particles/beam")["sig_0"].tolist() == list(range(100))
            reads.append(counts.reads)
    assert reads[1] < reads[0]


@pytest.mark.usefixtures("fast_disk")
def test_two_runs_take_no_more_reads_side_by_side_than_in_turn(tmp_path):
    paths = [write_run(tmp_path / f"{name}.h5", 2, steps=100) for name in "ab"]
    with h5py.File(paths[1], "a") as file:
        for iteration in file["data"].values():
            iteration["particles/beam"].attrs["odd"] = 1.0

    def reads(combine):
        runs = [(it.particles["beam"].attrs["sig_0"] for it in ops.open(p)) for p in paths]
        with differential.knowing([]), counting() as counts:
            assert np.sum(list(combine(*runs))) == 2 * sum(range(100))
        return counts.reads

    assert reads(zip) < 1.2 * reads(itertools.chain)


def test_workers_get_their_iterations_with_layouts(tmp_path):
    series = ops.open(write_run(tmp_path / "s.h5", 2, steps=30))
    assert list(series.map(check, workers=2)) == list(range(30))


def mutated(content, dice):
    """In its metadata, most likely, since that is most of the file."""
    at = dice.choice([k for k in dice.choices(range(len(content)), k=40) if content[k]] or [9])
    word = int.from_bytes(content[at : at + 8], "little")
    other = dice.choice([word ^ 1 << dice.randrange(8), word + 8, 0, 2**64 - 1, word + 2**40])
    return content[:at] + (other % 2**64).to_bytes(8, "little") + content[at + 8 :]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "superblock"), SERIES)
def test_a_mutant_gives_the_same_with_layouts_and_without(tmp_path, name, superblock):
    path = write_run(tmp_path / name, superblock, steps=8, falling=True)
    asked = differential.questions(differential.array_paths(path))
    assert not differential.differences(path, asked)
    layouts, lines = differential.known_layouts(), []
    for seed in range(int(os.environ.get("HDF5_MUTANTS", 60))):
        dice = random.Random(seed)
        file = tmp_path / name.replace("%T", str(number_of(dice.randrange(1, 8))))
        with (
            differential.changed(file, mutated(file.read_bytes(), dice)),
            differential.knowing(layouts),
        ):
            some = {name: asked[name] for name in ("arrays", dice.choice(["forwards", "tables"]))}
            lines += [f"seed {seed}: {line}" for line in differential.differences(path, some)]
    assert not "\n".join(lines)
