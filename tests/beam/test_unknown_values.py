"""What a series does not tell is not made up."""

import h5py
import numpy as np
import pytest
from support.beams import write_beamphysics, write_smilei

import openpmd_stream as ops
from openpmd_stream import beam

# These producers depart from openPMD 1.1, which our reader notes as repairs.
pytestmark = pytest.mark.filterwarnings("ignore:.*repaired:openpmd_stream.ProblemWarning")


def test_a_track_ends_where_its_particle_is_no_longer_alive(tmp_path):
    path = write_beamphysics(tmp_path / "b.h5", [{}, {"status": np.resize([1, 3], 1000)}])
    assert beam.tracks(path, [1, 2])["position_x"].isnull().values.tolist() == [[0, 0], [0, 1]]


def test_smilei_without_a_frequency_has_no_si_units(tmp_path):
    path = write_smilei(tmp_path / "s.h5", frequency=1.0)
    with h5py.File(path, "r+") as file:
        file.attrs["meshesPath"] = np.bytes_("fields/")
        mesh = file.create_dataset("data/0000000000/fields/Ex", data=np.zeros(4))
        mesh.attrs.update(axisLabels=[np.bytes_("x")], gridSpacing=[0.2], gridUnitSI=299792458.0)
    assert ops.open(path)[0].meshes["Ex"].axis_units == ("",)
    assert beam.moments(path).attrs["units"]["time"] == "1/ω_r"
    units = beam.dataframe(ops.open(path)[0], ["position_x", "momentum_x"]).attrs["units"]
    assert units == {"position_x": "", "momentum_x": "kg m/s"}
