"""`where` as text and as a function, histograms and slices, against NumPy on the whole bunch."""

import numpy as np
import pytest
from support import RING
from support.beams import write_beams

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.beam import bunch, filters

COUNT, FIRST_ID = 5000, 2**63 + 2**40


def made_up(seed):
    dice = np.random.default_rng(seed)
    p = dict(zip(["x", "y", "t", "px", "py", "pt"], dice.normal(size=(6, COUNT)), strict=True))
    p["t"] = np.sort(p["t"]) + seed  # space-charge runs store their particles box by box
    p["px"] += 0.7 * p["x"] + 0.2 * p["t"]
    return p | {"w": dice.uniform(1, 3, COUNT), "id": FIRST_ID + np.arange(COUNT, dtype="u8")}


BUNCHES = {number: made_up(number) for number in (0, 1)}
P = BUNCHES[0]


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    paths = {axis: f"position/{axis}" for axis in "xyt"} | {f"p{a}": f"momentum/{a}" for a in "xyt"}
    paths |= {"w": "weighting", "id": "id"}
    attrs = {"beta_gamma_ref": 2, "charge_ref": 3}
    beams = {n: ({paths[name]: p[name] for name in p}, attrs) for n, p in BUNCHES.items()}
    return write_beams(tmp_path_factory.mktemp("bunch") / "s.h5", beams)


@pytest.fixture(params=[617, 1 << 17], autouse=True)
def piece(request, monkeypatch):
    for module in bunch, filters:
        monkeypatch.setattr(module, "PIECE", request.param)
    monkeypatch.setattr(filters, "_SEEN_WHOLE", request.param)
    return request.param


def mean(name, p=P):
    return np.average(p[name], weights=p["w"])


def covariance(names, p=P, rows=...):
    return np.cov([p[name][rows] for name in names], aweights=p["w"][rows], bias=True)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("t < t_mean", P["t"] < mean("t")),
        ("abs(x - mean_x) < 1.5 * sig_x", abs(P["x"] - mean("x")) < 1.5 * covariance("x") ** 0.5),
        ("x**2 < emittance_x", P["x"] ** 2 < np.linalg.det(covariance(["x", "px"])) ** 0.5),
        ("ux > ux_max / 2", P["px"] > P["px"].max() / 2),
        (
            "-1 < x <= 0.5 < hypot(x, y)",
            (P["x"] > -1) & (P["x"] <= 0.5) & (np.hypot(P["x"], P["y"]) > 0.5),
        ),
        ("x > 0 and not y > 0 or w > 2.9", (P["x"] > 0) & (P["y"] <= 0) | (P["w"] > 2.9)),
        ("(x > 0) & ~(position_y > 0)", (P["x"] > 0) & (P["y"] <= 0)),
        ("x^2 < 25*10^-2 & y > 0", (P["x"] ** 2 < 0.25) & (P["y"] > 0)),
        (f"id == {FIRST_ID + 7}", np.arange(COUNT) == 7),
        ("id > 2**63 + 2**40 + 4990", np.arange(COUNT) > 4990),
        (f"id in (3, {FIRST_ID + 1}, {FIRST_ID + 3})", np.isin(np.arange(COUNT), [1, 3])),
        ("(id >> 1) % 2 == 1 and id not in []", np.arange(COUNT) // 2 % 2 == 1),
        (f"abs(id - {FIRST_ID + 50}) < 3", abs(np.arange(COUNT) - 50) < 3),
        ("id == id_max or id == id_min + 1", np.isin(np.arange(COUNT), [1, COUNT - 1])),
        ("-(id - id_min) < 0", np.arange(COUNT) > 0),
        ("(x > 0) + (y > 0) == 2", (P["x"] > 0) & (P["y"] > 0)),
        (" x > beta_gamma_ref\n", P["x"] > 2),
        ("True", np.ones(COUNT, bool)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text(series, text, kept):
    assert np.array_equal(beam.dataframe(series[0], "id", where=text)["id"], P["id"][kept])
    assert beam.moments(series, where=text)["count"][0] == kept.sum() > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "not allowed"),
        ("x.mean() > 0", "not allowed"),
        ("[x for x in y]", "not allowed"),
        ("x[0] > 0", "not allowed"),
        ("x > '1'", "not allowed"),
        ("x is y", "not allowed"),
        ("mean(x) > 0", "x_mean"),
        ("sqrt(x, y) > 0", "sqrt takes 1"),
        ("x >", "invalid syntax"),
        ("", "invalid syntax"),
        ("x > 9**9**9", "too large"),
        ("x > 1 << 10**9", "too large"),
        ("x > 1 / 0", "zero"),
        ("id * id > 0", "64 bits"),
        ("1 << id > 0", "too large"),
        ("x > 0 # and\n and y > 0", "comment"),
        ("x & 1 == 0", "not real numbers"),
        ("id ^ 1 > 0", "[*][*] for a power, or xor"),
        ("x > 9^9^9", "too large"),
        ("x and y", "take comparisons"),
        ("x + 1", "one bool"),
        ("x > sigx", "sig_x"),
        ("kinetic_energy > 0", "mass_ref"),
        ("-" * 900 + "x > 0", "too deeply"),
        ("x" * 3000, "2000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_text_that_is_refused(series, text, message):
    with pytest.raises(ops.Error, match=message):
        beam.moments(series, where=text)


@pytest.mark.parametrize(
    "where",
    [
        lambda p: p["t"] < p["t"].mean(),
        lambda p: np.asarray(p["t"]) <= np.percentile(p["t"], 99.9),
        lambda p: abs(p["x"] - p["x"].mean()) <= 3 * p["x"].std(),
        lambda p: p["t"] - p["t"].min() <= 3,
        lambda p: p["x"] > p["x"][5],
        lambda p: np.arange(len(p["x"])) % 10 == 0,
    ],
)
def test_a_function_of_the_whole_bunch_is_right_or_refused(series, piece, where, monkeypatch):
    if piece < COUNT:
        with pytest.raises(ValueError, match="t_mean"):
            beam.moments(series, where=where)
    monkeypatch.setattr(filters, "_SEEN_WHOLE", COUNT)
    assert np.array_equal(beam.dataframe(series[0], "id", where=where)["id"], P["id"][where(P)])


def test_a_filter_that_nothing_passes_says_so(series):
    assert "no particle passes" in beam.moments(series, where="x > 99").attrs["notes"][0]
    with pytest.raises(ValueError, match="passes the filter"):
        ops.plot.overview(series, where="x > 99")


def test_a_sum_has_a_unit_only_if_its_terms_share_it(series):
    units = {"t - t_mean": "m", "1e-3 + x": "m", "pt + t": "", "t - pt_mean": "", "x * y": ""}
    assert beam.dataframe(series[0], list(units)).attrs["units"] == units


def test_functions_of_single_particles_and_random_ones_work_in_pieces(series):
    def where(p):
        return np.any([p["x"] > 1, np.isin(p["id"], P["id"][:9])], axis=0)

    assert beam.moments(series, where=where)["count"][0] == where(P).sum()
    dice = np.random.default_rng(0)
    sample = beam.moments(series, where=lambda p: dice.random(len(p["x"])) < 0.5)
    assert abs(sample["count"][0] - COUNT / 2) < 200


@pytest.mark.parametrize("fraction", [0.5, 0.99, 1])
def test_the_emittance_of_a_fraction(series, fraction):
    row = beam.moments(series, fraction=fraction).loc[0]
    matrix = covariance(["x", "px"])
    centred = np.array([P["x"] - mean("x"), P["px"] - mean("px")])
    areas = (
        np.sum(centred * np.linalg.solve(matrix, centred), axis=0) * np.linalg.det(matrix) ** 0.5
    )
    order = np.argsort(areas)
    at = min(np.searchsorted(np.cumsum(P["w"][order]), fraction * P["w"].sum()), COUNT - 1)
    name = f"{100 * fraction:g}"
    assert row[f"emittance_x_{name}"] == pytest.approx(areas[order][at], rel=1e-3)
    assert row[f"emittance_xn_{name}"] == pytest.approx(2 * areas[order][at], rel=1e-3)


@pytest.mark.parametrize("workers", [1, 2])
def test_histograms(series, workers):
    calls = []
    found = beam.histogram(series, "t", 16, workers=workers, progress=lambda *a: calls.append(a))
    edges = np.histogram_bin_edges([p["t"] for p in BUNCHES.values()], 16)
    for number, p in BUNCHES.items():
        np.testing.assert_allclose(found[number], np.histogram(p["t"], edges, weights=p["w"])[0])
    assert found.dims == ("iteration", "t") and np.array_equal(found["t_low"], edges[:-1])
    assert not found["outside"].any() and calls == [(done, 4) for done in (1, 2, 3, 4)]


def test_a_histogram_in_two_quantities_with_edges_a_range_and_a_filter(series):
    edges, kept = [-1, 0, 0.25, 2], P["y"] > 0
    options = {"range": (None, (-1, 1)), "where": "y > 0"}
    found = beam.histogram(series, ("x", "t - t_mean"), (edges, 5), **options)[0]
    x, t, w = P["x"][kept], P["t"][kept] - mean("t"), P["w"][kept]
    right = np.histogram2d(x, t, (edges, np.linspace(-1, 1, 6)), weights=w)[0]
    np.testing.assert_allclose(found, right)
    assert found["outside"] == pytest.approx(w.sum() - right.sum())
    assert found["t - t_mean"].attrs["units"] == "m"


@pytest.mark.parametrize("workers", [1, 2])
def test_slices(series, workers):
    edges = [-1, -0.2, 0.3, 2, 50, 60]
    found = beam.slices(series, "t", edges, where="y < 1", workers=workers)
    for number, p in BUNCHES.items():
        for k in range(4):
            rows = (p["t"] >= edges[k]) & (p["t"] < edges[k + 1]) & (p["y"] < 1)
            one, matrix = found.isel(iteration=number, t=k), covariance(["x", "px", "pt"], p, rows)
            right = [rows.sum(), 3 * p["w"][rows].sum(), matrix[2, 2] ** 0.5]
            right.append(np.linalg.det(matrix[:2, :2]) ** 0.5)
            names = ["count", "charge_C", "sig_pt", "emittance_x"]
            np.testing.assert_allclose([one[name] for name in names], right, rtol=1e-10)
    empty = found.isel(t=4)
    assert not empty["count"].any() and empty["sig_x"].isnull().all()
    assert found["emittance_x"].attrs["units"] == "m rad"


@pytest.mark.parametrize(
    "options",
    [
        {"bins": 0},
        {"bins": 2.5},
        {"bins": [1, 1, 2]},
        {"bins": [0, np.inf]},
        {"bins": [0, 1], "range": (0, 1)},
        {"range": (1, 0)},
        {"range": 3},
        {"bins": 30_000_000},
    ],
    ids=str,
)
def test_bins_that_are_refused(options):
    for function in beam.histogram, beam.slices:
        with pytest.raises(ops.Error, match="bins"):
            function(RING, "x", **options)


def test_small_integers_do_not_wrap(tmp_path):
    components = {"position/x": np.zeros(4), "level": np.array([1, 2, 100, 200], "u1")}
    series = write_beams(tmp_path / "s.h5", {0: (components, {})})
    for text, kept in ("level - 2 < 0", [1]), ("level * 2 > 300", [200]), ("level**2 > 4e4", []):
        assert beam.dataframe(series[0], "level", where=text)["level"].tolist() == kept


def test_a_value_that_is_not_finite_is_named(tmp_path):
    components = {"position/x": np.array([1, np.nan, 2])}
    series = write_beams(tmp_path / "s.h5", {0: (components, {})})
    assert any("not finite" in note for note in beam.moments(series).attrs["notes"])
    with pytest.raises(ValueError, match="x_mean is undefined"):
        beam.moments(series, where="x < x_mean")


def test_wrong_arguments(series):
    with pytest.raises(ValueError, match="fraction is from"):
        beam.moments(series, fraction=1e-9)
    with pytest.raises(ValueError, match="A quantity is text"):
        beam.histogram(series, None)
