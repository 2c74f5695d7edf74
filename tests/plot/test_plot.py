"""What the figures show."""

import numpy as np
import pytest
from support import BEAM_LOST, REAL, RING, THREE_MONITORS, WARPX, name_of

import openpmd_stream as ops
from openpmd_stream import plot


def labels(figure):
    return [(axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes if axes.get_xlabel()]


def test_evolution_is_by_turn_and_in_units():
    figure, table = plot.evolution(RING), ops.open(RING).table("particles/beam")
    assert labels(figure) == [
        ("turn", "rms size [mm]"),
        ("turn", "emittance [µm rad]"),
        ("turn", "surviving fraction"),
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


def test_mesh_slice():
    figure = plot.mesh_slice(WARPX["3d"], "E/z", 10, across="x", at=1e-6)
    field = ops.open(WARPX["3d"])[10]["meshes/E/z"]
    cell = np.abs(field.coordinates()["x"] - 1e-6).argmin()
    assert labels(figure) == [("z [µm]", "y [µm]")] and figure.axes[1].get_ylabel() == "E/z [MV/m]"
    np.testing.assert_allclose(figure.axes[0].collections[0].get_array(), field[:, :, cell].T / 1e6)


@pytest.mark.parametrize("path", REAL, ids=name_of)
def test_every_real_series_has_an_overview(path):
    figure = plot.overview(path)
    assert len(labels(figure)) >= 3 and figure._repr_png_().startswith(b"\x89PNG")
