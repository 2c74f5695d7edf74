"""What every kind of source promises. A new kind goes into `KINDS`."""

import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support.server import serving

import openpmd_stream as ops
from openpmd_stream.index.locate import absolute
from openpmd_stream.sources import files
from openpmd_stream.sources.files import File
from openpmd_stream.sources.folders import Folder, source_at
from openpmd_stream.sources.identity import Identity
from openpmd_stream.sources.latency import Counts, counting
from openpmd_stream.sources.source import Prefetched, Window

SIZE = 100_000
CONTENT = random.Random(0).randbytes(SIZE)


def identity_of(path):
    identity = Identity(os.fspath(path), os.fspath(path))
    identity.require_current()
    identity.seal()
    return identity


def plain(path):
    return File(str(path))


def tied(path):
    return File(str(path), identity_of(path))


def unpickled(path):
    source = tied(path)
    source.read(0, 1)  # so that it has an open descriptor to leave behind
    return pickle.loads(pickle.dumps(source))


def from_folder(path):
    return Folder(str(path.parent), identity_of(path)).source(path.name)


def from_server(path, request):
    server = request.getfixturevalue("server")
    url = absolute(f"{server.url}/{path.name}")
    return source_at(url, identity_of(url))


# The last two also replace the system's calls: see `source`.
KINDS = {
    "plain": plain,
    "tied": tied,
    "unpickled": unpickled,
    "from_folder": from_folder,
    "slow": tied,
    "served": from_server,
    "seeking": tied,
    "piecemeal": tied,
}
FILE_KINDS = [kind for kind in KINDS if kind != "served"]
TIED_KINDS = [kind for kind in KINDS if kind != "plain"]


def read_a_piece(descriptor, count, offset):
    """A network file system may give fewer bytes than it was asked for."""
    return os.pread(descriptor, min(count, 999), offset)


def read_a_piece_into(descriptor, targets, offset):
    return os.preadv(descriptor, [targets[0][:999]], offset)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(CONTENT)
    return tmp_path / "data"


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.fixture(params=KINDS)
def source(request, path, monkeypatch):
    if request.param == "seeking":  # as on Windows
        monkeypatch.setattr(files, "_pread", files._seek_and_read)
        monkeypatch.setattr(files, "_preadv", files._seek_and_read_into)
    if request.param == "piecemeal":
        monkeypatch.setattr(files, "_pread", read_a_piece)
        monkeypatch.setattr(files, "_preadv", read_a_piece_into)
    if request.param == "slow":
        request.getfixturevalue("slow_disk")
    if request.param == "served":
        return from_server(path, request)
    return KINDS[request.param](path)


def requests_for(ranges):
    return [(offset, memoryview(bytearray(count))) for offset, count in ranges]


def by_read(source, offset, count):
    return source.read(offset, count)


def by_read_into(source, offset, count):
    target = bytearray(count)
    source.read_into(offset, memoryview(target))
    return target


def by_read_many(source, offset, count):
    requests = requests_for([(0, 1), (offset, count)])
    source.read_many(requests)
    return requests[1][1]


WAYS = [by_read, by_read_into, by_read_many]
each_way = pytest.mark.parametrize("read", WAYS)


def test_it_knows_its_path_and_size(source, path):
    assert source.path.endswith(f"/{path.name}") and source.size() == SIZE


@each_way
def test_values(source, read):
    for offset, count in (0, SIZE), (0, 1), (SIZE - 1, 1), (4000, 9000), (7, 0), (SIZE, 0):
        assert read(source, offset, count) == CONTENT[offset : offset + count]


def test_the_start_is_as_long_as_the_file_allows(source, tmp_path):
    assert source.read_start(5000) == CONTENT[:5000]
    assert source.read_start(SIZE + 1) == CONTENT
    assert plain(tmp_path / "missing").read_start(10) == b""


@each_way
def test_a_hint_changes_no_value(source, read):
    source.expect_scattered_reads()
    assert read(source, 500, 20) == CONTENT[500:520]


@each_way
def test_bytes_outside_the_file_are_refused(source, read):
    for offset, count in (SIZE, 1), (SIZE - 1, 2), (0, SIZE + 1), (SIZE + 1, 0), (2**64, 1):
        with pytest.raises(ops.DamagedError, match=f"cut short at {SIZE} bytes"):
            read(source, offset, count)
    with pytest.raises(ops.DamagedError, match="negative"):
        read(source, -1, 1)
    assert read(source, 3, 4) == CONTENT[3:7]


def test_require_checks_without_reading(source):
    with counting() as counts:
        source.require(0, SIZE)
        for offset, count in (1, SIZE), (0, 2**70), (-1, 1), (5, -1):
            with pytest.raises(ops.DamagedError):
                source.require(offset, count)
    assert counts.reads == 0


def test_a_record_has_a_limit(source, monkeypatch):
    monkeypatch.setattr("openpmd_stream.sources.source.METADATA_READ_BYTES", 100)
    with pytest.raises(ops.DamagedError, match="limit of 100"):
        source.read(0, 101)
    assert by_read_into(source, 0, 101) == CONTENT[:101]


@each_way
def test_a_file_that_shrinks_gives_no_short_answer(source, path, read):
    read(source, 0, SIZE)
    os.truncate(path, 50)
    with pytest.raises(ops.DamagedError if source.identity is None else ops.ReplacedError):
        read(source, 40, 20)


@each_way
@pytest.mark.parametrize("source", TIED_KINDS, indirect=True)
def test_another_runs_bytes_are_refused(source, path, read):
    read(source, 0, 10)
    path.write_bytes(bytes(SIZE + 1))
    with suppress(ops.ReplacedError):  # what a server has sent may still be in memory
        assert read(source, 0, 10) == CONTENT[:10] and "://" in source.path
    with pytest.raises(ops.ReplacedError):
        read(source, 90_000, 10)
    with pytest.raises(ops.ReplacedError):
        source.require_same_run()


@each_way
def test_a_file_may_appear_and_grow(tmp_path, read):
    source = plain(tmp_path / "late")
    assert source.size() == 0
    with pytest.raises(ops.DamagedError, match="is missing"):
        read(source, 0, 1)
    for size in 10, 20:
        (tmp_path / "late").write_bytes(CONTENT[:size])
        assert read(source, 0, size) == CONTENT[:size]


def test_a_batch_may_be_unordered_overlapping_or_empty(source):
    ranges = [(90_000, 10_000), (0, 10), (5, 10), (5, 10), (77, 0), (15, 3000)]
    requests = requests_for(ranges)
    source.read_many(requests)
    assert [target for _, target in requests] == [CONTENT[at : at + n] for at, n in ranges]
    source.read_many([])


def test_a_large_batch_of_near_and_far_ranges(source):
    dice = random.Random(1)
    ranges = [(dice.randrange(SIZE - 500), dice.randrange(500)) for _ in range(300)]
    requests = requests_for(ranges)
    source.read_many(requests)
    assert [target for _, target in requests] == [CONTENT[at : at + n] for at, n in ranges]


@pytest.mark.parametrize("source", ["plain", "slow", "served"], indirect=True)
def test_what_was_prefetched_takes_no_request_and_the_source_keeps_none_of_it(source):
    fetched = Prefetched(source)
    fetched.fetch([(-5, 100), (80_000, 80_100), (80_050, SIZE + 50), (2 * SIZE, 3 * SIZE)])
    with counting() as counts:
        for offset in 0, 80_040, SIZE - 70:
            assert fetched.read(offset, 70) == CONTENT[offset : offset + 70]
    assert counts.reads == 0
    assert fetched.read(90, 20) == CONTENT[90:110]
    with counting() as counts:
        by_read_into(source, 0, 70)
    assert counts.reads == 1


def test_threads_share_a_source(source):
    def read_at_random(seed):
        dice = random.Random(seed)
        for _ in range(100):
            offset, count = dice.randrange(SIZE - 3000), dice.randrange(3000)
            assert dice.choice(WAYS)(source, offset, count) == CONTENT[offset : offset + count]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_at_random, range(8)))


def test_it_pickles_without_its_bytes_and_unpickles_without_a_request(source):
    source.read(0, SIZE)
    pickled = pickle.dumps(source)
    with counting() as counts:
        copy = pickle.loads(pickled)
    assert len(pickled) < 2000 and counts == Counts()
    assert copy.path == source.path and copy.read(10, 10) == CONTENT[10:20]
    assert (copy.identity is None) == (source.identity is None)


@pytest.mark.parametrize("source", FILE_KINDS, indirect=True)
def test_requests_are_counted(source, request):
    with counting() as whole:
        source.read(0, 10)
        with counting() as single:
            source.read(10, 20)
            by_read_into(source, 30, 40)
        with counting() as batch:
            source.read_many(requests_for([(0, 1), (1000, 2), (2000, 3)]))
    checks = int(source.identity is not None)
    assert single == Counts(reads=2, bytes=60, checks=2 * checks)
    # Where a request is slow, near ranges are read as one.
    reads, size = (1, 2003) if request.node.callspec.params["source"] == "slow" else (3, 6)
    assert batch == Counts(reads=reads, bytes=size, batches=1, checks=checks)
    assert (whole.reads, whole.bytes, whole.opens, whole.listings) == (3 + reads, 70 + size, 1, 0)


@pytest.mark.parametrize("source", FILE_KINDS, indirect=True)
def test_a_window_joins_neighbouring_reads_and_keeps_to_its_range(source):
    window = Window(source, 1000, 500, ahead=100)
    with counting() as counts:
        assert [window.read(at, 10) for at in (0, 90)] == [CONTENT[1000:1010], CONTENT[1090:1100]]
    assert (counts.reads, counts.bytes) == (1, 100)
    with pytest.raises(ops.DamagedError, match="points outside"):
        window.read(495, 6)


def test_a_folder_lists_what_is_there(path):
    (path.parent / "empty").touch()
    (path.parent / "dangling").symlink_to("nowhere")
    with counting() as counts:
        listing = Folder(str(path.parent)).list()
    assert {name: stat.size for name, stat in listing.items()} == {"data": SIZE, "empty": 0}
    assert (counts.listings, counts.opens) == (1, 0)
    assert Folder(str(path.parent / "missing")).list() == {}


def test_a_closed_folders_sources_reopen(path):
    folder = Folder(str(path.parent))
    source = folder.source("data")
    source.read(0, 1)
    folder.close()
    with counting() as counts:
        assert source.read(0, 5) == CONTENT[:5]
    assert counts.opens == 1


@pytest.mark.parametrize("source", ["plain"], indirect=True)
def test_close_neighbours_take_one_call(source):
    ranges = [(300, 50), (0, 100), (100, 0), (100, 90)]
    requests = requests_for(ranges)
    with counting() as counts:
        source.read_many(requests)
    assert counts.reads == 1
    assert [target for _, target in requests] == [CONTENT[at : at + n] for at, n in ranges]
