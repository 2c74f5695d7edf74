"""No text shows a password, a query or a storage option, wherever the user has put it."""

import sys
import tarfile
import traceback
import zipfile

import pytest
import xarray
from support import run, runs
from support.runs import runs_in
from support.server import serving

import openpmd_stream as ops
from openpmd_stream.cli import commands, ending
from openpmd_stream.cli.output import complain

SECRET = "s3cr3tw0rd"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("www")
    runs.write(folder / "m.h5", range(2))
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.write(folder / "m.h5", "m.h5")
    with serving(folder) as server:
        yield server


def filled(text, server):
    return text.format(S=SECRET, H=server.url.removeprefix("http://"))


UNUSABLE = [
    "simplecache::http://me:{S}@{H}/m.h5",
    "simplecache::http://{H}/m.h5?token={S}",
    "simplecache://::http://me:{S}@{H}/m.h5",
    "blockcache://::http://{H}/m.h5?token={S}",
    "tar://m.h5::simplecache::http://me:{S}@{H}/a.tar",
    "zip://none.h5::http://me:{S}@{H}/a.zip?token={S}",
    "zip://m.h5::http://me:{S}@{H}/none.zip",
    "zip://m.h5::nosuch://me:{S}@{H}/a.zip",
    "zip://m.h5::nosuch://me:{S}/{S}@{H}/a.zip",
    "http://{H}/m.h5::nosuch://{S}@{H}/a.zip",
    "nosuch://me:{S}::{S}@{H}/m.h5",
    "no_such://me:{S}@{H}/m.h5",
    "memory://me:{S}@{H}/m.h5",
    "memory://m.h5?token={S}",
    "file://me:{S}@{H}/m.h5",
    "nosuch:/me:{S}@{H}/m.h5",
    "simplecache::http:/me:{S}@{H}/m.h5",
    "/work/http:/me:{S}@{H}/m.h5",
    "'http://me:{S}@{H}/m.h5'",
    "me:{S}@{H}/m.h5",
    "{H}/m.h5?token={S}",
]


@pytest.mark.parametrize("text", UNUSABLE)
def test_an_error_and_its_causes_show_none(server, text):
    for given in filled(text, server), [filled(text, server)]:
        with pytest.raises(ops.Error) as caught:
            ops.open(given)
        assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_file_that_names_a_url(server, tmp_path):
    (tmp_path / "a.pmd").write_text(filled("http://me:{S}@{H}/m.h5", server))
    with pytest.raises(ValueError, match="names a URL") as caught:
        ops.open(tmp_path / "a.pmd")
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("name", ["m.h5?token=1", "me:10@node"])
def test_a_folder_that_only_looks_like_a_secret_is_read(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    runs.write(tmp_path / name / "file_%T.h5", [0])
    assert ops.open(f"{name}/file_%T.h5").indices == [0]


def test_an_archive_in_a_folder_with_an_at_sign_is_read(server, tmp_path):
    (tmp_path / "me@site").mkdir()
    with tarfile.open(tmp_path / "me@site" / "a.tar", "w") as archive:
        archive.add(server.folder / "m.h5", "m.h5")
    assert ops.open(f"tar://m.h5::{tmp_path}/me@site/a.tar").indices == [0, 1]


@pytest.mark.parametrize("start", ["zip://m.h5::http://me:{S}@{H}/a.zip", "http://{H}/m.h5"])
def test_what_is_made_of_a_series_shows_none(server, tmp_path, start):
    url = filled(start + "?token={S}", server)
    series = ops.open(url)
    assert runs_in(series) == {0: 1, 1: 1}
    tree = xarray.open_datatree(url, engine="openpmd", chunks={})
    data = xarray.open_dataset(url, engine="openpmd", chunks={})
    report = ops.convert(url, tmp_path / "c_%T.h5")
    rho = series[0]["meshes/rho"]
    texts = [series, series[0], rho, rho.attrs, report, str(report), ops.follow(url, 0), tree]
    texts += [node.encoding for node in tree.subtree]
    texts += [data.attrs, data.encoding, data["rho"].encoding, list(data["rho"].data.dask)]
    texts += [file.read_bytes() for file in tmp_path.iterdir()]
    assert SECRET not in repr(texts)


URL = "http://me:{S}@{H}/m.h5?token={S}"
PLAIN = "http://{H}/m.h5"
MISTYPED = [
    URL,
    f"info m.h5 {URL}",
    f"info m.h5 simplecache::{URL}",
    f"stats m.h5 --every {URL}",
    f"stats m.h5 --turns={URL}",
    f"run --redirect {URL[:-10]} script.py",
    "stats m.h5 --every --storage-option=password={S}",
    f"info {PLAIN}?token=a {{S}}",
    f"info {PLAIN} --storage-option headers.Authorization=Bearer {{S}}",
    f"info {PLAIN} --storage-option headers.Authorization=Bearer --{{S}}",
    f"info --storage-option=headers.Cookie=a {{S}} {PLAIN}",
    f"info {PLAIN} --storage-option timeout=5 headers.Key={{S}}",
    f"stats {PLAIN} --storage-option headers.Key=a {{S}}",
    f"convert {PLAIN} --storage-option headers.Key=a {{S}}",
    f"verify {PLAIN} --storage-option headers.Key=a {{S}}",
    f"export {PLAIN} --storage-option headers.Key=a {{S}}",
    f"info {PLAIN} --storage-option no_such_option={{S}}",
]


@pytest.mark.parametrize("line", MISTYPED)
def test_a_mistyped_command_shows_none(server, tmp_path, monkeypatch, capsys, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["openpmd-stream", *filled(line, server).split()])
    status, last_line = ending._run(commands, "openpmd-stream")
    complain(last_line)
    shown = "".join(capsys.readouterr())
    assert status in (1, 2) and "Error: " in shown and SECRET not in shown


def test_a_usage_error_still_says_what_is_wrong(server):
    done = run("info", "m.h5", filled(URL, server))
    assert done.returncode == 2 and f"extra argument ({server.url}/m.h5)" in done.stderr
    assert done.stderr.startswith("Usage: ")
