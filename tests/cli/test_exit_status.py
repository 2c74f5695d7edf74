"""The exit status and the last line tell the truth, whatever happens to the process."""

import json
import os
import shutil
import signal
import subprocess
import sys

import h5py
import pytest
from support import BP4_BEAM_LOST, COMMAND, DATA, RING, monitor, run
from support.damage import files_up_to

import openpmd_stream as ops

KILLED = DATA / "odd" / "killed_bp5_groups" / "s.bp5"
KILLED_FILES = DATA / "odd" / "killed_bp5_files" / "s_%T.bp5"


def last_line(text):
    return text.splitlines()[-1]


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def spoil(member):
    with h5py.File(member, "r+") as file:
        file["data/1/particles/beam/position/x"][0] = 99


def after(preparation):
    """The command, in a process that first runs some code."""
    return [sys.executable, "-c", f"{preparation}\nfrom openpmd_stream.cli import main\nmain()"]


def start(command, *words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, *map(str, words)], **(pipes | options))


def outcome(process):
    try:
        printed, said = process.communicate(timeout=100)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, printed, said)


# Lost output


def run_unheard(loss, descriptors, *words, command=COMMAND):
    def lose():
        for descriptor in descriptors:
            if loss == "closed":
                os.close(descriptor)
            elif loss == "full":
                os.dup2(os.open("/dev/full", os.O_WRONLY), descriptor)
            else:
                reading, writing = os.pipe()
                os.close(reading)
                os.dup2(writing, descriptor)

    return outcome(start(command, *words, preexec_fn=lose))


@pytest.mark.slow
@pytest.mark.parametrize("descriptors", [[1], [2], [1, 2]], ids=str)
@pytest.mark.parametrize("loss", ["pipe", "closed", "full"])
def test_lost_output_changes_no_verdict(source, dest, loss, descriptors):
    def status(*words, **options):
        return run_unheard(loss, descriptors, *words, **options).returncode

    dest = dest.with_suffix(".h5")
    talkative = after(
        "from openpmd_stream.cli import output; output._SECONDS_BETWEEN_LOG_LINES = 0"
    )
    assert status("convert", source, dest, command=talkative) == 0
    assert ops.verify(source, dest).complete
    spoil(dest.with_name("m_000001.h5"))
    assert status("verify", source, dest) == 1
    assert status("convert", source, dest) == 1
    assert status("convert", BP4_BEAM_LOST, dest.with_name("lost_%T.h5")) == 3
    assert status("check", source, "--max-steps", 2) == 1
    assert status("check", source, "--no-such-option") == 2


@pytest.mark.slow
@pytest.mark.parametrize("command", ["info", "stats", "watch"])
def test_a_listing_is_quiet_under_head_and_fails_on_a_full_disk(command):
    healthy = run_unheard("pipe", [1], command, RING)
    assert (healthy.returncode, healthy.stderr) == (0, "")
    assert run_unheard("pipe", [1, 2], command, BP4_BEAM_LOST, "--json").returncode == 3
    full = run_unheard("full", [1], command, RING)
    assert full.returncode == 1 and "No space left" in last_line(full.stderr)


@pytest.mark.slow
def test_watch_under_head_tells_of_damage_that_it_did_not_reach(tmp_path):
    path = monitor.write(tmp_path / "m_%T.h5")
    assert run_unheard("pipe", [1], "watch", path).returncode == 0
    cut(tmp_path / f"m_{monitor.index_of(4)}.h5")
    assert run_unheard("pipe", [1], "watch", path).returncode == 3
    assert run("watch", KILLED_FILES, "--timeout", 0.1).returncode == 3
    assert run_unheard("pipe", [1], "watch", KILLED_FILES, "--timeout", 0.1).returncode == 3


def watch_until_it_waits():
    process = start(COMMAND, "watch", KILLED, "--json", "--start", "newest")
    assert process.stdout.readline()
    return process


def test_watch_of_a_silent_run_ends_when_its_reader_leaves():
    process = watch_until_it_waits()
    process.stdout.close()
    done = outcome(process)
    assert (done.returncode, done.stderr) == (0, "")


# Signals


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 1)])
def test_only_ctrl_c_is_a_normal_end_of_watch(number, status):
    process = watch_until_it_waits()
    process.send_signal(number)
    done = outcome(process)
    assert done.returncode == status and ("Interrupted" in done.stderr) == bool(status)


def signalled_in(function, number=signal.SIGTERM, caller=""):
    """The command, which gets a signal as it first enters a function of ours.

    With `caller`, only a call from below a file of that name counts.
    """
    return after(f"""
import signal, sys, traceback

def send(frame, event, _):
    code = frame.f_code
    if event != "call" or code.co_name != {function!r} or "openpmd_stream" not in code.co_filename:
        return
    if any({caller!r} in above.f_code.co_filename for above, _ in traceback.walk_stack(frame)):
        sys.setprofile(None)
        print("sent", flush=True)
        signal.raise_signal({int(number)})

sys.setprofile(send)
""")


def for_h5py(folder):
    """A series that needs h5py, since its root and its beam have a big-endian attribute."""
    path = monitor.write(folder / "m_%T.h5")
    for name in folder.glob("m_*.h5"):
        with h5py.File(name, "a") as file:
            for node in file, *(one["particles/beam"] for one in file["data"].values()):
                node.attrs.create("odd", 1, dtype=">i4")
    return path


def assert_interrupted(done):
    assert done.stdout.startswith("sent") and "fully copied" not in done.stdout
    assert done.returncode == 1 and last_line(done.stderr).startswith("Interrupted")
    assert "Traceback" not in done.stderr and "unreadable" not in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("place", ["__del__", "readinto"])
@pytest.mark.parametrize("command", ["info", "check", "stats", "watch", "convert", "verify"])
def test_a_signal_in_a_finaliser_or_under_hdf5_is_not_lost(tmp_path, dest, command, place):
    path = for_h5py(tmp_path)
    if command == "verify":
        ops.convert(path, dest)
    words = [command, path, dest] if command in ("convert", "verify") else [command, path]
    assert_interrupted(outcome(start(signalled_in(place), *words)))


def test_a_dropped_signal_ends_a_wait_that_has_no_end(tmp_path):
    (tmp_path / "empty.h5").write_bytes(bytes(100))
    command = signalled_in("__del__", signal.SIGINT)
    assert_interrupted(outcome(start(command, "check", tmp_path / "empty.h5", "--wait")))


def test_a_signal_while_adios2_is_loaded_is_no_crash(source, dest):
    command = after("""
import signal, sys

def send(frame, event, _):
    caller = frame.f_back
    if event == "call" and caller and caller.f_code.co_name == "_call_with_frames_removed":
        loader = caller.f_back.f_locals.get("self")
        if getattr(loader, "name", "").endswith("adios2_bindings"):
            sys.setprofile(None)
            print("sent", flush=True)
            signal.raise_signal(signal.SIGTERM)

sys.setprofile(send)
""")
    assert_interrupted(outcome(start(command, "convert", source, dest)))


def test_a_signal_waits_until_h5py_is_imported(tmp_path):
    command = after("""
import atexit, os, signal, sys
atexit.register(lambda: "h5py" in sys.modules or os._exit(7))

def send(frame, event, _):
    if event == "call" and "h5py.h5t" in sys.modules:
        sys.setprofile(None)
        print("sent", flush=True)
        signal.raise_signal(signal.SIGTERM)

sys.setprofile(send)
""")
    assert_interrupted(outcome(start(command, "check", for_h5py(tmp_path))))


def test_ctrl_c_under_hdf5_is_no_damage_to_watch(tmp_path):
    path = for_h5py(tmp_path)
    done = outcome(start(signalled_in("readinto", signal.SIGINT), "watch", path))
    assert done.stdout.startswith("sent") and (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "words", "writer"),
    [
        (".bp5", [], "writers/adios"),
        (".bp4", [], "writers/adios"),
        (".bp5", ["--compress"], "writers/api.py"),
        (".h5", [], "writers/hdf5"),
    ],
)
def test_ctrl_c_inside_a_writer_ends_with_our_line(source, dest, suffix, words, writer):
    dest = dest.with_suffix(suffix)
    command = signalled_in("pieces", signal.SIGINT, writer)
    done = outcome(start(command, "convert", source, dest, *words))
    assert_interrupted(done)
    assert "--resume" in last_line(done.stderr) and "leaked" not in done.stderr
    assert ops.convert(source, dest, resume=True, compress=bool(words)).complete


# A full disk


@pytest.mark.slow
@pytest.mark.parametrize("words", [[], ["--compress"], ["--workers", 2]], ids=str)
@pytest.mark.parametrize("suffix", [".bp5", ".bp4", ".h5"])
def test_a_full_disk_ends_with_our_line(tmp_path, dest, suffix, words):
    path = monitor.write(tmp_path / "s.h5", steps=2, particles=20_000)
    with h5py.File(path, "r+") as file:  # noise, which does not compress
        values = file["data/1/particles/beam/id"]
        values[...] = memoryview(os.urandom(values.nbytes)).cast("Q")
    done = run("convert", path, dest.with_suffix(suffix), *words, preexec_fn=files_up_to(100_000))
    assert done.returncode == 1 and "leaked" not in done.stderr
    assert last_line(done.stderr).startswith("Error: ") and "--resume" in last_line(done.stderr)


def test_a_script_gets_no_leak_report_and_keeps_its_stderr(tmp_path, dest):
    path = monitor.write(tmp_path / "s.h5", steps=1, particles=20_000)
    script = """
import atexit, sys, openpmd_stream as ops
atexit.register(print, "goodbye", file=sys.stderr)
ops.convert(*sys.argv[1:])
"""
    done = outcome(
        start([sys.executable, "-c", script], path, dest, preexec_fn=files_up_to(100_000))
    )
    assert "cannot be written" in done.stderr and last_line(done.stderr) == "goodbye"


# check


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damaged"),
    [
        ("m.bp5", "m.bp5/data.0"),
        ("m.bp5", "m.bp5/md.0"),
        ("m.bp4", "m.bp4/data.0"),
        ("m_%T.bp5", "m_939.bp5/data.0"),
        ("m_%T.bp5", "m_4691.bp5/data.0"),
        ("m_%T.h5", "m_939.h5"),
        ("m_%T.h5", "m_4691.h5"),
    ],
)
def test_check_names_damage(tmp_path, name, damaged):
    path = monitor.write(tmp_path / name)
    assert json.loads(run("check", path, "--json").stdout)["damage"] == []
    cut(tmp_path / damaged)
    done = run("check", path, "--json")
    assert done.returncode == 3 and damaged in done.stderr
    assert damaged in json.loads(done.stdout)["damage"][0]["message"]


def test_check_names_damage_beside_a_passed_limit_and_when_all_is_lost(source):
    cut(source / "data.0")
    passed = run("check", source, "--max-steps", 2)
    assert passed.returncode == 1 and "data.0" in passed.stderr
    os.truncate(source / "data.0", 0)
    wrecked = run("check", source, "--wait")
    assert wrecked.returncode == 1 and "data.0" in last_line(wrecked.stderr)


def test_an_open_writer_is_no_damage_and_hides_none(copy_of):
    for path in KILLED, KILLED_FILES:
        done = run("check", path)
        assert done.returncode == 0
        assert "Problem: unfinished" in done.stderr and "unreadable" not in done.stderr
    path = copy_of(KILLED)
    cut(path / "data.0")
    done = run("check", path)
    assert done.returncode == 3 and "data.0" in done.stderr


# --require-complete


def test_a_whole_copy_is_complete(source, dest):
    for command in "convert", "verify":
        done = run(command, source, dest, "--require-complete")
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "words", "usual", "required", "reason"),
    [
        (RING, ["--every", 10], 0, 1, "leaves out 27 of 30"),
        (RING, ["--stop", 60, "--exclude", "*/id"], 0, 1, "*/id"),
        (KILLED, [], 0, 1, "unfinished"),
        (BP4_BEAM_LOST, [], 3, 3, "unreadable"),
    ],
)
def test_a_copy_with_gaps_is_not_complete(dest, path, words, usual, required, reason):
    assert run("convert", path, dest, *words).returncode == usual
    assert run("verify", path, dest, "--allow-partial").returncode == usual
    resume = ["convert", "--resume", "--require-complete"]
    for command in [["verify"]] if words else [["verify", "--json"], resume]:
        done = run(*command, path, dest)
        assert done.returncode == required and reason in last_line(done.stderr)


def test_a_faulty_copy_is_not_complete(source, dest):
    ops.convert(source, dest)
    shutil.rmtree(dest.with_name("m_000939.bp5"))
    done = run("verify", source, dest, "--require-complete")
    assert done.returncode == 1 and "lacks iteration 939" in last_line(done.stderr)


@pytest.mark.parametrize("option", ["--dry-run", "--no-verify", "--shard=1/2", "--every=2"])
def test_what_cannot_be_complete_is_refused_at_once(dest, option):
    done = run("convert", RING, dest, option, "--require-complete")
    assert done.returncode == 2 and option.partition("=")[0] in done.stderr
    assert not dest.parent.exists()
