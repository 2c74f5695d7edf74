"""Figures of many runs, and of a ring with many monitors."""

import numpy as np
import openpmd_api as io
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba
from support import RING, THREE_MONITORS

import openpmd_stream as ops
from openpmd_stream import plot


def write_ring(path, monitors, size=1e-3):
    """Monitor k sees a size of k + 1 times `size`."""
    series = io.Series(str(path), io.Access.create)
    series.set_software("ImpactX", "26.10")
    for step in range(3 * monitors):
        iteration = series.write_iterations()[1 + step]
        bunch, own = iteration.particles["beam"], size * (1 + step % monitors)
        parts = [bunch[record][axis] for record in ("position", "momentum") for axis in "xyt"]
        for part, values in [*((one, [-own, own]) for one in parts), (bunch["weighting"], [1, 1])]:
            part.reset_dataset(io.Dataset(np.dtype(float), [2]))
            part.store_chunk(np.array(values, float))
        stored = {"period": step // monitors, "s_ref": 4.0 * step, "sig_x": own, "sig_y": own}
        for name, value in stored.items():
            bunch.set_attribute(name, value)
        iteration.close()
    series.close()
    return path


def looks(axes):
    return {(to_rgba(one.get_color()), one.get_linestyle(), one.get_marker()) for one in axes.lines}


def test_thirty_runs_are_named_beside_panels_that_use_the_page():
    series = ops.open(RING).select(every=10)
    runs = {f"quadrupole_{k}": series for k in range(30)}
    figure = plot.evolution(runs)
    FigureCanvasAgg(figure).draw()
    *panels, bar = figure.axes
    assert sum(np.prod(axes.get_position().size) for axes in panels) > 0.5
    assert all(len(axes.lines) == len(looks(axes)) == 30 for axes in panels)
    assert [text.get_text() for text in bar.get_yticklabels()] == list(runs)
    boxes = [text.get_window_extent() for text in bar.get_yticklabels()]
    assert all(box.count_overlaps(boxes) == 1 and box.x1 <= figure.bbox.x1 for box in boxes)
    shown = bar.collections[-1].to_rgba(np.arange(30))
    np.testing.assert_allclose(shown, [line.get_color() for line in panels[0].lines])


@pytest.mark.parametrize("monitors", [3, 6, 12])
def test_no_two_monitors_look_alike(tmp_path, monitors):
    axes = plot.evolution(write_ring(tmp_path / "m.h5", monitors), ["sig_x"]).axes[0]
    assert len(axes.lines) == len(looks(axes)) == monitors


def test_runs_with_several_monitors():
    axes = plot.evolution({"a": THREE_MONITORS, "b": THREE_MONITORS}).axes[0]
    assert len(axes.lines) == len(looks(axes)) == 12
    named = [text.get_text() for text in axes.get_legend().texts]
    assert named == ["a", "b", "sig_x", "sig_y", "monitor 0", "monitor 1", "monitor 2"]


def test_the_overview_has_a_band_for_many_monitors(tmp_path):
    axes = plot.overview(write_ring(tmp_path / "m.h5", 12, size=1e-4)).axes[0]
    assert axes.get_ylabel() == "rms size [mm]" and len(axes.lines) == 2
    np.testing.assert_allclose(axes.lines[0].get_ydata(), 0.1)
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((0.1, 1.2))
    assert axes.get_ylim()[0] < 0.1 and axes.get_ylim()[1] > 1.2


def test_an_unstable_run_does_not_flatten_the_others(tmp_path):
    paths = [
        write_ring(tmp_path / f"{k}.h5", 1, size) for k, size in enumerate([1, 2, 3, 4, 5, 1e3])
    ]
    assert plot.evolution(paths, ["sig_x"]).axes[0].get_yscale() == "log"
    assert plot.evolution(paths[:-1], ["sig_x"]).axes[0].get_yscale() == "linear"


@pytest.mark.filterwarnings("ignore:.*does not store its turns")
def test_single_outputs_are_drawn_side_by_side():
    series = ops.open(RING)
    runs = {"start": series.select(turns=[0]), "end": series.select(turns=[-1])}
    axes = plot.evolution(runs, ["sig_x"]).axes[0]
    assert [text.get_text() for text in axes.get_xticklabels()] == ["start (turn 0)", "end"]
    sizes = series.table("particles/beam")["sig_x"].iloc[[0, -1]]
    np.testing.assert_allclose(axes.lines[0].get_ydata(), 1e3 * sizes)


def test_a_run_that_cannot_be_read_is_left_out(tmp_path):
    with pytest.warns(ops.ProblemWarning, match="Left out gone"):
        figure = plot.evolution({"here": RING, "gone": tmp_path / "gone.bp"}, ["sig_x"])
    assert figure.get_suptitle().startswith("1 of 2 runs") and len(figure.axes[0].lines) == 1
    with pytest.raises(FileNotFoundError, match="None of the 2 runs"):
        plot.evolution([tmp_path / "a.bp", tmp_path / "b.bp"])


@pytest.mark.parametrize("draw", [plot.phase_space, plot.spectrum, plot.slices])
def test_a_negative_iteration_counts_from_the_end(draw):
    assert "iteration 1429" in draw(RING, -2).get_suptitle()
