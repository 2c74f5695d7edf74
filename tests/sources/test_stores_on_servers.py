"""Series on real S3, SFTP and FTP servers, which the tests start."""

import json
import shutil
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import monitor, run_python, runs, stores
from support.runs import run_of, runs_in

import openpmd_stream as ops
from openpmd_stream.sources.remote.other import other_url

pytestmark = pytest.mark.slow
ON_ALL = pytest.mark.parametrize("store", ["s3", "sftp", "ftp"], indirect=True)
ON_S3 = pytest.mark.parametrize("store", ["s3"], indirect=True)
ON_SFTP = pytest.mark.parametrize("store", ["sftp"], indirect=True)


@pytest.fixture(scope="module")
def store(request, tmp_path_factory):
    with getattr(stores, request.param)(tmp_path_factory.mktemp(request.param)) as store:
        yield store


@pytest.fixture
def run(store):
    (folder := store.folder / uuid.uuid4().hex).mkdir()
    return folder


def opened(store, path):
    return ops.open(store.url_of(path), storage_options=store.options)


def file_at(store, path):
    text = store.url_of(path)
    return other_url(text, None, text, store.options)


def read_at_once(*several):
    iterations = [iteration for both in zip(*several, strict=True) for iteration in both]
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(run_of, iterations))


@ON_ALL
@pytest.mark.parametrize("name", ["group.bp5", "file_%T.bp4", "group.h5"])
def test_a_series_is_read_while_threads_fetch_ahead(store, run, name, slow_disk):
    series = opened(store, runs.write(run / name, range(4)))
    assert runs_in(series) == dict.fromkeys(range(4), 1) and series.problems == []


@ON_ALL
def test_threads_read_two_series_on_one_server(store, run):
    paths = [runs.write(run / f"{n}.bp5", range(6), run=n, cells=10_000) for n in (1, 2)]
    assert read_at_once(*(opened(store, path) for path in paths)) == [1, 2] * 6


@ON_SFTP
@pytest.mark.parametrize("wrapper", ["zip", "dir"])
def test_threads_read_chains_that_share_a_connection(store, run, wrapper):
    several = []
    for n in 1, 2:
        folder = runs.write(run / str(n) / "group.bp5", range(6), run=n, cells=10_000).parent
        if wrapper == "zip":
            shutil.make_archive(folder, "zip", folder)
        url = store.url_of(folder.with_suffix(".zip") if wrapper == "zip" else folder)
        options = {"sftp": store.options}
        several.append(ops.open(f"{wrapper}://group.bp5::{url}", storage_options=options))
    assert read_at_once(*several) == [1, 2] * 6


@ON_SFTP
@pytest.mark.parametrize("first", ["{}/group.bp5", "zip://group.bp5::{}.zip"])
@pytest.mark.parametrize("opens_another", [False, True])
def test_a_forked_child_leaves_its_parents_connection_alone(store, run, first, opens_another):
    path = runs.write(run / "group.bp5", range(2))
    shutil.make_archive(run, "zip", run)
    code = f"""
import contextlib, gc, json, os, signal, sys, openpmd_stream as ops
signal.alarm(30)
gc.disable()
first, then, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
cycle = [ops.open(first, storage_options={{"sftp": options}} if "::" in first else options)]
cycle.append(cycle)
del cycle
if {opens_another}:
    gc.collect()
    with contextlib.suppress(FileNotFoundError):
        ops.open("memory://absent.h5")
if os.fork() == 0:
    gc.collect()
    os._exit(0)
os.wait()
print(len(ops.open(then, storage_options=options)))
"""
    urls = first.format(store.url_of(run)), store.url_of(path)
    assert run_python(code, *urls, json.dumps(store.options)) == "2"


@ON_S3
def test_s3_is_asked_by_several_threads_at_once(store, run, monkeypatch):
    (run / "file").write_bytes(b"0123456789")
    url, both = file_at(store, run / "file"), threading.Barrier(2, timeout=60)
    system = url.place.connect()[0]
    cat_file = system.cat_file

    def when_both_ask(*arguments, **named):
        both.wait()
        return cat_file(*arguments, **named)

    monkeypatch.setattr(system, "cat_file", when_both_ask)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda at: url.place.fetch(url, at, 2)[0], [0, 5])) == [b"01", b"56"]


@ON_ALL
@pytest.mark.parametrize("content", [b"", b"0123456789"])
def test_a_range_gives_as_much_as_the_file_has(store, run, content):
    (run / "file").write_bytes(content)
    url = file_at(store, run / "file")
    for offset, count in (0, 4), (0, 0), (5, 0), (8, 4), (10, 4), (99, 4):
        data, status = url.place.fetch(url, offset, count)
        assert (data, status.st_size) == (content[offset : offset + count], len(content))


@ON_ALL
@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("suffix", ["bp5", "h5"])
def test_a_run_killed_as_it_began_a_file_reads_as_from_disk(store, run, suffix):
    path = runs.write(run / f"file_%T.{suffix}", range(3))
    last = run / f"file_2.{suffix}"
    for file in last.iterdir() if last.is_dir() else [last]:
        file.write_bytes(b"")
    remote, local = opened(store, path), ops.open(path)
    assert runs_in(remote) == runs_in(local) == {0: 1, 1: 1}
    found = [[(p.kind, p.iterations) for p in series.problems] for series in (remote, local)]
    assert found[0] == found[1] != []


@ON_ALL
def test_workers_copy_from_a_server(store, run, dest):
    series = opened(store, monitor.write(run / "monitor.bp5"))
    assert ops.convert(series, dest, workers=2).complete
    assert [monitor.check(iteration) for iteration in ops.open(dest)] == list(range(6))


@ON_SFTP
def test_a_wrong_password_is_an_error_that_does_not_show_it(store, run):
    url = store.url_of(runs.write(run / "group.bp5", range(1)))
    with pytest.raises(ops.Error, match="credentials") as caught:
        ops.open(url, storage_options=store.options | {"password": "mistyped"})
    assert url in str(caught.value) and "mistyped" not in str(caught.value)


def another_key():
    import paramiko

    key = paramiko.ECDSAKey.generate()
    return f"{key.get_name()} {key.get_base64()}"


def way_to(store, run, form, password):
    """A URL and its options."""
    runs.write(run / "group.bp5", range(2))
    shutil.make_archive(run, "zip", run)
    url, options = store.url_of(run), store.options | {"password": password}
    options["skip_instance_cache"] = True
    server = {"host": stores.HOST, "port": int(store.url.rpartition(":")[2])}
    target = {"target_protocol": "sftp", "target_options": options | server}
    return {
        "plain": (f"{url}/group.bp5", options),
        "chain": (f"dir://group.bp5::{url.replace('sftp', 'ssh', 1)}", {"ssh": options}),
        "fo": ("zip://group.bp5", {"fo": f"{url}.zip", "target_options": options}),
        "target": ("dir://group.bp5", {"path": f"/{run.name}", **target}),
    }[form]


@ON_SFTP
@pytest.mark.parametrize("form", ["plain", "chain", "fo", "target"])
@pytest.mark.parametrize("known", ["no file", "another host", "negated", "another key"])
def test_an_unknown_server_gets_no_password_until_its_key_is_added(
    store, run, tmp_path, monkeypatch, form, known
):
    name, key = store.host_keys[0].split(" ", 1)
    lines = {
        "no file": None,
        "another host": [f"elsewhere {key}"],
        "negated": [f"*,!{name} {key}"],
        "another key": [f"{name} {another_key()}"],
    }
    stores.know_hosts(monkeypatch, tmp_path, lines[known])
    url, options = way_to(store, run, form, stores.PASSWORD)
    cause, sent = "differs" if known == "another key" else "is not in", len(store.passwords)
    with pytest.raises(ops.AccessError, match=f"SHA256:.*, {cause}") as caught:
        ops.open(url, storage_options=options)
    assert len(store.passwords) == sent
    subprocess.run(["sh", "-c", str(caught.value).partition("add it with: ")[2]], check=True)
    assert len(ops.open(url, storage_options=options)) == 2


@ON_SFTP
def test_a_revoked_key_and_an_unreadable_known_hosts_are_named(store, run, tmp_path, monkeypatch):
    url, options = way_to(store, run, "plain", "never-sent")
    name, key = store.host_keys[0].split(" ", 1)
    stores.know_hosts(monkeypatch, tmp_path / "a", [f"{name} {key}", f"@revoked * {key}"])
    with pytest.raises(ops.AccessError, match=f"{run.name}.* is revoked"):
        ops.open(url, storage_options=options)
    (tmp_path / "b/.ssh/known_hosts").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "b"))
    with pytest.raises(ops.AccessError, match="known_hosts: Is a directory"):
        ops.open(url, storage_options=options)
    assert "never-sent" not in store.passwords


@ON_SFTP
@pytest.mark.parametrize("which", [0, 1, 2])
@pytest.mark.parametrize("spelling", ["list", "hash", "wildcard"])
def test_any_one_key_in_an_untidy_known_hosts_will_do(
    store, run, tmp_path, monkeypatch, which, spelling
):
    import paramiko

    name, key = store.host_keys[which].split(" ", 1)
    names = {
        "list": f"elsewhere,{name}",
        "hash": paramiko.HostKeys.hash_host(name),
        "wildcard": name.replace("0.0.1", "?.*"),
    }[spelling]
    stale = f"{name} {key.split()[0]} AAAAC3N"
    others = ["", "# a b c", f"@cert-authority * {another_key()}", "|1|bad a b", "|1|YWJj|YWJj a b"]
    lines = [*others, stale, f" {names}\t {key} a comment\r", stale]
    stores.know_hosts(monkeypatch, tmp_path, lines)
    url, options = way_to(store, run, "plain", stores.PASSWORD)
    sent = len(store.passwords)
    assert len(ops.open(url, storage_options=options)) == 2 and len(store.passwords) > sent


@ON_SFTP
def test_the_sites_known_hosts_counts_unless_it_is_unreadable(store, run, tmp_path, monkeypatch):
    from openpmd_stream.sources.remote import sftp

    url, options = way_to(store, run, "plain", stores.PASSWORD)
    monkeypatch.setattr(sftp, "_FILES", (str(tmp_path), sftp._USERS_FILE))
    assert len(ops.open(url, storage_options=options)) == 2
    (site := tmp_path / "site").write_text(store.host_keys[0])
    monkeypatch.setattr(sftp, "_FILES", (str(site), sftp._USERS_FILE))
    stores.know_hosts(monkeypatch, tmp_path, None)
    assert len(ops.open(url, storage_options=options)) == 2


@ON_SFTP
def test_a_server_that_stalls_is_an_error(store, run):
    url = store.url_of(runs.write(run / "stalls.h5", range(1)))
    with pytest.raises(ops.AccessError, match="in time"):
        ops.open(url, storage_options=store.options | {"timeout": 2})
