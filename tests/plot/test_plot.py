"""What the figures show."""

import json
import shutil
from collections import Counter

import numpy as np
import openpmd_api as io
import pytest
from matplotlib.figure import Figure
from support import BEAM_LOST, DATA, REAL, RING, SAMPLES, THREE_MONITORS, WARPX, name_of, run
from support.beams import write_beamphysics, write_beams

import openpmd_stream as ops
from openpmd_stream import plot
from openpmd_stream.core.component import loader_of
from openpmd_stream.reduce.columns import Alike

REFERENCE = {"beta_gamma_ref": 100, "mass_ref": 1e-30, "charge_ref": 1e-19}


def labels(figure):
    return [(axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes if axes.get_xlabel()]


def test_evolution_is_by_turn_and_in_units():
    figure, table = plot.evolution(RING), ops.open(RING).table("particles/beam")
    assert labels(figure) == [
        ("turn", "rms size [mm]"),
        ("turn", "emittance [µm rad]"),
        ("turn", "share of the injected beam"),
    ]
    np.testing.assert_allclose(
        figure.axes[0].lines[0].get_xydata(), np.c_[range(30), 1e3 * table["sig_x"]]
    )
    assert len(plot.evolution(THREE_MONITORS, ["beta_x"]).axes[0].lines) == 3


def test_phase_space_holds_the_whole_beam():
    figure = plot.phase_space(RING, 52, plane=("x", "py"), bins=10)
    assert labels(figure) == [("x [mm]", "py [mrad]")] and "turn 1," in figure.get_suptitle()
    assert figure.axes[0].collections[0].get_array().sum() == pytest.approx(100)
    assert plot.phase_space(BEAM_LOST, 664).axes[0].texts[0].get_text() == "no particles"


def test_tune_spectrum_and_loss_map():
    tunes = ops.beam.tunes(RING)
    assert [line.get_label() for line in plot.tune_spectrum(RING).axes[0].lines] == [
        f"{k}: {q:.4f}" for k, q in tunes.items()
    ]
    axes = plot.loss_map(RING).axes[0]
    tallest = max(axes.patches, key=lambda bar: bar.get_height())
    assert axes.get_ylabel() == "lost charge [pC]" and tallest.get_height() == pytest.approx(24)
    assert tallest.get_x() == pytest.approx(12.6, abs=0.22)


def test_the_tune_spectrum_fills_its_panel():
    axes = plot.tune_spectrum(RING).axes[0]
    amplitudes = np.concatenate([line.get_ydata() for line in axes.lines])
    bottom = axes.get_ylim()[0]
    assert (amplitudes > bottom).mean() > 0.98 and (amplitudes < 10 * bottom).mean() > 0.02


def test_both_figures_of_a_footprint_have_one_colour_scale():
    footprint = ops.beam.footprint(SAMPLES / "ring_nonlinear" / "monitor.bp5")
    assert footprint["diffusion"][footprint["lost_turn"].notna()].notna().any()
    one, other = (
        draw(footprint).axes[-1].get_ylim() for draw in (plot.frequency_map, plot.dynamic_aperture)
    )
    assert one == other


def test_the_command_draws_resonances_up_to_the_order_given(tmp_path):
    for order in 0, 8:
        assert run("plot", RING, "--order", order, "-o", tmp_path / f"{order}.svg").returncode == 0
    assert "(1, 1)" in (tmp_path / "8.svg").read_text()
    assert "(1, 1)" not in (tmp_path / "0.svg").read_text()


def test_mesh_slice():
    figure = plot.mesh_slice(WARPX["3d"], "E/z", 10, across="x", at=1e-6)
    field = ops.open(WARPX["3d"])[10]["meshes/E/z"]
    cell = np.abs(field.coordinates()["x"] - 1e-6).argmin()
    assert labels(figure) == [("z [µm]", "y [µm]")] and figure.axes[1].get_ylabel() == "E/z [MV/m]"
    np.testing.assert_allclose(figure.axes[0].collections[0].get_array(), field[:, :, cell].T / 1e6)


@pytest.mark.slow
@pytest.mark.parametrize("path", REAL, ids=name_of)
def test_every_real_series_has_an_overview(path):
    figure = plot.overview(path)
    assert len(labels(figure)) >= 3 and figure._repr_png_().startswith(b"\x89PNG")


def y_labels(figure):
    return [y.partition(" [")[0] for _, y in labels(figure)]


def test_the_overview_suits_a_beam_line_and_a_plasma_run(tmp_path):
    dice = np.random.default_rng(0)
    names = [f"{record}/{axis}" for record in ("position", "momentum") for axis in "xyt"]
    line = {
        n: ({name: dice.normal(0, 1e-3, 50) for name in names}, {"s_ref": n**2, **REFERENCE})
        for n in range(5)
    }
    figure = plot.overview(write_beams(tmp_path / "s.h5", line))
    assert y_labels(figure)[:3] == [
        "mean kinetic energy",
        "rms bunch length",
        "normalised emittance",
    ]
    assert labels(figure)[0][0] == "s [m]"
    figure = plot.overview(WARPX["2d"])
    shown = [axes.get_title() for axes in figure.axes[:3]]
    last = ops.open(WARPX["2d"]).at(-1).meshes
    assert shown[0] == "E/z" and all(last[name][...].any() for name in shown)
    assert labels(figure)[3][0] == "time [fs]" and y_labels(figure)[3] == "peak |E/z|"


@pytest.mark.parametrize("path", [RING, WARPX["2d"]], ids=name_of)
def test_the_overview_reads_each_array_at_most_twice(path, monkeypatch):
    reads, read = Counter(), ops.Component.__getitem__

    def counted(component, key):
        reads[loader_of(component).log.path, loader_of(component).number, component.path] += 1
        return read(component, key)

    def counted_together(alike, nodes, counts, joined=Alike.joined):
        reads.update((one.path, one.number, node) for one in alike.references for node in nodes)
        return joined(alike, nodes, counts)

    monkeypatch.setattr(ops.Component, "__getitem__", counted)
    monkeypatch.setattr(Alike, "joined", counted_together)
    plot.overview(path, recompute=True)
    assert max(reads.values()) == 2


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: plot.evolution(RING, ["sig_x", "sig_y"], ax=ax),
        lambda ax: plot.mesh_slice(WARPX["rz"], "E/z", ax=ax),
        *(
            lambda ax, name=name: getattr(plot, name)(RING, ax=ax)
            for name in sorted(set(plot.__all__) - {"overview", "evolution", "mesh_slice"})
        ),
    ],
)
def test_each_single_panel_takes_ax(draw):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert draw(right) is figure and right.has_data() and right.get_xlabel()
    assert not left.has_data() and figure.get_suptitle() == ""


def test_a_spectrum_and_a_waterfall_hold_the_whole_beam():
    weights = ops.open(RING).at(-1)["particles/beam/weighting"][...].sum()
    heights, edges, _ = plot.spectrum(RING).axes[0].patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(weights) and edges[0] < 250 < edges[-1]
    image = plot.waterfall(RING, bins=7).axes[0].collections[0].get_array()
    assert image.shape == (7, 30) and image[:, -1].sum() == pytest.approx(weights)
    with pytest.raises(ValueError, match="monitors"):
        plot.waterfall(THREE_MONITORS)


def test_resonance_lines_lie_where_they_should():
    axes = plot.frequency_map(RING, order=2).axes[0]
    segments = np.array(axes.collections[-1].get_segments())
    on_line = [
        abs(segments @ normal - 1).max(axis=1) < 1e-12 for normal in ([1, 1], [2, 0], [0, 2])
    ]
    on_line.append(abs(segments @ [1, -1]).max(axis=1) < 1e-12)
    assert on_line[0].any() and np.any(on_line, axis=0).all()


@pytest.mark.slow
def test_several_runs_are_labelled(tmp_path):
    for name in "q=1", "q=2":
        shutil.copytree(RING, tmp_path / name / "diags" / RING.name)
    paths = ops.find(tmp_path)
    legend = plot.evolution(paths, ["sig_x"]).axes[0].get_legend()
    assert [text.get_text() for text in legend.texts] == ["q=1", "q=2"]
    rows = json.loads(run("stats", *paths, "--turns", "1", "--json").stdout)
    assert [(row["run"], row["turn"]) for row in rows] == [("q=1", 1), ("q=2", 1)]
    assert run("plot", *paths, "-o", tmp_path / "scan.svg").returncode == 0
    assert run("plot", *paths, "--kind", "tunes").returncode == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "--kind spectrum --where x>0 --bins 9",
        "--kind waterfall --quantity delta",
        "--kind slices --columns sig_x --iteration 52",
        "--fraction 0.9 --columns emittance_x_90",
        "--kind frequency-map",
        "--kind dynamic-aperture --turns :20",
        "--kind losses-by-turn",
    ],
)
def test_the_command_draws_each_kind(tmp_path, words):
    assert run("plot", RING, *words.split(), "-o", tmp_path / "a.png").returncode == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("at", [5, -1.3e-5, np.nan])
def test_a_cut_outside_the_box_is_refused(at):
    with pytest.raises(ValueError, match="reaches from"):
        plot.mesh_slice(WARPX["3d"], "E/z", across="x", at=at)


@pytest.mark.slow
@pytest.mark.parametrize("words", [["x.feather"], ["x.h5", "--csv"], ["x.XLSX"]])
def test_stats_refuses_a_suffix_that_it_cannot_write(tmp_path, words):
    done = run("stats", RING, "-o", *words, cwd=tmp_path)
    assert done.returncode == 1 and ".csv" in done.stderr and not list(tmp_path.iterdir())


def test_stats_writes_the_form_that_is_asked_for_under_any_other_suffix(tmp_path):
    assert run("stats", RING, "--csv", "-o", "x.tsv", cwd=tmp_path).returncode == 0
    assert (tmp_path / "x.tsv").read_text().startswith("iteration,turn,")


@pytest.mark.parametrize(("software", "along"), [("PIConGPU", "y"), ("WarpX", "z")])
def test_the_overview_cuts_along_the_direction_of_travel(tmp_path, software, along):
    with ops.create(tmp_path / "s.h5") as out:
        out.set_software(software, "made up")
        mesh = out.write_iterations()[0].meshes["rho"]
        mesh.axis_labels, mesh.grid_spacing, mesh.grid_global_offset = list("zyx"), [1] * 3, [0] * 3
        component = mesh[io.Mesh_Record_Component.SCALAR]
        component.position = [0] * 3
        component.reset_dataset(io.Dataset(np.dtype(float), [4, 4, 4]))
        component.store_chunk(np.ones((4, 4, 4)))
    assert labels(plot.overview(tmp_path / "s.h5")) == [(f"{along} [m]", "x [m]")]


def test_a_second_plot_keeps_the_units_of_the_first(tmp_path):
    def bunch(name, size):
        return write_beams(tmp_path / name, {0: ({"position/x": np.array([0, size])}, {})})

    axes = Figure().subplots()
    for series in bunch("a.h5", 2e-3), bunch("b.h5", 2e-5):
        plot.spectrum(series, quantity="x", ax=axes)
    assert axes.get_xlabel() == "x [mm]"
    assert [patch.get_data().edges[-1] for patch in axes.patches] == pytest.approx([2, 0.02])


def test_runs_in_different_units_do_not_share_an_axis():
    runs = [DATA / "hipace_normalised", DATA / "hipace_normalised", RING]
    assert plot.evolution(runs[:2], ["sig_x"]).axes[0].get_ylabel() == "sig_x [c/ω_p]"
    with pytest.raises(ValueError, match="cannot share an axis"):
        plot.evolution(runs[1:], ["sig_x"])


@pytest.mark.filterwarnings("ignore:.*root attribute openPMDextension")  # as that library writes it
def test_a_screen_is_sliced_in_time_and_its_dead_particles_do_not_count(tmp_path):
    screen = {"count": 400, "z": np.ones(400), "pz": np.arange(400.0) + 1e3}
    screen |= {"t": np.random.default_rng(0).normal(size=400), "status": 1 * (np.arange(400) < 100)}
    series = write_beamphysics(tmp_path / "s.h5", [screen])
    assert plot.slices(series, bins=3).axes[0].get_xlabel().startswith("time - ⟨time⟩")
    assert plot.spectrum(series, quantity="x").axes[0].get_ylabel().startswith("charge")
    assert ops.beam.moments(series, where=lambda p: p["pz"] > p["pz"].mean())["count"][0] == 50


def slow_line(path, first_s):
    """Protons at a tenth of the speed of light, of which ten are lost before each later output."""
    dice, gamma = np.random.default_rng(0), 1 / np.sqrt(1 - 0.1**2)
    names = [f"{record}/{axis}" for record in ("position", "momentum") for axis in "xyt"]
    reference = REFERENCE | {"beta_ref": 0.1, "gamma_ref": gamma, "beta_gamma_ref": 0.1 * gamma}
    outputs = {
        n: (
            {name: dice.normal(0, 0.1, 50 - 10 * n) for name in names},
            {"s_ref": first_s + n**2, **reference},
        )
        for n in range(4)
    }
    return write_beams(path, outputs), [records for records, _ in outputs.values()]


def curves(figure):
    return {axes.get_ylabel(): axes.lines[0].get_ydata() for axes in figure.axes if axes.lines}


def test_a_beam_line_shows_its_true_length_and_its_optics(tmp_path):
    path, outputs = slow_line(tmp_path / "s.h5", 0.0)
    shown, table = curves(plot.overview(path)), ops.beam.moments(path)
    lengths = [1e3 * 0.1 * records["position/t"].std() for records in outputs]
    np.testing.assert_allclose(shown["rms bunch length [mm]"], lengths)
    np.testing.assert_allclose(shown["β function [m]"], table["beta_x"])


@pytest.mark.parametrize(("first_s", "whole"), [(0.0, "injected beam"), (2.0, "first output")])
def test_a_share_says_what_it_is_of(tmp_path, first_s, whole):
    path, _ = slow_line(tmp_path / "s.h5", first_s)
    for figure in plot.overview(path), plot.evolution(path):
        np.testing.assert_allclose(curves(figure)[f"share of the {whole}"], [1, 0.8, 0.6, 0.4])


def test_losses_before_the_first_output_count():
    shares = curves(plot.overview(DATA / "monitor_at_end" / "monitor.bp5"))
    assert shares["share of the injected beam"][[0, -1]] == pytest.approx([44 / 60, 39 / 60])


def test_evolution_takes_a_fraction():
    table = ops.beam.moments(RING, fraction=0.995)
    held, betatron = (1e6 * table[f"{kind}emittance_x_99p5"] for kind in ("", "betatron_"))
    shown = curves(plot.evolution(RING, fraction=0.995))
    np.testing.assert_allclose(shown["99.5% betatron emittance [µm rad]"], betatron)
    np.testing.assert_allclose(shown["99.5% emittance [µm rad]"], held)
    shown = curves(plot.evolution(RING, ["emittance_x_99p5"]))
    np.testing.assert_allclose(shown["emittance_x_99p5 [µm rad]"], held)


def test_a_beam_that_grows_has_no_share(tmp_path):
    parts = {n: {"position/x": np.arange(n + 2.0), "momentum/x": np.ones(n + 2)} for n in (0, 3)}
    series = write_beams(tmp_path / "s.h5", {n: (one, {}) for n, one in parts.items()}, "other")
    assert curves(plot.overview(series))["weight / first output's"].tolist() == [1, 2.5]


@pytest.mark.parametrize("recompute", [False, True])
def test_every_column_of_stats_can_be_plotted(recompute):
    rows = json.loads(run("stats", RING, "--json", *["--recompute"] * recompute).stdout)
    names = [name for name in rows[0] if name != "iteration"]
    axes = Figure().subplots()
    plot.evolution(RING, names, recompute=recompute, ax=axes)
    drawn = {line.get_label(): line.get_ydata() for line in axes.lines}
    assert {"bunch_length", "betatron_emittance_x", "transmission"} <= drawn.keys()
    for name in names:
        values = np.array([row[name] for row in rows], float)
        np.testing.assert_allclose(drawn.get(name, np.nan), values, err_msg=name)


def test_the_current_is_in_amperes():
    axes = plot.slices(RING, 52, columns=["current"], bins=30).axes[0]
    expected = ops.beam.slices(ops.open(RING).select(indices=[52]), "t", 30)["current"][0]
    assert axes.get_ylabel() == "current [A]"
    np.testing.assert_allclose(axes.lines[0].get_ydata(), expected)


def test_thin_slices_keep_their_sums():
    counts = plot.slices(RING, 52, columns=["count"], bins=30).axes[0].lines[0].get_ydata()
    assert counts.min() < 10 and counts.sum() == 198
