"""`convert --follow --monitor`: a copy of one monitor's outputs that grows with the run."""

import pytest
from support import OLD_THREE_MONITORS, RING, THREE_MONITORS, call, ring_writer

import openpmd_stream as ops

PLACES = (0, 5, 12)


def write(path, first, stop, **options):
    append = first > 0 and "%" not in path.name
    return ring_writer.write(
        path, [2] * (stop - first), PLACES, first=first, append=append, **options
    )


def positions(path):
    return [int(iteration.particles["beam"].attrs["sig_x"]) for iteration in ops.open(path)]


def follow(source, dest, later, **options):
    """`later` writes more of the run, once the job has begun."""
    pending = [later]

    def progress(*_):
        while pending:
            pending.pop()()

    return ops.convert(
        source, dest, follow=True, timeout=0.3, until_timeout=True, progress=progress, **options
    )


@pytest.mark.parametrize("copy", ["c_%T.h5", "c.bp5"])
@pytest.mark.parametrize("name", ["m_%T.h5", "m.bp5"])
def test_the_copy_grows_verifies_and_resumes(tmp_path, name, copy):
    source, dest = write(tmp_path / "run" / name, 0, 5), tmp_path / "copy" / copy
    report = follow(source, dest, lambda: write(source, 5, 18), monitor=1, every=2)
    assert positions(dest) == [1, 7, 13] and not (report.complete or report.missing)
    assert call("verify", source, dest, "--allow-partial").returncode == 0
    write(source, 18, 24)
    assert call("convert", source, dest, "--monitor", 1, "--every", 2, "--resume").returncode == 0
    follow(source, dest, lambda: write(source, 24, 30), monitor=1, every=2, resume=True)
    assert positions(dest) == [1, 7, 13, 19, 25]
    with pytest.raises(FileExistsError, match="another selection"):
        follow(source, dest, lambda: None, monitor=2, every=2, resume=True)


@pytest.mark.parametrize("period", [True, False])
def test_it_may_start_before_the_run(tmp_path, period):
    source, dest = tmp_path / "m.bp5", tmp_path / "copy" / "c_%T.h5"
    with ring_writer.start(source, [2] * 60, places=PLACES, period=period):
        done = call("convert", source, dest, "--follow", "--monitor", 2, "--timeout", 60)
    assert done.returncode == 0 and positions(dest) == list(range(2, 60, 3))


def test_copied_files_may_be_deleted(tmp_path):
    source, dest = write(tmp_path / "run" / "m_%T.h5", 0, 54), tmp_path / "copy" / "c_%T.h5"
    ops.convert(source, dest, monitor=1, every=2)
    for path in sorted(source.parent.iterdir(), key=lambda one: int(one.stem[2:]))[:3]:
        path.unlink()
    follow(source, dest, lambda: write(source, 54, 63), monitor=1, every=2, resume=True)
    assert positions(dest) == list(range(1, 63, 6))


@pytest.mark.parametrize("path", [THREE_MONITORS, OLD_THREE_MONITORS])
def test_a_finished_run_with_its_circumference(path, dest):
    words = "--follow", "--monitor", 1, "--circumference", 25.2
    assert call("convert", path, dest, *words).returncode == 0
    assert ops.open(dest).indices == ops.beam.monitors(path, 25.2)[1].indices


def test_the_only_monitor_is_the_whole_series(dest):
    assert ops.convert(RING, dest, follow=True, monitor=0).complete


def test_a_monitor_that_the_first_turn_hid_is_not_passed_over(tmp_path):
    source, dest = tmp_path / "run" / "m_%T.h5", tmp_path / "copy" / "c_%T.h5"
    write(source, 0, 4)
    (source.parent / "m_7.h5").unlink()
    with pytest.raises(ValueError, match="other monitors than its first turn showed"):
        follow(source, dest, lambda: write(source, 4, 12), monitor=1)


@pytest.mark.parametrize(
    ("source", "monitor", "said"),
    [(THREE_MONITORS, 3, "from 0 to 2"), (RING, -1, "from 0 up"), ("run.sst", 0, "with a stream")],
)
def test_what_is_refused(dest, source, monitor, said):
    with pytest.raises(ValueError, match=said):
        ops.convert(source, dest, follow=True, timeout=0, monitor=monitor)
    assert not dest.parent.exists()
