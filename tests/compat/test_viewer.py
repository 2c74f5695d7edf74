"""openPMD-viewer on our reader, beside the same on its own."""

import pickle
import subprocess
import sys

import numpy as np
import openpmd_viewer
import pytest
from openpmd_viewer import addons
from support import BEAM_LOST, COMMAND, RING, WARPX, run_python

import openpmd_stream as ops
from openpmd_stream.compat import viewer

SPECIES = "bunch"


def results(run):
    last = run.iterations[-1]
    geometry = run.fields_metadata["E"]["geometry"]
    found = {"t": run.t, "iterations": run.iterations, "metadata": repr(run.fields_metadata)}
    for name, options in {"whole": {}, "sliced": {"slice_across": "z"}}.items():
        if geometry == "thetaMode":
            options |= {"theta": 0.7}
        field, grid = run.get_field("E", "x", iteration=last, **options)
        found[name] = field
        found |= {f"{name} {axis}": getattr(grid, axis) for axis in grid.axes.values()}
    (z,) = run.get_particle(["z"], SPECIES, iteration=last)
    front = {"z": [np.median(z), None]}
    found["selected"] = run.get_particle(["x", "uz", "w"], SPECIES, iteration=last, select=front)
    tracker = openpmd_viewer.ParticleTracker(run, SPECIES, iteration=last, select=front)
    found["tracked"] = np.hstack(run.iterate(run.get_particle, ["z"], SPECIES, select=tracker)[0])
    found["emittance"] = run.get_emittance(iteration=last, species=SPECIES, select=front)
    assert 0 < len(found["selected"][0]) < len(z)
    return found


@pytest.mark.parametrize("path", [WARPX["rz"].parent, WARPX["2d"], WARPX["3d"].parent], ids=str)
def test_it_gives_what_its_own_reader_gives(path):
    ours = viewer.LpaDiagnostics(path)
    assert type(ours.data_reader.series).__module__.startswith("openpmd_stream")
    theirs = addons.LpaDiagnostics(str(path))
    assert type(theirs.data_reader.series).__module__.startswith("openpmd_api")
    np.testing.assert_equal(results(ours), results(theirs))


@pytest.mark.parametrize("path", [RING, RING.parent, BEAM_LOST.parent, WARPX["window"]], ids=str)
def test_it_opens_any_encoding_also_beside_lost_particles(path):
    expected = ops.open(path if path.suffix else ops.find(path)[0])
    run = viewer.OpenPMDTimeSeries(path, check_all_files=False)
    assert "lost" not in expected.path.rpartition("/")[2]
    assert run.iterations.tolist() == expected.indices
    species = run.avail_species[0]
    (ids,) = pickle.loads(pickle.dumps(run)).get_particle(
        ["id"], species, iteration=run.iterations[1]
    )
    assert np.array_equal(ids, expected.at(1).particles[species]["id"][...])


def test_a_folder_with_two_series_names_them(tmp_path):
    for name in "a", "b":
        (tmp_path / f"{name}.h5").symlink_to(WARPX["2d"])
    with pytest.raises(Exception, match=r"(?s)2 series.*a\.h5.*b\.h5"):
        viewer.OpenPMDTimeSeries(tmp_path)


def test_a_missing_folder_raises_what_the_viewer_raises(tmp_path):
    with pytest.raises(FileNotFoundError):
        viewer.OpenPMDTimeSeries(tmp_path / "absent")


def test_the_backend_h5py_stays_the_viewers_own():
    run = viewer.OpenPMDTimeSeries(str(WARPX["2d"].parent), backend="h5py")
    assert len(run.iterations) and not hasattr(run.data_reader, "series")


@pytest.mark.slow
@pytest.mark.parametrize("module", ["openpmd_viewer.addons", "openpmd_stream.compat.viewer"])
def test_under_run(tmp_path, module):
    code = f"from {module} import LpaDiagnostics\nprint(len(LpaDiagnostics('diags/').iterations))"
    (tmp_path / "script.py").write_text(code)
    words = [*COMMAND, "run", "--redirect", f"diags={RING.parent}", "script.py"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (done.stdout, done.stderr) == ("30\n", "")


@pytest.mark.parametrize("version", ["1.9.0", "1.12.0", "2.0"])
@pytest.mark.parametrize(
    "use", ["ops.compat.viewer", "ops.compat.install(); import openpmd_viewer"]
)
def test_an_unknown_version_is_refused(tmp_path, version, use):
    (tmp_path / "openpmd_viewer.py").write_text(f"__version__ = {version!r}")
    code = f"import openpmd_stream as ops\ntry: {use}\nexcept ImportError as error: print(error)"
    assert f"openPMD-viewer {version}" in run_python(code, cwd=tmp_path)


def test_without_the_viewer_the_extra_is_named():
    code = "import sys; sys.modules['openpmd_viewer'] = None; import openpmd_stream.compat.viewer"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "openpmd-stream[viewer]" in done.stderr
