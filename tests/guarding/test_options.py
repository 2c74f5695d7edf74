"""Options files, as editors and shells save them."""

import pytest

import openpmd_stream as ops
from openpmd_stream.guarding.options import parse_options


@pytest.mark.parametrize("text", ['{"backend": "hdf5"}', '# für HDF5\nbackend = "hdf5"\n'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_file_in_any_unicode_encoding_is_read(tmp_path, text, encoding):
    path = tmp_path / "options"
    path.write_text(text, encoding=encoding)
    assert parse_options(path) == parse_options(f"@{path}") == {"backend": "hdf5"}


def test_a_file_that_is_no_text_is_named(tmp_path):
    path = tmp_path / "options"
    path.write_bytes(b"backend = '\xff'")
    with pytest.raises(ops.Error, match="options cannot be read as JSON or TOML"):
        parse_options(path)
