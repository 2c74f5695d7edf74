"""Compression with whichever operators the installed openpmd-api has."""

import os

import numpy as np
import pytest
from support import fingerprint, layouts, run_python

import openpmd_stream as ops
from openpmd_stream.storage.bp.codec_client import has_operator

SMOOTH = np.arange(20_000.0) // 100
# bzip2 makes these two larger.
NOISE = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64)
TINY = np.ones(1)
ARRAYS = {"meshes/smooth": SMOOTH, "meshes/noise": NOISE, "meshes/tiny": TINY}


def write(path, arrays, options=None):
    def fill(writer):
        for name, values in arrays.items():
            writer.whole(name, values)

    layouts.write(path, fill, options or {}, indices=(0,))
    return path


@pytest.mark.parametrize("operator", ["zfp", "bzip2"])
@pytest.mark.parametrize("engine", ["bp4", "nullcore"])
def test_unpacking_does_not_depend_on_the_environment(tmp_path, operator, engine):
    if operator == "bzip2" and not has_operator(operator):
        pytest.skip(f"this openpmd-api has no {operator}")
    parameters = {"accuracy": "1e-9"} if operator == "zfp" else {}
    path = write(
        tmp_path / "s.bp5", {"meshes/f": SMOOTH}, layouts.compressed(operator, **parameters)
    )
    assert (path / "data.0").stat().st_size < SMOOTH.nbytes
    variables = {
        "OPENPMD_ADIOS2_ENGINE": engine,
        "OPENPMD_ADIOS2_STATS_LEVEL": "1",
        "OPENPMD_ADIOS2_HAVE_METADATA_FILE": "0",
    }
    code = "import sys, openpmd_stream as o; print(o.open(sys.argv[1])[0]['meshes/f'][...].sum())"
    assert float(run_python(code, path, env=os.environ | variables)) == SMOOTH.sum()


@pytest.mark.parametrize("name", ["c_%T.bp5", "c_%T.bp4", "c_%T.h5", "c.bp5"])
def test_a_compressed_copy_is_smaller_or_refused(tmp_path, name):
    source, copy = write(tmp_path / "s.bp5", ARRAYS), tmp_path / "copy" / name
    plain = ops.convert(source, copy)
    assert plain.library.split()[0] in (["h5py"] if "h5" in name else ["adios2", "openpmd-api"])
    assert ("Written by" in str(plain)) == plain.library.startswith("openpmd-api")
    assert ops.verify(source, copy).library is None

    usable = ["blosc", "bzip2"] if "%T" in name else ["blosc"]
    codec = "gzip" if "h5" in name else next(filter(has_operator, usable), None)
    if codec is None:
        before = fingerprint(copy.parent)
        with pytest.raises(ImportError, match="cannot be compressed"):
            ops.convert(source, copy, compress=True, overwrite=True)
        assert fingerprint(copy.parent) == before
        return
    compressed = ops.convert(source, copy, compress=True, overwrite=True)
    assert compressed.complete
    assert compressed.library.endswith(f" with {codec}")
    assert compressed.bytes_written < plain.bytes_written - SMOOTH.nbytes // 2
    for path, values in ARRAYS.items():
        assert np.array_equal(ops.open(copy)[0][path][...], values)


@pytest.mark.parametrize("name", ["c_%T.bp5", "c_%T.h5"])
@pytest.mark.parametrize("dry_run", [False, True])
def test_the_report_names_the_readers_that_lack_the_codec(tmp_path, name, dry_run):
    source, copy = write(tmp_path / "s.bp5", ARRAYS), tmp_path / "copy" / name
    assert ops.convert(source, copy, dry_run=True).notes == []
    report = ops.convert(source, copy, compress=True, dry_run=dry_run)
    codec, text = report.library.rpartition(" ")[2], str(report)
    assert f"ritten by {report.library}." in text
    assert ("conda-forge's openpmd-api and ImpactX" in text) == (codec == "blosc")
    assert (f"lack {codec}" in text and "leave out --compress" in text) == (codec != "gzip")
