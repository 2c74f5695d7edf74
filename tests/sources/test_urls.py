"""Series behind a URL, from a server that the test starts, and inside tar archives."""

import base64
import errno
import itertools
import json
import os
import pickle
import shutil
import subprocess
import tarfile
import time
import traceback
from email.utils import formatdate
from types import SimpleNamespace

import aiohttp
import fsspec
import numpy as np
import pytest
import xarray
from support import FOUR_RANKS, REAL, RING, ROOT, SAMPLES, monitor, name_of, run, runs
from support.runs import KINDS, run_of, runs_in
from support.server import serving

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.sources.remote import http_client

SECRET = "s3cr3tw0rd"
SINGLE = [name for name in KINDS if "%" not in name]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(http_client, "PAUSES_SECONDS", (0, 0))
    (tmp_path / "www").mkdir()
    with serving(tmp_path / "www") as server:
        yield server


def published(server, name, count=3, **options):
    runs.write(server.folder / "run" / name, range(count), **options)
    return f"{server.url}/run/{name}"


def packed(folder, archive, mode="w"):
    with tarfile.open(archive, mode) as tar:
        tar.add(folder, "./run")
    return archive


def assert_same(series, local):
    assert series.indices == local.indices
    for position in 0, -1:
        one, other = series.at(position), local.at(position)
        assert repr(one.attrs) == repr(other.attrs)
        assert list(one.components()) == list(other.components())
        for path, component in other.components().items():
            np.testing.assert_array_equal(one[path][...], component[...])


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("path", REAL, ids=name_of)
def test_real_output_reads_as_it_does_from_disk(tmp_path, path):
    with serving(ROOT) as server:
        server.lists = "%" in path.name
        assert_same(ops.open(f"{server.url}/{path.relative_to(ROOT)}"), ops.open(path))
    archive = packed(path.parent, tmp_path / "a.tar")
    assert_same(ops.open(f"tar://run/{path.name}::{archive}"), ops.open(path))


@pytest.mark.parametrize("name", SINGLE)
def test_a_single_series_needs_no_listing(server, name):
    series = ops.open(published(server, name))
    assert runs_in(series) == {0: 1, 1: 1, 2: 1} and series.problems == []
    assert not any((server.folder / path.strip("/")).is_dir() for path in server.requests)


def test_a_bp_folder_with_any_name_is_found(server):
    shutil.copytree(FOUR_RANKS, server.folder / "out")
    assert_same(ops.open(f"{server.url}/out/"), ops.open(FOUR_RANKS))


def test_patterns_and_folders_need_a_listing(server):
    url = published(server, "file_%T.h5")
    with pytest.raises(FileNotFoundError, match="server that lists its folder"):
        ops.open(url)
    server.lists = True
    assert runs_in(ops.open(url)) == runs_in(ops.open(f"{server.url}/run")) == {0: 1, 1: 1, 2: 1}
    assert ops.find(server.url) == [url]


@pytest.mark.parametrize("typed", ["my Test_%02T.h5", "my%20Test_%02T.h5"])
def test_a_pattern_on_an_odd_server(server, typed):
    published(server, "my Test_%02T.h5")
    server.lists, server.missing, server.secret = "absolute", 403, "a%2Fb%7E"
    series = ops.open(f"{server.url}/run/{typed}?token=a%2Fb%7E")
    assert runs_in(series) == {0: 1, 1: 1, 2: 1}
    assert ops.find(series.path.split_name()[0]) == [series.path]


@pytest.mark.parametrize("name", ["group.bp5", "group.h5"])
def test_workers_xarray_and_convert_take_a_url(server, tmp_path, name):
    url = published(server, name)
    assert ops.open(url).map(run_of, workers=2) == [1, 1, 1]
    data = xarray.open_dataset(url, engine="openpmd")
    assert data["rho"].values[:, 0].tolist() == [1000, 1001, 1002]
    assert ops.convert(url, tmp_path / "copy" / "m_%T.h5").complete
    assert ops.convert(url, tmp_path / "copy" / "m_%T.h5", resume=True).present == [0, 1, 2]
    assert ops.verify(url, tmp_path / "copy" / "m_%T.h5").complete


@pytest.mark.slow
def test_every_reading_command_takes_a_url(tmp_path):
    with serving(SAMPLES) as server:
        server.secret = SECRET
        url, copy = f"{server.url}/ring_bp5_group/monitor.bp", tmp_path / "m_%T.bp5"
        option = ["--storage-option", f"headers.Authorization=Bearer {SECRET}"]
        commands = [["info"], ["stats"], ["check"], ["watch"], ["convert", copy], ["verify", copy]]
        commands.append(["plot", "--kind", "evolution", "-o", tmp_path / "p.png"])
        for command, *rest in commands:
            done = run(command, url, *rest, *option)
            assert done.returncode == 0 and SECRET not in done.stdout + done.stderr, done.stderr
        local = json.loads(run("info", RING, "--json").stdout)
        facts = json.loads(run("info", url, "--json", *option).stdout)
        assert [key for key in local if local[key] != facts[key]] == ["path", "parts", "advice"]
        assert "403 Forbidden" in run("info", url).stderr


def test_a_copy_stays_local(server, source, tmp_path):
    archive = packed(source.parent, tmp_path / "a.tar")
    for place in f"{server.url}/m_%T.bp5", archive / "m_%T.bp5":
        with pytest.raises(ValueError, match="mounted file system"):
            ops.convert(source, place)
    assert server.requests == []


@pytest.mark.parametrize("name", ["group.bp5", "group.h5"])
def test_a_server_that_ignores_ranges(server, name):
    server.fault = lambda path: "no ranges"
    assert runs_in(ops.open(published(server, name))) == {0: 1, 1: 1, 2: 1}
    with pytest.raises(ops.AccessError, match="ignores requests for a range"):
        runs_in(ops.open(published(server, name, cells=300_000)))


FAULTS = {
    "cut": (errno.EAGAIN, "cut short"),
    "other range": (errno.EPROTO, "not sent the range"),
    "stall": (errno.ETIMEDOUT, "does not answer in time"),
    "login": (errno.EACCES, "for logging in"),
    503: (errno.EAGAIN, "503 Service Unavailable"),
    403: (errno.EACCES, "403 Forbidden"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["group.bp5", "group.h5"])
def test_a_failing_server_is_named_and_is_no_damage(server, name, fault):
    url = published(server, name, cells=20_000)
    series = ops.open(url, storage_options={"timeout": 0.3 if fault == "stall" else 30})
    server.fault = lambda path: fault
    with pytest.raises(ops.AccessError, match=FAULTS[fault][1]) as caught:
        runs_in(series)
    assert caught.value.errno == FAULTS[fault][0] and url in str(caught.value)
    server.fault = lambda path: None
    if fault != "stall":  # on a busy machine, even a working server may miss that timeout
        assert runs_in(series) == {0: 1, 1: 1, 2: 1} and series.problems == []


@pytest.mark.parametrize("fault", ["cut", 503])
def test_a_passing_failure_is_tried_again(server, fault):
    url, faults = published(server, "group.bp5"), itertools.cycle([fault, None])
    server.fault = lambda path: next(faults)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENPMD_STREAM_REQUESTS", "1")
        assert runs_in(ops.open(url)) == {0: 1, 1: 1, 2: 1}


@pytest.fixture
def waits(monkeypatch):
    """The client's pauses, which take no time."""
    seconds = []
    monkeypatch.setattr(http_client, "time", SimpleNamespace(sleep=seconds.append))
    return seconds


@pytest.mark.parametrize("code", [429, 503])
@pytest.mark.parametrize("form", ["seconds", "date", "asctime"])
@pytest.mark.parametrize("ending", [".h5", "/"])
def test_retry_after_is_obeyed(server, waits, code, form, ending):
    url, then = published(server, "file_%T.h5", 1), time.time() + 20
    asked = {"date": formatdate(then, usegmt=True), "asctime": time.asctime(time.gmtime(then))}
    replies = iter([(code, {"Retry-After": asked.get(form, 20)})] * 4)
    server.lists = True
    server.reply = lambda target: next(replies, None) if target.endswith(ending) else None
    assert runs_in(ops.open(url)) == {0: 1}
    assert len(waits) == 4 and all(10 < wait <= 20 for wait in waits)


@pytest.mark.parametrize(
    ("asked", "timeout", "expected"),
    [
        (0, 30, [0] * 10),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 30, [0] * 10),
        (50, 30, [50, 50]),
        (3600, 30, []),
        (3600, 4000, [3600]),
        ("9" * 400, 30, []),
        ("soon", 30, [0, 0]),
        (-5, 30, [0, 0]),
    ],
    ids=lambda value: str(value)[:8],
)
def test_waiting_has_an_end(server, waits, asked, timeout, expected):
    server.reply = lambda target: (429, {"Retry-After": asked})
    with pytest.raises(ops.AccessError, match="429 Too Many") as caught:
        ops.open(f"{server.url}/m.h5", storage_options={"timeout": timeout})
    assert waits == expected and caught.value.errno == errno.EAGAIN


@pytest.fixture
def other(server, monkeypatch):
    """A second server for the same files. It also answers as a proxy would."""
    for name in "http_proxy", "https_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with serving(server.folder) as other:
        yield other


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_the_proxy_variables(server, other, monkeypatch, case):
    url = published(server, "group.bp5")
    monkeypatch.setenv(case("http_proxy"), other.url.removeprefix("http://"))
    assert runs_in(ops.open(url)) == {0: 1, 1: 1, 2: 1}
    assert not server.heard and all(target.startswith(url) for target, _ in other.heard)
    for exempt in "127.0.0.1", f"a.invalid, 127.0.0.1:{server.server_port}", "*":
        other.heard.clear()
        monkeypatch.setenv(case("no_proxy"), exempt)
        assert ops.open(url).indices == [0, 1, 2] and not other.heard


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_https_asks_its_own_proxy_for_a_tunnel(server, other, monkeypatch, case):
    monkeypatch.setenv(case("https_proxy"), other.url)
    assert ops.open(published(server, "group.h5")).indices == [0, 1, 2] and not other.heard
    with pytest.raises(ops.AccessError, match="the proxy answers 501"):  # it knows no CONNECT
        ops.open(f"https://127.0.0.1:{server.server_port}/run/group.h5")


def test_options_come_before_the_proxy_variables(server, other, monkeypatch):
    url = published(server, "group.h5")
    monkeypatch.setenv("http_proxy", server.url)
    ops.open(url, storage_options={"proxy": other.url})
    assert other.heard and not server.heard
    ops.open(url, storage_options={"client_kwargs": {"trust_env": False}})
    assert {target for target, _ in server.heard} == {"/run/group.h5"}


def test_a_failing_proxy_is_named_without_its_password(server, other, monkeypatch):
    with serving(server.folder) as gone:
        pass
    other.fault = lambda path: 407
    for proxy, cause in (other, "407 Proxy"), (gone, "the proxy cannot be reached"):
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", f"//me:{SECRET}@"))
        with pytest.raises(ops.AccessError, match=f"{cause}.*no_proxy") as caught:
            ops.open(f"{server.url}/m.h5")
        assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert other.heard[0][1]["Proxy-Authorization"] == BASIC


@pytest.mark.parametrize("typed", ["a%2B%2c/b", "a+,%2Fb", "%61+,/b", "a+,/b"])
@pytest.mark.parametrize("name", ["group.bp5", "group.h5"])
def test_typed_escapes_are_sent_unchanged(server, typed, name):
    runs.write(server.folder / "a+," / "b" / name, [0])
    series = ops.open(f"{server.url}/{typed}/{name}?k=%2f%7E")
    assert runs_in(series) == runs_in(pickle.loads(pickle.dumps(series))) == {0: 1}
    for target, _ in server.heard:
        assert target.startswith(f"/{typed}/{name}") and target.endswith("?k=%2f%7E")


@pytest.mark.parametrize("lists", [True, "absolute"])
def test_listed_escapes_are_sent_unchanged(server, lists):
    runs.write(server.folder / "q+1" / "a+b,c_%T.bp5", range(2))
    server.lists = lists
    (path,) = ops.find(f"{server.url}/")
    assert runs_in(ops.open(pickle.loads(pickle.dumps(path)))) == {0: 1, 1: 1}
    asked = [target for target in server.requests if "_1.bp5" in target]
    assert asked and all(target.startswith("/q%2B1/a%2Bb%2Cc_1.bp5") for target in asked)


def moving(server, start, ending=""):
    """Redirects /old to what `start` and `ending` make of it."""
    server.reply = lambda target: (
        (302, {"Location": start + target[4:].partition("?")[0] + ending})
        if target.startswith("/old")
        else None
    )


@pytest.mark.parametrize("is_relative", [True, False])
def test_a_redirect_keeps_its_escapes_and_is_followed_once(server, is_relative):
    runs.write(server.folder / "a+b c" / "group.h5", range(3), cells=20_000)
    moving(server, ("" if is_relative else server.url) + "/a%2bb c", "?n=a%2Cb&k=c%2Fd#top")
    assert runs_in(ops.open(f"{server.url}/old/group.h5")) == {0: 1, 1: 1, 2: 1}
    first, *later = (target for target, _ in server.heard)
    assert first == "/old/group.h5" and set(later) == {"/a%2bb%20c/group.h5?n=a%2Cb&k=c%2Fd"}


@pytest.mark.parametrize("lists", [True, "absolute"])
def test_a_folder_that_has_moved_is_listed(server, lists):
    runs.write(server.folder / "new" / "run" / "file_%T.h5", range(2))
    server.lists = lists
    moving(server, "/new")
    assert runs_in(ops.open(f"{server.url}/old/run/file_%T.h5")) == {0: 1, 1: 1}


@pytest.mark.parametrize("code", [400, 403, 404, 410])
def test_an_expired_redirect_is_followed_afresh(server, other, code):
    published(server, "group.bp5", cells=20_000)
    moving(server, f"{other.url}/run", "?key=1")
    series = ops.open(f"{server.url}/old/group.bp5")
    assert run_of(series[0]) == 1
    moving(server, f"{other.url}/run", "?key=2")
    other.reply = lambda target: (code, {}) if target.endswith("1") else None
    assert runs_in(series) == {0: 1, 1: 1, 2: 1} and series.problems == []
    other.reply = lambda target: (403, {})
    with pytest.raises(ops.AccessError, match="403 Forbidden") as caught:
        runs_in(series)
    assert "key=" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("name", ["group.bp5", "group.h5", "file_%T.bp5", "file_%T.h5"])
def test_a_redirect_to_a_new_run_is_noticed(server, name):
    for number in 1, 2:
        runs.write(server.folder / str(number) / "run" / name, range(3), number)
    server.lists = True
    moving(server, "/1")
    series = ops.open(f"{server.url}/old/run/{name}")
    assert runs_in(series) == {0: 1, 1: 1, 2: 1}
    moving(server, "/2")
    with pytest.raises(ops.ReplacedError):
        series.refresh()


def test_the_files_of_two_runs_are_not_mixed_by_redirects(server):
    for number in 1, 2:
        runs.write(server.folder / str(number) / "group.bp5", range(3), number)
    moving(server, "/1")
    first = server.reply
    moving(server, "/2")
    second = server.reply
    last_file = "/old/group.bp5/mmd.0"
    server.reply = lambda target: (second if last_file in server.requests else first)(target)
    with pytest.raises(ops.ReplacedError):
        ops.open(f"{server.url}/old/group.bp5")


@pytest.mark.parametrize("location", ["/m.h5", "file:///m.h5", "http://127.0.0.1:port/m.h5"])
def test_a_redirect_that_leads_nowhere(server, location):
    server.reply = lambda target: (307, {"Location": location})
    with pytest.raises(ops.AccessError, match="redirects without end, or to"):
        ops.open(f"{server.url}/m.h5")


BASIC = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
CREDENTIALS = {
    "password": dict,
    "header": lambda: {"headers": {"Authorization": BASIC}},
    "own header": lambda: {"headers": {"Private-Token": SECRET}},
    "auth": lambda: {"auth": aiohttp.BasicAuth("me", SECRET)},
    "cookies": lambda: {"cookies": {"key": SECRET}},
    "session's header": lambda: {"client_kwargs": {"headers": {"X-Key": SECRET}}},
    "session's auth": lambda: {"client_kwargs": {"auth": aiohttp.BasicAuth("me", SECRET)}},
    "session's cookies": lambda: {"client_kwargs": {"cookies": {"key": SECRET}}},
}


@pytest.mark.parametrize("how", CREDENTIALS)
def test_credentials_stay_with_their_origin(server, other, how):
    def has_secret(request):
        text = f"{request[0]} {request[1]}"
        return SECRET in text or BASIC in text

    published(server, "group.h5")
    origin = server.url.replace("//", f"//me:{SECRET}@") if how == "password" else server.url
    for place in server, other:
        moving(server, f"{place.url}/run")
        series = ops.open(f"{origin}/old/group.h5", storage_options=CREDENTIALS[how]())
        assert runs_in(series) == {0: 1, 1: 1, 2: 1}
    assert all(map(has_secret, server.heard))
    assert other.heard and not any(map(has_secret, other.heard))


def test_twelve_small_files_take_few_requests(server):
    url, server.lists = published(server, "file_%T.bp5", 12), True
    series = ops.open(url)
    assert len(server.requests) <= 35
    assert runs_in(series) == dict.fromkeys(range(12), 1)
    assert len(server.requests) <= 125
    rho = series[5]["meshes/rho"]
    published(server, "file_%T.bp5", 12, run=2)
    for action in lambda: rho[...], lambda: run_of(series[8]), series.refresh:
        with pytest.raises(ops.ReplacedError):
            action()


def test_what_is_missing_is_named(server):
    with pytest.raises(FileNotFoundError, match=r"nothing\.bp does not exist"):
        ops.open(f"{server.url}/nothing.bp")
    url = published(server, "group.bp5")
    os.remove(server.folder / "run" / "group.bp5" / "data.0")
    with pytest.raises(ops.DamagedError, match=r"data\.0 is missing"):
        ops.open(url)


def test_a_server_that_is_gone(tmp_path):
    with serving(tmp_path) as server:
        url = f"{server.url}/m.bp"
    with pytest.raises(ops.AccessError, match="cannot be reached"):
        ops.open(url)


@pytest.mark.slow
@pytest.mark.parametrize("name", SINGLE)
def test_a_rerun_on_the_server_is_told_from_an_append(server, name):
    series = ops.open(published(server, name, cells=20_000))
    runs.write(server.folder / "run" / name, [3], cells=20_000, append=True)
    assert series.refresh() == [3] and run_of(series[3]) == 1
    published(server, name, 4, run=2, cells=20_000)
    with pytest.raises(ops.ReplacedError):
        series.refresh()


def with_secret(server, how, path):
    if how == "password":
        return f"{server.url.replace('//', f'//me:{SECRET}@')}/{path}", None
    if how == "query":
        return f"{server.url}/{path}?token={SECRET}", None
    return f"{server.url}/{path}", {"headers": {"Authorization": f"Bearer {SECRET}"}}


@pytest.mark.slow
@pytest.mark.parametrize("path", ["run/variable.bp5", "run/file_%T.h5", "a.tar/run/variable.bp5"])
@pytest.mark.parametrize("how", ["password", "query", "header"])
def test_secrets_reach_only_the_server(server, tmp_path, cache_folder, eager_cache, how, path):
    published(server, path.rpartition("/")[2], 12)
    packed(server.folder / "run", server.folder / "a.tar")
    server.secret, server.lists = SECRET, True
    url, options = with_secret(server, how, path)
    series = ops.open(url, storage_options=options)
    assert pickle.loads(pickle.dumps(series)).map(run_of, workers=2) == [1] * 12
    report = ops.convert(series, tmp_path / "copy" / "m_%T.bp5")
    data = xarray.open_dataset(url, engine="openpmd", storage_options=options)
    texts = [repr(series), series.path, str(report), report.to_dict(), data.encoding, data]
    texts += [file.read_bytes() for file in tmp_path.glob("copy/.*state")]
    texts += [(file.name, file.read_bytes()) for file in cache_folder.glob("*")]
    assert report.complete and ("%" in path or any(cache_folder.glob("*")))
    for fault in "cut", 503, 404, 418:
        server.fault = lambda path, fault=fault: fault
        with pytest.raises(ops.Error) as caught:
            runs_in(ops.open(url, storage_options=options))
        texts += traceback.format_exception(caught.value)
    assert SECRET not in str(texts)


@pytest.mark.parametrize(
    "start",
    ["http://me:", "http://me:a#", "http://me:1/", " http://me:", "http:/me:", "nosuch://me:"],
)
def test_a_url_that_cannot_be_used_is_refused_without_its_secret(start):
    with pytest.raises(ValueError) as caught:
        ops.open(f"{start}{SECRET}@127.0.0.1:port/m.bp")
    assert SECRET not in str(caught.value)


def test_options_are_checked(server, source):
    with pytest.raises(ValueError, match="for URLs"):
        ops.open(source, storage_options={"timeout": 1})
    for options in {"timeout": "soon"}, {"no_such_option": 1}, {"headers": "A: b"}, "timeout=1":
        with pytest.raises(ValueError, match=r"storage.option"):
            ops.open(f"{server.url}/m.bp", storage_options=options)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_the_cap_holds_for_all_workers_together(server, monkeypatch, slow_disk, workers):
    url = published(server, "variable.bp5", 150, cells=10_000)
    monkeypatch.setenv("OPENPMD_STREAM_REQUESTS", "9")
    server.latency = 0.01
    assert ops.open(url).map(run_of, workers=workers) == [1] * 150
    assert 2 < server.most_in_flight <= 9


@pytest.mark.parametrize("name", KINDS)
def test_a_series_in_a_tar(tmp_path, name):
    archive = packed(runs.write(tmp_path / "run" / name, range(3)).parent, tmp_path / "a.tar")
    shutil.rmtree(tmp_path / "run")
    for path in f"tar://run/{name}::{archive}", archive / "run" / name, archive / "run":
        series = ops.open(path)
        assert runs_in(series) == {0: 1, 1: 1, 2: 1} and series.path == f"{archive}/run/{name}"
    assert series.map(run_of, workers=2) == [1, 1, 1]
    assert ops.find(archive) == [series.path] and os.listdir(tmp_path) == ["a.tar"]


def test_a_tar_on_a_server_is_analysed_and_converted(server, tmp_path):
    packed(SAMPLES / "ring_bp5_group", server.folder / "a.tar")
    url = f"tar://run/monitor.bp::{server.url}/a.tar"
    assert beam.moments(url).equals(beam.moments(SAMPLES / "ring_bp5_group" / "monitor.bp"))
    assert beam.losses(url).equals(beam.losses(SAMPLES / "ring_bp5_group"))
    assert ops.convert(url, tmp_path / "m_%T.bp5").complete


@pytest.mark.parametrize("option", ["--format=gnu", "--format=posix", "--listed-incremental=log"])
def test_archives_of_gnu_tar_below_a_folder_with_their_suffix(tmp_path, option):
    runs.write(tmp_path / "2026" / "group.bp5", range(3))
    (tmp_path / "old.tar").mkdir()
    subprocess.run(["tar", option, "-cf", "old.tar/a.tar", "2026"], cwd=tmp_path, check=True)
    assert runs_in(ops.open(tmp_path / "old.tar/a.tar/2026/group.bp5")) == {0: 1, 1: 1, 2: 1}


def test_a_bad_archive_is_named(tmp_path, source):
    packed(source.parent, tmp_path / "a.tgz", "w:gz")
    for path in f"tar://run/monitor.bp5::{tmp_path}/a.tgz", tmp_path / "a.tgz":
        with pytest.raises(ValueError, match="is compressed"):
            ops.open(path)
    with pytest.raises(FileNotFoundError, match="no archive"):
        ops.open(f"tar://run/monitor.bp5::{tmp_path}/none.tar")
    archive = packed(source.parent, tmp_path / "a.tar")
    with pytest.raises(FileNotFoundError, match=r"monitor\.bp5"):
        ops.open(archive / "run" / "monitr.bp5")
    with tarfile.open(archive) as tar:
        last = tar.getmembers()[-1]
    for size in last.offset_data + 5, last.offset, 100:
        os.truncate(archive, size)
        with pytest.raises(ops.DamagedError, match="cut short"):
            ops.open(archive / "run")


def test_a_replaced_archive_is_told(tmp_path):
    def pack(run):
        path = runs.write(tmp_path / "run" / "group.bp5", range(3), run, cells=20_000)
        return packed(path.parent, tmp_path / "a.tar")

    series = ops.open(pack(1) / "run")
    sent = pickle.dumps(series)
    pack(2)
    for held in series, pickle.loads(sent):
        with pytest.raises(ops.ReplacedError):
            runs_in(held)


def test_another_protocol_goes_through_fsspec(tmp_path):
    source = monitor.write(tmp_path / "run" / "monitor.bp5")
    memory = fsspec.filesystem("memory")
    memory.put(str(source.parent), f"/{tmp_path.name}", recursive=True)
    try:
        series = ops.open(f"memory://{tmp_path.name}")
        assert series.path == f"memory://{tmp_path.name}/monitor.bp5"
        assert [monitor.check(iteration) for iteration in series] == list(range(6))
    finally:
        memory.rm(f"/{tmp_path.name}", recursive=True)
    assert ops.open(f"file://{source}").path == str(source)
