"""Options files, as editors and shells save them."""

import pytest
from support import monitor

import openpmd_stream as ops


@pytest.mark.parametrize("text", ['{"backend": "hdf5"}', '# für HDF5\nbackend = "hdf5"\n'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_file_in_any_unicode_encoding_is_read(tmp_path, text, encoding):
    path = tmp_path / "options"
    path.write_text(text, encoding=encoding)
    for name, options in ("a.%E", path), ("b.%E", f"@{path}"):
        with ops.create(tmp_path / name, options=options) as out:
            out.write_iterations()[0].close()
    assert [ops.open(tmp_path / name).format for name in ("a.h5", "b.h5")] == ["hdf5"] * 2


def test_a_file_that_is_no_text_is_named(tmp_path):
    path = tmp_path / "options"
    path.write_bytes(b"backend = '\xff'")
    with pytest.raises(ops.Error, match="options cannot be read as JSON or TOML"):
        ops.create(tmp_path / "m.h5", options=path)


@pytest.mark.parametrize(
    "options",
    [
        {"ADIOS2": {"Engine": {"Parameters": {"Profile": "off"}}}},
        {"BACKEND": "ADIOS2", "ITERATION_ENCODING": "GROUP_BASED"},
        '[ADIOS2.ENGINE]\nTYPE = "BP4"',
    ],
)
def test_keys_may_be_in_upper_case(tmp_path, options):
    for step in 0, 1:
        with ops.create(tmp_path / "m.bp", append=bool(step), options=options) as out:
            monitor.fill(out.write_iterations()[monitor.index_of(step)], step, 20)
    assert list(map(monitor.check, ops.open(tmp_path / "m.bp"))) == [0, 1]
