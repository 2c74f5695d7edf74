"""`watch` on rings and plasma runs, its alarm, and the recipe that cancels a job."""

import json
import math
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import (
    BEAM_LOST,
    BP4_BEAM_LOST,
    COMMAND,
    DATA,
    OLD_THREE_MONITORS,
    RING,
    ROOT,
    THREE_MONITORS,
    WARPX,
    call,
    ring_writer,
)
from support.watching import watch

from openpmd_stream import beam
from openpmd_stream.beam.expressions import Condition

PATIENCE = 100
# With these a finished series is taken for one that may go on.
AS_IF_RUNNING = ["--until-timeout", "--timeout", 0]


def column(rows, name):
    return [row[name] for row in rows]


def last_line(done):
    return done.stderr.splitlines()[-1]


@pytest.fixture
def started():
    """Ends the processes that a test leaves running."""
    processes = []

    def keep(process):
        processes.append(process)
        return process

    yield keep
    for process in processes:
        with process:
            process.terminate()


# The alarm


def test_it_stops_at_the_first_output_that_crosses_the_limit():
    done = watch(RING, "--stop-if", "survival < 0.899 or sigma_x > 1", "--stop-if", "turn > 20")
    table = beam.moments(RING)
    assert done.returncode == 4
    assert done.rows[-1]["iteration"] == table.index[table["survival"] < 0.899][0] == 358
    assert last_line(done).startswith(
        "Stop at iteration 358: survival < 0.899 or sigma_x > 1, with survival = 0.895, "
        "sigma_x = 0.002217"
    )


@pytest.mark.slow
def test_a_condition_that_never_holds_changes_nothing():
    done = watch(THREE_MONITORS, "--stop-if", "1 / count > 1 or iteration < 0 or monitor > 2")
    assert (done.returncode, done.rows) == (0, watch(THREE_MONITORS).rows)
    assert "Warning" not in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sig_x", "no comparison"),
        ("sig_x + 1", "no comparison"),
        ("1 < 2", "names no column"),
        ("sig_x > 1 or count", "take comparisons"),
        ("turn & 1 == 0", "not real numbers"),
        ("sig_x >", "cannot be used"),
        ("open(sig_x)", "no function"),
    ],
)
def test_what_is_no_condition(text, cause):
    with pytest.raises(ValueError, match=cause):
        Condition(text)


def test_a_bad_condition_fails_before_the_wait(tmp_path):
    done = call("watch", tmp_path / "never.bp5", "--stop-if", "survival")
    assert done.returncode == 2 and "no comparison" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "text", "advice"),
    [
        (RING, "count < 0 and survivl < 0.9", "are survival, "),
        (WARPX["window"], "sig_x > 1", "--species; choose from bunch, electrons, late"),
        (WARPX["window"], "turn > 1", "Use iteration or time"),
        (None, "remark > 1", "is not one number"),
    ],
)
def test_a_name_without_meaning_fails_at_the_first_output(tmp_path, path, text, advice):
    done = watch(path or ring_writer.write(tmp_path / "m.bp5", [2, 2]), "--stop-if", text)
    assert (done.returncode, done.rows) == (1, []) and advice in done.stderr


def test_nan_is_caught_or_named():
    blind = watch(BEAM_LOST, "--stop-if", "sig_x > 1")
    assert blind.returncode == 3 and "judge iterations 562, 613, 664: sig_x" in last_line(blind)
    assert blind.stderr.count("sig_x has no value from iteration 562 on") == 1
    assert blind.stderr.count("Warning") == 1
    caught = watch(BEAM_LOST, "--stop-if", "sig_x > 1 or isnan(sig_x)")
    assert caught.returncode == 4 and "Warning" not in caught.stderr
    assert last_line(caught).startswith("Stop at iteration 562")


@pytest.mark.parametrize("text", ["isnan(sig_x)", "survival < 0.5 and count == 0"])
def test_a_species_that_vanishes(tmp_path, text):
    path = ring_writer.write(tmp_path / "m_%T.h5", [4, 4, None, None])
    done = watch(path, "--stop-if", text, "--timeout", 0)
    assert (done.returncode, column(done.rows, "count")) == (4, [4, 4, 0])


def test_hidden_outputs_are_judged_too(tmp_path):
    path = ring_writer.write(tmp_path / "m.bp5", [4] * 15, places=(0, 5, 12))
    done = watch(path, "--monitor", 0, "--every", 2, "--stop-if", "sig_x == 10")
    assert (done.returncode, column(done.rows, "sig_x")) == (4, [0, 6, 10])
    assert (done.rows[-1]["turn"], done.rows[-1]["monitor"]) == (3, 1)


@pytest.mark.slow
@pytest.mark.parametrize("more", [["--start", 1000], ["--start", "newest", "--recompute"]])
def test_survival_is_relative_to_the_start_of_the_series(more):
    rows = watch(RING, "--columns", "survival", *more).rows
    right = beam.moments(RING)["survival"][column(rows, "iteration")]
    assert rows and column(rows, "survival") == pytest.approx(list(right))


def test_survival_goes_by_a_first_output_that_every_skips(tmp_path):
    path = ring_writer.write(tmp_path / "m.bp5", [0, 8, 4, 4, 2])
    rows = watch(path, "--columns", "survival", "--every", 2).rows
    assert column(rows, "survival") == [None, 0.5, 0.25]


def test_an_alarm_that_has_seen_nothing_says_so():
    done = watch(RING, "--start", 10**6, "--stop-if", "count < 1")
    assert done.returncode == 1 and "has judged no output" in last_line(done)


@pytest.mark.parametrize(
    ("text", "hangs"),
    [
        ("a > 1", True),
        ("a > 1 or b > 5", True),
        ("~(a > 1) & b > 0", True),
        ("(a > 1) + (b > 1) == 2", True),
        ("sqrt(-b) > 1", True),
        ("a in (1, 2)", True),
        ("a > 1 or b > 0", False),
        ("a > 1 & b > 5", False),
        ("not isnan(a) and a > 1", False),
    ],
)
def test_whether_a_nan_decides_a_condition(text, hangs):
    assert Condition(text).hangs_on_nan({"a": math.nan, "b": 2}) is hangs


@pytest.mark.parametrize(
    ("text", "status"), [("monitor == 1 and sig_x == 4", 4), ("monitor == 2 and sig_x == 4", 0)]
)
def test_outputs_are_judged_once_their_monitor_is_known(tmp_path, text, status):
    path = ring_writer.write(tmp_path / "m.bp5", [1] * 12, places=(0, 5, 12), period=False)
    done = watch(path, "--stop-if", text, *AS_IF_RUNNING)
    assert done.returncode == status and "Warning" not in done.stderr
    assert status == 0 or (done.rows[-1]["iteration"], done.rows[-1]["monitor"]) == (107, 1)


def test_a_monitor_is_told_while_the_beam_is_gone_from_bp4(tmp_path, started):
    path, options = tmp_path / "m.bp4", {"places": (0, 5, 12), "period": False}
    started(ring_writer.start(path, [4] * 3 + [0] * 50, hold=str(tmp_path / "never"), **options))
    done = watch(path, "--stop-if", "monitor == 1 and count == 0", "--timeout", PATIENCE)
    assert done.returncode == 4 and last_line(done).startswith("Stop at iteration 107")


def test_a_run_that_may_go_on_is_not_called_healthy(tmp_path, started):
    path = tmp_path / "m.bp5"
    writer = started(ring_writer.start(path, [4, 4], hold=str(tmp_path / "never")))
    words = [*COMMAND, "watch", path, "--json", "--stop-if", "count < 1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = started(subprocess.Popen(words, **pipes))
    assert process.stdout.readline() and process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 1 and "not judged the rest" in process.stderr.read()
    done = watch(path, "--stop-if", "count < 1", "--timeout", 0)
    assert done.returncode == 3 and "could not judge the rest of the run" in done.stderr
    writer.kill()
    writer.wait()
    done = watch(path, "--stop-if", "count < 1", "--pid", writer.pid)
    assert (done.returncode, len(done.rows)) == (0, 2)


@pytest.mark.slow
def test_what_a_restart_writes_again_is_not_passed_over(tmp_path, started):
    path = ring_writer.write(tmp_path / "m.bp5", [4, 4, 4])
    stand_in = started(subprocess.Popen(["sleep", str(PATIENCE)]))
    words = [*COMMAND, "watch", path, "--json", "--until-timeout", "--pid", str(stand_in.pid)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = started(subprocess.Popen([*words, "--stop-if", "count < 2"], **pipes))
    assert all(process.stdout.readline() for _ in range(3))
    ring_writer.write(path, [1, 4], first=2, append=True)
    stand_in.kill()
    assert process.wait(PATIENCE) == 3
    assert "could not judge iteration 201: written again" in process.stderr.read()


def test_the_alarm_outlives_its_reader():
    reading, writing = os.pipe()
    os.close(reading)
    words = [*COMMAND, "watch", RING, "--stop-if", "survival < 0.9"]
    with open(writing, "wb") as pipe, open("/dev/full", "wb") as full:
        for stdout in pipe, full:
            done = subprocess.run(
                words, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=PATIENCE
            )
            assert done.returncode == 4 and "iteration 358" in last_line(done)


@pytest.mark.parametrize("encoding", ["group", "variable"])
def test_a_beam_that_is_gone_from_a_running_bp4_series(tmp_path, started, encoding):
    path = tmp_path / "m.bp4"
    counts, hold = [4, 4, 0, 0, 0], str(tmp_path / "never")
    writer = started(ring_writer.start(path, counts, encoding=encoding, hold=hold))
    done = watch(path, "--stop-if", "survival < 0.5 and turn > 2")
    assert writer.poll() is None
    assert (done.returncode, column(done.rows, "iteration")) == (4, [1, 101, 301])
    assert "survival = 0, turn = 3" in last_line(done)


@pytest.mark.slow
def test_outputs_that_bp4_left_out_are_judged_in_their_place(tmp_path):
    path = ring_writer.write(tmp_path / "m.bp4", [4, 0, 4], encoding="group")
    assert column(watch(path, "--stop-if", "count == 0").rows, "iteration") == [1, 101]
    done = watch(BP4_BEAM_LOST, "--stop-if", "isnan(emittance_x)")
    assert done.returncode == 4 and "Warning" not in done.stderr
    assert last_line(done).startswith("Stop at iteration 562")


def test_damage_is_named_while_the_run_goes_on(tmp_path, started):
    path = ring_writer.write(tmp_path / "m_%T.h5", [4, 4, 4])
    os.truncate(tmp_path / "m_101.h5", 1000)
    words = [*COMMAND, "watch", path, "--stop-if", "isnan(sig_x)", "--timeout", str(PATIENCE)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    process = started(subprocess.Popen(words, **pipes))
    assert "iteration 101 is unreadable, and --stop-if cannot" in process.stderr.readline()


# Rings


@pytest.mark.slow
@pytest.mark.parametrize("path", [THREE_MONITORS, OLD_THREE_MONITORS], ids=["period", "inferred"])
@pytest.mark.parametrize(
    "more", [[], ["--monitor", 1, "--every", 2], ["--monitor", 2, "--start", 100]], ids=str
)
def test_turns_and_monitors_are_those_of_stats(path, more):
    table = json.loads(call("stats", path, "--json", "--columns", "sig_x", *more).stdout)
    rows = watch(path, *more, *(AS_IF_RUNNING if more else [])).rows
    assert len(rows) > 2
    for name in "iteration", "turn", "monitor", "sig_x":
        assert column(rows, name) == column(table, name)


def test_the_pattern_is_learnt_from_outputs_that_are_not_shown(tmp_path):
    path = ring_writer.write(tmp_path / "m.bp5", [1] * 71, places=(0, 5, 10), period=False)
    rows = watch(path, "--every", 10, *AS_IF_RUNNING).rows
    places = [(row["turn"], row["monitor"]) for row in rows]
    assert places == [(None, None)] * 5 + [(16, 2), (20, 0), (23, 1)]


def test_a_monitor_that_is_not_there():
    done = watch(THREE_MONITORS, "--monitor", 3, *AS_IF_RUNNING)
    assert (done.returncode, done.rows) == (1, []) and "Choose from 0 to 2" in done.stderr


def test_the_placeholders_of_lost_particles_are_not_shown():
    path = DATA / "monitor_at_end" / "particles_lost.bp4"
    (row,) = watch(path).rows
    assert (row["turn"], row["sig_x"]) == (None, beam.moments(path)["sig_x"].iloc[0])


def test_a_narrow_terminal_cuts_no_number():
    ours, theirs = pty.openpty()
    words = [*COMMAND, "watch", THREE_MONITORS, "--start", "newest"]
    settings = os.environ | {"COLUMNS": "60", "LINES": "40", "TERM": "dumb"}
    subprocess.run(words, stdout=theirs, env=settings, timeout=PATIENCE, check=True)
    screen = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "iteration turn monitor count" in " ".join(screen.split()) and "…" not in screen
    assert f"emittance_y {beam.moments(THREE_MONITORS)['emittance_y'].iloc[-1]:.4e}" in screen


# Plasma runs


def test_a_species_without_summaries_gets_its_moments():
    done = watch(WARPX["rz"], "--species", "bunch", "--timeout", 0)
    table = beam.moments(WARPX["rz"], "bunch")
    assert list(done.rows[0]) == [
        *("iteration", "count", "time", "charge_C", "kinetic_energy_mean", "sig_kinetic_energy"),
        *("emittance_xn", "emittance_yn"),
    ]
    for name in list(done.rows[0])[1:]:
        assert column(done.rows, name) == list(table[name])
    assert "In eV: kinetic_energy_mean, sig_kinetic_energy." in done.stderr


@pytest.mark.slow
def test_several_species_are_counted_together_and_not_measured():
    assert watch(WARPX["2d"]).rows[0] == {"iteration": 0, "count": 140, "time": 0}
    done = watch(WARPX["2d"], "--recompute")
    assert done.returncode == 1 and "--species" in done.stderr


def test_a_species_that_comes_and_goes():
    done = watch(WARPX["window"], "--species", "late", "--stop-if", "survival < 0.5")
    assert (done.returncode, column(done.rows, "count")[-2:]) == (4, [32, 0])
    assert "survival has no value from iteration 0" in done.stderr


def test_recompute_overrides_what_is_stored(tmp_path):
    path = ring_writer.write(tmp_path / "m.bp5", [1, 2, 2])  # it stores 0, 1 and 2
    done = watch(path, "--recompute", "--columns", "sig_x", "--stop-if", "sigma_x == 0.5")
    assert (done.returncode, column(done.rows, "sig_x")) == (4, [0, 0.5])


# A writer that reopens its series


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["group", "variable"])
@pytest.mark.parametrize("suffix", ["bp5", "bp4"])
def test_until_timeout(tmp_path, started, suffix, encoding):
    path = tmp_path / f"m.{suffix}"
    writer = started(ring_writer.start(path, [8, 7, 6, 5, 1], encoding=encoding, reopen=True))
    words = [*COMMAND, "watch", path, "--json", "--until-timeout", "--timeout", str(PATIENCE)]
    process = started(
        subprocess.Popen([*words, "--stop-if", "survival < 0.5"], stdout=subprocess.PIPE)
    )
    for turn, count in enumerate([8, 7, 6, 5, 1]):
        row = json.loads(process.stdout.readline())
        assert (row["turn"], row["count"]) == (turn, count)
        if turn == 1:  # without the flag, the first close is the end
            assert "closed the series" in watch(path).stderr
        writer.stdin.write(b"\n")
    assert process.wait(PATIENCE) == 4


# The recipe


def job(folder, series, condition, *command, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    words = ["bash", ROOT / "converters" / "stop_job.sh", series, condition, *command]
    settings = os.environ | {"PATH": path} | variables
    return subprocess.Popen(words, cwd=folder, env=settings, stderr=subprocess.PIPE, text=True)


def ending(process):
    """It returns only once the watcher and the simulation are gone: they share the pipe."""
    said = process.communicate(timeout=PATIENCE)[1]
    return process.returncode, said


def test_the_recipe_cancels_a_run_and_what_it_has_started(tmp_path, started):
    writer = ring_writer.words("m.bp5", [8, 8, 1], hold="never")
    stubborn = ["bash", "-c", 'trap "" TERM; "$@"; true', "wrapper", *writer]
    status, said = ending(started(job(tmp_path, "m.bp5", "survival < 0.5", *stubborn, GRACE="0")))
    assert status == 4 and "Stop at iteration 201" in said
    assert len((tmp_path / "watch.log").read_text().splitlines()) == 4


@pytest.mark.slow
@pytest.mark.parametrize(("counts", "status"), [([8, 8], 0), ([8, 1], 4)])
def test_the_recipe_judges_one_json_file_only_at_the_end(tmp_path, started, counts, status):
    writer = ring_writer.words("m.json", counts, encoding="group")
    late = ["bash", "-c", 'sleep 3; "$@"', "wrapper", *writer]
    verdict, said = ending(started(job(tmp_path, "m.json", "count < 2", *late)))
    assert verdict == 1 and "cannot be read while it is written" in said
    done = ending(started(job(tmp_path, "m.json", "count < 2", *late, KEEP_UNWATCHED="1")))
    assert done[0] == status and len((tmp_path / "watch.log").read_text().splitlines()) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("counts", "status"), [([8, 8], 0), ([8, 1], 4)])
def test_the_recipe_judges_one_hdf5_file(tmp_path, started, counts, status):
    writer = ring_writer.words("m.h5", counts, encoding="group")
    assert ending(started(job(tmp_path, "m.h5", "count < 2", *writer)))[0] == status


@pytest.mark.parametrize("status", [0, 7])
def test_the_recipe_ends_with_a_run_that_ends_by_itself(tmp_path, started, status):
    writer = ring_writer.words("m_%06T.bp5", [8, 8])
    command = ["bash", "-c", f'"$@"; exit {status}', "wrapper", *writer]
    assert ending(started(job(tmp_path, "m_%06T.bp5", "count < 1", *command))) == (status, "")
    again, said = ending(started(job(tmp_path, "m_%06T.bp5", "count < 1", *command)))
    assert again == 2 and "Move it away" in said


def test_the_recipe_with_a_run_that_never_starts(tmp_path, started):
    assert ending(started(job(tmp_path, "m.bp5", "count < 1", "./no_such_code")))[0] == 127


@pytest.mark.slow
def test_the_recipe_leaves_no_run_unwatched_unless_asked(tmp_path, started):
    writer = ring_writer.words("m.bp5", [8], hold="go")
    status, said = ending(started(job(tmp_path, "m.bp5", "cuont < 1", *writer)))
    assert status == 1 and "no 'cuont'" in said and "watch has failed" in said
    writer = ring_writer.words("n.bp5", [8], hold="go")
    process = started(job(tmp_path, "n.bp5", "count", *writer, KEEP_UNWATCHED="1"))
    assert any("goes on unwatched" in line for line in process.stderr)
    (tmp_path / "go").touch()
    assert ending(process)[0] == 1


def test_the_recipe_passes_a_signal_on(tmp_path, started):
    writer = ring_writer.words("m.bp5", [8], hold="never")
    process = started(job(tmp_path, "m.bp5", "count < 1", *writer))
    while process.poll() is None and not (tmp_path / "m.bp5").exists():
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    assert ending(process) == (1, "The job was interrupted.\n")


def test_a_beam_that_was_lost_before_the_start_rings_the_alarm_in_bp4(tmp_path):
    path = ring_writer.write(tmp_path / "m.bp4", [4, 4, 0, 0, 0, 0])
    for condition in "count == 0", "survival < 0.5":
        done = watch(path, "--start", 350, "--stop-if", condition)
        assert done.returncode == 4 and last_line(done).startswith("Stop at iteration 401")


def test_the_recipe_says_if_its_series_never_appeared(tmp_path, started):
    writer = ring_writer.words("m.bp5", [8, 1])
    status, said = ending(started(job(tmp_path, "m.bp4", "survival < 0.5", *writer)))
    assert status == 1 and "m.bp4 never appeared" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "counts", "status"),
    [("m.bp4", [8, 8, 0], 4), ("m_%T.h5", [8, 8, 1], 4), ("m.bp5", [8, None, 8], 3)],
)
def test_the_recipe_judges_what_a_run_has_left(tmp_path, started, name, counts, status):
    ring_writer.write(tmp_path / "staged" / name, counts)
    condition = "count < 2" if status == 4 else "sig_x > 9"
    process = started(job(tmp_path, f"run/{name}", condition, "mv", "staged", "run"))
    ended, said = ending(process)
    assert ended == status
    assert ("Stop at iteration 201" if status == 4 else "could not judge iteration 101") in said


@pytest.mark.slow
def test_the_recipe_judges_what_came_after_a_timeout(tmp_path, started):
    for number in 0, 1:
        ring_writer.write(tmp_path / f"part{number}" / "m_%T.bp5", [8 - 7 * number], first=number)
    steps = "mv part0 run; until [[ -e go ]]; do sleep 0.02; done; mv part1/* run"
    words = "run/m_%T.bp5", "count < 2", "bash", "-c", steps
    process = started(job(tmp_path, *words, WATCH_OPTIONS="--timeout 0.5"))
    assert any("goes on unwatched" in line for line in process.stderr)
    (tmp_path / "go").touch()
    assert ending(process)[0] == 4
