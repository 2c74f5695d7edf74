"""`stats -o` and `plot -o` never write over or into what they read."""

import shutil

import h5py
import pytest
from click.testing import CliRunner
from support import RING, fingerprint, monitor

from openpmd_stream.cli import commands


def invoke(*words):
    return CliRunner().invoke(commands, list(map(str, words)), catch_exceptions=False)


def assert_refused(folder, *words):
    before = fingerprint(folder)
    with pytest.raises(FileExistsError, match="part of the source"):
        invoke(*words)
    assert fingerprint(folder) == before


@pytest.mark.parametrize(("command", "name"), [("stats", "values.dat"), ("plot", "values.png")])
def test_a_file_that_the_source_links_to(tmp_path, command, name):
    path = monitor.write(tmp_path / "m.h5", steps=2)
    shutil.copyfile(path, tmp_path / name)
    with h5py.File(path, "r+") as file:
        del file["data/939"]
        file["data/939"] = h5py.ExternalLink(name, "data/939")
    assert_refused(tmp_path, command, path, "-o", tmp_path / name)


def test_a_name_that_would_join_the_series(tmp_path):
    path = monitor.write(tmp_path / "m_%T.json", steps=2)
    assert_refused(tmp_path, "stats", path, "-o", tmp_path / "m_5.json")
    assert invoke("stats", path, "-o", tmp_path / "m_all.json").exit_code == 0


@pytest.mark.parametrize("name", ["x.parquet", "x.csv", "x.png"])
def test_the_home_folder_means_the_same_to_check_and_writer(tmp_path, monkeypatch, name):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    path = shutil.copytree(RING, tmp_path / "m.bp")
    command = ["plot", "--kind", "evolution"] if name == "x.png" else ["stats"]
    assert_refused(path, *command, path, "-o", f"~/m.bp/{name}")
    assert invoke(*command, path, "-o", f"~/{name}").exit_code == 0
    assert (tmp_path / name).stat().st_size


@pytest.mark.parametrize("given", ["", "monitor.bp"])
@pytest.mark.parametrize("inside", ["monitor.bp", "particles_lost.bp"])
def test_losses_are_read_from_two_series(tmp_path, given, inside):
    folder = shutil.copytree(RING.parent, tmp_path / "run")
    words = ["plot", "--kind", "losses", folder / given, "-o"]
    assert_refused(folder, *words, folder / inside / "x.png")
    assert invoke(*words, folder / "x.png").exit_code == 0 and (folder / "x.png").stat().st_size
