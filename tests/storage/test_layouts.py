"""A match against a layout gives what the full decoder gives, or declines.

LAYOUT_SEEDS=100:120 tries those seeds on each series, and asks more of each mutant. That takes
about half a minute for a seed, so add --timeout=0.
"""

import os
import random
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support import DATA, FOUR_RANKS, layouts
from support.differential import (
    array_paths,
    changed,
    count_matches,
    differences,
    differences_in,
    knowing,
    known_layouts,
    learning_nothing,
    mutation,
    places_of_iterations,
    questions,
    with_requests,
)
from support.layouts import compressed, engine, ramp

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

SEEDS = range(*map(int, os.environ.get("LAYOUT_SEEDS", "0:3").split(":")))
QUESTIONS_EACH, QUICK_MUTANTS_EACH = (7, 40) if "LAYOUT_SEEDS" in os.environ else (1, 5)
# So many that the scans take their quick ways too.
NUMBERS = range(100, 240, 10)


def beam(w, count=None):
    """Several blocks of which one is empty, constants, booleans and a path length."""
    step = w.seed // 10
    count = 40 - step % 30 if count is None else count
    w.iteration.time = step / 4
    for name, value in {
        "s_ref": 2.5 * step, "flag": True, "odd": bool(step % 2), "whole": np.int32(-step),
        "single": np.float32(step), "one": [step + 0.5], "limits": [0.5, step + 0.5], "name": "e",
    }.items():  # fmt: skip
        w.attribute("particles/e", name, value)
    w.whole("particles/e/id", np.arange(count, dtype="u4"))
    w.constant("particles/e/charge", step + 0.5, count)
    if not count:
        w.whole("particles/e/position/x", ramp(0, 0))
        return
    w.declare("particles/e/position/x", [count])
    for start, length in (0, 3), (3, 0), (3, count - 3):
        w.block("particles/e/position/x", [start], [length])


def lost(w):
    beam(w, 0 if w.seed >= 180 else None)


def flushed(w):
    w.declare("particles/e/position/x", [9])
    for start in 0, 3, 6:
        w.block("particles/e/position/x", [start], [3])
        w.flush("disk")
    w.whole("particles/e/position/y", ramp(w.seed, 9))


def meshes(w):
    w.whole("meshes/line", ramp(w.seed, 5).astype("f4"))
    w.declare("meshes/rho", [4, 5, 6])
    w.declare("meshes/E/x", [5, 7])
    w.node("meshes/E").grid_global_offset = [0.0, w.seed / 8]
    for start, count in ([0, 2, 3], [4, 3, 3]), ([0, 0, 0], [4, 5, 3]), ([1, 0, 3], [2, 0, 3]):
        w.block("meshes/rho", start, count)
    for start, count in ([0, 0], [5, 3]), ([0, 2], [5, 5]):
        w.block("meshes/E/x", start, count)


def packed(w):
    w.whole("meshes/rho", ramp(w.seed, 8, 9))
    w.declare("particles/e/position/x", [83])
    for start, count in (0, 80), (80, 3):
        w.block("particles/e/position/x", [start], [count])


def appended(path, encoding, **_):
    """The second run writes two iterations again."""
    layouts.write(path, beam, encoding=encoding, indices=NUMBERS)
    layouts.write(path, beam, encoding=encoding, indices=range(220, 340, 10), append=100)


KINDS = {
    "beam": {"fill": beam},
    "digits": {"fill": beam, "indices": [*range(6, 13), *range(97, 104)]},
    "lost": {"fill": lost},
    "flushed": {"fill": flushed},
    "meshes": {"fill": meshes, "options": engine(StatsLevel="1")},
    "packed": {"fill": packed, "options": compressed("blosc", compressor="zstd")},
    "appended": {"make": appended},
}
COPIED = {
    "four_ranks.bp5": FOUR_RANKS,
    "every_rank.bp4": DATA / "three_ranks_bp4" / "every_rank.bp4",
    "idle_rank.bp4": DATA / "three_ranks_bp4" / "idle_rank.bp4",
}
NAMES = [
    f"{kind}-{encoding}.{suffix}"
    for kind in KINDS
    for encoding in ("file", "group", "variable")
    for suffix in ("bp5", "bp4")
    if (kind, encoding) != ("appended", "file")
] + list(COPIED)


class Sample(NamedTuple):
    name: str
    path: Path
    array_paths: list
    places: dict
    # Those that the whole series has taught, and how many of its iterations match them.
    layouts: list
    matches: int

    @property
    def questions(self):
        return questions(self.array_paths)


def make_sample(folder, name):
    if name in COPIED:
        path = shutil.copytree(COPIED[name], folder / name)
    else:
        kind, encoding, suffix = name.replace("-", ".").split(".")
        path = folder / f"{'s_%T' if encoding == 'file' else 's'}.{suffix}"
        options = {"encoding": encoding, "indices": NUMBERS} | KINDS[kind]
        options.pop("make", layouts.write)(path, **options)
    with knowing([]):
        matches, paths = count_matches(path), array_paths(path)
        return Sample(name, path, paths, places_of_iterations(path), known_layouts(), matches)


@pytest.fixture(scope="module")
def sample_of(tmp_path_factory):
    samples = {}

    def sample_of(name):
        if name not in samples:
            samples[name] = make_sample(tmp_path_factory.mktemp("layouts"), name)
        return samples[name]

    return sample_of


def try_mutant(sample, seed):
    """Whether the damaged step still matches a layout of the whole series, and the differences.

    Most bytes are fixed, so two seeds in three look for damage that a layout lets through.
    """
    dice = random.Random(f"{sample.name} {seed}")
    folders = sorted(sample.path.parent.iterdir())
    for tries_left in reversed(range(30 if seed % 3 else 1)):
        file, content, what = mutation(folders, dice)
        with changed(file, content), knowing(sample.layouts):
            with learning_nothing():
                still_matches = count_matches(sample.path) >= sample.matches
            if still_matches or not tries_left:
                asked = dict(dice.sample(sorted(sample.questions.items()), QUESTIONS_EACH))
                with with_requests(are_slow=dice.random() < 0.15):
                    found = differences(sample.path, asked, strict=dice.random() < 0.1)
                where = f"seed {seed}, {file.parent.name}/{file.name}, {what}"
                return still_matches, [f"{where}: {line}" for line in found]


def try_quick_mutant(sample, seed):
    """The same, for the damaged iteration alone."""
    dice = random.Random(f"quick {sample.name} {seed}")
    number = dice.choice(list(sample.places))
    folder, step = sample.places[number]
    file, content, what = mutation([folder], dice, step)
    with changed(file, content), knowing(sample.layouts), learning_nothing(dice.random() < 0.8):
        is_match, found = differences_in(sample.path, number, sample.array_paths)
    return is_match, [f"quick seed {seed}, {file.name}, {what}: {line}" for line in found]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_whole_series_matches_and_gives_the_same(sample_of, name):
    sample = sample_of(name)
    with knowing([]):
        assert not "\n".join(differences(sample.path, sample.questions))
    with ops.open(sample.path) as series:
        # Those four ranks change an attribute of one byte, which is fixed like a boolean.
        assert sample.matches >= (0.6 if name == "four_ranks.bp5" else 0.9) * len(series)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_mutant_gives_the_same(sample_of, name, record_property):
    results = [try_mutant(sample_of(name), seed) for seed in SEEDS]
    matched = sum(still_matches for still_matches, _ in results)
    record_property("mutants", len(results))
    record_property("matched", matched)
    assert not "\n".join(line for _, lines in results for line in lines)
    assert matched >= len(results) // 3


@pytest.mark.slow
def test_a_damaged_step_that_matches_gives_the_same(sample_of, record_property):
    seeds = range(SEEDS.start * QUICK_MUTANTS_EACH, SEEDS.stop * QUICK_MUTANTS_EACH)
    results = [(name, *try_quick_mutant(sample_of(name), s)) for name in NAMES for s in seeds]
    matched = sum(is_match for _, is_match, _ in results)
    record_property("mutants", len(results))
    record_property("matched", matched)
    assert not "\n".join(f"{name}, {line}" for name, _, lines in results for line in lines)
    assert matched >= len(results) // 8
