"""Names that end in .%E, as openpmd-api takes them."""

import pytest
from support import monitor, run

import openpmd_stream as ops


@pytest.mark.parametrize("name", ["m.bp5", "m.json", "m_%T.h5", "m_%06T.bp4"])
def test_the_suffix_is_that_of_the_files(tmp_path, name):
    monitor.write(tmp_path / name, steps=2)
    (tmp_path / "m.toml").write_text("turns = 2")
    (tmp_path / "m.log").write_text("")
    given = (tmp_path / name).with_suffix(".%E")
    assert [monitor.check(iteration) for iteration in ops.open(given)] == [0, 1]
    assert [monitor.check(iteration) for iteration in ops.follow(given, timeout=0.1)] == [0, 1]
    assert ops.convert(given, tmp_path / "copy" / "c.h5").complete
    assert ops.verify(given, tmp_path / "copy" / "c.%E", ended=True).complete


def test_none_or_several(tmp_path):
    with pytest.raises(FileNotFoundError):
        ops.open(tmp_path / "m.%E")
    monitor.write(tmp_path / "m.h5", steps=1)
    assert "HDF5" in run("info", tmp_path / "m.%E").stdout
    monitor.write(tmp_path / "m.bp4", steps=1)
    with pytest.raises(ValueError, match="matches 2 series"):
        ops.open(tmp_path / "m.%E")


def test_following_waits_for_the_first_file(tmp_path, start_writer):
    start_writer(tmp_path / "m.bp4", steps=2)
    assert list(map(monitor.check, ops.follow(tmp_path / "m.%E", timeout=60))) == [0, 1]
