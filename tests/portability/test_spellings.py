"""On macOS and Windows, a file has names that differ in case or in their slashes."""

import os
import tarfile
from types import SimpleNamespace

import click.testing
import pytest
from support import RING, RING_HDF5, fingerprint, runs
from support.open_files import open_below

import openpmd_stream as ops
from openpmd_stream.cli import commands
from openpmd_stream.index import cache
from openpmd_stream.sources.overlap import is_same, lies_in
from openpmd_stream.sources.remote import addresses
from openpmd_stream.storage.detect import release


@pytest.fixture
def any_case(tmp_path, monkeypatch):
    """Below `tmp_path`, a look at a name finds it in any case. As on macOS, `realpath` keeps it."""

    def on_disk(path):
        if isinstance(path, int) or not str(path).startswith(f"{tmp_path}/"):
            return path
        folder, name = os.path.split(path)
        folder = on_disk(folder)
        names = os.listdir(folder) if os.access(folder, os.X_OK) else []
        return os.path.join(folder, next((n for n in names if n.lower() == name.lower()), name))

    def in_any_case(call):
        return lambda path, *more, **options: call(on_disk(path), *more, **options)

    for name in "stat", "lstat", "open":
        monkeypatch.setattr(os, name, in_any_case(getattr(os, name)))


def test_no_output_goes_into_the_source_by_another_case(tmp_path, copy_of, any_case):
    source = copy_of(RING)
    before, inside = fingerprint(tmp_path), tmp_path / "SOURCE" / "Monitor.BP"
    with pytest.raises(FileExistsError, match="lies inside"):
        ops.convert(source, inside / "m_%T.h5")
    with pytest.raises(FileExistsError, match="lies inside"):
        ops.export(source, inside / "x.parquet")
    words = [str(source), "-o", str(inside / "x.csv")]
    done = click.testing.CliRunner().invoke(commands, ["stats", *words])
    assert "lies inside" in str(done.exception)
    assert fingerprint(tmp_path) == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_pattern_in_another_case_does_not_replace_the_source(tmp_path, any_case, overwrite):
    source = runs.write(tmp_path / "run" / "file_%T.h5", range(2))
    before = fingerprint(tmp_path)
    with pytest.raises(FileExistsError, match="links to the source"):
        ops.convert(source, tmp_path / "run" / "FILE_%T.h5", overwrite=overwrite)
    assert fingerprint(tmp_path) == before


def test_a_pattern_in_another_case_does_not_replace_another_series(tmp_path, source, any_case):
    runs.write(tmp_path / "copy" / "file_%T.h5", ops.open(source).indices)
    with pytest.raises(FileExistsError, match="exists already"):
        ops.convert(source, tmp_path / "copy" / "FILE_%T.h5")


def test_where_case_counts_the_other_case_is_another_series(tmp_path):
    source = runs.write(tmp_path / "run" / "file_%T.h5", range(2))
    assert ops.convert(source, tmp_path / "run" / "FILE_%T.h5").complete


def test_links_and_missing_paths(tmp_path):
    series, outside = tmp_path / "m.bp", tmp_path / "outside"
    series.mkdir()
    (series / "md.0").touch()
    (series / "out").symlink_to(outside)
    (tmp_path / "in").symlink_to(series)
    (tmp_path / "hard").hardlink_to(series / "md.0")
    for name in "m.bp", "m.bp/new/er", "m.bp/out", "in/new":
        assert lies_in([str(tmp_path / name)], [str(series)])
    for name in "", "m.bp5", "outside":
        assert not lies_in([str(tmp_path / name)], [str(series)])
    assert is_same(str(tmp_path / "hard"), str(series / "md.0"))
    assert not is_same(str(outside), str(tmp_path / "missing too"))


def test_a_drive_that_numbers_no_files(tmp_path, any_case, monkeypatch):
    def stat(path, real=os.stat, **more):
        mode, _, *rest = real(path, **more)
        return os.stat_result([mode, 0, *rest])

    for name in "one", "other":
        (tmp_path / name).mkdir()
    monkeypatch.setattr(os, "stat", stat)
    assert lies_in([f"{tmp_path}/ONE/new"], [f"{tmp_path}/one"])
    assert not lies_in([f"{tmp_path}/other/new"], [f"{tmp_path}/one"])


@pytest.mark.parametrize("sample", [RING, RING_HDF5])
def test_release_takes_any_spelling(tmp_path, copy_of, sample):
    source = copy_of(sample)
    with ops.open(source) as series:
        series[series.indices[0]]["particles/beam/position/x"][:]
        assert open_below(tmp_path)
        release(str(source).upper().replace("/", "\\"))
        assert not open_below(tmp_path)


@pytest.mark.parametrize(
    ("folder", "is_used"), [("RUN", False), ("run/M.bp\\cache", False), ("run/m.bp5", True)]
)
def test_the_cache_stays_away_from_the_series(tmp_path, monkeypatch, folder, is_used):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / folder))
    assert (cache._entry_path(str(tmp_path / "run" / "m.bp")) is not None) == is_used


def test_a_backslash_leads_into_an_archive(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(RING_HDF5, "run/m.h5")
    monkeypatch.setattr(addresses, "os", SimpleNamespace(sep="\\", path=os.path))
    assert ops.open(f"{tmp_path}/a.tar\\run\\m.h5").indices == ops.open(RING_HDF5).indices
