"""Layouts where steps are odd, never repeat or are large, and in threads and workers."""

import gc
import json
import pickle
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from support import layouts, monitor, runs
from support.differential import (
    changed,
    count_matches,
    differences,
    differences_in,
    knowing,
    known_layouts,
    learning_nothing,
    places_of_iterations,
    questions,
    tree_of,
    without_layouts,
)
from support.layouts import ramp
from support.runs import run_of

import openpmd_stream as ops
from openpmd_stream.core import loop
from openpmd_stream.sources.latency import counting
from openpmd_stream.storage import long_double, matcher, members

pytestmark = [
    pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning"),
    pytest.mark.usefixtures("fast_disk"),
]
KINDS = {
    f"{stem}.{suffix}": encoding
    for stem, encoding in [("s_%T", "file"), ("group", "group"), ("variable", "variable")]
    for suffix in ("bp5", "bp4")
}
X = "particles/e/position/x"


def write(folder, name, fill=layouts.plain, indices=range(100, 112)):
    layouts.write(folder / name, fill, encoding=KINDS[name], indices=indices)
    return folder / name


@pytest.mark.parametrize("name", KINDS)
def test_a_few_layouts_serve_a_whole_series_and_the_next_run(tmp_path, name):
    """BP4 gives the process group of each file another name."""
    assert count_matches(write(tmp_path / "first", name, indices=range(100, 140))) == 40
    assert len(known_layouts()) <= 4
    if "%T" not in name:  # the root of a member has the run's date
        with learning_nothing():
            assert count_matches(write(tmp_path / "second", name, indices=range(200, 240))) >= 39


@pytest.mark.skipif(not long_double.OURS_IS_X87, reason="only x87 has padding")
@pytest.mark.parametrize("name", ["group.bp5", "group.bp4"])
def test_the_padding_of_a_long_double_may_be_anything(tmp_path, name):
    third = np.longdouble(1) / 3

    def fill(w):
        w.whole(X, ramp(w.seed, 3))
        w.attribute("particles/e", "third", third)

    path = write(tmp_path, name, fill)
    first, *others = (path / "md.0").read_bytes().split(third.tobytes()[:10])
    padded = (bytes([k + 1] * 6) + rest[6:] for k, rest in enumerate(others))
    (path / "md.0").write_bytes(third.tobytes()[:10].join([first, *padded]))
    assert count_matches(path) == len(others) == 12 and len(known_layouts()) <= 3
    assert not differences(path, questions([X]))


def test_an_array_that_cannot_be_read_gets_no_layout(tmp_path, monkeypatch):
    path = write(tmp_path, "group.bp4", lambda w: w.whole(X, ramp(w.seed, 3).astype("g")))
    monkeypatch.setattr(long_double, "OURS_IS_X87", False)
    for iteration in ops.open(path):
        with pytest.raises(ops.Error, match="long doubles"):
            iteration[X][:]


def test_pointers_that_lead_to_the_same_words(tmp_path):
    path = write(tmp_path, "variable.bp5")
    _, (start, _) = places_of_iterations(path)[105]
    words = np.fromfile(path / "md.0", "<u8")
    for at in range(start // 8, start // 8 + 24):
        moved = words.copy()
        moved[at : at + 1] -= 8
        with changed(path / "md.0", moved.tobytes()), knowing([]):
            assert not differences_in(path, 105, [X])[1]


def test_a_text_that_a_damaged_type_turns_into_two_values(tmp_path):
    def fill(w):
        w.whole(X, ramp(w.seed, 3))
        w.attribute("particles/e", "name", "e")

    path = write(tmp_path, "group.bp4", fill)
    content, name = (path / "md.0").read_bytes(), b"/105/particles/e/name\0\0"
    assert name + b"\x09" in content
    (path / "md.0").write_bytes(content.replace(name + b"\x09", name + b"\0"))
    assert not differences(path, questions([X]))


@pytest.mark.parametrize("text", [b"label", b"first"])
def test_a_table_keeps_names_and_texts_that_are_not_utf8(tmp_path, text):
    def fill(w):
        w.whole(X, ramp(w.seed, 3))
        w.attribute("particles/e", "label", "first")

    path = write(tmp_path, "group.bp5", fill)
    (path / "md.0").write_bytes((path / "md.0").read_bytes().replace(text, text[:-1] + b"\xff"))
    name, value = ("labe\udcff", "first") if text == b"label" else ("label", "firs\udcff")
    table = ops.open(path).table("particles/e")
    assert table[name].tolist() == [value] * 12 and table["count"].dtype == np.int64
    assert ops.open(path).to_xarray().sizes["iteration"] == 12


def never_the_same(w):
    w.whole(X, ramp(w.seed, 3))
    w.attribute("particles/e", "text", f"step {w.seed}")


@pytest.mark.parametrize("name", KINDS)
def test_layouts_that_never_repeat_are_seldom_learned(tmp_path, name):
    path = write(tmp_path, name, never_the_same, range(100, 196))
    assert len(ops.open(path).table("particles/e")["text"].unique()) == 96
    assert len(known_layouts()) < 24


def test_members_that_never_repeat_are_soon_read_only_once(tmp_path):
    path = write(tmp_path, "s_%T.bp5", never_the_same, range(100, 400))

    def bytes_of_last_half():
        series = ops.open(path)
        for number in range(100, 250):
            series[number]
        with counting() as counts:
            for number in range(250, 400):
                series[number]
        return counts.bytes

    with_layouts = bytes_of_last_half()
    with without_layouts():  # which gives up on matching too
        assert with_layouts <= bytes_of_last_half()


def test_a_member_with_much_metadata_is_left_to_the_full_decoder(tmp_path, monkeypatch):
    def fill(w):
        w.whole(X, ramp(w.seed, 3))
        w.attribute("particles/e", "long", ramp(w.seed, 20_000))

    path = write(tmp_path, "s_%T.bp5", fill)
    monkeypatch.setattr(members, "LARGEST_STEP_BYTES", 100_000)
    with counting() as counts:
        assert count_matches(path) == 0
    assert counts.bytes < 12 * 50_000


def test_remembered_layouts_take_bounded_memory(tmp_path, monkeypatch):
    def fill(w):
        w.declare(X, [w.seed])
        for start in range(w.seed):
            w.node(X).store_chunk(np.ones(1), [start], [1])

    path = write(tmp_path, "variable.bp5", fill, range(100, 120))
    monkeypatch.setattr(matcher, "_MOST_LAYOUT_BYTES", 16 << 10)
    ops.open(path)[100][X][...]
    tracemalloc.start()
    for number in range(100, 120):
        assert ops.open(path)[number][X][...].sum() == number
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 1 < len(known_layouts()) < 8 and size < 32 * (16 << 10)


@pytest.mark.parametrize("name", KINDS)
def test_threads_share_a_series_and_its_layouts(tmp_path, name):
    path = write(tmp_path, name, layouts.changing, range(0, 160, 10))
    with without_layouts():
        expected = {iteration.index: tree_of(iteration) for iteration in ops.open(path)}
    series, interval = ops.open(path), sys.getswitchinterval()
    ways = [iter, reversed, lambda series: map(series.__getitem__, expected)] * 2
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(ways)) as pool:
            found = list(pool.map(lambda way: {it.index: tree_of(it) for it in way(series)}, ways))
    finally:
        sys.setswitchinterval(interval)
    assert found == [expected] * len(ways) and known_layouts()


@pytest.mark.slow
def test_workers_and_dask_get_matched_iterations(tmp_path):
    for name, encoding in KINDS.items():
        series = ops.open(monitor.write(tmp_path / name, 12, encoding=encoding))
        assert count_matches(tmp_path / name) == 12
        assert list(series.map(monitor.check, workers=2)) == list(range(12))
        x = series.to_xarray(chunks={})["position_x"]
        graph = pytest.importorskip("cloudpickle").dumps(x)
        values = pickle.loads(graph).compute(scheduler="threads")
        assert np.array_equal(values, [monitor.expected(k, "position/x", 20) for k in range(12)])


@pytest.mark.parametrize("name", ["group.bp5", "variable.bp5", "group.bp4", "variable.bp4"])
def test_a_refresh_discards_the_rest_of_a_batch(tmp_path, name):
    path = runs.write(tmp_path / name, range(100, 130))
    series, found = ops.open(path), {}
    for iteration in series:
        found[iteration.index] = run_of(iteration)
        if iteration.index == 105:
            runs.write(path, range(108, 130), run=2, append=True)
            series.refresh()
    assert found == {number: 1 + (number >= 108) for number in range(100, 130)}


@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.parametrize("name", ["file_%T.bp5", "file_%T.bp4", "group.bp5", "variable.bp4"])
def test_a_rerun_within_a_batch_gives_no_value_of_the_new_run(tmp_path, name, is_removed):
    path, seen = runs.write(tmp_path / "run" / name, range(100, 130)), set()
    assert count_matches(path) == 30
    with suppress(ops.ReplacedError):
        for iteration in ops.open(path):
            seen.add(run_of(iteration))
            if iteration.index == 105:
                if is_removed:
                    shutil.rmtree(path.parent)
                runs.write(path, range(100, 130), run=2)
    assert seen == {1}


@pytest.mark.parametrize("encoding", ["group_based", "variable_based"])
def test_matching_pauses_where_layouts_do_not_repeat(tmp_path, monkeypatch, encoding):
    import openpmd_api as io

    written = io.Series(
        str(tmp_path / "m.bp4"), io.Access.create, json.dumps({"iteration_encoding": encoding})
    )
    for number in range(100, 400):
        iteration = written.write_iterations()[number]
        iteration.set_attribute("written", f"at {number}")
        rho = iteration.meshes["rho"][io.Mesh_Record_Component.SCALAR]
        rho.reset_dataset(io.Dataset(np.dtype("f8"), [2]))
        rho.store_chunk(np.zeros(2))
        iteration.close()
    written.close()
    tries, match = [], matcher.Matcher.match
    monkeypatch.setattr(matcher.Matcher, "match", lambda *given: tries.append(1) or match(*given))
    series = ops.open(tmp_path / "m.bp4")
    assert [series[n].attrs["written"] for n in range(100, 400)] == [
        f"at {n}" for n in range(100, 400)
    ]
    assert 0 < len(tries) < 50


@pytest.mark.parametrize(("name", "encoding"), [("m_%T.bp5", "file"), ("m.bp5", "variable")])
def test_iterations_that_are_kept_or_sent_alone_are_small(tmp_path, monkeypatch, name, encoding):
    monkeypatch.setattr(loop, "_UNUSED_BYTES", 0)
    series = ops.open(monitor.write(tmp_path / name, 200, 2, encoding))
    assert max(len(pickle.dumps(iteration)) for iteration in series) < 8000
    tracemalloc.start()
    kept = list(series)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size < 200 * 2500
    assert [monitor.check(iteration, 2) for iteration in kept] == list(range(200))
