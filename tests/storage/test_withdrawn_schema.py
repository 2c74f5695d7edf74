"""The schema 20210209, against what openpmd-api 0.15.2 reads from it."""

import json
import pickle

import numpy as np
import openpmd_api as io
import pytest
from support import DATA, RING
from support.compare import assert_same_series, everything

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.guarding.forecast import forecast
from openpmd_stream.storage.bp import step
from openpmd_stream.storage.detect import open_store

FOLDER = DATA / "withdrawn_api"
IMPACTX = DATA / "withdrawn_schema" / "monitor.bp5"
EXPECTED = {int(n): one for n, one in json.loads((FOLDER / "expected.json").read_text()).items()}
NAMES = [f"{kind}.bp{version}" for kind in ("variable", "group", "file_%T") for version in "54"]
EACH = pytest.mark.parametrize("name", NAMES)


def assert_as_expected(iteration):
    attrs, arrays = EXPECTED[iteration.index].values()
    assert {path: one[...].tolist() for path, one in iteration.components().items()} == arrays
    for path, wanted in attrs.items():
        found = {name: np.ravel(value).tolist() for name, value in iteration[path].attrs.items()}
        if not path:
            found["complex"] = list(map(repr, found["complex"]))
        assert found == wanted, path
    assert type(iteration.attrs["flag"]) is np.bool_
    assert iteration.attrs["one"].shape == (1,) and iteration.attrs["numbers"].dtype == np.int32


@EACH
@pytest.mark.parametrize("crowded", [False, True])
def test_it_reads_as_the_library_that_wrote_it(monkeypatch, name, crowded):
    if crowded:
        monkeypatch.setattr(step, "CROWDED", 0)
    series = ops.open(FOLDER / name, strict=True)
    assert series.indices == list(EXPECTED) and series.attrs["root_flag"] is np.True_
    for iteration in series:
        assert_as_expected(iteration)
        assert_as_expected(pickle.loads(pickle.dumps(iteration)))


@EACH
def test_it_is_followed(name):
    arrived = list(ops.follow(FOLDER / name, timeout=0))
    assert [iteration.index for iteration in arrived] == list(EXPECTED)
    for iteration in arrived:
        assert_as_expected(iteration)


@pytest.mark.slow
@EACH
@pytest.mark.parametrize("copy", ["c_%T.bp5", "c.h5"])
def test_its_copy_is_complete_and_opens_in_todays_openpmd_api(tmp_path, name, copy):
    assert ops.convert(FOLDER / name, tmp_path / copy).complete
    assert_same_series(ops.open(tmp_path / copy), ops.open(FOLDER / name))
    assert list(io.Series(str(tmp_path / copy), io.Access.read_only).iterations) == list(EXPECTED)


def test_a_ring_that_impactx_wrote_in_it(eager_cache):
    for _ in "scanned", "from the index cache":
        series = ops.open(IMPACTX)
        assert series.indices == ops.open(RING).indices[:12] and not series.problems
        table = beam.moments(series)
        stored = [iteration.particles["beam"].attrs["sig_x"] for iteration in series]
        np.testing.assert_allclose(table["sig_x"], stored, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("file", ["data.0", "md.0"])
def test_a_cut_takes_only_the_end_and_is_named(copy_of, file):
    path = copy_of(IMPACTX)
    whole = (path / file).read_bytes()
    (path / file).write_bytes(whole[: len(whole) * 2 // 3])
    series, source = ops.open(path), ops.open(IMPACTX)
    assert 5 < len(series) < 12 and "unreadable" in {problem.kind for problem in series.problems}
    for iteration in series:
        assert everything(iteration) == everything(source[iteration.index])


def test_the_growth_of_a_group_based_series_is_foreseen():
    assert forecast(open_store(str(FOLDER / "group.bp5"))).growth_per_step > 0


@pytest.mark.parametrize("name", NAMES[:4])
def test_a_bool_that_the_root_gets_later_stays_one(name):
    assert ops.open(FOLDER / name).attrs["late_flag"] is np.True_


def test_data_that_a_long_string_has_misplaced_is_not_read():
    with pytest.warns(ops.ProblemWarning, match="2 steps are lost.*misplaces"):
        (iteration,) = ops.open(FOLDER / "variable_long_text.bp4")
    assert_as_expected(iteration)
