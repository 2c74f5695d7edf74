"""Nothing is overwritten unasked or left half-written, and damage takes whole iterations."""

import os
import shutil

import numpy as np
import pandas
import pytest
from support import RING, RING_HDF5, call, fingerprint, run
from support.beams import write_beams
from support.damage import files_up_to, spoil_last_chunk

import openpmd_stream as ops
from openpmd_stream.beam.bunch import PIECE

FORMATS = pytest.mark.parametrize("name", ["p.parquet", "p.h5"])


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """Three large iterations. The second cannot be unpacked near its end."""
    path, count = tmp_path_factory.mktemp("damaged") / "s.h5", 3 * PIECE
    paths = [f"{record}/{axis}" for record in ("position", "momentum") for axis in "xyt"]
    attrs = {"beta_gamma_ref": 1, "mass_ref": 1.67262192e-27, "charge_ref": 1.602176634e-19}
    stored = dict.fromkeys(paths, np.linspace(0, 1e-3, count))
    write_beams(path, dict.fromkeys(range(3), (stored, attrs))).close()
    spoil_last_chunk(path, "data/1/particles/beam/position/x", PIECE)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_an_iteration_that_is_damaged_halfway_leaves_no_row(tmp_path, damaged, workers):
    done = call("export", damaged, tmp_path / "p.parquet", "--workers", workers)
    assert done.returncode == 3 and "unreadable iteration 1:" in done.stderr
    table = pandas.read_parquet(tmp_path / "p.parquet")
    assert table.groupby("iteration").size().to_dict() == {0: 3 * PIECE, 2: 3 * PIECE}
    assert table.attrs["unreadable"] == [1] and os.listdir(tmp_path) == ["p.parquet"]


@FORMATS
@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
def test_nothing_readable_gives_no_file(tmp_path, damaged, name):
    with pytest.raises(ops.DamagedError):
        ops.export(damaged, tmp_path / name, start=1, stop=2)
    assert not os.listdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "is_large"), [("p.parquet", 0), ("p.parquet", 1), ("p.h5", 1)])
def test_a_full_disk_is_one_line_and_keeps_the_old_file(tmp_path, damaged, name, is_large):
    (tmp_path / name).write_text("old")
    source = [damaged, "--iteration", 0] if is_large else [RING]
    done = run("export", *source, tmp_path / name, "--overwrite", preexec_fn=files_up_to(100_000))
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1
    assert f"{name} cannot be written: File too large" in done.stderr
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_text() == "old"


@FORMATS
def test_an_interrupt_leaves_nothing(tmp_path, name):
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ops.export(RING, tmp_path / name, stop=2, progress=interrupt)
    assert not os.listdir(tmp_path)


@FORMATS
def test_a_file_is_replaced_only_when_asked(tmp_path, name):
    def take_the_name(done, total):
        path.write_text("old")

    path = tmp_path / name
    for progress in take_the_name, None:  # during the export, and then before it
        with pytest.raises(FileExistsError, match="--overwrite"):
            ops.export(RING, path, stop=2, progress=progress)
        assert path.read_text() == "old"
    assert ops.export(RING, path, stop=2, overwrite=True).particles == 200
    assert path.stat().st_size > 1000 and os.listdir(tmp_path) == [name]


def test_the_source_is_never_written_to(tmp_path):
    file = shutil.copy(RING_HDF5, tmp_path / "m_1.h5")
    folder = shutil.copytree(RING, tmp_path / "m.bp")
    (tmp_path / "link.h5").symlink_to(file)
    ops.convert(RING, tmp_path / "each" / "m_%T.h5", stop=2)
    before = fingerprint(tmp_path)
    for source, destination in [
        (file, file),
        (file, tmp_path / "link.h5"),
        (folder, folder / "new" / "p.parquet"),
        (tmp_path / "each" / "m_%T.h5", tmp_path / "each" / "m_7.h5"),
    ]:
        with pytest.raises(FileExistsError, match="never written to"):
            ops.export(source, destination, stop=2, overwrite=True)
    assert fingerprint(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "reason"),
    [("p.zarr", "use xarray"), ("p_%T.h5", "one file"), ("folder.parquet", "not a file")],
)
def test_other_destinations_are_refused(tmp_path, name, reason):
    (tmp_path / "folder.parquet").mkdir()
    with pytest.raises(ops.Error, match=reason):
        ops.export(RING, tmp_path / name, overwrite=True)
