"""Files from x86, read where NumPy's long double is a double or IEEE's 16-byte format."""

import struct

import numpy as np
import openpmd_api as io
import pytest

import openpmd_stream as ops
from openpmd_stream.errors import UnsupportedError
from openpmd_stream.storage import long_double
from openpmd_stream.storage.bp4 import entries
from openpmd_stream.storage.bp5 import attributes, variables
from openpmd_stream.storage.long_double import read_long_doubles

pytestmark = pytest.mark.skipif(not long_double.OURS_IS_X87, reason="the files must be x87's")
THIRD = np.longdouble(1) / 3


@pytest.fixture(params=["f8", "g"], ids=["double", "quad"])
def ours(request, monkeypatch):
    """For the 16-byte format, x87 stands in: it too holds each value exactly."""
    monkeypatch.setattr(long_double, "OURS", np.dtype(request.param))
    monkeypatch.setattr(long_double, "OURS_IS_X87", False)
    variables._describe.cache_clear()
    yield long_double.OURS
    variables._describe.cache_clear()


def write(path):
    series = io.Series(str(path), io.Access.create)
    iteration = series.write_iterations()[0]
    iteration.set_attribute("third", THIRD)
    for name, kind in ("plain", "d"), ("precise", "g"):
        mesh = iteration.meshes[name][io.Record_Component.SCALAR]
        mesh.position = [0.25]  # openpmd-api makes long doubles of these
        mesh.reset_dataset(io.Dataset(np.dtype(kind), [3]))
        mesh.store_chunk(np.arange(3, dtype=kind))
    iteration.set_attribute("several", np.array([0, -THIRD, 1e300], "g"))
    series.close()
    return path


def x87(values, padding=b"\x12\x34\x56\x7f\0\0"):
    return b"".join(value.tobytes()[:10] + padding for value in np.array(values, "g"))


@pytest.mark.parametrize("name", ["s.bp5", "s.bp4"])
def test_attributes_are_read_and_arrays_refused(tmp_path, ours, name):
    iteration = ops.open(write(tmp_path / name))[0]
    third, several = iteration.attrs["third"], iteration.attrs["several"]
    assert third == ours.type(THIRD) and several.dtype == ours
    assert np.array_equal(several, np.array([0, -THIRD, 1e300], ours))
    assert iteration["meshes/plain"][:].tolist() == [0, 1, 2]
    with pytest.raises(UnsupportedError, match="holds long doubles"):
        iteration["meshes/precise"][:]


@pytest.mark.parametrize("ours", ["g"], indirect=True)
def test_a_copy_in_bp_gets_doubles_and_says_so(tmp_path, ours):
    report = ops.convert(write(tmp_path / "s.h5"), tmp_path / "m_%T.bp5")
    iteration = ops.open(tmp_path / "m_%T.bp5")[0]
    assert iteration.attrs["third"] == 1 / 3 and iteration["meshes/precise"].dtype == "f8"
    assert "stored as a double" in str(report)


@pytest.mark.parametrize("padding", [bytes(6), b"\xff" * 6])
def test_every_kind_of_value(ours, padding):
    values = np.array([0, -0.0, 1, -THIRD, 1e-300, np.inf, -np.inf, np.nan], "g")
    found = read_long_doubles("s.bp", x87(values, padding))
    assert np.array_equal(found, values.astype(ours), equal_nan=True) and np.signbit(found[1])


@pytest.mark.parametrize("ours", ["f8"], indirect=True)
@pytest.mark.parametrize("text", ["1e400", "1e-400"])
def test_what_a_double_cannot_hold_is_refused(ours, text):
    with pytest.raises(UnsupportedError, match="range"):
        read_long_doubles("s.bp", x87([np.longdouble(text)]))


@pytest.mark.parametrize("ours", ["f8"], indirect=True)
def test_bytes_that_are_no_known_format_are_refused(ours):
    with pytest.raises(UnsupportedError, match="cannot be told"):
        read_long_doubles("s.bp", np.array([0.1, 0.1]).tobytes(), 16)


@pytest.mark.parametrize("ours", ["f8"], indirect=True)
def test_a_machine_still_reads_its_own(ours):
    for values in [0.5], [0.5, 0.5], [0.5, 0], [0, 0.5], [0, 0, 0.5]:
        assert read_long_doubles("s.bp", np.array(values).tobytes()).tolist() == values


def test_bp4_tells_a_long_double_of_8_bytes_by_its_room():
    dimensions = struct.pack("<BBH3Q", 4, 1, 24, 2, 0, 0)
    found = struct.pack("<BIBI", 8, 1, 7, 0) + dimensions + struct.pack("<B2d", 0, 0, 0.5)
    found += struct.pack("<BQBQ", 3, 0, 6, 0)
    entry = struct.pack("<HBQBI", 0, entries.LONG_DOUBLE, 1, 6, len(found)) + found
    assert entries.read_attribute("s.bp", entry, 0, len(entry)).tolist() == [0, 0.5]


def test_attributes_in_the_old_layout(ours):
    found = attributes._old_values("s.bp", bytes(8) + x87([THIRD, 2]), "float", 16, 2, 8)
    assert np.array_equal(found, np.array([THIRD, 2], ours))
