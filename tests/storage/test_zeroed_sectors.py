"""A sector in the middle of a metadata file turns to zeros. Nothing may vanish in silence."""

import random
import shutil

import numpy as np
import pytest
from support import DATA, layouts

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

SECTOR = 512


def many_blocks(w):
    w.declare("particles/e/position/x", [300])
    for k in range(150):
        w.block("particles/e/position/x", [2 * k], [2])
    w.attribute("particles/e", "note", f"{w.seed}" * 1500)


def many_arrays(w):
    for k in range(70):
        w.whole(f"particles/e/r{k}", layouts.ramp(w.seed + k, 3))


def many_flushes(w):
    w.declare("particles/e/position/x", [160])
    for k in range(80):
        w.block("particles/e/position/x", [2 * k], [2])
        w.flush("disk")


def zeros_of_its_own(w):
    """Empty blocks, statistics of zeros and empty texts fill whole sectors of a healthy file."""
    w.declare("particles/e/position/x", [100])
    for k in range(100):
        w.node("particles/e/position/x").store_chunk(np.zeros(1), [k], [1])
    for _ in range(100):
        w.node("particles/e/position/x").store_chunk(np.zeros(0), [0], [0])
    w.data["particles/e/position/x"] = np.zeros(100)
    w.attribute("particles/e", "texts", [""] * 600)
    w.attribute("particles/e", "numbers", [0.0] * 100)


def written(name, fill, encoding="group"):
    def make(folder):
        layouts.write(folder / name, fill, encoding=encoding, indices=(0, 10, 20))
        return folder / name

    return make


def stored(folder_name, name):
    def make(folder):
        shutil.copytree(DATA / folder_name, folder, dirs_exist_ok=True)
        return folder / name

    return make


SMALL = {
    **{
        f"{encoding}.{suffix}": written(f"{name}.{suffix}", layouts.changing, encoding)
        for encoding, name in (("group", "s"), ("variable", "s"), ("file", "s_%T"))
        for suffix in ("bp5", "bp4")
    },
    **{
        f"withdrawn_{name}.{suffix}": stored("withdrawn_api", f"{name}.{suffix}")
        for name in ("group", "variable", "file_%T")
        for suffix in ("bp5", "bp4")
    },
}
LAYOUTS = SMALL | {
    "four_ranks.bp5": stored("four_ranks", "beam.bp5"),
    "many_blocks.bp5": written("s.bp5", many_blocks, "variable"),
    "many_blocks.bp4": written("s.bp4", many_blocks, "variable"),
    "many_arrays.bp5": written("s.bp5", many_arrays),
    "many_flushes.bp5": written("s.bp5", many_flushes),
}


def zeroed_sectors(path, choose):
    """Each chosen sector in turn, with the others whole. It yields where that is."""
    members = sorted(path.parent.glob(path.name.replace("%T", "*")))
    for file in members[len(members) // 2].glob("m*d.*"):
        whole = file.read_bytes()
        for at in choose(range(0, len(whole), SECTOR)):
            sector = whole[at : at + SECTOR]
            file.write_bytes(whole[:at] + bytes(len(sector)) + whole[at + SECTOR :])
            yield f"{file.name} at {at}"
        file.write_bytes(whole)


def contents(series, number):
    iteration = series[number]
    arrays = {path: one[...].tobytes() for path, one in iteration.components().items()}
    nodes = {path.rsplit("/", depth)[0] for path in arrays for depth in range(3)}
    return arrays, {node: repr(dict(iteration[node].attrs)) for node in nodes}


def sweep(path, choose, copies):
    """The first `copies` times that the list of iterations changes, it is also converted."""
    with ops.open(path) as series:
        whole = {number: contents(series, number) for number in series.indices}
        assert not [problem for problem in series.problems if problem.kind == "unreadable"]
    noticed = 0
    for place in zeroed_sectors(path, choose):
        try:
            series = ops.open(path)
        except ops.Error:
            noticed += 1
            continue
        with series:
            is_named = any(problem.kind == "unreadable" for problem in series.problems)
            assert is_named or series.indices == list(whole), place
            if copies and series.indices != list(whole):
                copies -= 1
                copy = path.parent / f"copy{copies}" / "c_%T.h5"
                assert not ops.convert(path, copy, workers=1).complete, place
            for number in series.indices:
                try:
                    assert contents(series, number) == whole[number], place
                except ops.Error:
                    is_named = True
            noticed += is_named
    assert noticed


@pytest.mark.parametrize("name", SMALL)
def test_some_sectors_of_each_layout(tmp_path, name):
    seeded = random.Random(name)
    sweep(LAYOUTS[name](tmp_path), lambda places: seeded.sample(places, min(3, len(places))), 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_many_sectors_of_each_layout_and_their_copies(tmp_path, name):
    seeded = random.Random(name)
    sweep(LAYOUTS[name](tmp_path), lambda places: seeded.sample(places, min(30, len(places))), 3)


@pytest.mark.parametrize("kept", range(8, 80, 8))
def test_zeros_from_each_word_at_the_start_of_a_step(tmp_path, kept):
    """What is left of its header can make the rest look like a step that holds nothing."""
    path = stored("withdrawn_api", "variable.bp5")(tmp_path)
    whole = (path / "md.0").read_bytes()
    at = 8 + int.from_bytes(whole[:8], "little") + kept
    (path / "md.0").write_bytes(whole[:at] + bytes(SECTOR) + whole[at + SECTOR :])
    assert any(problem.kind == "unreadable" for problem in ops.open(path).problems)
    assert not ops.convert(path, tmp_path / "copy" / "c_%T.h5", workers=1).complete


@pytest.mark.parametrize("suffix", ["bp5", "bp4"])
def test_a_healthy_series_may_hold_sectors_of_zeros(tmp_path, suffix):
    path = tmp_path / f"s.{suffix}"
    data = layouts.write(path, zeros_of_its_own, layouts.engine(StatsLevel="1"), indices=(0, 1))
    assert bytes(SECTOR) in (path / "md.0").read_bytes()
    series = ops.open(path)
    for number, writer in data.items():
        layouts.check(series[number], writer)
    assert series.problems == []


def test_a_healthy_step_may_write_any_few_of_many_variables(tmp_path):
    """Whole words of its bit field are then zero, before and between those that are not."""
    chosen = [range(200), [0], [64], [128, 199], [0, 128], [63, 64], []]

    def fill(w):
        w.attribute("particles/e", "seed", w.seed + 0.5)
        for k in chosen[w.seed]:
            w.whole(f"particles/e/r{k:03}", layouts.ramp(w.seed + k, 3))

    data = layouts.write(tmp_path / "s.bp5", fill, encoding="variable", indices=range(len(chosen)))
    series = ops.open(tmp_path / "s.bp5")
    for number, writer in data.items():
        layouts.check(series[number], writer)
