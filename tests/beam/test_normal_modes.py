"""Tunes, optics and actions against the eigenvalues and parameters of known one-turn maps."""

import numpy as np
import pytest
from support import RING, SAMPLES, beams

import openpmd_stream as ops
from openpmd_stream import beam, plot
from openpmd_stream.beam import spectrum

SIZES = np.array([2e-3, 5e-4, 1.4e-4, 7e-5, 1e-2, 1e-4])[:, None]
BETA_GAMMA = 0.75


def rotation(tune, beta, alpha=0.0):
    twiss = np.array([[alpha, beta], [-(1 + alpha**2) / beta, -alpha]])
    return np.eye(2) * np.cos(2 * np.pi * tune) + twiss * np.sin(2 * np.pi * tune)


def lattice(qx=0.393, qy=0.825, skew=0.0, cavity=0.0):
    """The dispersion is 5 m."""
    turn, disperse, kicks = np.eye(6), np.eye(6), np.eye(6)
    turn[:2, :2], turn[2:4, 2:4], turn[4, 5] = rotation(qx, 4.3, -0.7), rotation(qy, 2.0), 3.0
    disperse[0, 5] = disperse[4, 1] = -5.0
    kicks[1, 2] = kicks[3, 0] = skew
    kicks[5, 4] = -cavity
    return kicks @ disperse @ turn @ np.linalg.inv(disperse)


def eigentunes(matrix, near):
    tunes = np.angle(np.linalg.eigvals(matrix)) / (2 * np.pi) % 1
    return [tunes[np.abs(tunes - one).argmin()] for one in near]


def gaussian(count=40):
    return np.random.default_rng(1).normal(size=(6, count)) * SIZES + [[1e-3], *[[0]] * 5]


def track(path, step, z, turns=48, stays=lambda z, turn: slice(None)):
    """`step` is a matrix or a function."""
    ids, outputs = np.arange(z.shape[1], dtype="u8"), {}
    names = [f"{record}/{axis}" for axis in "xyt" for record in ("position", "momentum")]
    for turn in range(turns):
        attrs = {"s_ref": 25 * turn, "period": turn, "beta_gamma_ref": BETA_GAMMA}
        outputs[1 + 50 * turn] = dict(zip(names, z, strict=True)) | {"id": ids}, attrs
        z = step(z) if callable(step) else step @ z
        kept = stays(z, turn)
        z, ids = z[:, kept], ids[kept]
    return beams.write_beams(path / "monitor.bp5", outputs)


@pytest.mark.parametrize("cavity", [0, 3e-3])
@pytest.mark.parametrize(
    ("qx", "qy", "skew"),
    [(0.393, 0.325, 0.02), (0.393, 0.825, 0), (0.31, 0.31, 0), (0.51, 0.48, 0.002)],
)
def test_tunes_are_the_eigenvalues_of_the_map(tmp_path, qx, qy, skew, cavity):
    matrix = lattice(qx, qy, skew, cavity)
    series = track(tmp_path, matrix, gaussian())
    right = eigentunes(matrix, [qx + cavity / 2, qy])  # the cavity raises qx
    each, ring = beam.footprint(series), beam.optics(series)
    for found in each[["qx", "qy"]], beam.tunes(beam.tracks(series)), ring[["qx", "qy"]]:
        assert np.abs(found.to_numpy() - right).max() < 1e-6
    assert beam.tunes(series).tolist() == pytest.approx(right, abs=1e-6)
    assert (each["diffusion"] < -5).all()
    np.testing.assert_allclose(ring.attrs["matrix"][:4, :4], matrix[:4, :4], atol=1e-9)
    qs = eigentunes(matrix, [0.02])[0] if cavity else np.nan
    assert ring["qs"] == pytest.approx(qs, abs=1e-9, nan_ok=True)


def test_optics_and_actions_are_the_lattices_about_its_closed_orbit(tmp_path):
    z, orbit = gaussian(), np.array([3e-3, 1e-4, -2e-3, 0, 0, 0])[:, None]
    series = track(tmp_path, lambda z: lattice() @ (z - orbit) + orbit, z + orbit)
    ring, each = beam.optics(series), beam.footprint(series)
    right = {"beta_x": 4.3, "alpha_x": -0.7, "dispersion_x": 5, "dispersion_px": 0, "beta_y": 2}
    assert ring[list(right)].to_dict() == pytest.approx(right, abs=1e-9)
    assert "synchrotron" in ring.attrs["notes"][0]
    x = z[0] + 5 * z[5]
    np.testing.assert_allclose(each["jx"], (x**2 + (4.3 * z[1] - 0.7 * x) ** 2) / (2 * 4.3))
    np.testing.assert_allclose(each["jy"], (z[2] ** 2 + (2 * z[3]) ** 2) / (2 * 2))
    momentum = np.sqrt((np.hypot(1, BETA_GAMMA) - BETA_GAMMA * z[5]) ** 2 - 1)
    np.testing.assert_allclose(each["delta0"], momentum / BETA_GAMMA - 1, atol=1e-14)
    axes = plot.dynamic_aperture(each).axes[0]
    assert axes.get_xlabel() == "initial x amplitude [mm]"
    drawn = axes.collections[-1].get_offsets()[:, 1]
    np.testing.assert_allclose(drawn, 1e3 * np.hypot(z[2], 2 * z[3]))


def test_momenta_in_si_units_give_the_same_optics(tmp_path):
    z, outputs, forward = gaussian() * [[1], [1], [1], [1], [0], [0]], {}, 5e-19
    for turn in range(24):
        records = {"position/x": z[0], "position/y": z[2], "position/z": z[4] + 25 * turn}
        records |= {"momentum/x": z[1] * forward, "momentum/y": z[3] * forward}
        outputs[turn] = records | {"momentum/z": z[5] + forward, "id": np.arange(40)}, {}
        z = lattice() @ z
    series = beams.write_beams(tmp_path / "s.bp5", outputs, software="other")
    with pytest.warns(UserWarning, match="each output is taken"):
        ring = beam.optics(series)
    assert ring[["qy", "beta_x", "alpha_x"]].tolist() == pytest.approx([0.825, 4.3, -0.7])
    assert np.isnan(ring["dispersion_x"]) and "energies" in ring.attrs["notes"][-1]


def test_a_centroid_that_loses_particles_has_both_tunes(tmp_path):
    matrix, z = lattice(0.393, 0.325, 0.02), gaussian(200)
    z[0] += 4e-3
    series = track(tmp_path, matrix, z, 64, lambda z, turn: slice(turn % 8 == 0, None))
    assert beam.tunes(series).tolist() == pytest.approx(eigentunes(matrix, [0.39, 0.32]), abs=2e-3)


def test_a_mode_that_is_not_excited_has_no_tune(tmp_path):
    matrix, z = lattice(0.393, 0.325, 0.02), gaussian()
    values, vectors = np.linalg.eig(matrix)
    z[:, 0] = 1e-3 * vectors[:, np.abs(np.angle(values) / (2 * np.pi) - 0.393).argmin()].real
    one = beam.footprint(track(tmp_path, matrix, z), ids=[0]).iloc[0]
    assert one["qx"] == pytest.approx(eigentunes(matrix, [0.393])[0]) and np.isnan(one["qy"])


def test_a_plane_at_rest_spoils_nothing(tmp_path):
    series = track(tmp_path, lattice(), gaussian() * [[1], [1], [0], [0], [1], [1]])
    ring, each = beam.optics(series), beam.footprint(series)
    assert ring["beta_x"] == pytest.approx(4.3) and np.isnan(ring["qy"])
    assert each["qy"].isna().all() and (each["jy"] == 0).all() and (each["jx"] > 0).all()


def test_an_unstable_ring_has_no_optics_and_no_actions(tmp_path):
    matrix = lattice()
    matrix[2:4, 2:4] = [[1.1, 1], [0.21, 1.1]]
    series = track(tmp_path, matrix, gaussian(), 16)
    with pytest.raises(ValueError, match="no stable"):
        beam.optics(series)
    each = beam.footprint(series)
    assert each[["jx", "jy"]].isna().all(axis=None) and "no stable" in each.attrs["notes"][0]
    assert plot.dynamic_aperture(each).axes[0].get_xlabel() == "initial x position [mm]"


def test_chromaticity_and_detuning_come_out_of_a_footprint(tmp_path):
    def step(z):
        delta = np.sqrt((np.hypot(1, BETA_GAMMA) - BETA_GAMMA * z[5]) ** 2 - 1) / BETA_GAMMA - 1
        mode = z[0] / 2 - 2j * z[1]
        mode *= np.exp(2j * np.pi * (0.31 - 3 * delta + 200 * np.abs(mode) ** 2 / 2))
        return np.array([2 * mode.real, -mode.imag / 2, *(rotation(0.2, 2) @ z[2:4]), *z[4:]])

    series = track(tmp_path, step, gaussian(100))
    each = beam.footprint(series)
    terms = np.column_stack([np.ones(100), each["delta0"], each["jx"]])
    found = np.linalg.lstsq(terms, each["qx"], rcond=None)[0]
    np.testing.assert_allclose(found, [0.31, -3, 200], rtol=1e-3)
    assert beam.optics(series)["qx"] == pytest.approx(0.31, abs=1e-6)


def test_a_line_of_the_energy_is_not_put_into_a_clean_signal():
    phase = 2 * np.pi * np.arange(128.0)[None]
    plane = spectrum.Plane(np.cos(0.278 * phase), -np.sin(0.278 * phase), np.cos(0.3565 * phase))
    assert spectrum.tunes_of(plane) == pytest.approx(0.278, abs=1e-8)


@pytest.mark.slow
def test_choosing_particles_changes_none_of_their_results():
    path = SAMPLES / "ring_nonlinear" / "monitor.bp5"
    whole = beam.footprint(path)
    right = whole[whole["x0"] > 2e-3]
    for options in {"where": "x > 2e-3"}, {"ids": right.index[::-1]}:
        found = beam.footprint(path, **options)
        assert found.index.equals(right.index)
        np.testing.assert_allclose(found, right, atol=1e-6)
    with pytest.raises(KeyError, match="occur in no iteration"):
        beam.footprint(path, ids=[5])
    with pytest.raises(ValueError, match="passes the filter"):
        beam.footprint(path, where="x > 1")


def test_turns_that_are_a_guess_are_named_by_every_function(tmp_path):
    z, outputs = gaussian(), {}
    for turn in range(16):
        records = {"id": np.arange(40), "position/x": z[0], "momentum/x": z[1]}
        outputs[1 + 10 * turn], z = (records, {"s_ref": 25 * turn}), lattice() @ z
    series = beams.write_beams(tmp_path / "s.bp5", outputs)
    for function in beam.tunes, beam.footprint, lambda one: beam.tunes(beam.tracks(one)):
        with pytest.warns(UserWarning, match="guess"):
            function(series)
    (known,) = beam.monitors(series, circumference=25)
    assert not [note for note in beam.tunes(known).attrs["notes"] if note.startswith("turn")]
    for function in beam.footprint, beam.optics, plot.tune_spectrum:
        with pytest.raises(ValueError, match="one turn in every 2"):
            function(known.select(every=2))


@pytest.mark.parametrize("turns", [slice(0, 3), slice(2, 6), [1, 5, 12], slice(0, 30, 4)])
def test_losses_of_some_turns_are_those_turns_rows_or_refused(turns):
    (series,) = beam.monitors(RING, circumference=25.2)
    some = series.select(turns=turns)
    found = beam.losses(some, by="turn")
    assert found.index.tolist() == some.table("particles/beam")["turn"].tolist()
    assert found.equals(beam.losses(series, by="turn").loc[found.index]) and found["count"].any()
    with pytest.raises(ValueError, match="whole run"):
        beam.losses(some)


def test_a_monitor_without_particles_tells_the_lost_charge(tmp_path):
    stored = {"sig_x": 1e-3, "charge_ref": -1.6e-19}
    outputs = {
        n: ({"empty": np.empty(0)}, stored | {"s_ref": n, "period": n, "charge_C": charge})
        for n, charge in enumerate([-9e-9, -8e-9, -8e-9, -5e-9, 0])
    }
    series = beams.write_beams(tmp_path / "s.h5", outputs)
    lost = beam.losses(series, by="turn")
    np.testing.assert_allclose(lost["charge_C"], [0, -1e-9, 0, -3e-9, -5e-9])
    assert lost["count"].isna().all()
    assert plot.losses_by_turn(series).axes[0].get_ylabel() == "lost charge [nC]"


@pytest.mark.slow
def test_only_a_filter_by_id_leaves_a_copy_its_losses(tmp_path):
    ops.convert(RING, core := tmp_path / "core.bp5", where="abs(x) < sig_x")
    each = beam.footprint(core)
    assert "lost_turn" not in each and plot.frequency_map(each).axes
    for refused in lambda: beam.losses(core, by="turn"), lambda: plot.dynamic_aperture(each):
        with pytest.raises(ValueError, match="filtered"):
            refused()
    ops.convert(RING, half := tmp_path / "half.bp5", where="(id >> 24) % 2 == 0")
    lost = beam.footprint(RING, where="(id >> 24) % 2 == 0")["lost_turn"].count()
    assert beam.losses(half, by="turn")["count"].sum() == lost > 0
    assert beam.footprint(half)["lost_turn"].count() == lost


@pytest.mark.parametrize("length", [0.3, 3, 5])
def test_a_bunch_longer_than_the_bucket_has_the_same_optics(tmp_path, length):
    z = gaussian(200) * [[1], [1], [1], [1], [100 * length], [1]]

    def step(z):
        z = lattice() @ z
        z[5] -= 3e-3 * np.sin(z[4])
        return z

    ring = beam.optics(track(tmp_path, step, z, 100))
    right = eigentunes(lattice(cavity=3e-3), [0.394, 0.02])
    assert ring[["qx", "qs"]].tolist() == pytest.approx(right, abs=1e-5)


def test_a_figure_names_only_tunes_that_it_can_stand_for(tmp_path):
    def legend(figure):
        (axes,) = [one for one in figure.axes if one.get_xlabel() == "fractional tune"]
        return [text.get_text() for text in axes.get_legend().get_texts()]

    assert legend(plot.overview(RING)) == ["x", "y"]
    summaries = beams.write_summaries_of(RING, tmp_path / "monitor.h5")
    for text, right in zip(legend(plot.tune_spectrum(summaries)), beam.tunes(RING), strict=True):
        tune, error = map(float, text[3:].split(" ± "))
        assert abs(tune - right) <= error < 0.1


def test_ids_that_repeat_tell_no_survivors(tmp_path):
    z, outputs = gaussian(), {}
    for turn in range(16):
        records = {"id": np.arange(z.shape[1]) // 2, "position/x": z[0], "momentum/x": z[1]}
        outputs[turn], z = (records, {"s_ref": 25 * turn, "period": turn}), (lattice() @ z)[:, 1:]
    (note, *_) = beam.tunes(beams.write_beams(tmp_path / "s.bp5", outputs)).attrs["notes"]
    assert "resolution" in note


def test_energies_that_wander_are_not_called_still(tmp_path):
    dice = np.random.default_rng(0)

    def step(z):
        return lattice() @ z + np.eye(6)[:, 5:] * dice.normal(0, 1e-5, z.shape[1])

    assert "energies change" in beam.optics(track(tmp_path, step, gaussian())).attrs["notes"][0]


@pytest.mark.parametrize(("qy", "skew"), [(0.345, 0.02), (0.393, 0)])
def test_summaries_of_a_beam_that_loses_particles_have_both_tunes(tmp_path, qy, skew):
    matrix, z, outputs = lattice(0.393, qy, skew), gaussian(200), {}
    z[0] += 2e-2
    names = [f"{prefix}{axis}_mean" for axis in "xyt" for prefix in ("", "p")]
    for turn in range(128):
        attrs = dict(zip(names, z.mean(axis=1), strict=True)) | {"sig_x": z[0].std()}
        attrs |= {"s_ref": 25 * turn, "period": turn, "charge_C": 1e-12 * z.shape[1]}
        outputs[1 + 50 * turn] = {"position/x": z[0]}, attrs
        z = (matrix @ z)[:, 3 * (turn % 8 == 0) :]
        z *= 1 + 0.01 * np.sin(turn**2)  # no map fits this
    found = beam.tunes(beams.write_beams(tmp_path / "m.bp5", outputs))
    assert found.tolist() == pytest.approx(eigentunes(matrix, [0.393, qy]), abs=1e-3)
    assert "resolution" in found.attrs["notes"][0]


@pytest.mark.parametrize("turns", [12, 30])
@pytest.mark.parametrize(("qx", "qy", "skew"), [(0.517, 0.483, 0), (0.393, 0.325, 0.02)])
def test_losses_do_not_move_the_centroids_tunes(tmp_path, qx, qy, skew, turns):
    matrix = lattice(qx, qy, skew)
    series = track(tmp_path, matrix, gaussian(200), turns, lambda z, turn: np.abs(z[0]) < 4e-3)
    assert series.at(-1)["particles/beam"].count < 180
    right = eigentunes(matrix, [qx, qy])
    assert beam.tunes(series).tolist() == pytest.approx(right, abs=1e-5)
    ops.convert(series, tmp_path / "cut_%T.bp5", where="abs(x) < 3e-3")
    assert beam.tunes(tmp_path / "cut_%T.bp5").tolist() == pytest.approx(right, abs=1e-5)


def test_a_line_whose_position_beats_is_no_drift():
    turn, phases = np.arange(12), np.linspace(0, np.pi, 200)[:, None]
    motion = np.exp(-2j * np.pi * 0.5173 * turn + 1j * phases) + 0.15 * np.cos(1.6 * turn)
    windowed = motion.conjugate() * np.hanning(14)[1:-1] / 6.5
    np.testing.assert_allclose(spectrum.clear_lines(windowed), 0.5173, atol=2e-3)


@pytest.mark.parametrize("selection", [{"every": 2}, {"start": 60}, {"every": 5}])
def test_a_row_of_losses_is_a_whole_turn(selection):
    series = ops.open(SAMPLES / "ring_three_monitors" / "monitor.bp4")
    whole, some = (beam.losses(one, by="turn") for one in (series, series.select(**selection)))
    assert some["count"].sum() and some["count"].equals(whole["count"][some.index])


def test_a_beam_without_charge_is_not_gone(tmp_path):
    attrs = {"charge_C": 0, "sig_x": np.nan, "x_mean": np.nan, "x_min": -1, "x_max": 1}
    outputs = {
        1 + 50 * turn: ({"position/x": np.ones(2)}, attrs | {"s_ref": 25 * turn, "period": turn})
        for turn in range(10)
    }
    series = beams.write_beams(tmp_path / "m.h5", outputs)
    assert beam.tunes(series).isna().all()
    assert (
        beam.moments(beams.write_summaries_of(series.path, tmp_path / "s.h5"))["count"].isna().all()
    )
