"""A picture shows every cell and particle, on the scale and within the limits that were asked."""

import tracemalloc

import numpy as np
import openpmd_api as io
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm, SymLogNorm
from support import RING, WARPX, run
from support.beams import write_beams

import openpmd_stream as ops
from openpmd_stream import plot
from openpmd_stream.plot import meshes


def write_fields(path, fields, labels, geometry=None, **attrs):
    """One output of E/y for each field. Cell k lies at k metres."""
    series = io.Series(str(path), io.Access.create)
    for number, field in enumerate(fields):
        iteration = series.write_iterations()[number]
        iteration.time = float(number)
        mesh = iteration.meshes["E"]
        mesh.axis_labels = list(labels)
        mesh.grid_spacing, mesh.grid_global_offset = [1.0] * len(labels), [0.0] * len(labels)
        for name, value in attrs.items():
            mesh.set_attribute(name, value)
        if geometry:
            mesh.geometry = geometry
        mesh["y"].position = [0.0] * len(labels)
        mesh["y"].reset_dataset(io.Dataset(field.dtype, field.shape))
        mesh["y"].store_chunk(np.ascontiguousarray(field))
        iteration.close()
    series.close()
    return path


def panel(figure, text):
    (found,) = (axes for axes in figure.axes if axes.get_ylabel().startswith(text))
    return found


def pixels_with_colour_of(figure, value):
    axes, canvas = figure.axes[0], FigureCanvasAgg(figure)
    canvas.draw()
    left, bottom, right, top = axes.bbox.extents.astype(int)
    inside = np.asarray(canvas.buffer_rgba())[::-1][bottom:top, left:right].astype(int)
    colour = 255 * np.array(axes.collections[0].to_rgba(value))
    return (np.abs(inside - colour) <= 1).all(axis=-1)


@pytest.mark.parametrize("piece", [777, 1 << 20])
def test_a_line_has_the_extremes_of_all_cells(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(meshes, "_CELLS_PER_PIECE", piece)
    field = np.random.default_rng(0).normal(size=19_995)
    path = write_fields(tmp_path / "s.h5", [field], "z")
    z, drawn = plot.mesh_slice(path).axes[0].lines[0].get_data()
    blocks = np.append(field, [np.nan] * 5).reshape(-1, 10)
    expected = np.c_[np.nanmin(blocks, axis=1), np.nanmax(blocks, axis=1)]
    np.testing.assert_array_equal(np.sort(drawn.reshape(-1, 2)), expected)
    assert (z[0], z[-1]) == (4.5, 19_992)
    part = plot.mesh_slice(path, limits={"z": (1000, 1500.5)}).axes[0].lines[0].get_xydata()
    np.testing.assert_array_equal(part, np.c_[1000:1501, field[1000:1501]])


@pytest.mark.parametrize(("background", "spike"), [(0, 5), (0, -5), (2, 0), (-2, 0), (2, 7)])
def test_each_lone_cell_gets_a_pixel(tmp_path, monkeypatch, background, spike):
    monkeypatch.setattr(meshes, "_CELLS_PER_PIECE", 100_001)
    field = np.full((900, 4100), background, np.float32)
    field[np.arange(1, 8) * 111, np.arange(1, 8) * 503] = spike
    figure = plot.mesh_slice(write_fields(tmp_path / "s.h5", [field], "xz"))
    assert figure.axes[0].get_xlim() == (-0.5, 4099.5)
    rows, columns = np.nonzero(pixels_with_colour_of(figure, spike))
    assert len(rows) == 7
    box = figure.axes[0].bbox
    np.testing.assert_allclose(columns, np.arange(1, 8) * 503 / 4100 * box.width, atol=2)
    np.testing.assert_allclose(rows, np.arange(1, 8) * 111 / 900 * box.height, atol=2)
    figure.savefig(tmp_path / "a.pdf")


def test_a_large_mesh_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(meshes, "_CELLS_PER_PIECE", 1 << 14)
    monkeypatch.setattr(meshes, "_MOST_BLOCKS", 50)
    field = np.ones((2000, 2000))
    mesh = ops.open(write_fields(tmp_path / "s.h5", [field], "xz"))[0]["meshes/E/y"]
    tracemalloc.start()
    try:
        assert meshes.cut_of(mesh).values.min() == meshes.peak_of(mesh).height == 1
        assert tracemalloc.get_traced_memory()[1] < field.nbytes / 5
    finally:
        tracemalloc.stop()


def test_the_overview_finds_a_peak_off_the_middle_in_every_output(tmp_path):
    heights = 1 + np.arange(120.0) % 7
    fields = np.zeros((120, 4, 6, 5))
    fields[:, 2, 1, 3] = -heights
    figure = plot.overview(write_fields(tmp_path / "s.h5", fields, "xyz"))
    assert figure.axes[0].get_title() == "E/y at y = 1 m"
    np.testing.assert_array_equal(panel(figure, "peak").lines[0].get_ydata(), heights)


def test_the_peak_of_modes_is_over_all_angles(tmp_path):
    field = np.zeros((3, 4, 5))
    field[0, 0, 0], field[:, 2, 3] = 4.5, (-1, 3, 4)
    path = write_fields(tmp_path / "s.h5", [field, field], "rz", io.Geometry.thetaMode)
    peaks = panel(plot.overview(path), "peak").lines[0].get_ydata()
    np.testing.assert_allclose(peaks, 1 + np.hypot(3, 4), rtol=1.2e-3)


def test_a_field_that_vanishes_at_the_angle_zero_is_shown(tmp_path):
    field = np.zeros((3, 4, 6))
    field[2, 1, 3] = 5  # 5 sin θ
    path = write_fields(tmp_path / "s.h5", [field], "rz", io.Geometry.thetaMode)
    axes = plot.overview(path).axes[0]
    assert axes.get_title() == "E/y at θ = 1.57"
    assert axes.collections[0].get_array().max() == pytest.approx(5)
    drawn = plot.mesh_slice(path, theta=np.pi / 6).axes[0].collections[0].get_array()
    assert drawn.max() == pytest.approx(2.5)
    assert (
        run("plot", path, "--kind", "mesh", "--theta", 1, "-o", tmp_path / "a.png").returncode == 0
    )
    with pytest.raises(ValueError, match="only for a thetaMode"):
        plot.mesh_slice(WARPX["3d"], theta=1)


def test_a_ring_with_dispersion_shows_both_emittances():
    table = ops.beam.moments(RING)
    lines = {line.get_label(): line for line in panel(plot.overview(RING), "emittance").lines}
    ratio = lines["betatron_emittance_x"].get_ydata() / lines["emittance_x"].get_ydata()
    np.testing.assert_allclose(ratio, table["betatron_emittance_x"] / table["emittance_x"])


def test_a_mesh_takes_a_scale_and_limits(tmp_path):
    field = np.outer(10.0 ** np.arange(-3, 2), np.arange(4))
    path = write_fields(tmp_path / "s.h5", [field, field - 1, field * 0], "xz")

    def norm(iteration, **options):
        figure = plot.mesh_slice(path, None, iteration, **options)
        figure.draw_without_rendering()
        found = figure.axes[0].collections[0].norm
        return type(found), found.vmin, found.vmax

    assert norm(0, log=True) == (LogNorm, 1e-3, 30)
    assert norm(0, log=True, vmin=0.1, vmax=5) == (LogNorm, 0.1, 5)
    assert norm(1, log=True) == (SymLogNorm, -29, 29)
    assert norm(1, vmax=2)[1:] == (-2, 2)
    assert norm(2, log=True)[0] is not LogNorm
    axes = plot.mesh_slice(path, None, 0, limits={"x": (2, None), "z": (0.5, 2)}).axes[0]
    np.testing.assert_array_equal(axes.collections[0].get_array(), field[2:, 1:3])
    assert (axes.get_xlim(), axes.get_ylim()) == ((0.5, 2.5), (1.5, 4.5))
    line = plot.mesh_slice(path, None, 0, across="z", log=True, vmin=0.01, vmax=100).axes[0]
    assert (line.get_yscale(), line.get_ylim()) == ("log", (0.01, 100))


def test_uneven_bins_and_overflow_bins_are_drawn_where_they_lie(tmp_path):
    field = np.arange(10.0).reshape(2, 5)
    bins = {"a_bin_edges": [-1.0, 0.0, 1.0], "E_bin_edges": [10.0, 12.0, 20.0, 50.0]}
    bins |= {"a_units": [0.0] * 7, "E_units": [2.0, 1, -2, 0, 0, 0, 0]}
    path = write_fields(tmp_path / "s.h5", [field], "aE", **bins)
    axes = plot.mesh_slice(path).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("E [J]", "a")
    assert axes.get_title() == "E/y, with overflow bins in E"
    assert axes.collections[0].get_coordinates()[0, :, 0].tolist() == [8, 10, 12, 20, 50, 80]
    np.testing.assert_array_equal(axes.collections[0].get_array(), field)
    line = plot.mesh_slice(path, across="E", at=21).axes[0].lines[0]
    np.testing.assert_array_equal(line.get_ydata(), field[:, 3])
    assert plot.mesh_slice(path, limits={"E": (10, 50)}).axes[0].get_xlim() == (10, 50)


def test_the_ends_of_a_scale_are_without_a_prefix():
    figure = plot.mesh_slice(WARPX["3d"], "E/z", vmin=-1e6, vmax=2e6)
    assert figure.axes[1].get_ylabel() == "E/z [MV/m]"
    assert figure.axes[0].collections[0].get_clim() == pytest.approx((-1, 2))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"limits": {"q": (0, 1)}}, KeyError, "no axis 'q'"),
        ({"limits": {"x": (1, 0)}}, ValueError, "a higher value"),
        ({"limits": {"x": (0, np.nan)}}, ValueError, "a higher value"),
        ({"limits": (0, 1)}, ValueError, "for each axis"),
        ({"vmin": 2, "vmax": 1}, ValueError, "vmin is the lower"),
    ],
)
def test_bad_limits_are_refused(options, error, words):
    for draw, path in (plot.mesh_slice, WARPX["3d"]), (plot.phase_space, RING):
        with pytest.raises(error, match=words):
            draw(path, **options)


def test_limits_beside_a_mesh_are_refused():
    with pytest.raises(ValueError, match="no cell within the limits of z"):
        plot.mesh_slice(WARPX["3d"], limits={"z": (1, 2)})


def test_a_few_hundred_particles_are_points():
    beam = ops.open(RING).at(-1)["particles/beam"]
    expected = 1e3 * np.c_[beam["position/x"][...], beam["momentum/x"][...]]
    for axes in plot.phase_space(RING).axes[0], panel(plot.overview(RING), "px"):
        np.testing.assert_allclose(axes.collections[0].get_offsets(), expected)
        assert axes.get_xlim()[0] < expected[:, 0].min() < expected[:, 0].max() < axes.get_xlim()[1]


def test_a_phase_space_takes_a_scale_and_limits(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 5000))
    w = 1 + np.arange(5000.0) % 3
    records = {"position/x": x, "position/y": y, "weighting": w}
    path = write_beams(tmp_path / "s.h5", {0: (records, {})})
    options = {"plane": ("x", "y"), "limits": {"x": (0, 2), "y": (-1, 1)}}
    axes = plot.phase_space(path, bins=8, log=True, vmax=3, **options).axes[0]
    expected = 100 * np.histogram2d(x, y, 8, [(0, 2), (-1, 1)], weights=w)[0].T / w.sum()
    (image,) = axes.collections
    np.testing.assert_allclose(image.get_array(), expected)
    assert isinstance(image.norm, LogNorm) and image.norm.vmax == 3
    assert axes.texts[0].get_text() == f"{100 - expected.sum():.3g}% of the beam is outside"
    axes = plot.phase_space(path, where="x > 1.5", **options).axes[0]
    shown = (x > 1.5) & (x <= 2) & (np.abs(y) <= 1)
    (dots,) = axes.collections
    np.testing.assert_array_equal(np.sort(dots.get_offsets()[:, 0]), np.sort(x[shown]))
    np.testing.assert_allclose(dots.get_array(), np.sort(100 * w[shown] / w[x > 1.5].sum()))
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 2), (-1, 1))


@pytest.mark.slow
def test_the_command_takes_a_scale_and_limits(tmp_path):
    picture = tmp_path / "a.svg"
    done = run("plot", RING, "--limits", "x=0:,px=-1e-3:1e-3", "--log", "-o", picture)
    assert done.returncode == 0 and "of the beam is outside" in picture.read_text()
    assert "per bin" in picture.read_text()
    done = run("plot", WARPX["3d"], "--mesh", "E/z", "--vmax", "2e9", "-o", picture)
    assert done.returncode == 0 and "GV/m" in picture.read_text()
    for words in ["--limits", "x=1"], ["--limits", "x=0:1,x=0:2"], ["--kind", "tunes", "--log"]:
        assert run("plot", RING, *words, "-o", picture).returncode == 2
